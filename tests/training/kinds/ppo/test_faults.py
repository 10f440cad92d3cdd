import pytest
from pydantic import SecretStr

from prefloop.errors import Forbidden, PrefloopError, Unavailable
from tests.support.outside_server import running_outside_server
from tests.support.ppo import ppo_spec, same_tensors
from tests.support.training import attempt, train

# The first request of an attempt is the check at its start.
SECOND_STEP = 3


@pytest.fixture
def server(settings):
    with running_outside_server(settings) as server:
        yield server


@pytest.fixture
def spec(settings, server):
    return ppo_spec(settings, rewards=[{"url": server.url, "name": "outside"}])


def test_an_overloaded_server_is_waited_for_and_gives_the_clean_update(settings, server, spec):
    server.faults = {SECOND_STEP: 503, SECOND_STEP + 1: 503}
    delayed, clean = train(settings, spec), train(settings, spec)
    assert same_tensors(delayed.state(), clean.state())
    assert [len(delayed.events(code)) for code in ("reward_waiting", "reward_recovered")] == [1, 1]
    assert not clean.events("reward_waiting")


@pytest.mark.parametrize(
    ("fault", "message"),
    [("hang", "No scores came within 2"), ("short", "7 scores for 8"), ("nan", "finite"), ("new_version", "pinned")],
)
def test_a_hang_or_a_wrong_answer_fails_with_a_checkpoint_that_resumes(settings, server, spec, fault, message):
    server.faults = {SECOND_STEP: fault}
    failed = attempt(settings, spec | {"rewards": [{"url": server.url, "wait_seconds": 2 if fault == "hang" else 900}]})
    with pytest.raises(Unavailable, match=message) as raised:
        failed.run()
    assert raised.value.param == "rewards.0"
    assert [saved.step for saved in failed.of("checkpoint")] == list(failed.curve("train/loss")) == [1]
    assert same_tensors(failed.resumed(spec=spec).state(), train(settings, spec).state())


def test_a_resumed_job_refuses_a_model_that_has_changed(settings, server, spec):
    stopped = train(settings, spec, stop_after=1)
    server.model = "outside@2"
    with pytest.raises(PrefloopError, match="pinned to outside@1"):
        stopped.resumed()


def test_a_cancel_interrupts_a_request_that_hangs(settings, server, spec):
    server.faults = {SECOND_STEP: "hang"}
    job = attempt(settings, spec)
    job.stop_requested = server.hanging.is_set
    job.run()
    assert job.of("stopped") and job.of("checkpoint")[-1].step == 1


def test_an_outside_server_gets_no_key_and_its_redirect_is_not_followed(settings, server, spec):
    settings.api_key = SecretStr("our-own-secret-key")
    server.faults = {2: 307}
    with pytest.raises(PrefloopError, match="307"):
        train(settings, spec)
    assert [request["path"] for request in server.requests] == ["/v1/score"] * 2
    assert "secret" not in str(server.requests)


def test_an_address_that_the_operator_has_not_allowed_is_never_called(settings, server, spec):
    settings.allowed_reward_urls = [f"{server.url}/other"]
    with pytest.raises(Forbidden, match="PREFLOOP_ALLOWED_REWARD_URLS"):
        train(settings, spec)
    assert not server.requests
