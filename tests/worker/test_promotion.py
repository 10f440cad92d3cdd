"""The gate, with real jobs under the real supervisor."""

import json
import threading
from dataclasses import dataclass

import pytest

from prefloop.errors import Conflict, InvalidInput, SpecError
from prefloop.jobs.queue.events import list_events
from prefloop.jobs.queue.leases import claim_job
from prefloop.jobs.queue.metrics import get_metrics
from prefloop.jobs.queue.queries import get_job
from prefloop.jobs.queue.transitions import cancel_job, resume_job, submit_job
from prefloop.jobs.reconciler import reconcile
from prefloop.jobs.registry.aliases import get_alias, roll_back, set_alias
from prefloop.jobs.registry.versions import delete_model, get_model
from prefloop.spec.kinds import parse_spec
from prefloop.storage.sources import find_published
from prefloop_worker.supervisor import supervisor
from tests.support.jobs import event_codes, expire_lease, upload, worker
from tests.support.supervised import InProcess, run_attempt
from tests.support.tiny import tiny_model
from tests.support.training import pair_rows

pytestmark = pytest.mark.usefixtures("no_plots")

PAIRS = pair_rows(64, per_prompt=1)
REVERSED = [row | {"chosen": row["rejected"], "rejected": row["chosen"]} for row in PAIRS]


class Killed(BaseException):
    """Nothing of the supervisor's catches it, so the database is left as a kill would leave it."""


@pytest.fixture
def queue(store, tmp_path):
    """Queue a gated reward model, which learns the truth or its reverse."""
    base, held_out = str(tiny_model(tmp_path / "base")), upload(store, PAIRS[32:]).id
    data = {True: upload(store, PAIRS[:32]).id, False: upload(store, REVERSED[:32]).id}

    def submit(good, **fields):
        spec = {
            "kind": "reward_model",
            "name": "rm",
            "model": {"base": base},
            "data": {"train": data[good], "eval": held_out},
            "train": {"batch_size": 16, "learning_rate": 5e-3, "max_steps": 8, "schedule": "constant"},
            "promote": {"alias": "prod"},
        }
        return submit_job(store, parse_spec(spec | fields)).id

    return submit


@dataclass(frozen=True)
class Meddled(InProcess):
    """Calls `meanwhile` once the first comparison is under way."""

    meanwhile: list = None

    def _train(self, attempt, task):
        if task.gate and self.meanwhile:
            self.meanwhile.pop()()
        return super()._train(attempt, task)


def run_meddled(store, meanwhile):
    lease = claim_job(store, worker())
    Meddled(store, store.settings, worker().devices, threading.Event(), meanwhile=[meanwhile]).run(lease)
    return get_job(store, lease.job_id)


def run(store, job_id):
    job = run_attempt(store)
    assert (job.id, job.status) == (job_id, "succeeded"), job.error
    return job


def moves(store):
    assert find_published("rm@prod", store.settings).name == get_alias(store, "rm", "prod").model
    return [(move.version, move.cause) for move in reversed(get_alias(store, "rm", "prod").history)]


def test_only_a_better_model_takes_the_alias_and_the_job_says_why(store, queue):
    first, better, equal, worse = (run(store, queue(good)) for good in (False, True, True, False))

    assert first.result.promotion.message == "rm@1 is now rm@prod. No version had the alias."
    assert better.result.promotion.message.startswith("rm@2 is now rm@prod, in place of rm@1. Its accuracy is")
    assert "rm@3 is not promoted, and rm@prod stays rm@2" in equal.result.promotion.message
    assert "includes a tie" in equal.result.promotion.message and "it is worse" in worse.result.promotion.message
    assert moves(store) == [(1, "promotion"), (2, "promotion")]
    assert get_alias(store, "rm", "prod").history[0].job_id == better.id

    assert first.result.promotion.confidence is None
    assert f"({better.result.promotion.confidence:.0%} interval" in better.result.promotion.message
    figures = better.result.promotion.metrics
    assert figures["accuracy"] == better.result.metrics["accuracy"] and figures["compared"] == 32
    assert figures["baseline_accuracy"] == first.result.metrics["accuracy"]
    assert event_codes(store, better.id)[-2:] == ["promoted", "succeeded"]
    assert (better.progress.step, better.progress.total_steps) == (8, 8)
    assert not [each for each in get_metrics(store, better.id) if "gain" in each.name]
    table = json.loads((store.layout.attempt(worse.id, 1).artifacts / "regressions-eval-step-8.json").read_text())
    assert all(dict(zip(table["columns"], row, strict=True))["baseline_gap"] > 0 for row in table["rows"])


def test_of_two_jobs_that_finish_together_the_second_must_beat_the_first(store, queue):
    run(store, queue(False))
    queue(True)
    other = queue(True)
    overtaken = run_meddled(store, lambda: run(store, other))

    assert moves(store) == [(1, "promotion"), (3, "promotion")]
    compared = [event.data["holder"] for event in list_events(store, overtaken.id).data if event.code == "comparing"]
    assert compared == ["rm@1", "rm@3"] and overtaken.result.promotion.holder == "rm@3"


def test_a_kill_costs_no_training_and_never_repeats_a_promotion(store, queue, monkeypatch):
    def kill(*_):
        raise Killed

    def recover():
        expire_lease(store, job_id)
        reconcile(store)

    run(store, queue(False))
    reconcile(store)
    job_id = queue(True)
    with pytest.raises(Killed):
        run_meddled(store, kill)
    recover()
    assert moves(store) == [(1, "promotion")]
    with pytest.raises(Conflict, match=job_id):
        delete_model(store, "rm@2")

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(supervisor, "complete_job", kill)  # after the move
        run_attempt(store)
    recover()
    roll_back(store, "rm", "prod")

    assert run(store, job_id).result.promotion.moved
    assert moves(store) == [(1, "promotion"), (2, "promotion"), (1, "rollback")]
    codes = event_codes(store, job_id)
    assert [codes.count(code) for code in ("model_resolved", "published", "promoted")] == [1, 1, 1]


def test_a_cancel_or_a_failure_leaves_the_alias_and_a_resume_compares_again(store, queue):
    run(store, queue(False))
    job_id = queue(True)
    assert run_meddled(store, lambda: cancel_job(store, job_id)).status == "cancelled"

    weights = store.layout.model_version("rm", 1) / "model.safetensors"
    resume_job(store, job_id)
    failed = run_meddled(store, lambda: weights.rename(weights.with_name("away")))
    assert failed.error.message.startswith("rm@2 is published, but could not be compared with rm@1")
    assert moves(store) == [(1, "promotion")]

    weights.with_name("away").rename(weights)
    resume_job(store, job_id)
    assert run(store, job_id).result.promotion.moved and len(get_model(store, "rm").versions) == 2


def test_always_needs_no_comparison_and_no_new_version_undoes_no_rollback(store, queue):
    run(store, queue(True))
    slowly = {"batch_size": 16, "learning_rate": 1e-4, "max_steps": 1, "schedule": "constant"}
    job_id = queue(False, promote={"alias": "prod", "when": "always"}, train=slowly)
    assert run(store, job_id).result.promotion.moved and "comparing" not in event_codes(store, job_id)

    roll_back(store, "rm", "prod")
    resume_job(store, job_id, max_steps=12)  # which only gets worse on the held-out rows
    assert "no new version" in run(store, job_id).result.promotion.message
    assert moves(store)[-1] == (1, "rollback")


def test_the_gate_reads_the_held_out_part_of_a_mix_with_another_tokenizer(store, queue, tmp_path):
    run(store, queue(False, model={"base": str(tiny_model(tmp_path / "encoder", "bert"))}))
    labels = [
        {"prompt": row["prompt"], "completion": row[side], "label": side == "chosen"}
        for row in PAIRS
        for side in ("chosen", "rejected")
    ]
    job = run(
        store, queue(True, data={"train": [upload(store, PAIRS).id, upload(store, labels).id], "eval_fraction": 0.4})
    )

    figures, own = job.result.promotion.metrics, job.result.metrics
    assert (figures["pairs/compared"], figures["labels/compared"]) == (own["pairs/pairs"], own["labels/labels"])
    assert figures["labels/accuracy"] == own["labels/accuracy"] and "labels/auc_gain" in figures
    assert figures["trained_prompts"] == 0 < figures["baseline_trained_prompts"] < figures["compared"]
    assert (
        f"rm@1 was trained on {figures['baseline_trained_prompts']:.0f} of the prompts" in job.result.promotion.message
    )


@pytest.mark.parametrize("kind", ["sft", "grpo"])
def test_a_policy_is_judged_by_its_judge_or_else_by_its_reward(store, tmp_path, kind):
    rule = {"rule": "regex", "pattern": "good"}
    spec = {"kind": "sft", "name": "rm", "model": {"base": str(tiny_model(tmp_path / "base"))}, "judge": rule}
    spec |= {"generation": {"max_new_tokens": 8}, "promote": {"alias": "prod"}}
    spec["train"] = {"batch_size": 8, "learning_rate": 2e-2, "max_steps": 20, "eval_every": 20, "schedule": "constant"}

    def data(reply):
        rows = [{"prompt": row["prompt"], "completion": reply} for row in PAIRS]
        return {"data": {"train": upload(store, rows).id, "eval_fraction": 0.4}}

    run(store, submit_job(store, parse_spec(spec | data("bad"))).id)
    spec |= data("good")
    if kind == "grpo":
        run(store, submit_job(store, parse_spec(spec | {"name": "start", "promote": None})).id)
        spec |= {"kind": kind, "model": {"base": "start"}, "judge": None, "rewards": [rule], "train": {"max_steps": 1}}
    promotion = run(store, submit_job(store, parse_spec(spec)).id).result.promotion

    assert promotion.moved and promotion.metrics["win_rate_low"] > 0.6, promotion.message
    assert promotion.metrics["trained_prompts"] == promotion.metrics["baseline_trained_prompts"] == 0
    assert ("its own reward decided" in promotion.message) == (kind == "grpo")


def test_an_alias_never_changes_its_kind(store, queue, tmp_path):
    data = {"train": upload(store, PAIRS).id, "eval_fraction": 0}
    spec = {"kind": "sft", "name": "rm", "model": {"base": str(tmp_path / "base")}, "data": data}
    run(store, queue(True))
    job = submit_job(store, parse_spec(spec | {"promote": {"alias": "prod", "when": "always"}}))
    assert "its callers would break" in run(store, job.id).result.promotion.message
    with pytest.raises(InvalidInput, match="its callers would break"):
        set_alias(store, "rm", "prod", 2)
    assert moves(store) == [(1, "promotion")]


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"kind": "dpo"}, "promote.when: `better` needs a `judge`"),
        ({"data": {"train": "ds_1", "eval_fraction": 0}}, "promote.when: `better` needs held-out data"),
        ({"promote": {"alias": "2"}}, "promote.alias: .* starting with a letter"),
    ],
)
def test_a_gate_that_could_never_decide_is_refused(fields, said):
    spec = {"kind": "reward_model", "model": {"base": "a/b"}, "data": {"train": "ds_1"}, "promote": {"alias": "prod"}}
    with pytest.raises(SpecError, match=said):
        parse_spec(spec | fields)
