"""A GRPO job's samples and a comparison's, in a real browser."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.api import running_api

pytestmark = pytest.mark.slow

GROUP = {
    "columns": ["prompt", "reply", "reward", "advantage", "llm/reason"],
    "rows": [["2 + 2?", "Five", None, None, None], ["2 + 2?", "Four", 1, 0.707, "<b>Right</b>"]],
}
HELD_OUT = {
    "columns": ["prompt", "before", "after", "judge_before", "judge_after", "judge/llm/reason_after"],
    "rows": [["3 + 3?", "Eh", "Six", None, 1, "<i>Correct</i>"]],
}

REGRESSION = {
    "columns": ["prompt", "baseline_reply", "reply", "outcome", "verdict_as_A", "verdict_as_B", "source_row"],
    "rows": [["4 + 4?", "Eight", "<b>Nine</b>", 0, "Winner: B", "Winner: A", 7]],
}


@pytest.mark.parametrize(
    ("name", "table", "shown"),
    [
        ("rollouts-step-1.json", GROUP, ["2 + 2?", "Five", "0.707", "<b>Right</b>"]),
        ("replies-eval-step-1.json", HELD_OUT, ["judge –", "judge 1", "judge/llm/reason: <i>Correct</i>"]),
        ("regressions-eval-step-1.json", REGRESSION, ["Largest regressions", "Eight", "<b>Nine</b>", "Lost"]),
    ],
)
def test_samples_show_missing_scores_and_a_judges_reasons_as_text(page, settings, name, table, shown):
    with running_api(settings) as api:
        run = api.start()
        run.artifact(name, json.dumps(table).encode())
        page.goto(f"{api.url}/#/jobs/{run.job_id}")
        page.get_by_role("tab", name="Samples").click()
        for text in shown:
            expect(page.get_by_text(text, exact=True)).to_have_count(1)
