"""An LLM judge on an outside server, whose answers are built with OpenAI's own types."""

import re
import threading
import time

import pytest
from openai.types import ErrorObject
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from pydantic import SecretStr, TypeAdapter

from prefloop.errors import Forbidden, PrefloopError, SpecError, Unavailable
from prefloop.rewards.base import Reply
from prefloop.rewards.sources import build_reward
from prefloop.spec.rewards import RewardSpec
from prefloop.spec.rows import Message, PromptRow
from tests.support.ppo import ppo_spec, same_tensors
from tests.support.scripted_server import ScriptedServer, awaited, completion, connected, scored, scoring
from tests.support.servers import wait_until
from tests.support.training import train

KEY = "sk-outside-key=="


def failure(status, message="No.", code=None, param=None, headers=()):
    error = ErrorObject(message=message, code=code, param=param, type="invalid_request_error")
    return status, {"error": error.model_dump()}, headers


def fenced(body, name="reply"):
    return re.findall(rf"(?s)<({name}-\w+)>\n(.*?)\n</\1>", body["messages"][0]["content"])[0][1]


def by_length(body):
    return completion(f"It is long enough.\nScore: {min(len(fenced(body)), 10)}")


@pytest.fixture
def server(settings):
    with ScriptedServer() as server:
        server.answer = by_length
        settings.allowed_reward_urls = [f"{server.url}/v1", f"{server.url}/other"]
        settings.api_key = SecretStr("our-own-secret-key")
        yield server


@pytest.fixture
def judge(settings, server):
    built = []

    def build(pinned=None, **fields):
        spec = RewardSpec(**{"llm": "big", "url": f"{server.url}/v1", "rubric": "Is it long?"} | fields)
        built.append(build_reward("judge", spec, settings))
        built[-1].pinned = pinned
        return connected(built[-1])

    yield build
    for each in built:
        each.close()


def test_grades_become_scores_in_order_and_twins_are_asked_once(server, judge):
    other_prompt = Reply(PromptRow(prompt="Bye"), "a")
    raw = scored(judge(scale=(1, 5)), "aaaaa", "a", "aaa", "a", "aaaa", other_prompt, classify=True)
    assert raw.scores == [1, 0, 0.5, 0, 0.75, 0]
    assert raw.positive == [True, False, False, False, True, False]
    assert raw.notes["reason"][4] == "It is long enough.\nScore: 4"
    assert raw.counts == {"prompt_tokens": 500, "completion_tokens": 35, "too_long": 0}
    assert len(server.requests) == 1 + 5
    for request in server.requests:
        assert request.path == "/v1/chat/completions"
        assert (
            TypeAdapter(CompletionCreateParamsNonStreaming).validate_python(request.body).keys() == request.body.keys()
        )
        assert [request.body[name] for name in ("model", "temperature", "max_tokens")] == ["big", 0, 512]


def test_it_is_shown_the_conversation_the_reference_and_the_answer_without_reasoning(server, judge):
    turns = [Message(role="system", content="Be brief."), Message(role="user", content="Cobalt's symbol?")]
    row = PromptRow(prompt=turns, tools=[{"name": "look_up"}], meta={"truth": {"symbol": "Co"}, "note": "private"})
    parsed = Message(role="assistant", content="CO", reasoning_content="Let me see.")
    scored(judge(column="truth.symbol"), Reply(row, "<think>Let me see.</think>CO", parsed))
    body = server.requests[-1].body
    assert (fenced(body), fenced(body, "reference")) == ("CO", "Co")
    assert all(words in fenced(body, "prompt") for words in ("look_up", "Be brief.", "Cobalt's symbol?"))
    assert "private" not in str(body)


VLLM_TOO_LONG = {"object": "error", "message": "This model's maximum context length is 2048 tokens.", "code": 400}
LLAMA_CPP_TOO_LONG = {"error": {"code": 500, "message": "It exceeds the size.", "type": "exceed_context_size_error"}}


@pytest.mark.parametrize(
    ("answer", "shown"),
    [
        (completion("Quite nice."), "gives no grade.] Quite nice."),
        (completion("Score: 12"), "from 1 to 10.] Score: 12"),
        (completion("Score: 1", "length"), "Raise `max_tokens`.] Score: 1"),
        (completion(None, reasoning_content="Score: 9"), "gives no grade"),
        (completion(None, refusal="I cannot."), "refused.] I cannot."),
        (completion("Score: 3", "content_filter"), "refused"),
        (failure(400, "Filtered.", "content_filter"), "refused.] Filtered."),
        (failure(400, "Could not finish because max_tokens or model output limit was reached."), "cut off"),
        (failure(400, code="context_length_exceeded"), "too long"),
        ((400, VLLM_TOO_LONG), "too long"),
        ((500, LLAMA_CPP_TOO_LONG), "too long"),
        ((413, "Request Entity Too Large"), "too long"),
    ],
)
def test_a_reply_without_a_usable_verdict_is_missing_and_the_others_are_scored(server, judge, answer, shown):
    reward = judge(wait_seconds=20)
    server.answer = lambda body: answer if fenced(body) == "odd" else by_length(body)
    raw = scored(reward, "a", "odd", "a" * 10, "odd", classify=True)
    assert (raw.scores, raw.positive) == ([0, None, 1, None], [False, False, True, False])
    assert shown in raw.notes["reason"][1]
    assert raw.counts["too_long"] == 2 * (shown == "too long")


def test_a_reasoning_model_is_asked_with_the_options_that_it_takes(server, judge, caplog):
    def answer(body):
        if "max_tokens" in body:
            message = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
            return failure(400, message, "unsupported_parameter", "max_tokens")
        if "temperature" in body:
            return failure(400, "Unsupported value: 'temperature' does not support 0.", "unsupported_value")
        return by_length(body)

    server.answer = answer
    assert scored(judge(max_tokens=99), "a").scores == [0]
    assert len(server.requests) == 3 + 1 and server.requests[-1].body["max_completion_tokens"] == 99
    assert "its grades will vary" in caplog.text


def test_a_rubric_that_leaves_no_room_fails_at_the_start(server, judge):
    server.first(failure(400, code="context_length_exceeded"))
    with pytest.raises(SpecError, match=r"Lower `judge\.max_tokens`"):
        judge()


def test_a_changed_model_is_an_error_midway_and_on_resuming(server, judge):
    reward = judge()
    assert reward.pinned == "big-2025"
    server.answer = lambda body: completion("Score: 5", model="big-2026")
    for work in (lambda: scored(reward, "a"), lambda: judge(pinned=reward.pinned)):
        with pytest.raises(PrefloopError, match="pinned to big-2025, but big-2026 answered"):
            work()


def test_the_bound_is_reached_and_holds_across_calls(server, judge):
    reward, together, under_way, most = judge(concurrency=3), threading.Barrier(3, timeout=60), [], []

    def answer(body):
        under_way.append(body)
        most.append(len(under_way))
        together.wait()
        time.sleep(0.02)
        under_way.remove(body)
        return by_length(body)

    server.answer = answer
    calls = [scoring(reward, *(letter * size for size in (1, 10, 4))) for letter in "abcd"]
    assert [awaited(call).scores for call in calls] == [[0, 1, 1 / 3]] * 4
    assert max(most) == 3


def test_waiting_for_a_slot_does_not_count_towards_the_deadline(server, judge):
    reward = judge(concurrency=1)
    reward.spec.wait_seconds = 1.5
    server.answer = lambda body: time.sleep(0.1) or by_length(body)
    calls = [scoring(reward, f"{call}a", f"{call}b") for call in range(10)]
    wait_until(lambda: not any(call.trouble() for call in calls) and all(call.future.done() for call in calls))


def test_a_request_that_hangs_is_overdue_even_while_others_are_answered(server, judge):
    reward = judge(concurrency=2)
    reward.spec.wait_seconds = 0.5
    server.answer = lambda body: (server.closing.wait(None if fenced(body) == "0" else 0.05), by_length(body))[1]
    with pytest.raises(Unavailable, match=r"judge: No scores came within 0\.5 seconds"):
        scored(reward, *map(str, range(200)))
    assert len(server.requests) < 200


@pytest.mark.parametrize("fault", [failure(408), failure(429), failure(500), (502, "Bad gateway"), None])
def test_a_passing_fault_is_retried(server, judge, fault):
    reward = judge()
    server.first(fault)
    assert scored(reward, "a" * 10).scores == [1]
    assert len(server.requests) == 3


SOON = {"Date": "Wed, 21 Oct 2015 07:28:00 GMT", "Retry-After": "Wed, 21 Oct 2015 07:28:01 GMT"}


@pytest.mark.parametrize("headers", [{"Retry-After": "1"}, SOON])
def test_no_request_is_sent_again_before_retry_after(server, judge, headers):
    reward, times = judge(), []
    server.first(failure(429, headers=headers))
    answer = server.answer
    server.answer = lambda body: times.append(time.monotonic()) or answer(body)
    assert scored(reward, "a").scores == [0]
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize(
    ("fault", "remedy"),
    [
        (failure(401), r"No key was sent.*/v1=KEY` to the workers' PREFLOOP_OUTSIDE_REWARD_KEYS"),
        (failure(403), "No key was sent"),
        (failure(404, code="model_not_found"), "a model named as in `llm`"),
        (failure(429, code="insufficient_quota"), "Add credit"),
        (failure(402), "Add credit"),
        (failure(400, "Unknown role."), "Unknown role"),
        (failure(429, headers={"Retry-After": "3600"}), r"pause of 3,600 seconds.*`judge\.wait_seconds`"),
        (failure(503, headers={"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}), "asks for a pause"),
        ((307, "", {"Location": "/other/chat/completions"}), "Redirects are not followed"),
        ({"choices": []}, "cannot be used"),
    ],
)
def test_what_no_retry_mends_fails_at_once_at_the_start_and_midway(server, judge, fault, remedy):
    reward = judge(concurrency=1)
    for work in (judge, lambda: scored(reward, "a", "b", "c")):
        server.requests.clear()
        server.first(fault)
        with pytest.raises(PrefloopError, match=f"^judge: .*{remedy}"):
            work()
        assert len(server.requests) == 1


def test_a_key_goes_only_to_its_own_url_and_is_not_shown(settings, server, judge):
    settings.outside_reward_keys = SecretStr(f"{server.url}/v1/={KEY}, {server.url}=for-the-host-alone")
    judge(url=f"{server.url}/v1/"), judge(url=f"{server.url}/other")
    assert [request.headers["Authorization"] for request in server.requests] == [f"Bearer {KEY}", None]
    with pytest.raises(Forbidden, match="PREFLOOP_ALLOWED_REWARD_URLS"):
        judge(url=f"{server.url}/v1/../other")
    server.first(failure(401, f"Incorrect API key provided: {KEY}."))
    with pytest.raises(PrefloopError, match=r"provided: \[redacted\]\. .* refused the key"):
        judge()


def test_a_job_trains_on_grades_with_gaps_and_resumes_only_with_the_same_judge(settings, server):
    def answer(body):
        size = len(fenced(body).encode())
        return completion(f"Score: {size % 10 + 1}" if size % 4 else "Hard to say.")

    server.answer = answer
    spec = ppo_spec(settings, rewards=[{"llm": "big", "url": f"{server.url}/v1", "rubric": "Is it long?"}])
    stopped = train(settings, spec, stop_after=1)
    assert same_tensors(stopped.resumed().state(), train(settings, spec).state())
    server.answer = lambda body: completion("Score: 5", model="big-2026")
    with pytest.raises(PrefloopError, match="pinned to big-2025"):
        stopped.resumed()
