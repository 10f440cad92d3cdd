import math
from dataclasses import dataclass, replace

import pytest
import torch

from prefloop_worker.training.kinds.grpo.objective import GrpoObjective
from prefloop_worker.training.rollouts.collector import capped_ratios
from prefloop_worker.training.rollouts.engine import LocalEngine
from tests.support.grpo import grpo_spec
from tests.support.ppo import ppo_spec, stops_often
from tests.support.training import attempt, train


def test_a_ratio_is_the_trainers_probability_over_the_engines_and_at_most_two():
    trainer, engine = torch.tensor([0.2, 0.3, 0.1, 0.9, 0.5]), torch.tensor([0.2, 0.2, 0.4, 0.1, 0.0])
    assert capped_ratios(trainer.log(), engine.log()).tolist() == pytest.approx([1, 1.5, 0.25, 2, 2])


@dataclass
class Skewed(LocalEngine):
    """Claims that its first token was two thirds as likely as it is, its second an eighth, and its third twice."""

    exact = False

    def sample(self, prompts, seeds):
        factors = torch.tensor([1 / 1.5, 1 / 8, 2.0]).log()
        for chunk in super().sample(prompts, seeds):
            yield {
                row: replace(each, log_probs=each.log_probs + factors[: len(each.log_probs)], entropy=0 * each.entropy)
                for row, each in chunk.items()
            }


def test_each_token_counts_in_the_loss_by_its_own_capped_ratio(settings, tmp_path):
    options = {"epochs": 1, "minibatch_size": 8, "whiten_advantages": False, "gae_lambda": 1, "kl_coef": 0}
    always = [{"rule": "regex", "pattern": ""}]  # so that every advantage is 1
    model, generation = {"base": stops_often(tmp_path / "model")}, {"max_new_tokens": 3}
    spec = ppo_spec(settings, model=model, generation=generation, rewards=always, ppo=options)
    plain, job = attempt(settings, spec).objective(), attempt(settings, spec)
    ppo = job.objective()
    ppo.collector = replace(ppo.collector, engine=Skewed(ppo.context, ppo.network, ppo.spec.generation))
    counts = ppo.collector.collect(ppo.prompts.take(0, 8), (0, 1, 1)).mask.sum(0)
    shares = (counts / counts.sum()).tolist()
    for each in (plain, ppo):
        each.optimizer.schedule(1, 2)
    expected, metrics = plain.step(1), ppo.step(1)

    assert shares[0] > shares[2] > 0 and expected["policy_loss"] == pytest.approx(-1, abs=1e-4)
    assert metrics["policy_loss"] == pytest.approx(-(1.5 * shares[0] + 2 * shares[1] + 0.5 * shares[2]), abs=1e-4)
    gaps = zip(shares, map(math.log, (1.5, 8, 2)), strict=True)
    assert metrics["log_prob_gap"] == pytest.approx(sum(share * gap for share, gap in gaps), abs=1e-4)
    assert metrics["capped_fraction"] == pytest.approx(shares[1]) and job.events("log_prob_gap")
    assert metrics["clip_fraction"] == 0 and metrics["entropy"] == pytest.approx(expected["entropy"], abs=1e-4)


def test_a_single_grpo_update_corrects_alike_without_a_second_pass_over_the_replies(settings, tmp_path, monkeypatch):
    model, generation = {"base": stops_often(tmp_path / "model")}, {"max_new_tokens": 3}
    spec = grpo_spec(settings, model=model, generation=generation, train={"batch_size": 8}, grpo={"group_size": 2})

    def step():
        job, passes = attempt(settings, spec), []
        grpo = job.objective()
        grpo.collector = replace(grpo.collector, engine=Skewed(grpo.context, grpo.network, grpo.spec.generation))
        measure = grpo.context.map
        grpo.context.map = lambda *arguments: passes.append(1) or measure(*arguments)
        grpo.optimizer.schedule(1, 2)
        return grpo.step(1), len(passes), job

    once, passes, job = step()
    monkeypatch.setattr(GrpoObjective, "_measures_in_update", False)
    twice, more_passes, _ = step()

    assert (passes, more_passes) == (0, 1) and 0 < once["flat_group_share"] < 1
    for name in ("loss", "grad_norm", "clip_fraction", "update_kl"):
        assert once[name] == pytest.approx(twice[name], abs=1e-5)
    # Of the replies that were learnt from, and not thinned by the others.
    assert once["log_prob_gap"] == pytest.approx(twice["log_prob_gap"], rel=0.15) and job.events("log_prob_gap")


def test_the_local_engine_honours_stop_strings_in_rollouts_and_evaluation_and_names_its_path_once(settings):
    stop = list("abcdefghijklmnop")
    job = train(
        settings, ppo_spec(settings, data={"eval_fraction": 0.5}, generation={"stop": stop, "max_new_tokens": 40})
    )
    replies = [row["reply"] for row in job.table("rollouts-step-1")]
    replies += [row["after"] for row in job.table("replies-eval-step-2")]
    assert not set("".join(replies)) & set(stop) and job.curve("train/eos_rate")[1] > 0.5
    assert [event.data for event in job.events("sampling_path")] == [{"way": "slots"}]
