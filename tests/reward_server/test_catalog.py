import shutil

import pytest
from pytest import approx

from prefloop.storage.aliases import write_aliases
from prefloop.storage.layout import Layout
from prefloop.storage.manifest import read_manifest
from prefloop.storage.opening import open_storage
from tests.support.manifests import write_manifest
from tests.support.published import publish_tiny_reward_model

INPUTS = [{"prompt": "Hi", "response": "Hello"}]


def test_a_new_version_is_served_at_once_and_a_pinned_one_stays(start_server, settings):
    server = start_server(settings)
    publish_tiny_reward_model(settings, "rm", seed=0)
    first = server.answer("/v1/score", model="rm", inputs=INPUTS)
    publish_tiny_reward_model(settings, "rm", seed=1)
    second = server.answer("/v1/score", model="rm", inputs=INPUTS)
    assert (first["model"], second["model"]) == ("rm@1", "rm@2")
    assert first["scores"] != second["scores"]
    assert server.answer("/v1/score", model="rm@1", inputs=INPUTS) == first

    assert "rm has no alias prod" in server.refusal("/v1/score", 404, model="rm@prod", inputs=INPUTS)["message"]
    for version, answer in ((1, first), (2, second)):
        write_aliases(open_storage(settings), "rm", {"prod": version})
        assert server.answer("/v1/score", model="rm@prod", inputs=INPUTS) == answer

    shutil.rmtree(Layout(settings.artifact_dir).model_version("rm", 1))
    assert server.refusal("/v1/score", 404, model="rm@1", inputs=INPUTS)["code"] == "model_not_found"


def test_a_hub_model_is_pinned_to_its_commit_and_answers_to_that_name(server):
    pinned = server.answer("/v1/models/load", model="acme/rm")["model"]
    assert pinned == f"acme/rm@{'a' * 40}"
    assert server.scores(pinned, [{"text": "superb"}], label="POS") == approx([4], abs=1e-4)
    other = server.answer("/v1/score", model=f"acme/rm@{'b' * 40}", inputs=[{"text": "low"}])
    assert (other["model"], other["scores"]) == (f"acme/rm@{'b' * 40}", approx([-3], abs=1e-4))


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("six@2", 404, "Its versions are 1"),
        ("six@latest", 404, "no alias latest"),
        ("chat@main", 404, "no version main"),
        ("./missing", 404, "no folder"),
        ("../outside", 403, "PREFLOOP_MODEL_DIRS"),
        ("headless", 422, "no trained classification head"),
        ("acme/uncached", 404, "HF_HUB_OFFLINE is set"),
    ],
)
def test_a_name_that_gives_no_reward_model_is_refused_with_the_reason(server, name, status, words):
    assert words in server.refusal("/v1/score", status, model=name, inputs=INPUTS)["message"]


def test_a_model_that_fails_its_probes_is_refused_until_it_is_mended(start_server, settings):
    publish_tiny_reward_model(settings, "rm")
    folder = Layout(settings.artifact_dir).model_version("rm", 1)
    manifest = read_manifest(folder)
    changed = manifest.model_copy(deep=True)
    changed.probes[0].score += 1
    write_manifest(folder, changed)
    server = start_server(settings)
    assert server.refusal("/v1/score", 422, model="rm", inputs=INPUTS)["code"] == "probe_mismatch"
    write_manifest(folder, manifest)
    assert len(server.scores("rm", INPUTS)) == 1


def test_damaged_weights_are_a_clear_error(start_server, settings, zoo, tmp_path):
    (shutil.copytree(zoo / "bert", tmp_path / "torn") / "model.safetensors").write_bytes(b"half a file")
    assert "torn" in start_server(settings).refusal("/v1/score", 422, model="torn", inputs=INPUTS)["message"]


def test_the_operators_folder_needs_no_model_dirs_and_is_loaded_before_the_server_is_ready(start_server, settings, zoo):
    server = start_server(settings, reward_model=str(zoo / "chat" / ".." / "bert"))
    assert server.loaded() == ["bert"]
    answer = server.answer("/v1/score", inputs=INPUTS)
    assert server.answer("/v1/score", model=answer["model"], inputs=INPUTS) == answer
    server.refusal("/v1/score", 403, model=str(zoo / "chat"), inputs=INPUTS)


def test_a_default_model_may_be_published_after_the_start(start_server, settings):
    server = start_server(settings, reward_model="rm")
    publish_tiny_reward_model(settings, "rm")
    assert server.answer("/v1/score", inputs=INPUTS)["model"] == "rm@1"


def test_without_a_default_a_model_must_be_named(start_server, settings):
    assert start_server(settings).refusal("/get_reward", 422, query=["a"])["code"] == "no_default_model"
