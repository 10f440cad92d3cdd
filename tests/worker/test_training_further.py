"""A job that has succeeded, and is resumed."""

import pytest

from prefloop.errors import Conflict, InvalidInput
from prefloop.jobs.queue.events import list_events
from prefloop.jobs.queue.leases import claim_job
from prefloop.jobs.queue.queries import get_job
from prefloop.jobs.queue.transitions import cancel_job, resume_job, submit_job
from prefloop.jobs.queue.warnings import list_warnings
from prefloop.spec.kinds import parse_spec
from tests.support.jobs import fail, upload, worker
from tests.support.ppo import ppo_spec, prompt_rows
from tests.support.supervised import run_attempt
from tests.support.tiny import tiny_model
from tests.support.training import label_rows, pair_rows


def standing(store, job_id):
    return {each.code: each.message for each in list_warnings(store, job_id) if each.code != "few_eval_prompts"}


@pytest.fixture
def stopped_early(store, submit_real):
    submit_real(worsening=True, max_steps=30, eval_every=1, early_stopping=3)
    job = run_attempt(store)
    assert job.status == "succeeded" and job.progress.step < 20
    return job


@pytest.mark.parametrize("max_steps", [None, 30, 40])
def test_an_early_stopped_job_trains_further_with_fresh_patience(store, stopped_early, max_steps):
    resume_job(store, stopped_early.id, max_steps=max_steps)
    job = run_attempt(store)
    assert (job.status, job.progress.step) == ("succeeded", stopped_early.progress.step + 3)
    assert job.result.model == "rm@1"
    assert "no new version" in standing(store, job.id)["no_new_version"]
    assert "no new version" in list_events(store, job.id).data[-1].message


def test_a_restart_keeps_the_patience_that_was_used(store, stopped_early):
    end = stopped_early.progress.step
    resume_job(store, stopped_early.id)
    assert run_attempt(store, shut_down_after=end).status == "queued"  # before a step, with nothing new saved
    assert run_attempt(store, shut_down_after=end + 2).status == "queued"
    assert run_attempt(store).progress.step == end + 3


def test_a_job_that_ran_to_its_end_needs_more_steps(store, submit_real):
    job_id = submit_real(max_steps=1)
    run_attempt(store)
    with pytest.raises(Conflict, match="higher `max_steps`"):
        resume_job(store, job_id)
    with pytest.raises(InvalidInput, match="at least 2"):
        resume_job(store, job_id, max_steps=1)


@pytest.mark.parametrize("ending", ["cancelled while queued", "cancelled", "failed"])
def test_a_job_that_does_not_get_further_still_shows_what_it_published(store, submit_real, ending):
    job_id = submit_real(max_steps=2)
    first = run_attempt(store).result
    assert resume_job(store, job_id, max_steps=5).progress.total_steps == 5
    if ending == "failed":
        fail(store, claim_job(store, worker()))
    elif ending == "cancelled":
        run_attempt(store, cancel_after=3)
    else:
        cancel_job(store, job_id)
    job = get_job(store, job_id)
    assert (job.status, job.result, job.progress.total_steps) == (ending.split()[0], first, 5)
    assert "no new version, so the result is still rm@1" in standing(store, job_id)["no_new_version"]

    resume_job(store, job_id)
    assert run_attempt(store).result.model == "rm@2"
    assert standing(store, job_id) == {}


def test_a_warning_names_its_version_and_ends_with_a_better_one(store, submit_real):
    job_id = submit_real(held_out=True, max_steps=1, eval_every=20, learning_rate=0.01, seed=2, publish="last")
    run_attempt(store)
    assert standing(store, job_id)["no_improvement"].startswith("rm@1: The published model did worse")
    resume_job(store, job_id, max_steps=40)
    run_attempt(store, shut_down_after=2)
    assert standing(store, job_id)["no_improvement"].startswith("rm@1: ")
    result = run_attempt(store).result
    assert result.model == "rm@2" and result.metrics["accuracy"] > result.metrics["start_accuracy"]
    assert standing(store, job_id) == {}
    assert [event.data["model"] for event in list_events(store, job_id).data if event.code == "no_improvement"] == [
        "rm@1"
    ]


@pytest.mark.parametrize("lora", [None, {"r": 2}], ids=["full", "lora"])
@pytest.mark.parametrize("kind", ["reward_model", "kto", "ppo"])
def test_every_kind_trains_further_to_the_version_of_an_unbroken_run(store, tmp_path, kind, lora):
    """With a model that saving has to change: it pads with its EOS, and gets a chat format's tokens."""
    rows = {"reward_model": pair_rows, "kto": label_rows, "ppo": prompt_rows}[kind]()
    model = {"base": str(tiny_model(tmp_path / "base", pad_is_eos=True)), "lora": lora, "format": "chatml"}
    spec = {"kind": kind, "model": model, "data": {"train": upload(store, rows).id, "eval_fraction": 0}}
    spec |= {} if kind == "reward_model" else {"generation": {"max_new_tokens": 4}}
    spec |= {"rewards": [{"rule": "regex", "pattern": "[a-z]"}]} if kind == "ppo" else {}

    def run(name, steps):
        train = {"batch_size": 4, "learning_rate": 1e-3, "schedule": "constant", "warmup_steps": 1, "max_steps": steps}
        submit_job(store, parse_spec(spec | {"name": name, "train": train}))
        return run_attempt(store)

    def weights(name, version):
        folder = store.layout.model_version(name, version)
        return {path.name: path.read_bytes() for path in folder.glob("*.safetensors")}

    run("whole", 3)
    resume_job(store, run("parts", 1).id, max_steps=3)
    assert run_attempt(store).result.model == "parts@2"
    assert weights("parts", 2) == weights("whole", 1) != weights("parts", 1)


def test_a_ppo_job_that_ended_at_its_kl_limit_measures_it_again(store):
    sections = {"data": {"train": upload(store, prompt_rows()).id}, "train": {"max_steps": 5, "learning_rate": 0.05}}
    job_id = submit_job(store, parse_spec(ppo_spec(store.settings, name="bot", ppo={"kl_limit": 0.2}, **sections))).id
    assert run_attempt(store).progress.step == 2
    assert standing(store, job_id)["kl_limit"].startswith("bot@1: Stopped early at step 2")
    resume_job(store, job_id)
    job = run_attempt(store)
    assert job.progress.step == 3
    assert standing(store, job_id)["kl_limit"].startswith(f"{job.result.model}: Stopped early at step 3")
