"""Drives a dashboard on the demo's data in headless Chromium: dashboard.py URL GATEWAY_URL OTHER_DASHBOARD_URL POLICY_FILE.

The other dashboard is that of another installation on the same host. It has the same admin token.
"""

import csv
import re
import sys
from pathlib import Path

import inspection
from inspection import LAPTOP, PHONE, launch
from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

URL, GATEWAY, OTHER, POLICY_FILE = sys.argv[1:]
TOKEN, KEY = "sg-demo-admin-token", "sg-demo-key-0123456789"
LONG_NAMES = [f"{'department-of-very-long-names-' * 3}{end}@example.com" for end in ("one", "two")]
MARKUP = '=1+1"><img src=x onerror=alert(1)>'
expect.set_options(timeout=20_000)


def inspect(page: Page, heading: str, name: str) -> None:
    """Also reloads the page, which fails if that would send a form again."""
    expect(page.locator(".banner")).to_contain_text("demo")
    inspection.inspect(page, heading, name)
    assert page.reload().request.method == "GET"


def follow(within: Page | Locator, link: str) -> None:
    within.get_by_role("link", name=link, exact=True).first.click()


def press(page: Page, button: str) -> None:
    page.get_by_role("button", name=button).first.click()


def says(page: Page, words: str, role: str = "status") -> None:
    expect(page.get_by_role(role)).to_contain_text(words)


def back(page: Page) -> None:
    """It raises an error where the browser would ask to send a form again."""
    page.go_back()
    expect(page.locator(".brand")).to_be_visible()


def stat(page: Page, name: str) -> Locator:
    return page.locator(f"dl.card:has(dt:text-is('{name}')) dd")


def call(page: Page, user: str, key: str = KEY) -> int:
    body = {"model": "gpt-6-luna", "max_completion_tokens": 10, "messages": [{"role": "user", "content": "Hello"}]}
    headers = {"x-api-key": key, "x-spendgate-user": user}
    return page.request.post(f"{GATEWAY}/v1/chat/completions", data=body, headers=headers).status


def comes_to_show(page: Page, found: Locator) -> None:
    for _ in range(100):
        if found.count():
            return
        page.wait_for_timeout(200)
        page.reload()
    raise AssertionError(f"{page.url} never showed {found}")


def sign_in(page: Page, token: str = TOKEN) -> None:
    page.get_by_label("Admin token").fill(token)
    press(page, "Sign in")


def signing_in_and_out(page: Page) -> None:
    page.goto(f"{URL}/limits")
    sign_in(page, "not-the-token")
    says(page, "not an admin token", "alert")
    inspect(page, "Sign in", "sign-in")
    sign_in(page)
    expect(page.get_by_role("heading", level=1)).to_have_text("Limits")
    back(page)

    other = page.context.new_page()
    other.goto(OTHER)
    sign_in(other)
    expect(other.get_by_role("heading", level=1)).to_have_text("Overview")
    assert page.goto(URL).status == 200

    # `page` is now an older tab, from before the newest sign-in.
    newer = page.context.new_page()
    newer.goto(URL)
    press(newer, "Sign out")
    sign_in(newer)
    expect(newer.get_by_role("heading", level=1)).to_have_text("Overview")
    press(page, "Sign out")
    expect(page.get_by_label("Admin token")).to_be_visible()
    assert [newer.reload().status, other.reload().status] == [401, 200]
    sign_in(page)


def drilling_down(page: Page) -> None:
    inspect(page, "Overview", "overview")
    page.locator(".range summary").click()
    inspection.inspect(page, "Overview", "range")
    follow(page, "Last 30 days")
    refused = stat(page, "Refused").get_by_role("link").inner_text()
    for name in ["Spend", "Margins", "Providers", "Limits"]:
        follow(page, name)
        inspect(page, name, name.lower())
    expect(stat(page, "Refused").get_by_role("link")).to_have_text(refused)
    stat(page, "Refused").get_by_role("link").click()
    expect(page.locator("#summary")).to_have_text(f"{refused} calls")
    inspect(page, "Calls", "calls")

    # By keyboard: the last day, the first hour of that which has a call, and then a call.
    follow(page, "Spend")
    page.locator(".plot a").first.focus()
    page.keyboard.press("End")
    expect(page.locator(".plot a").last).to_be_focused()
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".plot a:focus .tip")).to_be_in_viewport()
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="By hour")).to_be_visible()
    page.locator(".plot a").filter(has_not_text=re.compile(r"\$0\.00$")).first.click()
    page.locator("#calls tbody th a").first.click()
    expect(page.get_by_text("It was charged")).to_be_visible()
    inspect(page, "A call", "call")
    back(page)

    page.goto(f"{URL}/spend")
    page.locator(".range summary").click()
    page.get_by_label("First day").fill("2001-01-01")
    press(page, "Show these days")
    page.get_by_label("Filter by").select_option("task")
    page.get_by_label("Its exact value").fill("chat")
    press(page, "Filter")
    table = page.locator("#spend")
    follow(table, "Next")
    expect(table).to_contain_text("51 to")
    follow(table.locator("thead"), "User")
    with page.expect_download() as download:
        table.get_by_role("link", name="Download CSV").click()
    users = [line["user"] for line in csv.DictReader(Path(download.value.path()).read_text().splitlines())]
    assert len(users) > 50 and users == sorted(users), users
    expect(table.locator("tbody th")).to_have_text(users[:50])

    page.goto(f"{URL}/?month=2001-01")
    expect(page.get_by_text("The latest call was in")).to_be_visible()
    inspect(page, "Overview", "empty")
    assert page.goto(f"{URL}/spnd").status == 404
    inspect(page, "Not Found", "not-found")


def top_up(page: Page, amount: str) -> None:
    page.get_by_label("Amount").fill(amount)
    press(page, "Review top-up")


def topping_up(page: Page) -> None:
    page.goto(f"{URL}/users?from=30days")
    inspect(page, "Users", "users")
    page.get_by_label("Search the ids").fill("ADA")
    page.keyboard.press("Enter")
    follow(page, "ada")
    expect(page.locator("#refusal")).to_contain_text("of your monthly allowance")
    top_up(page, "$5m")
    inspect(page, "Add $5,000,000.00 to monthly?", "confirm")
    press(page, "Add $5,000,000.00")
    follow(page, "Go back")
    expect(page.get_by_label("Amount")).to_have_value("$5m")
    top_up(page, "1")
    press(page, "Add $1.00")
    says(page, "$1.00 is added to monthly")
    expect(page.get_by_text("of $1.05", exact=True)).to_be_visible()
    inspect(page, "ada", "top-up")
    back(page)
    inspect(page, "done already", "done-already")
    back(page)
    top_up(page, "1")
    expect(page.get_by_text("The same top-up was added")).to_be_visible()
    press(page, "Add $1.00")
    follow(page, "Go back")
    expect(page.locator("#grants tbody tr")).to_have_count(1)

    page.get_by_role("link", name="Take back").click()
    press(page, "Take it back")
    says(page, "$1.00 is taken back")


def managing(page: Page) -> None:
    page.goto(f"{URL}/user?id=sample-user-40")
    inspect(page, "sample-user-40", "user")
    expect(page.get_by_label("Stored plan")).to_have_value("pro")
    page.get_by_label("Stored plan").select_option("starter")
    page.get_by_label("Stored org").fill("sample-org-3")
    press(page, "Review changes")
    expect(page.get_by_text("pro → starter")).to_be_visible()
    press(page, "Make the change")
    expect(page.locator("#plan")).to_have_text("starter")
    follow(page, "Block")
    press(page, "Block")
    expect(page.get_by_role("heading", level=1)).to_contain_text("blocked")
    follow(page, "Unblock")
    press(page, "Unblock")
    page.get_by_text("Override a limit").click()
    page.locator("[name=limit]").select_option("rate")
    page.get_by_label("New limit or rate").fill("quickly")
    press(page, "Review override")
    says(page, "quickly", "alert")
    page.get_by_label("New limit or rate").fill("90 requests/min")
    press(page, "Review override")
    press(page, "Set the override")
    follow(page, "Remove monthly")
    press(page, "Remove the override")
    expect(page.locator("#overrides tbody")).to_have_text(re.compile(r"^\s*rate90 requests/min"))

    follow(page, "sample-org-3")
    expect(page.locator("#members tbody tr")).to_have_count(6)
    page.get_by_label("Seats").fill("6")
    page.get_by_label("Parent org").fill("sample-company")
    press(page, "Review changes")
    press(page, "Make the change")
    expect(page.get_by_text("of $30.00", exact=True)).to_be_visible()
    follow(page, "sample-company")
    expect(page.locator("#departments tbody tr")).to_have_count(3)
    inspect(page, "sample-company", "org")
    follow(page, "Orgs")
    inspect(page, "Orgs", "orgs")

    follow(page, "Keys")
    page.get_by_text("Make a key").click()
    page.get_by_label("Name", exact=True).fill("nightly")
    press(page, "Make the key")
    secret = page.locator("#secret").inner_text()
    assert call(page, "bob", secret) == 200
    inspect(page, "Keys", "keys")
    assert secret not in page.content()
    follow(page, "Revoke nightly")
    press(page, "Revoke")
    expect(page.locator("#keys tbody tr", has_text="nightly")).to_contain_text("revoked")

    follow(page, "Batches")
    inspect(page, "Batches", "batches")
    page.locator("#batches tbody th a").click()
    inspect(page, "A batch", "batch")
    follow(page, "Cancel the batch")
    press(page, "Cancel the batch")
    says(page, "cancel")

    page.goto(f"{URL}/at-risk?from=0")
    inspect(page, "At risk", "at-risk")
    follow(page, "Release all of these")
    page.get_by_label("Why").fill("Not on the bill")
    press(page, "Release")
    says(page, "is released")
    expect(page.get_by_text("Nothing is at risk")).to_be_visible()

    follow(page, "Audit log")
    done = ["release", "cancel batch", "revoke key", "create key", "update", "remove override", "set override"]
    expect(page.locator("#audit td[data-name=Did]")).to_contain_text(done)
    inspect(page, "Audit log", "audit")


def edit(page: Page, old: str, new: str) -> None:
    draft = page.locator("#text")
    assert old in draft.input_value()
    draft.fill(draft.input_value().replace(old, new))


def tuning(page: Page) -> None:
    follow(page, "Policy")
    inspect(page, "Policy", "policy")
    edit(page, "limit: $6", "limit: lots")
    line = page.locator("#text").input_value().split("limit: lots")[0].count("\n") + 1
    # What is typed outlives the page, and the session.
    follow(page, "Spend")
    press(page, "Sign out")
    sign_in(page)
    follow(page, "Policy")
    expect(page.locator("#unsaved")).to_be_visible()
    press(page, "Check and replay")
    says(page, f"Line {line}", "alert")
    expect(page.locator(".editor mark")).to_have_text(str(line))
    expect(page.locator(".editor mark")).to_be_in_viewport()
    inspect(page, "Policy", "mistake")

    edit(page, "limit: lots", "limit: $6")
    press(page, "Check and replay")
    expect(page.get_by_text("Nobody would notice")).to_be_visible()
    back(page)
    follow(page, "Policy")
    edit(page, "  starter:", "  basic:")
    press(page, "Check and replay")
    expect(page.get_by_text("would lose the plan `starter`")).to_be_visible()
    edit(page, "  basic:", "  starter:")
    edit(page, "limit: $6", "limit: $0.10")
    press(page, "Check and replay")
    expect(stat(page, "Saves")).not_to_contain_text("$0.00")
    expect(page.locator("#affected tbody tr").first).to_be_visible()
    expect(page.locator(".diff .good")).to_have_text("+        limit: $0.10")
    expect(page.locator(".ladder", has_text="pro · monthly")).to_contain_text("$0.07")
    inspect(page, "Policy", "replay")

    page.get_by_label("Share of users").fill("10")
    press(page, "Publish…")
    inspect(page, "Publish this draft to 10% of users?", "publish")
    press(page, "Publish to 10%")
    says(page, "Version 3 is in force for 10% of users")
    inspect(page, "Policy history", "history")
    follow(page, "Editor")
    expect(page.get_by_label("Share of users")).to_have_value("10%")
    page.get_by_label("Share of users").clear()
    press(page, "Publish…")
    press(page, "Publish to everyone")
    follow(page, "Version 2")
    inspect(page, "Version 2", "version")
    follow(page, "Roll back to it")
    press(page, "Roll back")
    says(page, "Version 5 is in force for everyone")

    follow(page, "Editor")
    press(page, "Load the proposal")
    expect(page.get_by_text("Why these limits are proposed")).to_be_visible()
    expect(stat(page, "Served")).to_be_visible()
    expect(page.locator("#text")).to_have_value(re.compile("burst.*# a seat", re.DOTALL))
    inspect(page, "Policy", "proposal")
    press(page, "Discard the draft")
    expect(page.locator("#text")).not_to_have_value(re.compile("burst"))

    Path(POLICY_FILE).write_text("default_plan: gone\nplans: { free: {} }\n")
    comes_to_show(page, page.locator(".refusal", has_text="gone"))
    inspect(page, "Policy", "refused-reload")


def editing_in_two_tabs(page: Page) -> None:
    other = page.context.new_page()
    for tab in (page, other):
        tab.goto(f"{URL}/policy")
    edit(page, "limit: $6", "limit: $61")
    edit(other, "limit: $6", "limit: $62")
    page.reload()
    expect(page.locator("#text")).to_have_value(re.compile(r"\$61"))
    # The other tab's draft is now the open one. This tab's form is turned away, as the session has ended.
    press(other, "Check and replay")
    expect(other.locator("#offers p")).to_have_count(1)
    press(other, "Sign out")
    press(page, "Check and replay")
    sign_in(page)
    expect(page.locator("#text")).to_have_value(re.compile(r"\$62"))
    inspect(page, "Policy", "other-edits")
    press(page, "Open them")
    expect(page.locator("#text")).to_have_value(re.compile(r"\$61"))
    press(page, "Discard the draft")
    says(page, "discarded")
    expect(page.locator("#offers p")).to_have_count(0)
    other.close()


def on_a_phone(browser: Browser) -> None:
    page = browser.new_page(viewport=PHONE, has_touch=True, is_mobile=True)
    assert [call(page, user) for user in [*LONG_NAMES, MARKUP]] == [200] * 3
    page.goto(f"{URL}/spend?from=7days&search=very-long")
    sign_in(page, "sg-demo-billing-token")
    comes_to_show(page, page.locator("#spend tbody tr:nth-child(2)"))
    for name in LONG_NAMES:
        row = page.locator("#spend tbody tr", has_text=name)
        row.scroll_into_view_if_needed()
        for part in [row.get_by_role("link", name=name), row.locator("[data-name=Cost]")]:
            expect(part).to_be_in_viewport(ratio=1)
            assert part.evaluate("part => part.scrollWidth <= part.clientWidth")
    inspect(page, "Spend", "long-names")

    address, bar = page.url, page.locator(".plot a").nth(-2)
    bar.tap()
    expect(bar.locator(".tip")).to_be_in_viewport(ratio=1)
    assert page.url == address
    bar.tap()
    expect(page.get_by_role("heading", name="By hour")).to_be_visible()

    page.goto(f"{URL}/users?search=img")
    follow(page, MARKUP)
    expect(page.get_by_role("link", name="Block")).to_have_count(0)
    top_up(page, "plenty")
    says(page, "plenty", "alert")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    expect(page.get_by_label("Amount")).to_have_value("plenty")
    inspect(page, MARKUP, "bad-amount")


with sync_playwright() as playwright:
    chromium = launch(playwright)
    page = chromium.new_context(viewport=LAPTOP).new_page()
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error.message))
    page.on("console", lambda said: errors.append(said.text) if "Content Security Policy" in said.text else None)
    for part in [signing_in_and_out, drilling_down, topping_up, managing, editing_in_two_tabs, tuning]:
        part(page)
    on_a_phone(chromium)
    assert all(url.startswith((URL, "data:")) for url in requests), requests
    assert not errors, errors
