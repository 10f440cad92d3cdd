"""The `evaluate` job on policies."""

import shutil

import pytest

from prefloop.errors import ModelError
from prefloop.storage.manifest import read_manifest
from prefloop.storage.sources import resolve_model
from tests.support.datasets import store_rows
from tests.support.manifests import write_manifest
from tests.support.published import disturb, publish, publish_tiny_reward_model, tiny_network
from tests.support.ranks import run_on_ranks
from tests.support.training import attempt, pair_rows, train

PROMPTS = [{"prompt": f"Question {index}: "} for index in range(12)]


def spec(settings, model, *, data=None, **generation):
    return {
        "kind": "evaluate",
        "model": {"base": model},
        "data": {"eval": data or store_rows(settings, PROMPTS)},
        "judge": {"rule": "regex", "pattern": "[a-z]"},
        "generation": {"max_new_tokens": 6, **generation},
    }


def tuned(settings, name, base, **model):
    start = tiny_network(settings, base, "policy", **model)
    disturb(start.network)
    return publish(settings, name, start)


def column(job, name):
    return [row[name] for row in job.table("replies-eval-step-0")]


@pytest.mark.parametrize("how", ["lora", "full", "full, from an adapter"])
def test_a_policy_is_compared_with_the_model_that_it_started_from(settings, base, how):
    start = tuned(settings, "first", base, lora={"r": 2}) if "adapter" in how else base
    job = train(settings, spec(settings, tuned(settings, "policy", start, lora={"r": 4} if how == "lora" else None)))
    alone = train(settings, spec(settings, start))

    assert column(job, "before") == column(alone, "after" if "adapter" in how else "reply") != column(job, "after")
    gains = [
        after - before for before, after in zip(column(job, "judge_before"), column(job, "judge_after"), strict=True)
    ]
    result = job.result
    assert any(gains) and result["judge_win_rate"] == pytest.approx(sum(gain + 1 for gain in gains) / 24)
    assert result["judge_win_rate_low"] < result["judge_win_rate"] < result["judge_win_rate_high"]
    assert (result["start_judge"], result["prompts"]) == (alone.result["judge"], 12)
    assert result["kl"] > 0


def test_the_starting_model_gets_the_policys_added_tokens(settings, base):
    policy = tuned(settings, "policy", tuned(settings, "first", base, lora={"r": 2}), format="chatml")
    assert "judge_win_rate" in train(settings, spec(settings, policy)).result


def test_a_policy_without_a_starting_model_gets_its_score_alone(settings, base):
    data = {"many": store_rows(settings, PROMPTS), "few": store_rows(settings, pair_rows(4))}
    job = train(settings, spec(settings, base, data=data))

    scores = [row["judge"] for row in job.table("replies-many-step-0")]
    assert job.result["judge"] == job.result["many/judge"] == pytest.approx(sum(scores) / 12)
    assert job.result["few/prompts"] == 2
    assert not [name for name in job.result if "win_rate" in name or "kl" in name or "start" in name]
    assert job.events("no_starting_model")


def test_a_starting_model_that_is_gone_costs_only_the_comparison(settings, base):
    policy = tuned(settings, "policy", base)
    shutil.rmtree(base)
    job = train(settings, spec(settings, policy))
    assert job.events("no_starting_model")[0].level == "warning"
    assert "judge" in job.result and "judge_win_rate" not in job.result


def test_a_policy_keeps_the_system_prompt_that_it_was_trained_with(settings, base):
    policy = tuned(settings, "policy", base, lora={"r": 2})
    without = train(settings, spec(settings, policy))
    given = train(settings, spec(settings, policy, system_prompt="Be kind."))
    folder = resolve_model(policy, settings).folder
    write_manifest(folder, read_manifest(folder).model_copy(update={"system_prompt": "Be kind."}))
    assert (
        column(train(settings, spec(settings, policy)), "after") == column(given, "after") != column(without, "after")
    )


def test_a_reward_model_is_refused_as_a_policy(settings):
    with pytest.raises(ModelError, match="cannot write replies"):
        train(settings, spec(settings, publish_tiny_reward_model(settings, "rm")))


@pytest.mark.slow
def test_two_processes_give_the_results_of_one(settings, base):
    pairs = {"kind": "evaluate", "data": {"eval": store_rows(settings, pair_rows(9))}, "token_budget": 100}
    lora, full = (publish_tiny_reward_model(settings, name, lora=name == "lora") for name in ("lora", "full"))
    cases = [
        (pairs | {"model": {"base": lora}}, "ddp"),
        (pairs | {"model": {"base": lora}}, "fsdp"),
        (pairs | {"model": {"base": full}, "baseline": lora}, "fsdp"),
        (spec(settings, tuned(settings, "policy", base)), "ddp"),
        (spec(settings, "policy@1") | {"baseline": str(base)}, "ddp"),
    ]
    shared = [attempt(settings, each | {"resources": {"devices": 2, "strategy": how}}) for each, how in cases]
    for (each, how), job in zip(cases, run_on_ranks(shared), strict=True):
        assert job.figures == pytest.approx(train(settings, each).figures, rel=1e-3, abs=1e-4)
        assert job.events("model_loaded")[0].data["sharded"] == (how == "fsdp")
