"""The audit, from the command and the client through the API to a real reward server."""

import json
from dataclasses import dataclass

import pytest

from prefloop.client import Client
from prefloop.errors import DataError, Forbidden, ModelError, NotFound
from prefloop.jobs.queue.checkpoints import record_checkpoint
from prefloop.jobs.queue.leases import holding
from prefloop.jobs.registry.publications import publish_checkpoint
from prefloop.settings import Settings
from prefloop.storage.layout import checkpoint_model
from tests.support import jobs
from tests.support.api import Api, running_api
from tests.support.datasets import json_lines, labelled, pair
from tests.support.published import disturb, save, tiny_network
from tests.support.reward_server import running_reward_server
from tests.support.tiny import tiny_model

pytestmark = pytest.mark.slow

KEYS = {"api_key": "the-admin-key", "read_key": "the-read-key"}
PAIRS = [pair(f"Q{n}", f"Yes {n * 37}", f"No {n * 91}") for n in range(150)]


@dataclass
class Platform:
    api: Api
    client: Client
    base: str

    def publish(self, name, rows, seed=0):
        """A model whose lineage says that it was trained on `rows`."""
        store, dataset = self.api.store, self.client.upload(rows)
        start = tiny_network(store.settings, self.base, max_length=64)
        disturb(start.network, seed)
        lease = jobs.start(store, name=name, data={"train": dataset.id, "eval_fraction": 0})
        save(start, checkpoint_model(store.layout.attempt(lease.job_id, lease.attempt).checkpoint(1)))
        with holding(store, lease) as (connection, job):
            record_checkpoint(store, connection, job.id, job.attempt, 1, None)
        jobs.succeed(store, lease)
        publish_checkpoint(store, lease.job_id)
        return dataset

    def scores(self, model, rows, part):
        return self.client.score(model, [{"prompt": row["prompt"], "response": row[part]} for row in rows]).scores

    def gaps(self, model):
        sides = zip(self.scores(model, PAIRS, "chosen"), self.scores(model, PAIRS, "rejected"), strict=True)
        return [chosen - rejected for chosen, rejected in sides]


@pytest.fixture(scope="module")
def platform(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    settings = Settings(home=folder / "home", model_dirs=[folder])
    tiny_model(folder / "base")
    with (
        running_reward_server(settings, reward_max_characters=5000, **KEYS) as reward_url,
        running_api(settings, reward_url=reward_url, **KEYS) as api,
        Client(api.url, reward_url, KEYS["api_key"], retries=0) as client,
    ):
        platform = Platform(api, client, str(folder / "base"))
        platform.publish("rm", PAIRS[::2])
        yield platform


@pytest.fixture
def audit(platform, prefloop, monkeypatch):
    monkeypatch.setenv("PREFLOOP_URL", platform.api.url)
    monkeypatch.setenv("PREFLOOP_API_KEY", KEYS["api_key"])
    return lambda *arguments: prefloop("datasets", "audit", *arguments)


def test_flipped_pairs_are_listed_by_their_lines_firmest_first_and_the_upload_is_removed(platform, audit, tmp_path):
    gaps, flipped = platform.gaps("rm"), [3, 63, 64, 100, 149]
    rows = [
        row if (gap > 0) != (index in flipped) else pair(row["prompt"], row["rejected"], row["chosen"])
        for index, (row, gap) in enumerate(zip(PAIRS, gaps, strict=True))
    ]
    (tmp_path / "pairs.jsonl").write_text(json_lines([pair("A tie", "a", "a"), *rows]))
    before = platform.client.list_datasets()
    found = json.loads(audit(tmp_path / "pairs.jsonl", "--model", "rm", "--limit", 4, "--json").out)
    firmest = sorted(flipped, key=lambda index: -abs(gaps[index]))[:4]
    assert [each["line"] for each in found["findings"]] == [index + 2 for index in firmest]
    assert [each["strength"] for each in found["findings"]] == pytest.approx([abs(gaps[n]) for n in firmest], abs=1e-4)
    assert [each["trained_on"] for each in found["findings"]] == [index % 2 == 0 for index in firmest]
    assert (found["model"], found["rows"], found["contradicted"], found["trained_on"]) == ("rm@1", 150, 5, 75)
    assert platform.client.list_datasets() == before


def test_thumbs_are_divided_at_zero_only_by_a_model_that_learnt_from_thumbs(platform):
    scores = platform.scores("rm", PAIRS, "chosen")
    order = sorted(range(len(PAIRS)), key=scores.__getitem__)
    desirable = {*order[20:-1], order[0]}
    rows = [labelled(row["prompt"], row["chosen"], index in desirable) for index, row in enumerate(PAIRS)]
    dataset = platform.publish("thumbs", rows)  # the same weights
    by_pairs, by_thumbs = (platform.client.audit(dataset, model, limit=None) for model in ("rm", "thumbs"))
    assert {each.line - 1 for each in by_pairs.findings} == {order[0], order[-1]}
    assert scores[order[19]] < by_pairs.threshold < scores[order[20]]
    wrong = {index for index, score in enumerate(scores) if (score > 0) != (index in desirable)}
    assert {each.line - 1 for each in by_thumbs.findings} == wrong != {order[0], order[-1]}
    assert (by_thumbs.threshold, by_thumbs.contradicted) == (0, len(wrong))


def test_a_version_that_is_published_midway_scores_nothing(platform):
    platform.publish("moving", PAIRS[:1])
    models = []

    def publish_another(page):
        models.append(page.model)
        if len(models) == 1:
            platform.publish("moving", PAIRS[:1], seed=1)

    platform.client.audit(platform.client.upload(PAIRS), "moving", on_page=publish_another)
    assert models == ["moving@1"] * 3


def test_the_table_shows_text_as_text_and_counts_what_was_cut_unscored_or_trained_on(platform, audit):
    hostile = "[red]\x1b[2J\nx"
    rows = [pair("Q0", hostile, "b"), pair("Q0", "b", hostile), pair("Q", "a" * 6000), pair("Q", "a" * 200)]
    shown = audit(platform.client.upload(rows).id, "--model", "rm").out
    assert "[red]\\x1b[2J x" in shown
    assert "1 could not be scored, at line 3." in shown
    assert "of 3 pairs" in shown
    assert "1 without their own end" in shown
    assert "trained on the prompts of 2 of the 4 rows" in shown


def test_training_data_that_was_deleted_is_not_passed_off_as_unseen(platform, audit):
    training = platform.publish("forgetful", PAIRS[:2])
    platform.client.delete_dataset(training)
    shown = audit(platform.client.upload(PAIRS[:2]).id, "--model", "forgetful").out
    assert training.id in shown
    assert "trained on none" not in shown


def test_the_read_key_audits_with_published_models_only(platform):
    dataset = platform.client.upload(PAIRS[:2])
    with Client(platform.api.url, api_key=KEYS["read_key"], retries=0) as reader:
        assert reader.audit(dataset, "rm").rows == 2
        with pytest.raises(NotFound):
            reader.audit(dataset, platform.base)
        with pytest.raises(Forbidden):
            reader.audit(PAIRS[:2], "rm")


def test_what_cannot_be_audited_is_refused(platform):
    client = platform.client
    with pytest.raises(DataError, match="no labels to audit"):
        client.audit([{"prompt": "Q"}], "rm")
    with pytest.raises(DataError, match="other class"):
        client.audit([labelled()], "rm")
    with pytest.raises(ModelError, match="is a policy"):
        client.audit(PAIRS[:1], platform.api.publish("bot", "policy"))
