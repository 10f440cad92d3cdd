"""Fixtures for tests in a real browser."""

import os

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.servers import find_program

_OFFLINE = ("--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync")
# Only there to end a hang. Shorten it while writing a test.
TIMEOUT_MILLISECONDS = 1000 * int(os.environ.get("BROWSER_WAIT_SECONDS", 300))


@pytest.fixture(scope="module")
def browser():
    chromium = find_program("chromium")
    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--no-first-run", *_OFFLINE])


def new_page(context):
    page = context.new_page()
    page.set_default_timeout(TIMEOUT_MILLISECONDS)
    # A page's first route turns interception on, and in a loaded page the next request may slip past it.
    page.route("**/no-such-address", lambda route: route.abort())
    return page


@pytest.fixture
def page(browser):
    """`page.errors` collects the console's errors, and `page.urls` every address that was asked for."""
    with browser.new_context(reduced_motion="reduce") as context:
        page = new_page(context)
        page.errors, page.urls = [], []
        page.on("console", lambda message: page.errors.append(message.text) if message.type == "error" else None)
        page.on("pageerror", lambda error: page.errors.append(error.stack))
        page.on("request", lambda request: page.urls.append(request.url))
        yield page
