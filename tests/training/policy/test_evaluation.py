import pytest
import torch

from prefloop_worker.training.policy.evaluation import win_rate
from tests.support.datasets import store_rows
from tests.support.ppo import LETTERS, ppo_spec, prompt_rows
from tests.support.training import train

ASCII = {"rule": "regex", "pattern": "^[ -~]"}


def judged(settings, judge):
    return ppo_spec(
        settings,
        model={"lora": None},
        data={"train": store_rows(settings, prompt_rows(120)), "eval_fraction": 0.5},
        rewards=[ASCII],
        judge=judge,
        generation={"max_new_tokens": 1},
        ppo={"minibatch_size": 32, "kl_coef": 0.01},
        train={"batch_size": 64, "max_steps": 6, "eval_every": 2, "learning_rate": 1e-2},
    )


def test_a_tie_counts_half_and_rounding_is_a_tie():
    assert win_rate(torch.tensor([2.0, 1.00001, 0.0, 3.0]), torch.ones(4)) == 0.625


def test_a_judge_that_falls_while_the_reward_climbs_warns_and_picks_the_checkpoint(settings):
    job = train(settings, judged(settings, ASCII | {"weight": -1}))
    rewards, judge = job.curve("eval/reward"), job.curve("eval/judge")
    assert rewards[6] > rewards[2] and judge[6] < judge[2]
    assert job.events("reward_hacking")[-1].data["step"] == 6
    assert job.result["published_step"] == 2


def test_a_judge_that_agrees_gives_no_warning_and_is_never_trained_on(settings):
    job, unjudged = train(settings, judged(settings, ASCII)), train(settings, judged(settings, None))
    assert not job.events("reward_hacking")
    assert job.result["judge_positive_share"] == job.result["judge"] > job.result["start_judge"]
    assert job.curve("train/loss") == unjudged.curve("train/loss")


def test_each_set_has_its_figures_and_a_table_of_replies_before_and_after(settings):
    sets = {name: store_rows(settings, [{"prompt": f"{name} {n}"} for n in range(9)]) for name in ("books", "plays")}
    options = {"evaluation": {"max_prompts": 5}, "train": {"learning_rate": 0.03}}
    job = train(settings, ppo_spec(settings, data={"eval": sets}, judge=LETTERS, **options))
    start, end = job.table("replies-plays-step-0"), job.table("replies-plays-step-2")
    assert len(end) == 5
    assert [row["before"] for row in end] == [row["after"] for row in start] != [row["after"] for row in end]
    assert job.curve("eval/plays/judge")[2] == pytest.approx(sum(row["judge_after"] for row in end) / 5)
    assert job.curve("eval/win_rate")[0] == 0.5
    assert job.curve("eval/kl") == job.curve("eval/books/kl") != job.curve("eval/plays/kl")
