"""The form for a new job, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.tiny import tiny_model

pytestmark = pytest.mark.slow


def submit(page, api):
    page.get_by_role("button", name="Submit").click()
    page.wait_for_url(re.compile("#/jobs/job_"))
    return api.http.get(f"/v1/jobs/{page.url.rpartition('/')[2]}").json()


def test_errors_appear_beside_their_fields_and_yaml_fills_the_form(page, api):
    dataset = api.upload()
    page.goto(f"{api.url}/#/new?dataset={dataset}")
    page.get_by_label("learning_rate").fill("7")
    page.get_by_label("batch_size").fill("many")
    page.get_by_role("button", name="Submit").click()
    expect(page.locator("[data-field='train.learning_rate'] .problem")).to_contain_text("less than or equal to 1")
    expect(page.locator("[data-field='train.batch_size'] .problem")).to_contain_text("integer")
    expect(page.get_by_label("batch_size")).to_be_focused()

    page.get_by_label("Spec as YAML").fill(f"kind: kto\nmodel: {{base: a/b}}\ndata: {{train: {dataset}}}\nname: 'no'")
    page.keyboard.press("Tab")
    expect(page.get_by_label("base", exact=True)).to_have_value("a/b")
    page.get_by_role("checkbox", name="lora").check()
    page.get_by_label("learning_rate").fill("1e-8")
    spec = submit(page, api)["spec"]
    assert (spec["kind"], spec["name"], spec["train"]["learning_rate"]) == ("kto", "no", 1e-8)
    assert spec["model"]["lora"]["r"] == 8


def test_check_marks_a_wrong_label_and_lists_what_it_could_not_check(page, api, tmp_path):
    tiny_model(tmp_path / "lm")
    tiny_model(tmp_path / "mood", labels=["NEG", "POS"])
    data = f"data: {{train: {api.upload()}, eval: {{hub: owner/data}}}}"
    page.goto(f"{api.url}/#/new")
    page.get_by_label("Spec as YAML").fill(
        f"kind: kto\nmodel: {{base: lm}}\n{data}\njudge: {{model: mood, label: pos}}"
    )
    page.keyboard.press("Tab")
    expect(page.get_by_label("base", exact=True)).to_have_value("lm")
    page.get_by_role("button", name="Check", exact=True).click()
    expect(page.locator("[data-field='judge.label'] .problem")).to_contain_text("Did you mean POS?")
    page.locator("[data-field='judge.label'] input").fill("POS")
    page.get_by_role("button", name="Check", exact=True).click()
    expect(page.locator("aside .notice.info")).to_contain_text(["Not checked: data.eval.", "It fits a card of 8 GB"])
    expect(page.locator("aside section.stack", has_text="Memory on each device")).to_contain_text("Reference")
    expect(page.locator("aside .notice.good")).to_contain_text("No fault was found.")


def test_a_failed_job_is_resumed_and_copied_unchanged(page, api):
    rewards = [{"rule": "regex", "pattern": '^a: "b"\n#\x85\u2028\x7f😀'}, {"rule": "length", "target_length": 5}]
    run = api.start(kind="ppo", rewards=rewards, train={"adam_betas": [0.8, 0.9], "max_grad_norm": None})
    run.train(5)
    run.event("Mind <b>this</b>.", "warning")
    run.fail("It broke.")
    page.goto(f"{api.url}/#/jobs/{run.job_id}")
    expect(page.locator(".notice")).to_have_text(["It broke.", "Mind <b>this</b>."])
    page.get_by_role("button", name="Resume").click()
    page.get_by_label("Steps in all").fill("30")
    page.keyboard.press("Enter")
    expect(page.locator(".status")).to_have_text("Queued")
    page.get_by_role("link", name="Copy as new job").click()
    copy = submit(page, api)
    assert copy["id"] != run.job_id and copy["spec"]["train"]["max_steps"] == 30
    assert copy["spec"] == api.http.get(f"/v1/jobs/{run.job_id}").json()["spec"]
    assert page.errors == []
