"""Whether the model picks a prompt's best reply out of several."""

import numpy as np
import pytest

from prefloop_worker.training.kinds.reward_model.statistics import best_reply_outcomes
from tests.support.datasets import chat, store_rows
from tests.support.training import pair_rows, train

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.mark.parametrize(
    ("pairs", "scores", "expected"),
    [
        ("AB AC", {"A": 3, "B": 2, "C": 1}, [1]),
        ("AB AC", {"A": 2, "B": 3, "C": 1}, [0]),
        ("AB BC", {"A": 2, "B": 1, "C": 3}, [0]),
        ("AB BC", {"A": 3, "B": 1, "C": 2}, [1]),
        ("AC BC", {"A": 1, "B": 3, "C": 2}, [1]),
        ("AB AC AD", dict.fromkeys("ABCD", 0), [0.25]),
        ("AB BC CA", {"A": 3, "B": 2, "C": 1}, []),
        ("AB AB", {"A": 3, "B": 2}, []),
    ],
)
def test_one_prompt(pairs, scores, expected):
    replies = np.array([[ord(reply) for reply in pair] for pair in pairs.split()])
    values = np.array([[scores[reply] for reply in pair] for pair in pairs.split()], float)
    assert best_reply_outcomes(values, replies, np.zeros(len(replies), np.int64)).tolist() == expected


def test_a_reply_is_best_or_not_for_each_prompt_on_its_own():
    replies, scores = np.array([[1, 2], [2, 1], [1, 3], [2, 3]]), np.array([[3, 2], [2, 3], [3, 1], [2, 1]], float)
    assert best_reply_outcomes(scores, replies, np.array([7, 8, 7, 8])).tolist() == [1, 0]


def test_a_job_reports_it_only_where_prompts_have_several_pairs(settings, rm_spec):
    ranked = [{"prompt": f"Q{n}", "chosen": "good", "rejected": bad} for n in range(5) for bad in ("bad", "worse")]
    sets = {"ranked": store_rows(settings, ranked), "single": store_rows(settings, pair_rows(6, per_prompt=1))}
    result = train(settings, rm_spec(model={"head_init_scale": 0}, data={"eval": sets})).result
    assert (result["start_best_reply_accuracy"], result["best_reply_prompts"]) == pytest.approx((1 / 3, 5))
    assert "single/best_reply_accuracy" not in result


def test_a_reply_with_reasoning_is_counted_and_shown_as_text(settings, rm_spec):
    thought = [{"role": "assistant", "reasoning_content": "Let me think hard.", "content": "Yes."}]
    held_out = store_rows(settings, [{"prompt": chat("Well?"), "chosen": thought, "rejected": "No, not so."}])
    job = train(settings, rm_spec(data={"eval": held_out}))
    assert job.result["length_baseline"] == 1
    assert job.table("samples-eval-step-2")[0]["chosen"] == "<think>Let me think hard.</think>\nYes."
