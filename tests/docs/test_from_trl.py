"""The page for TRL's users, held to TRL's own arguments and to the spec."""

import dataclasses
import re
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
import trl
from pydantic import TypeAdapter
from trl.scripts.grpo import GRPOScriptArguments

from prefloop.spec.documents import read_document
from prefloop.spec.kinds import AnyJobSpec, parse_spec

PAGE = (Path(__file__).parents[2] / "docs/guides/from-trl.md").read_text()
SCHEMA = TypeAdapter(AnyJobSpec).json_schema()
TRAINERS = (trl.SFTConfig, trl.DPOConfig, trl.KTOConfig, trl.RewardConfig, trl.GRPOConfig)
CONFIGS = (*TRAINERS, trl.ModelConfig, trl.ScriptArguments, trl.DatasetMixtureConfig, GRPOScriptArguments)


def names_in(column, page=PAGE):
    """All that is set as code in this column of any table."""
    names = set()
    for table in re.findall(r"(?:^\|.*\n)+", page, re.MULTILINE):
        head, _, *rows = ([cell.strip() for cell in line.split("|")] for line in table.splitlines())
        if column in head:
            names |= {name for row in rows for name in re.findall(r"`(.+?)`", row[head.index(column)])}
    return names


def has_field(schema, names):
    if "$ref" in schema:
        return has_field(SCHEMA["$defs"][schema["$ref"].rpartition("/")[2]], names)
    if not names:
        return True
    own = schema.get("properties", {}).get(names[0])
    inner = [*schema.get("anyOf", []), *schema.get("oneOf", []), *filter(None, [schema.get("items")])]
    return (own is not None and has_field(own, names[1:])) or any(has_field(each, names) for each in inner)


def test_it_names_each_of_trls_own_arguments():
    patterns = names_in("argument")
    own = {name for config in CONFIGS for name in config.__annotations__}
    assert {name for name in own if not any(fnmatchcase(name, pattern) for pattern in patterns)} == set()


def test_each_argument_is_one_of_trls():
    known = {field.name for config in CONFIGS for field in dataclasses.fields(config)}
    patterns = names_in("argument", re.sub(r"(?s)## PPO\n.*?(?=## )", "", PAGE))  # today's TRL has no PPO
    assert {pattern for pattern in patterns if not any(fnmatchcase(name, pattern) for name in known)} == set()


def test_each_field_is_one_of_a_spec():
    fields = names_in("field") | {"train.made_up"}
    assert {field for field in fields if not has_field(SCHEMA, field.split("."))} == {"train.made_up"}


def test_the_examples_spec_says_what_its_command_does():
    command, document = re.findall(r"(?s)```\w+\n(.*?)```", PAGE)
    parser = trl.TrlParser((trl.ScriptArguments, trl.DPOConfig, trl.ModelConfig))
    script, config, model = parser.parse_args_into_dataclasses([*command.replace("\\", "").split()[2:], "--use_cpu"])
    spec = parse_spec(read_document(document.encode()))

    assert (spec.model.base, spec.data.train.hub) == (model.model_name_or_path, script.dataset_name)
    lora = spec.model.lora
    assert (lora.r, lora.alpha, lora.dropout) == (model.lora_r, model.lora_alpha, model.lora_dropout)
    assert spec.train.batch_size == config.per_device_train_batch_size * config.gradient_accumulation_steps
    assert (spec.dpo.beta, spec.train.epochs) == (config.beta, config.num_train_epochs)
    assert spec.train.learning_rate == pytest.approx(config.learning_rate)
