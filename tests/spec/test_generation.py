import pytest

from prefloop.checks.models import check_vllm_devices
from prefloop.errors import ModelError, SpecError
from prefloop.spec.kinds import parse_spec
from prefloop.storage.sources import folder_source
from tests.support.tiny import config_folder

RULE = {"rule": "regex", "pattern": "a"}
SECTIONS = {"ppo": {"rewards": [RULE]}, "evaluate": {"data": {"eval": "ds_1"}, "judge": RULE}}


def spec(kind, **generation):
    document = {"kind": kind, "model": {"base": "a/b"}, "data": {"train": "ds_1"}, "generation": generation}
    return parse_spec(document | SECTIONS.get(kind, {}))


@pytest.mark.parametrize(
    ("kind", "generation", "param"),
    [
        *((kind, {"engine": "vllm"}, "generation.engine") for kind in ("sft", "dpo", "kto", "evaluate")),
        ("ppo", {"devices": 2}, "generation.devices"),
        ("ppo", {"engine": "vllm", "temperature": 2.5}, "generation.temperature"),
        ("ppo", {"stop": [""]}, "generation.stop.0"),
        ("ppo", {"stop": ["a"] * 17}, "generation.stop"),
    ],
)
def test_what_cannot_work_is_refused(kind, generation, param):
    assert spec(kind, stop=["\n"]).vllm_devices() == 0
    with pytest.raises(SpecError) as raised:
        spec(kind, **generation)
    assert raised.value.param == param


def test_vllms_devices_must_share_the_heads_evenly(tmp_path):
    config_folder(tmp_path / "model", {"model_type": "llama", "num_attention_heads": 9})
    root = folder_source(tmp_path / "model")
    check_vllm_devices(spec("ppo", engine="vllm", devices=3), root)
    with pytest.raises(ModelError, match=r"generation.devices: .* Use one of: 1, 3\."):
        check_vllm_devices(spec("ppo", engine="vllm", devices=2), root)
