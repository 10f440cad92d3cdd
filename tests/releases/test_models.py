"""The model versions that a release saved give its outputs: here, and in stock libraries once they have left."""

import tarfile

import pytest
from safetensors.torch import load_file

from prefloop.jobs.registry.outgoing import outgoing_files
from prefloop.modeling.export import export_model
from prefloop.modeling.loading.inference import LoadOptions, load_policy
from prefloop.modeling.scorer import load_scorer
from prefloop.rendering.loading import load_renderer
from prefloop.storage.manifest import read_manifest
from prefloop.storage.sources import resolve_model
from prefloop.storage.usage_snippet import usage_snippet
from tests.releases.support.lineages import VERSIONS
from tests.support.published import disturb, publish, tiny_network
from tests.support.stock import assert_agree, own_outputs, run_card, stock_outputs


@pytest.fixture
def outputs(release, settings, tmp_path, monkeypatch):
    with tarfile.open(release.models) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return load_file(tmp_path / "outputs.safetensors")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def sent_out(name, settings, folder):
    folder.mkdir()
    for file, content in outgoing_files(resolve_model(name, settings), settings)[0].contents.items():
        (folder / file).write_bytes(content.read())
    return folder


def in_stock_libraries(folder):
    variables = run_card(f"```python\n{usage_snippet(read_manifest(folder), str(folder))}```")
    return stock_outputs(variables["model"], variables["tokenizer"])


@pytest.mark.parametrize("name", VERSIONS)
def test_a_version_gives_its_outputs_and_is_not_changed(outputs, settings, tmp_path, name):
    source, stored = resolve_model(name, settings), contents(settings.home)
    if source.manifest.kind == "policy":
        network = load_policy(source, load_renderer(source, settings), settings, LoadOptions())
    else:
        network = load_scorer(source, settings).network
    assert_agree(own_outputs(network), outputs[name])
    folders = [sent_out(name, settings, tmp_path / "out"), tmp_path / "exported"]
    export_model(source, settings, folders[1])
    assert contents(settings.home) == stored
    settings.home.rename(tmp_path / "out-of-reach")
    for folder in folders:
        assert_agree(in_stock_libraries(folder), outputs[name])


@pytest.mark.parametrize("name", [name for name in VERSIONS if name.endswith(("on-lora", "on-full"))])
def test_a_new_adapter_on_it_leaves_whole(outputs, settings, tmp_path, name):
    start = tiny_network(settings, name, "policy" if name.startswith("policy") else "reward_model", lora={"r": 2})
    assert_agree(own_outputs(start.network), outputs[name])
    disturb(start.network)
    folder = sent_out(publish(settings, "new", start), settings, tmp_path / "out")
    settings.home.rename(tmp_path / "out-of-reach")
    assert_agree(in_stock_libraries(folder), own_outputs(start.network))
