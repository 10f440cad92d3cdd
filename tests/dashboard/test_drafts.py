"""Nothing that is typed for a new job is lost, or applied to something else."""

import re

import pytest
from playwright.sync_api import expect

from tests.dashboard.steps import KEYS, THUMBS, Held, choose, field, press, sign_in, submit, write_yaml, yaml
from tests.support.api import running_api

pytestmark = pytest.mark.slow


def example(page, title):
    return page.locator(".example", has=page.get_by_text(title, exact=True))


def test_a_draft_outlasts_back_a_reload_and_signing_in_again_until_it_is_submitted(page, settings):
    with running_api(settings, **KEYS) as api:
        page.goto(f"{api.url}/#/new?dataset={api.upload()}")
        sign_in(page, "api_key")
        field(page, "name").fill("mine")
        example(page, "Reward model").click()
        page.get_by_role("link", name="Datasets").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Datasets")
        page.go_back()
        expect(field(page, "name")).to_have_value("mine")
        page.reload()
        press(page, "Sign out")
        sign_in(page, "api_key")
        assert submit(page, api)["name"] == "mine"
        page.get_by_role("link", name="New job", exact=True).click()
        expect(field(page, "name")).to_have_value("my-reward-model")


def test_a_draft_that_gives_way_to_an_example_or_a_copy_can_be_brought_back(page, api):
    job, thumbs = api.submit(), api.upload(THUMBS)
    page.goto(f"{api.url}/#/new")
    example(page, "DPO").click()
    field(page, "name").fill("first")
    field(page, "data.train").select_option(thumbs)
    expect(page.locator(".steps .notice.warning:visible")).to_contain_text("DPO needs pairs")
    expect(field(page, "name")).to_have_value("first")
    press(page, "Switch to KTO")
    expect(field(page, "data.train")).to_have_value(thumbs)
    example(page, "Reward model").click()
    expect(field(page, "data.train")).to_have_value(thumbs)
    field(page, "name").fill("second")
    page.goto(f"{api.url}/#/new?copy={job}")
    expect(field(page, "name")).to_have_value("rm")
    page.reload()
    press(page, "Bring back DPO · first")
    expect(field(page, "name")).to_have_value("first")
    press(page, "Discard Reward model · second")
    press(page, "Discard it")
    expect(page.locator(".shelf")).to_have_count(0)


def test_the_form_never_overwrites_yaml_that_it_has_not_read(page, api):
    page.goto(f"{api.url}/#/new")
    yaml(page).fill(slipped := "kind: kto\nmodel: {base: a/b")
    expect(field(page, "name")).to_be_disabled()
    page.reload()
    expect(page.locator("#slip")).to_contain_text("not valid YAML")
    expect(yaml(page)).to_have_value(slipped)
    write_yaml(page, "kind: kto\nmodel: {base: a/b}", "a/b")

    held = Held(page, "**/dashboard/specs")
    yaml(page).fill("kind: kto  # as last week\nmodel: {base: c/d}")
    page.get_by_role("checkbox", name="lora").click()
    held.wait()
    held.release()
    expect(yaml(page)).to_have_value("kind: kto\nmodel:\n  base: c/d\n  lora: {}\n")
    press(page, "Bring back KTO · with its comments")
    expect(yaml(page)).to_have_value(re.compile("as last week"))


def test_a_check_of_older_text_says_nothing_about_the_new(page, api):
    page.goto(f"{api.url}/#/new")
    held = Held(page, "**/v1/jobs?dry_run=true")
    press(page, "Check")
    held.wait()
    with page.expect_event("requestfailed"):
        field(page, "name").fill("newer")
    expect(page.locator("aside .notice")).to_have_text(
        "The spec changed while it was being checked. Press Check again."
    )


def test_every_error_is_marked_and_a_mark_follows_its_reward(page, api):
    rewards = "[{rule: regex}, {rule: length, target_length: 0}, {rule: math}]"
    train = "{epochs: 0, batch_size: 0, learning_rate: 7, seed: -1}"
    page.goto(f"{api.url}/#/new")
    write_yaml(page, f"kind: grpo\nmodel: {{base: a/b}}\ndata: {{}}\nrewards: {rewards}\ntrain: {train}", "a/b")
    press(page, "Submit")
    expect(page.locator(".problem")).to_have_count(8)
    press(page, "Remove reward 1")
    field(page, "train.seed").fill("1")
    expect(page.locator(".problem")).to_have_count(6)
    expect(page.locator("[data-field='rewards.0.target_length'] .problem")).to_contain_text(
        "greater than or equal to 1"
    )
    press(page, "Put the reward back")
    expect(page.get_by_label("Kind of reward").first).to_have_value("regex")
    expect(page.locator("[data-field='rewards.2.column'] .problem")).to_be_visible()


def test_a_look_at_an_evaluation_does_not_turn_held_out_data_into_training_data(page, api):
    trained, held_out = api.upload(), api.upload()
    page.goto(f"{api.url}/#/new?dataset={trained}")
    page.get_by_label("Held-out data").select_option(held_out)
    page.locator(".example[data-key=evaluate]").click()
    expect(page.get_by_label("Evaluate on")).to_have_value(held_out)
    page.reload()
    example(page, "DPO").click()
    expect(page.get_by_label("Train on")).to_have_value(trained)
    expect(page.get_by_label("Held-out data")).to_have_value(held_out)


def test_a_number_is_typed_undisturbed_while_an_upload_ends(page, api):
    page.goto(f"{api.url}/#/new")
    held = Held(page, "**/v1/datasets")
    choose(page, "late.csv", "prompt,chosen,rejected\nHi,Hello,Go away\n")
    field(page, "train.learning_rate").fill("0.000")
    page.keyboard.press("ArrowLeft")
    held.wait()
    held.release()
    expect(field(page, "data.train").locator(":checked")).to_contain_text("late.csv")
    page.keyboard.type("5")
    assert submit(page, api)["spec"]["train"]["learning_rate"] == 0.005
