"""Uploading a file in a real browser."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow


def test_a_refused_file_is_read_again_with_options(page, api):
    page.goto(f"{api.url}/#/datasets")
    content = b"prompt,completion,label\nHi,Hello,5\nHi,Go away,2\nSo?,Well,4\n"
    page.locator("input[type=file]").set_input_files({"name": "<i>.csv", "mimeType": "text/csv", "buffer": content})
    expect(page.get_by_role("alert")).to_contain_text("desirable")
    page.get_by_label("desirable", exact=True).fill("4,5")
    page.get_by_label("undesirable").fill("2")
    page.get_by_role("button", name="Read the file again").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("<i>.csv")
    expect(page.locator("td .tag")).to_have_text(["Up", "Down", "Up"])


def test_one_files_options_do_not_reach_the_next(page, api):
    def choose(name, content):
        page.locator("input[type=file]").set_input_files({"name": name, "mimeType": "text/csv", "buffer": content})

    page.goto(f"{api.url}/#/datasets")
    page.get_by_text("Reading options").click()
    page.locator("[name=header]").select_option("false")
    page.locator("[name=lists]").select_option("rivals")
    choose("first.csv", b"Hi,Hello\nSo?,Well\n")
    expect(page.get_by_role("alert")).to_contain_text("The first row is")
    page.get_by_label("desirable", exact=True).fill("5")
    choose("second.csv", b"prompt,completion,label\nHi,Hello,5\nHi,Go away,no\n")
    expect(page.get_by_role("heading", level=1)).to_have_text("second.csv")
    expect(page.locator("td .tag")).to_have_text(["Up", "Down"])
