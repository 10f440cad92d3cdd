"""Reward functions in real jobs: what they are given, and what their gaps and faults do."""

import psutil
import pytest

from prefloop.errors import Unavailable
from tests.support.datasets import store_rows
from tests.support.grpo import function, grpo_spec
from tests.support.ppo import LETTERS, ppo_spec, same_tensors
from tests.support.training import attempt, train

BOTH_KINDS = pytest.mark.parametrize("make", [ppo_spec, grpo_spec])


def test_each_reply_gets_its_own_rows_columns_after_shuffling_dropping_and_resuming(settings):
    rows = [{"prompt": f"Row {number}" + "!" * 90 * (number % 3 == 0), "number": number} for number in range(14)]
    check = function(
        settings,
        """
        assert columns["prompts"] == [f"Row {number}" for number in columns["number"]]
        assert all(0 < len(ids) <= 6 for ids in columns["completion_ids"])
        columns["log_metric"]("seen_step", columns["trainer_state"].global_step)
        columns["log_extra"]("echo", completions)
        return columns["number"]
        """,
    )
    data = {"train": store_rows(settings, rows), "long_rows": "drop", "max_length": 40, "eval_fraction": 0.3}
    spec = grpo_spec(settings, data=data, rewards=[check], judge=check, train={"max_steps": 5})
    job = train(settings, spec, stop_after=2).resumed()
    for row in job.table("rollouts-step-5"):
        assert (row["prompt"], row["score/echo"]) == (f"Row {row['reward']:.0f}", row["reply"])
    for row in job.table("replies-eval-step-5"):
        assert (row["prompt"], row["judge/score/echo_after"]) == (f"Row {row['judge_after']:.0f}", row["after"])
    assert job.curve("train/reward/score/seen_step") == {3: 2, 4: 3, 5: 4}


def test_in_a_mix_of_tasks_each_function_scores_its_own_and_gets_a_column_that_the_batch_lacks(settings):
    sources = [store_rows(settings, [{"prompt": f"A {task}", task: 1}]) for task in ("sum", "poem")]
    body = "return [None if mine is None else place for place, mine in enumerate(columns[{!r}])]"
    rewards = [function(settings, body.format(task), name=task) for task in ("sum", "poem")]
    data, rewards = {"train": sources, "eval": sources[0]}, [*rewards, LETTERS | {"weight": 0, "normalize": True}]
    # Calibration, and here evaluation too, have one reply to each prompt.
    job = train(settings, grpo_spec(settings, data=data, rewards=rewards, train={"batch_size": 1}, grpo={"pass_k": 1}))
    assert job.result["reward_missing_share"] == 0 and not job.events("scores_missing")
    assert job.curve("train/reward") == {1: 1.5, 2: 1.5} and job.curve("train/updates") == {1: 1, 2: 1}
    assert sorted(job.curve("train/reward/sum/missing_share").values()) == [0, 1]


@BOTH_KINDS
def test_a_reply_without_a_score_is_left_out_and_counted(settings, make):
    """However the other reward scores that reply, the update is the same."""

    def job(other):
        gaps = function(settings, "return [None if i == 1 else i for i in range(len(completions))]", name="gaps")
        rest = function(settings, f"return [{other} * (i == 1) for i in range(len(completions))]", name="rest")
        return train(settings, make(settings, rewards=[gaps, rest], train={"max_steps": 1}))

    low, high = job(0), job(100)
    assert same_tensors(low.state(), high.state()) and low.curve("train/grad_norm")[1] > 0
    count = 8 if make is ppo_spec else 12
    for name in ("train/reward_missing_share", "train/reward/gaps/missing_share"):
        assert low.curve(name)[1] == pytest.approx(1 / count)
    assert low.curve("train/reward")[1] == pytest.approx((sum(range(count)) - 1) / (count - 1))
    assert low.curve("train/reward/rest/std")[1] == 0 < low.curve("train/reward/gaps/seconds")[1]
    assert low.table("rollouts-step-1")[1]["reward"] is None


@BOTH_KINDS
def test_a_reward_that_scores_nothing_trains_nothing_and_says_so(settings, make):
    nothing = [function(settings, "return [None] * len(completions)")]
    job = train(settings, make(settings, rewards=nothing))
    assert job.curve("train/updates") == {1: 0, 2: 0} and "rewards.0" in job.events("scores_missing")[0].message
    assert not job.events("constant_reward") and not job.curve("train/flat_group_share")
    with pytest.raises(Unavailable, match=r"No reply to the eval prompts has a score\. rewards\.0"):
        train(settings, make(settings, rewards=nothing, data={"eval_fraction": 0.3}))


def test_a_reward_that_never_applies_is_a_warning_though_the_others_score(settings):
    rewards = [LETTERS, function(settings, "return [None] * len(completions)")]
    spec = grpo_spec(settings, rewards=rewards, grpo={"group_size": 64}, generation={"max_new_tokens": 1})
    assert not train(settings, spec, stop_after=1).events("scores_missing")
    assert "rewards.1 gave none for 100%" in train(settings, spec).events("scores_missing")[0].message

    data = {"train": store_rows(settings, [{"prompt": "Who?", "answer": "nobody at all"}])}
    spec = grpo_spec(settings, data=data, rewards=[LETTERS, {"rule": "math", "column": "answer"}])
    assert "rewards.1" in train(settings, spec, stop_after=1).events("scores_missing")[0].message


def test_a_judge_with_gaps_is_compared_on_the_prompts_that_it_scored_across_a_resume(settings):
    rows = [{"prompt": f"Q{number}", "completion": " fine", "number": number} for number in range(6)]
    judge = function(settings, "return [number if number % 2 else None for number in columns['number']]")
    data = dict.fromkeys(("train", "eval"), store_rows(settings, rows))
    spec = ppo_spec(settings, kind="sft", data=data, judge=judge)
    result = (
        train(settings, {key: spec[key] for key in spec.keys() - {"ppo", "rewards"}}, stop_after=1).resumed().result
    )
    figures = [result[f"judge{name}"] for name in ("", "_missing_share", "_compared", "_win_rate")]
    assert figures == [3, 0.5, 3, 0.5]


def test_a_steps_rewards_run_side_by_side(settings, tmp_path):
    def waiting_for(own, other):
        body = f"""
        import os, time
        open({str(tmp_path / own)!r}, "w").close()
        while not os.path.exists({str(tmp_path / other)!r}):
            time.sleep(0.01)
        return [1] * len(completions)
        """
        return function(settings, body, name=own, timeout_seconds=240)

    spec = grpo_spec(settings, rewards=[waiting_for("a", "b"), waiting_for("b", "a")], train={"max_steps": 1})
    assert train(settings, spec).curve("train/reward") == {1: 2}


@pytest.mark.parametrize(
    ("fault", "options", "message"),
    [
        ("1 / 0", {}, r"(?s)line \d+ of the train data.*ZeroDivisionError|ZeroDivisionError.*line \d+ of the train"),
        ("time.sleep(600)", {"timeout_seconds": 2}, "timeout_seconds"),
        ("os._exit(3)", {}, "exit"),
        ("kept = [b'x' * 10**7 for _ in range(200)]; time.sleep(60)", {"memory_mb": 200}, "memory_mb"),
    ],
    ids=["raises", "hangs", "exits", "eats-memory"],
)
def test_a_fault_fails_the_job_with_a_checkpoint_from_which_it_resumes_exactly(
    settings, tmp_path, fault, options, message
):
    broken, others = tmp_path / "broken", set(psutil.Process().children(recursive=True))
    body = f"""
    import os, time
    print("Printing does no harm.")
    if columns["trainer_state"].global_step == 1 and os.path.exists({str(broken)!r}):
        {fault}
    return [len(text) for text in completions]
    """
    spec = grpo_spec(settings, rewards=[LETTERS, function(settings, body, **options)])
    broken.touch()
    failed = attempt(settings, spec)
    with pytest.raises(Unavailable, match=message) as raised:
        failed.run()
    assert raised.value.param == "rewards.1" and [saved.step for saved in failed.of("checkpoint")] == [1]
    assert set(psutil.Process().children(recursive=True)) <= others
    broken.unlink()
    assert same_tensors(failed.resumed().state(), train(settings, spec).state())
