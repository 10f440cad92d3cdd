import json
import shutil

from prefloop.cli.commands.generate import generate
from prefloop.cli.commands.local import export
from prefloop.storage.layout import Layout
from prefloop.storage.manifest import BaseRef, read_manifest
from tests.support.api import running_api
from tests.support.manifests import write_manifest
from tests.support.published import disturb, publish, publish_tiny_reward_model, tiny_network
from tests.support.tiny import tiny_model


def test_a_fully_tuned_model_is_exported_although_its_starting_model_is_gone(settings, tmp_path, monkeypatch):
    layout = Layout(settings.artifact_dir)
    with running_api(settings) as api:
        monkeypatch.setenv("PREFLOOP_URL", api.url)
        api.publish("rm")
        publish_tiny_reward_model(settings, "weights")
        folder = shutil.copytree(layout.model_version("weights", 1), layout.model_version("rm", 1), dirs_exist_ok=True)
        gone = BaseRef(origin="published", name="gone@1")
        write_manifest(folder, read_manifest(folder).model_copy(update={"base": gone}))
        export("rm", tmp_path / "out")
    assert (tmp_path / "out" / "head.safetensors").read_bytes() == (folder / "head.safetensors").read_bytes()


def test_a_fully_tuned_policy_replies_beside_its_published_starting_model(settings, tmp_path, monkeypatch, capsys):
    layout = Layout(settings.artifact_dir)
    with running_api(settings) as api:
        monkeypatch.setenv("PREFLOOP_URL", api.url)
        for name, base in (("first", tiny_model(tmp_path / "m")), ("second", "first")):
            start = tiny_network(settings, base, "policy")
            disturb(start.network)
            publish(settings, f"{name}-weights", start)
            api.publish(name, "policy")
            weights, version = layout.model_version(f"{name}-weights", 1), layout.model_version(name, 1)
            shutil.copytree(weights, version, dirs_exist_ok=True)
        capsys.readouterr()
        generate("second", "Hello", max_new_tokens=16, as_json=True)
    replies = json.loads(capsys.readouterr().out)
    assert (replies["model"], replies["start_model"]) == ("second@1", "first@1")
    assert replies["reply"] != replies["start_reply"]
