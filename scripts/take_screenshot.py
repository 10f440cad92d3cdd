"""Take the README's screenshot of a job from a running platform. It needs Chromium on PATH.

    python scripts/take_screenshot.py JOB_ID --url http://127.0.0.1:8000

Where the server has a key, set PREFLOOP_API_KEY.
"""

import argparse
import os
import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

_OFFLINE = ("--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync")
_WIDTH, _MARGIN = 1280, 16
_CHARTS_ARE_DRAWN = "() => [...document.querySelectorAll('.plot')].every((plot) => plot.querySelector('.trace'))"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job_id", help="A training job that has curves.")
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--theme", choices=["light", "dark"], default="light")
    parser.add_argument("--charts", type=int, default=2, help="End the picture below this many charts.")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent.parent / "docs/images/job.png")
    options = parser.parse_args()
    if (chromium := shutil.which("chromium")) is None:
        parser.error("chromium is not on PATH.")

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", *_OFFLINE])
        page = browser.new_page(
            viewport={"width": _WIDTH, "height": 800}, device_scale_factor=1.5, color_scheme=options.theme
        )
        page.set_default_timeout(120_000)
        page.goto(f"{options.url.rstrip('/')}/#/jobs/{options.job_id}")
        page.wait_for_selector("main[aria-busy=false]")
        if page.locator(".sign-in").count():
            page.get_by_label("Key").fill(os.environ.get("PREFLOOP_API_KEY") or parser.error("Set PREFLOOP_API_KEY."))
            page.keyboard.press("Enter")
            page.locator(".title, .empty, .notice.error").first.wait_for()
        if not (charts := page.locator(".chart").all()[: options.charts]):
            parser.error(f"The page has no curves. It says: {page.locator('main').inner_text()}")
        page.wait_for_function(_CHARTS_ARE_DRAWN)
        height = charts[-1].evaluate("(chart) => chart.getBoundingClientRect().bottom") + _MARGIN
        page.screenshot(path=options.output, full_page=True, clip={"x": 0, "y": 0, "width": _WIDTH, "height": height})
    print(f"Wrote {options.output}.")


if __name__ == "__main__":
    main()
