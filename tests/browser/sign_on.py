"""Signs in through tests/sdk/oidc_provider.mjs in headless Chromium: sign_on.py DASHBOARD_URL BASE_URL."""

import os
import shutil
import sys
from pathlib import Path

from playwright.sync_api import Browser, Page, expect, sync_playwright

DASHBOARD, BASE_URL = sys.argv[1:]
FOLDER = os.environ.get("SCREENSHOTS")


def inspect(page: Page, name: str) -> None:
    for width in (1280, 375):
        page.set_viewport_size({"width": width, "height": 800})
        if FOLDER:
            page.screenshot(path=Path(FOLDER, f"{name}-{width}.png"), full_page=True)
        assert page.locator("html").evaluate("html => html.scrollWidth") <= width, f"{name} is wider than {width}"


def sign_in(browser: Browser, name: str) -> Page:
    page = browser.new_page()
    page.goto(f"{DASHBOARD}/limits")
    inspect(page, "sign-on")
    page.get_by_role("link", name="single sign-on").click()
    page.get_by_label("Name").fill(name)
    page.get_by_role("button", name="Continue").click()
    return page


def call(page: Page, key: str) -> int:
    body = {"model": "standard", "max_completion_tokens": 100, "messages": [{"role": "user", "content": "Hello"}]}
    return page.request.post(f"{BASE_URL}/chat/completions", data=body, headers={"x-api-key": key}).status


def with_no_role(page: Page) -> None:
    expect(page.get_by_role("heading", level=1)).to_have_text("grace")
    page.get_by_label("Label").fill("laptop")
    page.get_by_role("button", name="Make a key").click()
    key = page.locator("#secret").inner_text()
    assert call(page, key) == 200
    inspect(page, "own")
    page.get_by_role("button", name="Revoke laptop").click()
    expect(page.get_by_role("table")).to_have_count(0)
    assert call(page, key) == 401
    assert page.goto(f"{DASHBOARD}/spend").status == 403


def with_a_role(page: Page) -> None:
    expect(page.get_by_role("heading", level=1)).to_have_text("Limits")
    inspect(page, "limits")
    page.get_by_role("link", name="ada").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("ada")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")


with sync_playwright() as playwright:
    program = shutil.which("chromium")
    assert program, "chromium is not on the PATH"
    chromium = playwright.chromium.launch(executable_path=program)
    with_no_role(sign_in(chromium, "grace"))
    with_a_role(sign_in(chromium, "ada"))
