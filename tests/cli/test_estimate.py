import json
import subprocess
import sys

import pytest
import yaml

from tests.support.datasets import json_lines, store_rows
from tests.support.tiny import LLAMA_8B, config_folder, tiny_model
from tests.support.training import attempt, pair_rows

GIB = 2**30


@pytest.fixture
def spec_file(tmp_path):
    config_folder(tmp_path / "8b", LLAMA_8B)

    def write(**fields):
        spec = {"kind": "reward_model", "model": {"base": "./8b", "lora": {"r": 16}}, "data": {"train": "rows.jsonl"}}
        (tmp_path / "spec.yaml").write_text(yaml.safe_dump(spec | fields))
        return tmp_path / "spec.yaml"

    return write


def test_a_config_is_enough_and_torch_is_not_imported(spec_file):
    program = "import sys; sys.modules['torch'] = None; from prefloop.cli.main import main; main()"
    command = [sys.executable, "-c", program, "estimate", spec_file(), "--gpu", "80GB", "--json"]

    answer = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    assert list(answer["parts"]) == ["weights", "reference", "optimizer", "activations", "logits", "cache"]
    assert answer["memory_bytes"] == sum(answer["parts"].values())
    assert answer["parts"]["weights"] == pytest.approx(15e9, rel=0.02)
    assert (answer["fits"], answer["advice"], answer["steps"]) == (True, [], None)
    assert any("There is no file" in each and "rows.jsonl" in each for each in answer["assumptions"])


def test_it_says_what_fits_and_what_to_change(prefloop, spec_file):
    tight, unknown = prefloop("estimate", spec_file(), "--gpu", "24GB"), prefloop("estimate", spec_file())

    assert tight.status == 0 and "will probably not fit" in tight.out and "Activations" in tight.out
    assert "1. Set `model.gradient_checkpointing: true`" in tight.out
    assert "It fits a card of 80 GB or more." in unknown.out


@pytest.mark.parametrize(("size", "expected"), [("24", 24 * GIB), ("22.5 GiB", 22.5 * GIB), ("512MiB", GIB / 2)])
def test_a_cards_size_is_read_as_people_write_it(prefloop, spec_file, size, expected):
    assert json.loads(prefloop("estimate", spec_file(), "--gpu", size, "--json").out)["device_bytes"] == expected


@pytest.mark.parametrize(
    ("fields", "options", "cause"),
    [
        ({}, ["--gpu", "H100"], "--gpu: 'H100' is not a size"),
        ({}, ["--gpu", "0GB"], "is not a size"),
        ({}, ["--gpu", "8GB", "--cpu"], "not both"),
        ({"model": {"base": "./absent"}}, [], "model.base: "),
        ({"train": {"batch": 2}}, [], "train.batch"),
    ],
)
def test_bad_input_names_its_cause(prefloop, spec_file, fields, options, cause):
    outcome = prefloop("estimate", spec_file(**fields), *options)
    assert outcome.status == 1 and cause in outcome.err


@pytest.mark.parametrize("kind", ["reward_model", "kto", "ppo"])
def test_with_the_data_it_gives_the_jobs_own_steps_and_estimate(prefloop, spec_file, settings, tmp_path, kind):
    rows = pair_rows(50)
    (tmp_path / "rows.jsonl").write_text(json_lines(rows))
    data, train = {"train": "rows.jsonl", "eval_fraction": 0.2}, {"batch_size": 6, "epochs": 2}
    fields = {"kind": kind, "model": {"base": str(tiny_model(tmp_path / "lm"))}, "data": data, "train": train}
    fields |= {"rewards": [{"rule": "regex", "pattern": "a"}]} if kind == "ppo" else {}

    answer = json.loads(prefloop("estimate", spec_file(**fields), "--cpu", "--json").out)

    objective = attempt(settings, fields | {"data": data | {"train": store_rows(settings, rows)}}).objective()
    assert answer["steps"] == objective.total_steps
    assert answer["memory_bytes"] == pytest.approx(objective.estimate.memory_bytes, rel=0.02)
