"""The form for a new job, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.steps import THUMBS, WITH_TOOLS, field, press, submit
from tests.support.api import running_api
from tests.support.tiny import tiny_model

pytestmark = pytest.mark.slow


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


def test_each_kind_of_reward_shows_only_its_fields_and_keeps_what_was_typed(page, settings):
    source, url = "def short(completions, **_):\n    return [0.0] * len(completions)", "https://scorer.example"
    rewards = {
        "regex": {"pattern": "yes"},
        "llm": {"llm": "writer", "rubric": "Is it kind?"},
        "url": {"url": url},
        "python": {"python.source": source, "python.function": "short"},
        "trl": {},
    }
    with running_api(settings, allow_reward_code=True, allowed_reward_urls=[url]) as api:
        scorer, _ = api.publish(), api.publish("writer", "policy")
        page.goto(f"{api.url}/#/new?reward={scorer}&dataset={api.upload()}")
        for place, (kind, values) in enumerate(rewards.items(), 1):
            press(page, "Add a reward")
            page.get_by_label("Kind of reward").nth(place).select_option(kind)
            for name, value in values.items():
                field(page, f"rewards.{place}.{name}").fill(value)
        field(page, "rewards.5.trl").select_option("think_format_reward")
        names = page.locator("[data-field='rewards.1'] .field-name")
        expect(names).to_have_text(["Kind of reward", "pattern", "weight", "name", "normalize", "reads"])
        for kind in ("math", "regex"):
            page.get_by_label("Kind of reward").nth(1).select_option(kind)
        page.get_by_role("checkbox", name="judge").check()
        page.get_by_label("Kind of judge").select_option("length")
        field(page, "judge.target_length").fill("9")
        for _ in range(2):
            page.get_by_role("checkbox", name="judge").click()
        page.get_by_role("checkbox", name="promote").check()
        field(page, "promote.alias").fill("prod")

        spec = submit(page, api)["spec"]
    model, rule, llm, outside, python, trl = spec["rewards"]
    assert (model["model"], rule["pattern"], llm["rubric"], outside["url"]) == (scorer, "yes", "Is it kind?", url)
    assert (python["python"]["source"], trl["trl"]) == (source, "think_format_reward")
    assert (spec["judge"]["target_length"], spec["promote"]) == (9, {"alias": "prod", "when": "better"})


def test_links_start_from_a_model_or_compare_two_and_names_are_offered(page, api):
    scorer, old = api.publish(), api.publish("writer", "policy")
    new = api.start(name="writer", kind="dpo", generation={"max_new_tokens": 8}).succeed("policy")
    api.http.put("/v1/models/writer/aliases/prod", json={"version": 1}).raise_for_status()
    page.goto(f"{api.url}/#/new?base={new}")
    expect(page.locator(".example[aria-pressed=true] strong")).to_have_text("SFT")
    page.locator(".example", has_text="with no critic").click()
    expect(field(page, "grpo.group_size")).to_be_visible()
    expect(field(page, "model.base")).to_have_value(new)
    offered = field(page, "model.base").evaluate("(input) => [...input.list.options].map((each) => each.value)")
    assert offered == ["writer@prod", "writer", new, old]

    page.goto(f"{api.url}/#/new?compare={new}&baseline={old}")
    expect(field(page, "baseline")).to_have_value(old)
    page.get_by_label("Evaluate on").select_option(api.http.get("/v1/datasets").json()["data"][0]["id"])
    spec = submit(page, api)["spec"]
    assert (spec["kind"], spec["model"]["base"], spec["judge"]["model"]) == ("evaluate", new, scorer)
    assert spec["generation"]["max_new_tokens"] == 8


def test_check_shows_the_tokens_that_count_in_a_row_with_tools_and_the_memory(page, api, tmp_path):
    tiny_model(tmp_path / "lm")
    page.goto(f"{api.url}/#/new?dataset={api.upload([*THUMBS, WITH_TOOLS])}")
    page.locator(".example", has_text="good conversations").click()
    field(page, "model.base").fill("lm")
    field(page, "data.max_length").fill("")
    page.locator("summary[data-key='more model']").click()
    field(page, "model.format").select_option("chatml")
    press(page, "Check")
    page.get_by_text("Line 5", exact=True).click()
    counted = page.locator("details", has_text="Line 5").locator("mark")
    expect(counted).to_contain_text(["bus_times", "At five past nine."])
    assert "I need the timetable." in counted.first.inner_text() and "9:05" not in "".join(counted.all_inner_texts())
    expect(page.locator("aside .actions .tag")).to_contain_text("Needs")
