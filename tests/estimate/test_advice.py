from dataclasses import replace

import pytest

from prefloop.estimate.fitting import changed
from prefloop.estimate.job import read_job
from prefloop.estimate.loads import Batching
from prefloop.estimate.report import estimate
from prefloop.estimate.rows import KnownRows
from prefloop.rendering.tokens import Tokens
from prefloop.spec.kinds import parse_spec
from prefloop.spec.records import Device
from prefloop.storage.sources import resolve_model
from tests.support.checks import spec_of
from tests.support.tiny import LLAMA_8B, config_folder

LORA = {"lora": {"r": 16}}


def card(gibibytes):
    return Device(id="cuda", name="the GPU", memory_bytes=gibibytes * 2**30)


@pytest.fixture
def job(settings, tmp_path):
    source = resolve_model(config_folder(tmp_path / "8b", LLAMA_8B), settings)

    def build(kind="reward_model", model=None, data=None, **fields):
        spec = parse_spec(spec_of("ds_1", kind, source.name, model, {"max_length": 4096} | (data or {}), **fields))
        return read_job(spec, source, None, settings)

    return build


@pytest.mark.parametrize("kind", ["reward_model", "kto", "ppo", "evaluate"])
def test_every_remedy_fits_and_none_of_its_changes_is_needless(job, kind):
    asked, device = job(kind), card(16)

    found = estimate(asked, device)

    assert not found.fits and len(found.advice) == len(found.remedies) > 0
    for remedy in found.remedies:
        mended = estimate(changed(asked, remedy.changes), device)
        assert mended.fits and mended.memory_bytes == remedy.memory_bytes
        for left_out in remedy.changes.keys() - {"model.lora"}:  # quantisation is refused without it
            fewer = {field: value for field, value in remedy.changes.items() if field != left_out}
            assert not estimate(changed(asked, fewer), device).fits


def test_large_groups_are_simulated_only_as_far_as_they_fill_micro_batches(job, monkeypatch):
    rewards, generation = [{"rule": "regex", "pattern": "a"}], {"max_new_tokens": 16}
    asked = job("grpo", LORA, rewards=rewards, generation=generation, train={"batch_size": 64}, grpo={"group_size": 64})
    steps = [[(Tokens((row,) * (1000 - row - step), 1000 - row - step),) for row in range(64)] for step in range(8)]
    cut, sizes = Batching.cut, []
    monkeypatch.setattr(Batching, "cut", lambda self, updates: sizes.extend(map(len, updates)) or cut(self, updates))

    loads = replace(asked, rows=KnownRows(steps)).training_loads("flex")

    assert sum(sizes) < 10 * 64
    assert any(load.follows and load.tokens > 0.9 * asked.budget for load in loads)


def test_a_change_that_keeps_the_result_comes_before_one_that_does_not(job):
    first, *_ = estimate(job(model=LORA), card(24)).remedies
    assert first.changes == {"model.gradient_checkpointing": True}


def test_where_nothing_helps_it_says_so(job):
    found = estimate(job(), card(2))
    assert not found.remedies and found.advice[0].startswith("No change to the spec makes it fit.")


def test_auto_checkpoints_only_on_a_card_that_needs_it(job):
    auto = job(model=LORA | {"gradient_checkpointing": "auto"})
    small, large = estimate(auto, card(24)), estimate(auto, card(80))
    assert small.fits and small.gradient_checkpointing
    assert large.fits and not large.gradient_checkpointing


def test_only_full_tuning_holds_a_reference_and_fsdp_divides_it(job):
    sharded = job("kto", resources={"devices": 8, "strategy": "fsdp"})
    assert estimate(job("kto", LORA)).parts.reference == 0
    assert estimate(sharded).parts.reference == pytest.approx(2 * 8.03e9 / 8, rel=0.01)


def test_long_replies_peak_in_the_cache(job):
    found = estimate(job("ppo", LORA | {"gradient_checkpointing": True}, generation={"max_new_tokens": 2048}))
    assert found.peak == "sampling" and found.parts.cache > found.parts.activations


def test_rollouts_through_vllm_take_no_cache_on_the_trainers_device(job):
    def phases(engine, normalize=False):
        fields = {
            "data": {"eval_fraction": 0},
            "generation": {"engine": engine},
            "rewards": [{"rule": "length", "target_length": 9, "normalize": normalize}],
        }
        return set(estimate(job("ppo", LORA, **fields), card(80)).phases)

    assert phases("local") - phases("vllm") == {"sampling"}
    assert phases("vllm", normalize=True) == phases("local")


def test_an_estimate_says_that_it_has_not_sized_the_baseline(job):
    alone, compared = (estimate(job("evaluate", **fields)).assumptions for fields in ({}, {"baseline": "org/70b"}))

    (added,) = set(compared) - set(alone)
    assert "The baseline, org/70b" in added
