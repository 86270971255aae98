"""What every page is held to. With SCREENSHOTS=FOLDER, each is also saved on both screens, light and dark."""

import os
import shutil
from pathlib import Path

from playwright.sync_api import Browser, Page, Playwright, expect

FOLDER = os.environ.get("SCREENSHOTS")
LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 375, "height": 750}
AXE = Path(__file__).parents[1].joinpath("sdk/node_modules/axe-core/axe.min.js").read_text()
SERIOUS = """async () => (await axe.run({ resultTypes: ["violations"] })).violations
    .filter(found => ["serious", "critical"].includes(found.impact))
    .map(found => `${found.id}: ${found.nodes.slice(0, 3).map(node => node.html + node.failureSummary)}`)"""
MAX_PAGE_BYTES = 300_000
# The style sheet, the scripts and the icon.
ASSET_BYTES = sum(file.stat().st_size for file in Path("src/admin/dashboard/assets").iterdir())


def launch(playwright: Playwright) -> Browser:
    program = shutil.which("chromium")
    assert program, "chromium is not on the PATH"
    return playwright.chromium.launch(executable_path=program)


def inspect(page: Page, heading: str, name: str) -> None:
    expect(page.get_by_role("heading", level=1)).to_contain_text(heading)
    page.wait_for_load_state()
    assert len(page.content().encode()) + ASSET_BYTES < MAX_PAGE_BYTES, f"{name} is too large"
    own_size = page.viewport_size
    page.evaluate(AXE)
    for screen, size, audited in [("laptop", LAPTOP, "light"), ("phone", PHONE, "dark")]:
        page.set_viewport_size(size)
        width = page.locator("html").evaluate("html => html.scrollWidth")
        assert width <= size["width"], f"{name} is {width} pixels wide on a {screen}"
        for scheme in ["dark", "light"] if FOLDER else []:
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=Path(FOLDER, f"{name}-{screen}-{scheme}.png"), full_page=True)
        page.emulate_media(color_scheme=audited)
        violations = page.evaluate(SERIOUS)
        assert not violations, f"{name} on a {screen}, {audited}: {violations}"
    page.emulate_media(color_scheme="light")
    page.set_viewport_size(own_size)
