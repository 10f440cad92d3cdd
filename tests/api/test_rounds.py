"""Rounds through the client and the commands, with real policies on a real reward server."""

import json
import re
from urllib.parse import parse_qs, urlsplit

import pytest

from prefloop.client import Client
from prefloop.jobs.settings import JobSettings
from prefloop.jobs.store import Store
from prefloop.settings import Settings
from tests.cli.conftest import prefloop  # noqa: F401
from tests.support.api import running_api
from tests.support.published import register
from tests.support.reward_server import running_reward_server
from tests.support.rounds import collected, publish_models, ready_round
from tests.support.scripted_server import ScriptedServer
from tests.support.servers import free_port, wait_until
from tests.support.tiny import tiny_model

pytestmark = pytest.mark.slow

KEYS = {"api_key": "the-admin-key", "read_key": "the-read-key", "rate_key": "the rate&key"}
PROMPTS = [{"prompt": f"Question {n}?"} for n in range(20)]
SHORT = {"max_tokens": 6}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The settings of a home with the policies `new` and `older`, and the reward model `rm`."""
    root = tmp_path_factory.mktemp("rounds")
    settings = Settings(home=root / "home", model_dirs=[root])
    store, base = Store.open(JobSettings(**dict(settings))), tiny_model(root / "lm", max_position_embeddings=128)
    for name, kind in [("new", "policy"), ("older", "policy"), ("rm", "reward_model")]:
        register(store, name, base, kind)
    store.close()
    return settings


def prepared(client, round):
    return [*client.follow_round(round)][-1]


def test_a_round_outlasts_an_absent_reward_server_and_a_restart_with_two_apis(trained):
    port = free_port()
    reward_url = f"http://127.0.0.1:{port}"
    with running_api(trained, reward_url=reward_url) as api, Client(api.url, reward_url) as client:
        dataset = client.upload([*PROMPTS, {"prompt": "Far too long. " * 20}])
        opened = client.open_round(dataset, "new", "older", "votes", reward_model="rm", sampling=SHORT)
        wait_until(lambda: "cannot be reached" in (client.get_round(opened).error or ""))
        assert client.get_round(opened).status == "preparing"

    with (
        running_reward_server(trained, port=port),
        running_api(trained, reward_url=reward_url) as api,
        running_api(trained, reward_url=reward_url),
        Client(api.url, reward_url) as client,
    ):
        round = prepared(client, opened)
        assert (round.status, round.error, round.counts.pairs, round.counts.failed) == ("open", None, 20, 1)
        assert [(each.line, "Shorten" in each.message) for each in round.problems] == [(21, True)]

        gaps, ballot = [], client.next_ballot(round, "ann")
        while pair := ballot.pair:
            best, worst = client.rewards.rank("rm", pair.prompt[0].text, [pair.left.text, pair.right.text]).results
            gaps.append(best.score - worst.score)
            ballot = client.vote(round, "ann", pair.id, ("left", "right")[best.index])
        assert len(gaps) == 20 and gaps == pytest.approx(sorted(gaps), abs=1e-4)
        assert client.get_round(round).agreement.value == 1

        # Each reply is its own policy's: the same seed gives it again.
        row = collected(api.store)[0]
        seeds = {"new@1": range(0, 42, 2), "older@1": range(1, 42, 2)}[model := row.meta["chosen_model"]]
        replies = (client.rewards.chat(model, row.prompt, seed=seed, **SHORT).choices[0].message for seed in seeds)
        assert any(reply.content == row.chosen for reply in replies)


def test_the_commands_show_a_failure_with_its_cause(settings, prefloop, monkeypatch, tmp_path):  # noqa: F811
    with ScriptedServer() as server, running_api(settings, reward_url=server.url) as api:
        monkeypatch.setenv("PREFLOOP_URL", api.url)
        publish_models(api.store)
        server.answer = lambda body: (500, {"error": {"code": "model_failed", "message": "It \x1b[31m[b]broke."}})
        (file := tmp_path / "prompts.jsonl").write_text("\n".join(map(json.dumps, PROMPTS)))
        arguments = ("--prompts", file, "--collection", "votes", "--max-prompts", 3, "--temperature", 0.5, "--wait")
        assert "Name another version" in prefloop("rounds", "open", "bot", "bot@2", *arguments).err
        assert api.http.get("/v1/datasets").json()["data"] == []

        failed = prefloop("rounds", "open", "bot", "bot@1", *arguments)
        assert failed.status != 0 and "[b]broke." in failed.out and "\x1b" not in failed.out + failed.err
        assert "3 of 20 rows" in failed.out and server.requests[0].body["temperature"] == 0.5
        round_id = re.search(r"round_\w+", failed.out)[0]
        server.answer = lambda body: (400, {"error": {"code": "x", "message": "Too odd.", "param": "messages"}})
        assert prefloop("rounds", "reopen", round_id, "--wait").out.count("Too odd.") == 3

        assert prefloop("rounds", "link", round_id).out == f"{api.url}/rate#round={round_id}\n"
        assert json.loads(prefloop("rounds", "close", round_id, "--json").out)["status"] == "closed"
        assert re.search(rf"{round_id} +bot@2 +bot@1 +closed", prefloop("rounds", "list").out)
        assert prefloop("rounds", "delete", round_id, "--yes").status == 0
        assert "There is no round" in prefloop("rounds", "show", round_id).err


def test_the_rating_key_learns_nothing_of_the_models_and_only_the_admin_gets_it(settings):
    with running_api(settings, **KEYS) as api, Client(api.url, api_key=KEYS["api_key"]) as client:
        publish_models(api.store)
        round = ready_round(api.store, 2, gaps={0: 0.123, 1: 0.1234}, reward_model="rm")
        link = urlsplit(client.rating_link(round))
        assert (link.query, parse_qs(link.fragment)) == ("", {"round": [round.id], "key": [KEYS["rate_key"]]})

        def call(key, method, path, **options):
            return api.http.request(method, path, headers={"Authorization": f"Bearer {KEYS[key]}"}, **options)

        base = f"/v1/rounds/{round.id}"
        pair = (first := call("rate_key", "POST", f"{base}/raters/ann/next")).json()["pair"]["id"]
        vote = f"{base}/raters/ann/votes/{pair}"
        answers = [first, call("rate_key", "PUT", vote, json={"choice": "left"}), call("rate_key", "DELETE", vote)]
        answers += [call("rate_key", "PUT", vote, json={"choice": "up"}), call("rate_key", "GET", "/rate")]
        assert [each.status_code for each in answers] == [200, 200, 200, 422, 200]
        assert not re.search(r"bot@|rm@|model|baseline|score|0\.123", "".join(each.text for each in answers))

        closed_to_raters = [("GET", path) for path in ("/v1/rounds", base, "/v1/feedback/votes", "/v1/models")]
        for method, path in [*closed_to_raters, ("POST", f"{base}/close"), ("POST", f"{base}/link"), ("DELETE", base)]:
            assert call("rate_key", method, path).status_code == 403, path
        assert call("read_key", "POST", f"{base}/link").status_code == 403
        assert call("read_key", "PUT", vote, json={"choice": "left"}).status_code == 403

    with running_api(settings, api_key="only") as api:
        assert "Set PREFLOOP_RATE_KEY" in api.http.post(f"{base}/link").json()["error"]["message"]
