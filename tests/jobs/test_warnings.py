"""Which warnings stand, after events as this release and as release 1 write them."""

import pytest

from prefloop.jobs.queue.events import add_event, list_events
from prefloop.jobs.queue.leases import claim_job
from prefloop.jobs.queue.transitions import resume_job
from prefloop.jobs.queue.warnings import list_warnings
from tests.support.jobs import fail, start, submit, worker


def warning(code, message=None, **data):
    return code, message or code, "warning", data


def info(code, message=None, **data):
    return code, message or code, "info", data


WORSE = warning("no_improvement", "Worse.")
FIRST, SECOND = info("succeeded", model="rm@1"), info("succeeded", model="rm@2")
FURTHER = [info("resumed"), info("started"), info("resumed_from_checkpoint")]
WAITING = [warning("reward_waiting", name, reward=name) for name in ("a", "b", "b")]
HACKING = [warning("reward_hacking", f"At {step}.", step=step) for step in (10, 20)]
PUSHES = [warning("push_failed", f"rm@{version} was not pushed.") for version in (1, 2)]

HISTORIES = [
    ([WORSE, FIRST], ["rm@1: Worse."]),
    ([WORSE, FIRST, *FURTHER, info("cancelled")], ["rm@1: Worse."]),
    ([WORSE, FIRST, *FURTHER, SECOND], []),
    ([WORSE, FIRST, *FURTHER, WORSE, SECOND], ["rm@2: Worse."]),
    ([WORSE, info("cancelled"), *FURTHER, FIRST], []),
    ([warning("kl_limit", "KL."), info("checkpoint_saved"), *FURTHER, FIRST], ["rm@1: KL."]),
    ([warning("kl_limit", "KL."), FIRST, *FURTHER, SECOND], []),
    ([warning("one_class"), *FURTHER, warning("one_class"), FIRST, *FURTHER, SECOND], ["one_class"]),
    ([warning("trainer_crashed", "1 of 5"), info("started"), warning("trainer_crashed", "2 of 5")], ["2 of 5"]),
    ([warning("worker_lost"), info("checkpoint_saved")], []),
    ([warning("service_unavailable"), info("started"), info("model_loaded")], []),
    (WAITING, ["a", "b"]),
    ([*WAITING, info("reward_recovered", reward="a")], ["b"]),
    ([*WAITING, info("cancelled")], []),
    ([*WAITING, info("requeued")], []),
    ([warning("low_disk"), warning("worker_lost")], ["worker_lost"]),
    ([warning("slow_path"), warning("one_class"), *FURTHER], ["one_class"]),
    ([*HACKING, info("checkpoint_saved", best_step=5), FIRST], ["At 20."]),
    ([*HACKING, info("checkpoint_saved", best_step=30)], []),
    ([*PUSHES, info("pushed", "rm@2 is at the hub.")], ["rm@1 was not pushed."]),
    ([warning("constant_reward"), FIRST], ["constant_reward"]),
    ([warning("constant_reward"), info("reward_varies")], []),
    ([warning("updates_skipped"), info("updates_recovered")], []),
]


def test_a_warning_stands_until_it_is_outdated_and_the_log_keeps_it(store):
    for history, expected in HISTORIES:
        job_id = submit(store).id
        with store.database.write() as connection:
            for code, message, level, data in history:
                add_event(connection, job_id, code, message, level=level, data=data)
        assert [each.message for each in list_warnings(store, job_id)] == expected, history
        assert [event.message for event in list_events(store, job_id, after=1).data] == [each[1] for each in history]


@pytest.mark.parametrize(
    ("fields", "later", "expected"),
    [
        ({}, [], ["scores_missing"]),
        ({}, ["started_over"], ["started_over"]),
        ({"kind": "evaluate", "data": {"eval": {"hub": "c/d"}}}, [], []),
    ],
)
def test_what_an_attempt_found_goes_only_when_its_work_is_done_again(store, fields, later, expected):
    def warn(code):
        with store.database.write() as connection:
            add_event(connection, lease.job_id, code, code, level="warning")

    lease = start(store, **fields)
    warn("scores_missing")
    fail(store, lease)
    resume_job(store, lease.job_id)
    claim_job(store, worker())
    for code in later:
        warn(code)
    assert [each.code for each in list_warnings(store, lease.job_id)] == expected
