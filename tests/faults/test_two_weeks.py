"""Two weeks of a team's work, through the public API alone, as docs/guides/weekly-loop.md tells it."""

import json

import pytest
from openai import OpenAI

from prefloop.cli.main import main
from prefloop.client import Client
from prefloop.errors import Conflict
from tests.support.platform import running_stack
from tests.support.servers import wait_until
from tests.support.tiny import tiny_model

pytestmark = pytest.mark.slow

KEYS = {"api_key": "the-admin-key-of-this-test", "rate_key": "the-rating-key-of-this-test"}


def ask(number):
    return f"Question {number}, about the film: "


def test_train_gather_feedback_retrain_promote_and_roll_back(tmp_path, monkeypatch, capsys):
    base = tiny_model(tmp_path / "base")
    with running_stack(tmp_path / "home", model_dirs=tmp_path, **KEYS) as stack:
        client, platform = stack.client, stack.platform
        application = OpenAI(base_url=f"{platform.reward_url}/v1", api_key=KEYS["api_key"])
        monkeypatch.setenv("PREFLOOP_URL", platform.url)
        monkeypatch.setenv("PREFLOOP_API_KEY", KEYS["api_key"])

        def prefloop(*arguments):
            with pytest.raises(SystemExit) as stop:
                main(arguments)
            assert stop.value.code == 0
            return capsys.readouterr().out

        def chat(number):
            messages = [{"role": "user", "content": ask(number)}]
            answer = application.chat.completions.create(model="bot@prod", messages=messages, max_tokens=8, seed=number)
            return answer.model, answer.choices[0].message.content

        def submit(start, *data):
            spec = {"kind": "sft", "name": "bot", "model": {"base": start}, "promote": {"alias": "prod"}}
            spec |= {"data": {"train": list(data), "eval_fraction": 0.3}, "generation": {"max_new_tokens": 8}}
            spec["train"] = {"batch_size": 16, "learning_rate": 1e-2, "max_steps": 30, "eval_every": 30}
            return client.submit(spec | {"judge": {"rule": "regex", "pattern": "good"}})

        # Week 1: a model that is good a third of the time goes live, and people rate its replies.
        seed = client.upload([{"prompt": ask(n), "completion": "bad" if n % 3 else "good"} for n in range(60)]).id
        assert client.wait(submit(str(base), seed), progress=False).result.promotion.moved
        with Client(platform.url, platform.reward_url, KEYS["rate_key"]) as rater:
            for number in range(100, 220):
                model, reply = chat(number)
                assert model == "bot@1"
                if reply.strip():
                    rater.add_feedback(
                        "support", {"prompt": ask(number), "completion": reply, "label": reply == "good"}
                    )

        # Week 2: a bad batch is refused, and the feedback gets through, although its gate is killed.
        rude = client.upload([{"prompt": ask(n), "completion": "bad"} for n in range(300, 420)]).id
        worse = client.wait(submit("bot@prod", rude), progress=False)
        assert not worse.result.promotion.moved and "it is worse" in worse.result.promotion.message
        assert (client.get_version("bot").id, chat(0)[0]) == ("bot@2", "bot@1")
        report = json.loads(prefloop("jobs", "report", worse.id, "--json"))
        assert {
            "good" in row["baseline_reply"] and "good" not in row["reply"] for row in report["regressions"]["eval"]
        } == {True}
        assert "Regression at row" in prefloop("jobs", "report", worse.id)

        better = submit("bot@prod", seed, {"feedback": "support", "repeat": 20})
        wait_until(lambda: "comparing" in [event.code for event in client.events(better)], what="the gate")
        for trainer in wait_until(stack.trainers):
            trainer.kill()
        better = client.wait(better, progress=False)
        assert better.attempt == 2 and better.pins == {"model.base": "bot@1"}
        assert better.result.promotion.moved, better.result.promotion.message
        assert better.result.promotion.metrics["baseline_trained_prompts"] == 0
        lineage = client.get_version("bot@prod").lineage
        assert lineage.datasets == [seed, lineage.feedback["support"]]
        answers = [chat(number) for number in range(10)]
        assert {model for model, _ in answers} == {"bot@3"} and sum("good" in reply for _, reply in answers) >= 8
        assert "bot@prod" in [model.id for model in application.models.list()]
        assert "prod" in (line := prefloop("models", "list").splitlines()[1]) and "Judge win rate" in line

        with pytest.raises(Conflict, match="bot@3 is bot@prod"):
            client.delete_model("bot@3")
        assert (
            prefloop("models", "rollback", "bot", "prod", "--reason", "Too keen")
            == "bot@prod is bot@1. It was bot@3.\n"
        )
        assert chat(0)[0] == "bot@1"
        moves = [(move.version, move.cause, move.job_id) for move in client.get_alias("bot", "prod").history]
        assert moves[:2] == [(1, "rollback", None), (3, "promotion", better.id)] and len(moves) == 3
