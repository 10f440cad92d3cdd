from dataclasses import replace

from prefloop.jobs.queue.leases import claim_job
from prefloop.jobs.queue.queries import get_job
from prefloop.jobs.queue.transitions import cancel_job, resume_job
from prefloop.jobs.workers import list_workers, report_in
from prefloop.spec.records import Device
from tests.support.jobs import submit, worker

VLLM_JOB = {"kind": "ppo", "rewards": [{"rule": "regex", "pattern": "a"}]}


def with_gpus(count, *, vllm):
    devices = [Device(id=f"cuda:{number}", name="GPU") for number in range(count)]
    return replace(worker(f"worker_{count}_{vllm}"), devices=devices, vllm=vllm)


def test_a_job_waits_for_a_worker_with_vllm_and_gpus_for_both_and_says_which_it_lacks(store):
    job = submit(store, **VLLM_JOB, generation={"engine": "vllm", "devices": 2}, priority=1)
    other = submit(store)
    cancel_job(store, job.id)
    resume_job(store, job.id, devices=2)
    plain, small, large = with_gpus(8, vllm=False), with_gpus(3, vllm=True), with_gpus(4, vllm=True)

    report_in(store, plain)
    assert "PREFLOOP_VLLM_COMMAND" in get_job(store, job.id).waiting.message
    assert claim_job(store, plain).job_id == other.id and claim_job(store, plain) is None
    report_in(store, small)
    waiting = get_job(store, job.id).waiting
    assert waiting.code == "too_few_devices" and "4 devices, 2 of them for vLLM" in waiting.message
    assert claim_job(store, small) is None
    report_in(store, large)
    assert get_job(store, job.id).waiting.code == "starting" and claim_job(store, large).job_id == job.id
    assert {each.id: each.vllm for each in list_workers(store)} == {plain.id: False, small.id: True, large.id: True}


def test_on_a_cpu_vllm_runs_beside_the_trainer(store):
    job = submit(store, **VLLM_JOB, generation={"engine": "vllm"})
    assert claim_job(store, worker()) is None
    assert claim_job(store, replace(worker(), vllm=True)).job_id == job.id
