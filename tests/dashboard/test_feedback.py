"""Feedback collections in a real browser."""

import json
import shlex

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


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
    button(page, "Show older rows").click()
    expect(prompts.last).to_have_text("Where is my order?")
    expect(prompts).to_have_count(25)

    page.get_by_label("Line", exact=True).fill("3")
    button(page, "Find").click()
    expect(prompts).to_have_text(["<b>Q3</b>"])
    button(page, "Take back line 3").click()
    button(page, "Take it back").click()
    expect(page.locator(".stat-value")).to_have_text(["24", "20", "4"])
    page.reload()
    expect(page.get_by_text("There is no line 3")).to_be_visible()

    button(page, "Delete").click()
    expect(page.get_by_role("dialog")).to_contain_text("24 rows")
    button(page, "Delete the collection").click()
    expect(page.get_by_text("No feedback yet")).to_be_visible()
    assert page.errors == []


def test_a_row_that_is_typed_survives_a_reload_and_is_added_once(page, api):
    def lose_the_answer(route):
        route.fetch()
        route.abort()

    api.http.post("/v1/feedback/votes", json={"prompt": "Hi", "chosen": "Hello.", "rejected": "No."}).raise_for_status()
    page.goto(f"{api.url}/#/feedback/votes")
    page.get_by_text("Add a row here").click()
    for label, text in {"Prompt": "Tea?", "Chosen reply": "Yes.", "Rejected reply": "Yes."}.items():
        page.get_by_label(label).fill(text)
    button(page, "Add the row").click()
    expect(page.get_by_role("alert")).to_contain_text("Rejected reply: ")
    page.get_by_label("Rejected reply").fill("Go away.")
    page.route("**/v1/feedback/votes", lose_the_answer, times=1)
    button(page, "Add the row").click()
    expect(page.get_by_role("alert")).to_contain_text("not answering")
    page.reload()
    button(page, "Add the row").click()
    expect(page.get_by_text("Added as line 2")).to_be_visible()
    expect(page.locator(".judged .prompt")).to_have_text(["Tea?", "Hi"])
    expect(page.get_by_label("Prompt")).to_have_value("")
