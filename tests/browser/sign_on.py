"""Signs in through tests/sdk/oidc_provider.mjs in headless Chromium: sign_on.py DASHBOARD_URL BASE_URL."""

import sys

from inspection import inspect, launch
from playwright.sync_api import Browser, Page, expect, sync_playwright

DASHBOARD, BASE_URL = sys.argv[1:]


def sign_in(browser: Browser, name: str) -> Page:
    page = browser.new_page()
    page.goto(f"{DASHBOARD}/limits")
    inspect(page, "Sign in", "sign-on")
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
    inspect(page, "grace", "own")
    page.reload()
    expect(page.locator("#secret")).to_have_count(0)
    page.get_by_role("link", name="Revoke laptop").click()
    page.get_by_role("button", name="Revoke").click()
    expect(page.get_by_role("table", name="Your keys")).to_have_count(0)
    assert call(page, key) == 401
    assert page.goto(f"{DASHBOARD}/spend").status == 403


def with_a_role(page: Page) -> None:
    expect(page.get_by_role("heading", level=1)).to_have_text("Limits")
    inspect(page, "Limits", "limits-by-sign-on")
    page.get_by_role("link", name="ada", exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text("ada")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")


with sync_playwright() as playwright:
    chromium = launch(playwright)
    with_no_role(sign_in(chromium, "grace"))
    with_a_role(sign_in(chromium, "ada"))
