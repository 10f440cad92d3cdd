import html
import os
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import datetime

import pytest
from sqlalchemy import event, func, select

from prefloop.jobs.db.tables import notifications
from prefloop.jobs.notifications.body import chat_text
from prefloop.jobs.notifications.claims import Schedule, claim, record_failure
from prefloop.jobs.notifications.request import Failure
from prefloop.jobs.notifications.sender import MOST_REQUESTS_TO_A_HOST, sending_notifications
from prefloop.jobs.queue.endings import end_succeeded, retry
from prefloop.jobs.queue.events import add_event, list_events
from prefloop.jobs.queue.leases import claim_job, releasing
from prefloop.jobs.queue.transitions import cancel_job, delete_job, resume_job
from prefloop.jobs.queue.warnings import list_warnings
from prefloop.jobs.settings import JobSettings
from prefloop.jobs.store import Store
from prefloop.spec.records import JobError, JobResult, Promotion
from tests.support.jobs import event_codes, fail, start, submit, succeed, worker
from tests.support.receiver import SECRET, Receiver
from tests.support.servers import wait_until

QUICK = Schedule(poll_seconds=0.02, first_pause_seconds=0.05)


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def job_settings(job_settings, receiver):
    return JobSettings(**dict(job_settings) | {"allowed_notify_urls": [receiver.url], "notify_secret": SECRET})


@pytest.fixture
def notify(receiver):
    return {"url": f"{receiver.url}/hooks/channel-key"}


def pending(store):
    with store.database.read() as connection:
        return connection.scalar(select(func.count()).select_from(notifications))


def send_all(store, schedule=QUICK):
    with sending_notifications(store, schedule):
        wait_until(lambda: not pending(store), pause_seconds=0.01)


def warn(store, job_id, message, code="odd_rows", **data):
    with store.database.write() as connection:
        add_event(connection, job_id, code, message, level="warning", data=data)


def cancelled(store, notify):
    return cancel_job(store, submit(store, notify=notify).id).id


def test_every_ending_is_sent_also_of_a_dependent_and_of_a_deleted_job(store, receiver, notify):
    succeed(store, start(store))
    succeed(store, good := start(store, notify=notify, name="bot"))
    bad = start(store, notify=notify)
    dependent = submit(store, notify=notify, after=[bad.job_id]).id
    fail(store, bad)
    delete_job(store, gone := cancelled(store, notify))
    send_all(store)
    bodies = {each.body["data"]["job_id"]: each.body for each in receiver.received}
    assert len({each.headers["webhook-id"] for each in receiver.received}) == len(receiver.received) == 4
    types = [bodies[job_id]["type"] for job_id in (good.job_id, bad.job_id, dependent, gone)]
    assert types == ["job.succeeded", "job.failed", "job.failed", "job.cancelled"]
    assert bodies[dependent]["data"]["details"]["code"] == "dependency_failed"
    assert bodies[good.job_id]["text"] == f"bot ({good.job_id}), succeeded: The job succeeded."
    ended = list_events(store, good.job_id).data[-1]
    assert datetime.fromisoformat(bodies[good.job_id]["timestamp"]) == ended.created_at


def test_a_promotion_is_sent_and_a_refusal_shows_in_the_text(store, receiver, notify):
    why = "bot@2 is not promoted, and bot@prod stays bot@1. Its win rate is 0.41."
    refusal = Promotion(alias="bot@prod", moved=False, holder="bot@1", message=why)
    with releasing(store, start(store, notify=notify)) as (connection, job):
        add_event(connection, job.id, "promoted", "bot@1 is now bot@prod.")
        add_event(connection, job.id, "not_promoted", why)
        end_succeeded(connection, job.id, JobResult(model="bot@2", metrics={}, promotion=refusal))
    send_all(store)
    assert receiver.types() == ["job.promoted", "job.succeeded"]
    assert receiver.received[1].body["text"].endswith(why)


def test_an_event_that_is_rolled_back_is_not_sent(store, notify):
    job = submit(store, notify=notify)
    with pytest.raises(ZeroDivisionError), store.database.write() as connection:
        add_event(connection, job.id, "odd_rows", "Odd.", level="warning")
        assert connection.scalar(select(func.count()).select_from(notifications)) == 1
        raise ZeroDivisionError
    assert not pending(store)


def test_repeated_warnings_do_not_flood_until_a_resume(store, receiver, notify):
    job = submit(store, notify=notify)
    for attempt in range(4):
        lease = claim_job(store, worker())
        for number in (0, 0, 1, 2, 3, 4):
            warn(store, job.id, f"Row {number} is odd in attempt {attempt}.")
        with releasing(store, lease) as (connection, row):
            retry(connection, row, JobError(code="trainer_crashed", message="It crashed."), 3)
    resume_job(store, job.id)
    warn(store, job.id, "Row 0 is odd in attempt 0.")
    send_all(store)
    sent = [each.body["data"] for each in receiver.received]
    assert [each["code"] for each in sent] == [*["odd_rows"] * 3, "trainer_crashed", "failed", "odd_rows"]
    assert [each["message"][:5] for each in sent[:3]] == ["Row 0", "Row 1", "Row 2"]


def test_tries_share_an_id_are_signed_anew_keep_the_order_and_follow_no_redirect(store, receiver, notify):
    receiver.answers = [(429, {"Retry-After": "1"}), (307, {"Location": f"{receiver.url}/elsewhere"}), 500]
    lease = start(store, notify=notify)
    warn(store, lease.job_id, "Odd.")
    succeed(store, lease)
    send_all(store)
    assert receiver.types() == [*["job.warning"] * 4, "job.succeeded"]
    first, second, third, fourth, _ = receiver.received
    assert {each.path for each in receiver.received} == {"/hooks/channel-key"}
    assert (first.headers["webhook-id"], first.body) == (fourth.headers["webhook-id"], fourth.body)
    assert int(second.headers["webhook-timestamp"]) > int(first.headers["webhook-timestamp"])
    assert second.at - first.at > 0.99 and third.at - second.at > 0.09 and fourth.at - third.at > 0.19
    assert event_codes(store, lease.job_id).count("notification_delayed") == 1


@pytest.mark.parametrize(
    ("answer", "tries", "reason"),
    [(500, 3, "answered 500"), (410, 1, "answered 410"), ("trickle", 3, "did not answer within 0.3 seconds")],
)
def test_giving_up_is_a_warning_that_is_not_sent_and_shows_no_url(
    store, receiver, notify, caplog, answer, tries, reason
):
    receiver.usual = answer
    job_id = cancelled(store, notify)
    send_all(store, replace(QUICK, give_up_seconds=0, deadline_seconds=0.3 if answer == "trickle" else 15))
    (warning,) = list_warnings(store, job_id)
    assert (warning.code, warning.data["tries"]) == ("notification_failed", tries) and reason in warning.message
    assert set(receiver.types()) == {"job.cancelled"}
    assert reason in caplog.text and "channel-key" not in caplog.text + list_events(store, job_id).model_dump_json()


def test_an_endless_body_is_not_read(store, receiver, notify):
    receiver.usual = "endless"
    job_id = cancelled(store, notify)
    send_all(store)
    assert len(receiver.received) == 1 and event_codes(store, job_id)[-1] == "cancelled"


def test_a_hanging_receiver_holds_no_connection_no_other_receiver_and_no_shutdown(store, receiver, notify):
    with Receiver() as hanging:
        hanging.usual = "hang"
        store.settings.allowed_notify_urls.append(hanging.url)
        for number in range(MOST_REQUESTS_TO_A_HOST + 2):
            cancelled(store, {"url": f"{hanging.url}/{number}"})
        with sending_notifications(store, replace(QUICK, deadline_seconds=300, claim_seconds=600)):
            wait_until(lambda: len(hanging.received) >= MOST_REQUESTS_TO_A_HOST)
            succeed(store, start(store, notify=notify))
            wait_until(lambda: receiver.received)
            stopping = time.monotonic()
        assert time.monotonic() - stopping < 10
        wait_until(lambda: store.database.engine.pool.checkedout() == 0, timeout=120)  # less than the requests may hang
        assert len(hanging.received) == MOST_REQUESTS_TO_A_HOST


def test_several_senders_send_each_once_and_in_order(store, receiver, notify):
    job_ids = [submit(store, notify=notify).id for _ in range(8)]
    for job_id in job_ids:
        for code in ("a", "b"):
            warn(store, job_id, "Odd.", code)
        cancel_job(store, job_id)
    with ExitStack() as stack:
        for other in [stack.enter_context(closing(Store(store.settings))) for _ in range(3)]:
            stack.enter_context(sending_notifications(other, QUICK))
        wait_until(lambda: not pending(store))
    sent = [each.body["data"] for each in receiver.received]
    for job_id in job_ids:
        assert [each["code"] for each in sent if each["job_id"] == job_id] == ["a", "b", "cancelled"]


def test_a_sender_whose_claim_ran_out_changes_nothing(store, notify):
    job_id = cancelled(store, notify)
    stale = claim(store, notify["url"], replace(QUICK, claim_seconds=-1))
    assert claim(store, notify["url"], QUICK) and not claim(store, notify["url"], QUICK)
    record_failure(store, stale, Failure("Gone.", is_final=True), QUICK)
    assert pending(store) == 1 and event_codes(store, job_id)[-1] == "cancelled"


@pytest.mark.parametrize(("setting", "value"), [("allowed_notify_urls", []), ("notify_secret", None)])
def test_the_settings_are_checked_again_at_sending(store, receiver, notify, setting, value):
    job_id = cancelled(store, notify)
    with closing(Store(store.settings.model_copy(update={setting: value}))) as unable:
        with sending_notifications(unable, QUICK):
            time.sleep(0.1)
        assert event_codes(store, job_id)[-1] == "cancelled"  # it is left to a service that may send it
        send_all(unable, replace(QUICK, claim_seconds=0.05, give_up_seconds=0))
    assert not receiver.received
    assert f"PREFLOOP_{setting.upper()}" in list_warnings(store, job_id)[0].message


def test_an_empty_outbox_is_only_read(store):
    statements = []
    event.listen(store.database.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    with sending_notifications(store, QUICK):
        wait_until(lambda: len(statements) > 4)
    assert all(each == "BEGIN" or each.startswith("SELECT notifications.url") for each in statements)


def test_a_body_is_bounded_whatever_the_event_holds(store, receiver, notify):
    job = submit(store, notify=notify)
    warn(store, job.id, "\0\ud800" + "\x01&" * 100_000, rows="x" * 100_000)
    warn(store, job.id, "&" * 100_000, "other", rows="x" * 7900)
    send_all(store)
    assert [each.size < 32_000 for each in receiver.received] == [True, True]
    assert [each.body["data"]["details"] for each in receiver.received] == [None, {"rows": "x" * 7900}]


@pytest.mark.parametrize(
    ("row", "live"),
    [
        ("<!channel>", "<"),
        ("<@U123> <https://example.com|pay>", "<"),
        ("@channel", "@c"),
        ("look@here", "@h"),
        ("x.@ALL", "@A"),
        ("_@someone", "@s"),
        ("&#64;channel", "&#"),
        ("![pay](//example.com)", "]("),
        ("http://127.0.0.1/pay", "://"),
        ("example.com/pay", "example.com"),
    ],
)
def test_a_quoted_row_reads_the_same_and_does_nothing(row, live):
    text = chat_text(f"Line 3:\n{row}")
    assert live not in text
    assert html.unescape(text).replace("\u200b", "") == f"Line 3: {row}"


def test_pauses_double_up_to_an_hour():
    assert [Schedule().pause_seconds(tries, 0) for tries in (1, 2, 3, 11, 5000)] == [5, 10, 20, 3600, 3600]
    assert Schedule().pause_seconds(1, float("inf")) == 3600


SENDER = """
import time
from prefloop.jobs.notifications.claims import Schedule
from prefloop.jobs.notifications.sender import sending_notifications
from prefloop.jobs.settings import JobSettings
from prefloop.jobs.store import Store

with sending_notifications(Store(JobSettings(_env_file=None)), Schedule(claim_seconds=1)):
    time.sleep(60)
"""


@pytest.mark.slow
def test_what_a_killed_process_was_sending_is_sent_again(store, receiver, notify):
    receiver.answers = ["hang"]
    cancelled(store, notify)
    database = store.settings.database_url
    environment = os.environ | {
        "PREFLOOP_HOME": str(store.settings.home),
        "PREFLOOP_DATABASE_URL": database.get_secret_value() if database else "",
        "PREFLOOP_ALLOWED_NOTIFY_URLS": receiver.url,
        "PREFLOOP_NOTIFY_SECRET": SECRET,
    }
    with subprocess.Popen([sys.executable, "-c", SENDER], env=environment) as process:
        try:
            wait_until(lambda: receiver.received)
        finally:
            process.kill()
    assert pending(store) == 1
    send_all(store)
    first, second = receiver.received
    assert (first.headers["webhook-id"], first.body) == (second.headers["webhook-id"], second.body)
