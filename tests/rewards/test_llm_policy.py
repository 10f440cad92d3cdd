"""A published policy as the judge, on the real reward server, and the API's checks of its name."""

from types import SimpleNamespace

import pytest

from prefloop.errors import NotFound, SpecError, Unauthorized
from prefloop.rewards.base import Reply
from prefloop.rewards.sources import build_reward
from prefloop.settings import Settings
from prefloop.spec.rewards import RewardSpec
from prefloop.spec.rows import PromptRow
from prefloop_reward_server.app import create_app
from tests.support.api import running_api
from tests.support.checks import checked, post, refusal, spec_of
from tests.support.dictation import dictating
from tests.support.published import publish, publish_tiny_reward_model, tiny_network
from tests.support.reward_server import reward_server_settings, running_app
from tests.support.scripted_server import connected, scored
from tests.support.tiny import tiny_model


def llm(name, **fields):
    return {"llm": name, "rubric": "Is it polite?", "max_tokens": 16} | fields


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    root = tmp_path_factory.mktemp("judges")
    settings = Settings(home=root / "home", model_dirs=[root], api_key="our-own-secret-key")
    start = tiny_network(settings, tiny_model(root / "lm", chat=True, max_position_embeddings=1024), "policy")
    publish(settings, "grader", start)
    publish_tiny_reward_model(settings, "rm")
    app = create_app(reward_server_settings(settings))
    with running_app(app) as settings.reward_url:
        yield SimpleNamespace(settings=settings, start=start, pool=app.state.scoring.pool)


def build(settings, fields, pinned=None):
    reward = build_reward("judge", RewardSpec(**fields), settings)
    reward.pinned = pinned
    return connected(reward)


def test_a_policy_grades_and_stays_pinned_when_a_newer_one_is_published(home):
    publish(home.settings, "pinned", home.start)
    judge = build(home.settings, llm("pinned"))
    publish(home.settings, "pinned", home.start)
    assert build(home.settings, llm("pinned"), judge.pinned).pinned == "pinned@1"
    assert build(home.settings, llm("pinned")).pinned == "pinned@2"

    policy = next(model.network for _, model in home.pool.loaded() if model.name == "pinned@1")
    with dictating(policy, f"Score: 4{policy.renderer.tokenizer.eos_token}") as ids:
        verdict_tokens = len(ids)
        raw = scored(judge, "Hello.", "far too long " * 1000)
    assert raw.scores == [1 / 3, None]
    assert raw.notes["reason"][0] == "Score: 4" and "too long for the judge" in raw.notes["reason"][1]
    assert (raw.counts["completion_tokens"], raw.counts["too_long"]) == (verdict_tokens, 1)


def test_a_wrong_name_or_a_small_window_shows_at_the_start(home):
    with pytest.raises(NotFound, match="judge: No policy is published as 'gradr'"):
        build(home.settings, llm("gradr"))
    with pytest.raises(SpecError, match="no room for a reply"):
        build(home.settings, llm("grader", max_tokens=1000))


def test_our_own_server_as_an_outside_one_takes_meta_and_needs_a_key_of_its_own(home, caplog):
    url = home.settings.reward_url
    keys = f"{url}=our-own-secret-key,{url}/v1=our-own-secret-key"
    settings = Settings(
        **dict(home.settings) | {"allowed_reward_urls": [url, f"{url}/v1"], "outside_reward_keys": keys}
    )
    reply = Reply(PromptRow(prompt="2 + 2?", meta={"answer": 4}), "4")
    for kind in ("pair", "text"):
        outside = build(settings, {"model": "rm", "url": url, "input": kind})
        assert scored(outside, reply).scores == scored(outside, Reply(PromptRow(prompt="2 + 2?"), "4")).scores
    assert "refuses `meta`" not in caplog.text
    assert build(settings, llm("grader", url=f"{url}/v1")).pinned == "grader@1"
    settings.outside_reward_keys = None
    with pytest.raises(Unauthorized, match="No key was sent"):
        build(settings, {"model": "rm", "url": url})


def test_the_api_refuses_what_is_no_published_policy_and_waits_for_one_that_will_be(home):
    with running_api(Settings(**dict(home.settings) | {"api_key": None})) as api:
        rows, writer, scorer = api.upload(), api.submit(name="writer", kind="kto"), api.submit(name="scorer")
        for name, after, remedy in [
            ("gpt-4o", [], "add the `url`"),
            ("owner/model", [], "Name a published policy"),
            ("lm", [], "Name a published policy"),
            ("grader@7", [], "Its versions are 1"),
            ("rm", [], "rm@1 is a reward model"),
            ("writer", [], f"after: [{writer}]"),
            ("scorer", [scorer], "is a reward model"),
        ]:
            for dry in (True, False):
                field, message = refusal(api, spec_of(rows, judge=llm(name), after=after), dry=dry)
                assert field == "judge.llm" and remedy in message
        assert "judge.llm" not in checked(api, spec_of(rows, judge=llm("grader")))[1]
        waiting = spec_of(rows, rewards=[llm("writer")], after=[writer])
        assert writer in checked(api, waiting)[1]["rewards.0.llm"]
        assert post(api, waiting, dry=False).status_code == 202
