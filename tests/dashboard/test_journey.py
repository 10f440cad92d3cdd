"""A real browser against the whole platform."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.dashboard.steps import MARKUP
from tests.support.platform import running_stack
from tests.support.tiny import tiny_model

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

KEY = "the-admin-key"
PAIRS = [{"prompt": f"{MARKUP} {n}", "chosen": "Gladly.", "rejected": "No."} for n in range(40)]
LAST_STEP_DRAWN = "Math.max(0, ...(document.querySelector('.plot')?.data ?? []).map((trace) => trace.x.at(-1)))"


def assert_markup_is_text(page, within):
    expect(page.locator(within).first).to_contain_text(MARKUP)
    assert page.locator("#injected, img[src=x]").count() == 0


def upload_and_submit(page, base):
    page.get_by_role("link", name="Start the first job").click()
    content = "".join(json.dumps(pair) + "\n" for pair in PAIRS).encode()
    page.locator("input[type=file]").set_input_files({"name": "a.jsonl", "mimeType": "text/plain", "buffer": content})
    expect(page.locator(".stat", has_text="Pairs")).to_contain_text("40")
    assert_markup_is_text(page, "td .quoted")
    page.get_by_label("base", exact=True).fill(str(base))
    page.get_by_label("max_steps").fill("1000000")
    page.get_by_label("batch_size").fill("4")
    page.locator("summary[data-key='more train']").click()
    page.get_by_label("eval_every").fill("20")
    page.get_by_role("button", name="Submit").click()
    page.wait_for_url(re.compile("#/jobs/job_"))
    return page.url.rpartition("/")[2]


def watch_and_cancel(page):
    page.locator(".legend", has_text="Training").first.wait_for()
    drawn = page.wait_for_function(f"() => {LAST_STEP_DRAWN}").json_value()
    page.wait_for_function(f"() => {LAST_STEP_DRAWN} > {drawn}")
    expect(page.get_by_role("img", name=re.compile("Calibration at step"))).to_be_visible()
    page.get_by_role("button", name="Cancel", exact=True).click()
    page.get_by_role("button", name="Cancel the job").click()
    expect(page.locator(".status")).to_have_text("Cancelled")
    for tab, text in {"Log": "attempt 1", "Data": "40 of 40", "Spec": "eval_every: 20", "Events": "cancelled"}.items():
        page.get_by_role("tab", name=tab).click()
        expect(page.get_by_role("tabpanel")).to_contain_text(text)
    page.get_by_role("tab", name="Samples").click()
    assert_markup_is_text(page, ".exchanges .quoted")


def test_from_a_file_to_a_ranking(page, tmp_path):
    base = tiny_model(tmp_path / "base")
    with running_stack(tmp_path / "home", model_dirs=tmp_path, api_key=KEY) as stack:
        page.goto(stack.platform.url)
        page.get_by_label("Key").fill(KEY)
        page.keyboard.press("Enter")
        job_id = upload_and_submit(page, base)
        watch_and_cancel(page)
        assert stack.client.get_job(job_id).status == "cancelled"

        version = stack.client.publish(job_id)
        page.get_by_role("link", name="Models").click()
        page.get_by_role("link", name=version.name).click()
        replies = ["No.", "Gladly.", MARKUP]
        page.get_by_role("tab", name="Playground").click()
        page.get_by_label("Prompt").fill("Will you?")
        page.get_by_role("button", name="Add a reply").click()
        for place, reply in enumerate(replies, 1):
            page.get_by_label(f"Reply {place}").fill(reply)
        page.get_by_role("button", name="Rank").click()
        ranking = stack.client.rank(version.id, "Will you?", replies).results
        expect(page.locator(".ranking .quoted")).to_have_text([replies[each.index] for each in ranking])
        shown = [float(text.replace("−", "-")) for text in page.locator(".ranking b").all_text_contents()]
        assert shown == pytest.approx([each.score for each in ranking], abs=0.01)
        assert_markup_is_text(page, ".ranking")

        assert page.errors == []
        assert all(url.removeprefix("blob:").startswith(stack.platform.url) and KEY not in url for url in page.urls)
        page.close()
