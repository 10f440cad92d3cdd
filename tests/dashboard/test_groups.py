"""A GRPO job's samples and a comparison's, in a real browser."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

CALL = '<tool_call>{"name": "add", "arguments": {"a": 2}}</tool_call>'
GROUP_COLUMNS = ["reply", "reward", "advantage", "reward/maths", "reward/llm", "llm/reason"]
GROUP = [
    ["<think>Perhaps", None, None, 0, None, None],
    ["Hm.</think>Five <tool_call>no JSON</tool_call>", 0.25, -0.707, 0, 0.25, None],
    [f"<think>Add them.</think>Four\n{CALL}", 2, 0.707, 1, 1, "<b>Right</b>"],
]
HELD_OUT = {"prompt": "3 + 3?", "before": "Eh", "after": "Six", "judge_before": None, "judge_after": 1}
REGRESSION = {"prompt": "4 + 4?", "baseline_reply": "Eight", "reply": "<b>Nine</b>", "outcome": 0, "source_row": 7}


def test_a_group_shows_each_replys_rewards_advantage_reasoning_and_calls(page, api):
    run = api.start()
    run.table("rollouts", 1, [{"prompt": "2 + 2?"} | dict(zip(GROUP_COLUMNS, row, strict=True)) for row in GROUP])
    page.goto(f"{api.url}/#/jobs/{run.job_id}?tab=samples")
    expect(page.get_by_text("2 + 2?")).to_have_count(1)
    best, worst, unscored = (page.locator(".side").nth(place) for place in range(3))
    expect(best.locator(".tag")).to_have_text(["maths 1", "llm 1", "reward 2", "advantage 0.707 ↑"])
    expect(best.locator(".sample > *")).to_have_text(["ReasoningAdd them.", "Four", 'Tool call add{ "a": 2 }'])
    expect(best.locator(".note")).to_have_text("llm/reason: <b>Right</b>")
    expect(worst.locator(".sample > *")).to_have_text(["ReasoningHm.", "Five <tool_call>no JSON</tool_call>"])
    expect(unscored).to_contain_text("left out of the lossReasoning, unfinishedPerhaps")
    assert page.errors == []


def test_samples_show_missing_scores_and_a_judges_reasons_as_text(page, api):
    run = api.start()
    run.table("replies-eval", 1, [HELD_OUT | {"judge/llm/reason_after": "<i>Correct</i>"}])
    run.table("regressions-eval", 1, [REGRESSION | {"verdict_as_A": "Winner: B", "baseline_check/why": "Even"}])
    page.goto(f"{api.url}/#/jobs/{run.job_id}?tab=samples")
    held_out = ["judge –", "judge 1", "judge/llm/reason: <i>Correct</i>"]
    for text in [*held_out, "Largest regressions", "Eight", "<b>Nine</b>", "Lost", "check/why: Even"]:
        expect(page.get_by_text(text, exact=True)).to_have_count(1)
