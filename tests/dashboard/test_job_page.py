"""A job's page: its charts, rewards, reports, data, logs, checkpoints and deletion."""

import re

import pytest
from playwright.sync_api import expect

from prefloop.spec.records import Promotion
from prefloop_worker.supervisor.gate_rule import gate_tail, judge_comparison
from tests.dashboard.steps import KEYS
from tests.support.api import WEIGHTS, running_api
from tests.support.servers import wait_until
from tests.support.tiny import config_folder, tiny_tokenizer

pytestmark = pytest.mark.slow

RANGE = "document.querySelector('.plot').layout.xaxis.range"
LOST = {"prompt": "4 + 4?", "baseline_reply": "Eight", "reply": "Nine", "outcome": 0, "source_row": 7}


def interval(name, value, low, high):
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def visit(page, api, run, tab="overview"):
    page.goto(f"{api.url}/#/jobs/{run.job_id}?tab={tab}")


def drag_across(page):
    """A chart that is being drawn misses the pointer, so this may need repeating."""
    box = page.locator(".plot").first.bounding_box()
    page.mouse.move(box["x"] + 150, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 400, box["y"] + 100, steps=3)
    page.mouse.up()
    return page.get_by_role("button", name="Reset the zoom").is_visible()


def test_a_zoom_outlasts_a_growing_axis(page, api):
    run = api.start()
    run.train(10)
    visit(page, api, run)
    page.locator(".nsewdrag").wait_for(state="attached")
    wait_until(lambda: drag_across(page), what="a zoom")
    zoom = page.evaluate(RANGE)
    run.train(100)
    page.wait_for_function("() => document.querySelector('.plot').data[0].x.length === 100")
    assert page.evaluate(RANGE) == zoom
    page.get_by_role("button", name="Reset the zoom").click()
    page.wait_for_function(f"() => {RANGE}[1] > 100")
    assert page.errors == []


def test_a_saved_table_or_plot_opens_on_the_published_step(page, api):
    run = api.start()
    for step in (10, 20):
        run.table("subsets-eval", step, [{"subset": f"at {step}"}])
    visit(page, api, run)
    expect(page.locator(".artifact td")).to_have_text("at 20")
    run.end(model=None, metrics={"published_step": 10})
    expect(page.locator(".artifact td")).to_have_text("at 10")
    expect(page.locator(".artifact option")).to_have_text(["Published: 10", "Step 20", "Step 10"])
    page.get_by_label("Accuracy by subset: step").select_option("20")
    expect(page.locator(".artifact td")).to_have_text("at 20")


def test_each_reward_is_described_and_has_a_curve(page, api):
    rewards = [{"rule": "regex", "pattern": "<b>"}, {"trl": "think_format_reward", "name": "accuracy", "weight": 0.5}]
    run = api.start(kind="grpo", rewards=rewards, judge={"model": "owner/judge"})
    run.report(1, {"train/reward/regex": 0.25, "train/reward/accuracy": 1, "train/reward/accuracy/missing_share": 0.1})
    visit(page, api, run)
    rows = [r"matches <b>10.2500.0%", r"think_format_reward0.5110.0%", r"Judge.*owner/judge"]
    expect(page.locator(".card", has_text="Source of scores").locator("tbody tr")).to_have_text(
        list(map(re.compile, rows))
    )
    expect(page.locator(".chart h2")).to_have_text(["Reward: regex", "Reward: accuracy"])
    expect(page.locator(".legend b")).to_have_text(["0.250", "1"])  # a score, whatever its name
    assert page.errors == []


def test_a_comparison_has_a_verdict_its_warnings_and_its_own_regressions(page, api):
    data = {"eval": {"chat": api.upload(), "maths": api.upload()}}
    run = api.start(kind="evaluate", baseline="owner/old", judge={"rule": "json"}, data=data)
    chat = interval("win_rate", 0.7, 0.6, 0.8) | {"improvements": 70, "regressions": 30, "compared": 100}
    maths = interval("win_rate", 0.55, 0.45, 0.65) | {"improvements": 1, "regressions": 0, "compared": 10}
    by_set = {f"{name}/{key}": own[key] for name, own in {"chat": chat, "maths": maths}.items() for key in own}
    run.table("regressions-chat", 0, [LOST] * 3)
    run.table("regressions-maths", 0, [LOST])  # an earlier attempt's
    run.event("It wins by length.", "warning", code="wins_by_length")
    run.end(model=None, metrics=chat | by_set)
    visit(page, api, run)
    report = page.locator("section.comparison")
    expect(report.locator("header")).to_contain_text("owner/base is better than owner/old.")
    expect(report.locator(".stat")).to_contain_text(["70.0%95% interval 60.0% to 80.0%", "70 / 30of 100 prompts"])
    expect(report.locator("tbody .tag")).to_have_text(["Better", "No clear difference"])
    expect(report.locator("h3")).to_have_text(["Largest regressions: chat"])
    expect(report.locator("summary")).to_have_text("1 more")
    expect(report.locator(".notice")).to_have_text("It wins by length.")
    expect(page.locator(".notice")).to_have_count(1)
    assert page.errors == []


def test_the_gates_decision_has_its_figures_and_links_and_goes_while_the_job_is_trained_further(page, api):
    holder, version = api.publish(), api.publish()
    metrics = interval("accuracy_gain", -0.1, -0.15, -0.05) | {"improvements": 0, "regressions": 9, "compared": 90}
    metrics |= {"accuracy": 0.6, "baseline_accuracy": 0.7}
    message = f"{version} is not promoted. {judge_comparison(metrics, holder, gate_tail(4))[1]}"
    run = api.start()
    run.train(2)
    promotion = Promotion(
        alias="rm@prod", moved=False, holder=holder, message=message, metrics=metrics, confidence=0.975
    )
    run.end(model=version, metrics={"published_step": 2}, promotion=promotion)
    visit(page, api, run)
    report = page.locator("section.comparison")
    expect(report.locator("header .tag")).to_have_text("Not promoted")
    expect(report.locator("a")).to_have_text([version, holder])
    expect(report.locator(".stat").first).to_contain_text("−10.0 points97.5% interval −15.0 to −5.0")
    page.get_by_role("button", name="Train further").click()
    page.get_by_role("button", name="Queue the job").click()
    expect(page.locator(".status")).to_have_text("Queued")
    expect(page.get_by_text("not promoted")).to_have_count(0)
    assert page.errors == []


def test_the_data_tab_has_the_mix_its_feedback_and_the_tokens_that_count(page, api, tmp_path):
    base = config_folder(tmp_path / "base", {"model_type": "llama", "architectures": ["LlamaForCausalLM"]})
    tiny_tokenizer(chat=True).save_pretrained(base)
    (tmp_path / "base" / "model.safetensors").write_bytes(WEIGHTS)
    turns = [("user", "One?"), ("assistant", "First."), ("user", "Two?"), ("assistant", "Second.")]
    chats = api.upload([{"messages": [{"role": role, "content": text} for role, text in turns]}])
    api.http.post("/v1/feedback/votes", json={"prompt": "Well?", "completion": "Yes.", "label": True})
    run = api.start(kind="sft", model={"base": base}, data={"train": [chats, {"feedback": "votes", "repeat": 3}]})
    for place, (repeat, share) in enumerate([(1, 0.25), (3, 0.75)]):
        counts = {"unit": "rows", "read": 1, "held_out": 0, "trained": 1, "repeat": repeat, "share": share}
        run.event("Mixed.", code="data_mixed", field=f"data.train.mix.{place}", **counts)
    visit(page, api, run, "data")
    expect(page.locator(".card", has_text="The mix").locator("tbody tr")).to_have_text(
        ["rows.jsonl1011×25.0%", "votes1013×75.0%"]
    )
    expect(page.locator("a[href='#/feedback/votes']")).to_be_visible()
    page.get_by_role("button", name="Show the tokens that count").click()
    expect(page.locator("pre mark")).to_contain_text(["First.", "Second.", "Yes."])
    expect(page.locator("pre mark", has_text="Two?")).to_have_count(0)
    assert page.errors == []


def test_each_node_has_its_own_log(page, api):
    run = api.start()
    run.event("Started.", code="started", nodes=[{"host": "left"}, {"host": "right"}])
    run.log(b"from the first")
    run.log(b"from the second", node=1)
    visit(page, api, run, "log")
    expect(page.get_by_role("region", name="Log")).to_contain_text("from the first")
    page.get_by_label("Node").select_option(label="Node 1 · right")
    expect(page.get_by_role("region", name="Log")).to_have_text("--- attempt 1 --- from the second")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the log").click()
    assert download.value.path().read_text().endswith("from the second")
    assert page.errors == []


def test_a_checkpoint_is_published_under_a_name_of_choice_once(page, api):
    run = api.start()
    for step in (4, 8):
        run.checkpoint(step)
    visit(page, api, run, "checkpoints")
    outcomes = {"no spaces": "A name starts with", "early": "is published as early@1", " early": "already published"}
    for name, outcome in outcomes.items():
        page.keyboard.press("Escape")
        page.get_by_role("button", name="Publish step 4").click()
        page.get_by_label("Model name").fill(name)
        page.keyboard.press("Enter")
        expect(page.locator(".notice")).to_contain_text(outcome)
    expect(page.locator("tbody tr").last.get_by_role("link")).to_have_text("early@1")
    assert [each["lineage"]["step"] for each in api.http.get("/v1/models").json()["data"]] == [4]


def test_deleting_a_job_links_what_blocks_it(page, api):
    run = api.start(name="first")
    run.succeed()
    waiting = api.submit(name="second", after=[run.job_id])
    visit(page, api, run)
    page.get_by_role("button", name="Delete").click()
    page.get_by_role("button", name="Delete the job").click()
    expect(page.get_by_role("dialog").get_by_role("link", name="second")).to_have_attribute("href", f"#/jobs/{waiting}")
    api.http.post(f"/v1/jobs/{waiting}/cancel")
    page.get_by_role("button", name="Delete the job").click()
    expect(page.locator("a.name")).to_have_text(["second"])


def test_the_read_only_key_is_offered_no_change_to_a_job(page, settings):
    with running_api(settings, **KEYS) as api:
        run = api.start()
        run.succeed()
        page.add_init_script("sessionStorage.setItem('prefloop.key', 'the-read-key')")
        visit(page, api, run, "checkpoints")
        expect(page.locator("tbody a")).to_have_text("rm@1")
        expect(page.locator("main button:not([role=tab])")).to_have_count(0)
        assert page.errors == []
