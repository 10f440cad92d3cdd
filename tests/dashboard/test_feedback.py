"""Feedback collections in a real browser."""

import json
import shlex

import pytest
from playwright.sync_api import expect

from tests.dashboard.steps import lose_the_answer, press

pytestmark = pytest.mark.slow


def test_a_collection_is_read_newest_first_found_by_line_taken_back_and_deleted(page, api):
    page.goto(f"{api.url}/#/feedback")
    _, address, *_, example = shlex.split(page.locator("pre.code").first.text_content())
    api.http.post(address, json=json.loads(example)).raise_for_status()
    for n in range(2, 26):
        api.http.post(address, json={"prompt": f"<b>Q{n}</b>", "completion": "A", "label": n > 6}).raise_for_status()
    page.reload()
    page.get_by_role("link", name="my-thumbs").click()
    expect(page.locator(".stat-value")).to_have_text(["25", "20", "5"])
    expect(page.get_by_role("link", name="Train on it")).to_have_attribute("href", "#/new?feedback=my-thumbs")
    prompts = page.locator(".judged .prompt")
    expect(prompts).to_have_text([f"<b>Q{n}</b>" for n in range(25, 5, -1)])
    press(page, "Take back line 6")  # the last on show, from which the older ones are counted
    press(page, "Take it back")
    press(page, "Show older rows")
    expect(prompts.last).to_have_text("Where is my order?")
    expect(prompts).to_have_count(24)
    page.get_by_text("Add a row here").click()
    for label in ("Prompt", "Reply"):
        page.get_by_label(label).fill("Again")
    page.get_by_label("Verdict").select_option(label="Thumbs down")
    press(page, "Add the row")
    expect(page.locator(".judged .side").first).to_have_text("Thumbs downAgain")

    page.get_by_label("Line", exact=True).fill("3")
    press(page, "Find")
    expect(prompts).to_have_text(["<b>Q3</b>"])
    press(page, "Take back line 3")
    press(page, "Take it back")
    expect(page.locator(".stat-value")).to_have_text(["24", "20", "4"])
    page.reload()
    expect(page.get_by_text("There is no line 3")).to_be_visible()

    press(page, "Delete")
    expect(page.get_by_role("dialog")).to_contain_text("24 rows")
    press(page, "Delete the collection")
    expect(page.get_by_text("No feedback yet")).to_be_visible()
    assert page.errors == []


def test_a_row_that_is_typed_survives_a_reload_and_is_added_once(page, api):
    api.http.post("/v1/feedback/votes", json={"prompt": "Hi", "chosen": "Hello.", "rejected": "No."}).raise_for_status()
    page.goto(f"{api.url}/#/feedback/votes")
    page.get_by_text("Add a row here").click()
    for label, text in {"Prompt": "Tea?", "Chosen reply": "Yes.", "Rejected reply": "Yes."}.items():
        page.get_by_label(label).fill(text)
    press(page, "Add the row")
    expect(page.get_by_role("alert")).to_contain_text("Rejected reply: ")
    page.get_by_label("Rejected reply").fill("Go away.")
    page.route("**/v1/feedback/votes", lose_the_answer, times=1)
    press(page, "Add the row")
    expect(page.get_by_role("alert")).to_contain_text("not answering")
    page.reload()
    press(page, "Add the row")
    expect(page.get_by_text("Added as line 2")).to_be_visible()
    expect(page.locator(".judged .prompt")).to_have_text(["Tea?", "Hi"])
    expect(page.get_by_label("Prompt")).to_have_value("")
    assert [url for url in page.urls if "/v1/feedback?" in url] == []  # which lists every collection
