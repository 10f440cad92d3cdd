import httpx
import numpy as np
import pytest

from prefloop import errors
from prefloop.client import Client, RewardClient, verl
from prefloop.client.trl import RewardFunction
from prefloop.spec.scoring import PairInput
from tests.support.published import publish_tiny_reward_model
from tests.support.reward_server import running_reward_server

REPLIES = ["Yes, gladly.", "No."]
USER = [{"role": "user", "content": "Help?"}]


@pytest.fixture
def client(settings, monkeypatch):
    publish_tiny_reward_model(settings, "helpful-rm", chat=True)
    with running_reward_server(settings) as url, Client(url, url) as client:
        monkeypatch.setenv("PREFLOOP_REWARD_URL", url)
        yield client
    verl._reward_function.cache_clear()


def test_every_way_of_scoring_gives_the_same_scores(client):
    scores = client.score("helpful-rm", [{"prompt": "Help?", "response": reply} for reply in REPLIES]).scores
    assert abs(scores[0] - scores[1]) > 1e-3
    same = pytest.approx(scores, abs=1e-5)
    ranked = client.rank("helpful-rm", USER, REPLIES).results
    assert ranked[0].index == np.argmax(scores)
    reward = client.reward_function("helpful-rm")
    assert reward.__name__ == "helpful_rm"
    assert reward(prompts=["Help?"] * 2, completions=REPLIES, trainer_state=None) == same
    assert reward([USER] * 2, [[{"role": "assistant", "content": reply}] for reply in REPLIES]) == same
    for info in ({"prompt": None, "question": "Help?"}, {"prompt": np.array(USER)}):
        assert [verl.compute_score("set", reply, None, info, model="helpful-rm") for reply in REPLIES] == same
    with pytest.raises(errors.InvalidInput, match="extra_info"):
        verl.compute_score("set", "Yes.", None, {"index": 1}, model="helpful-rm")


def test_a_reward_function_keeps_its_version_when_a_new_one_is_published(client, settings):
    reward = client.reward_function("helpful-rm")
    before = reward(["Help?"], ["No."])
    publish_tiny_reward_model(settings, "helpful-rm", chat=True, seed=1)
    assert reward(["Help?"], ["No."]) == pytest.approx(before)
    assert client.reward_function("helpful-rm")(["Help?"], ["No."]) != pytest.approx(before)


def test_a_request_without_tools_or_reasoning_names_none(monkeypatch):
    sent = []

    def answer(self, request, **_):
        sent.append(request.content.decode())
        return httpx.Response(200, json={"model": "rm", "scores": [0], "results": []})

    monkeypatch.setattr(httpx.Client, "send", answer)
    user, reply = '{"role":"user","content":"Help?"}', '{"role":"assistant","content":"No."}'
    with RewardClient("http://127.0.0.1") as client:
        client.score("rm", [PairInput(prompt=USER, response="No.")], truncate=True, tools=None)
        client.rank("rm", USER, ["No."], tools=[], chat_template_kwargs=None)
        completion = [{"content": "No.", "role": "assistant", "tool_calls": None, "reasoning_content": ""}]
        RewardFunction(client, "rm")([USER], [completion], tools=[["search"]], chat_template_kwargs=[None])
    assert sent == [
        f'{{"model":"rm","inputs":[{{"prompt":[{user}],"response":"No."}}],"truncate":true}}',
        f'{{"model":"rm","prompt":[{user}],"responses":["No."]}}',
        f'{{"model":"rm","inputs":[{{"messages":[{user},{reply}]}}]}}',
    ]
