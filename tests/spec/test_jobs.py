import pytest

from prefloop.errors import SpecError
from prefloop.spec.kinds import parse_spec

SMALLEST = {"model": {"base": "owner/model"}, "data": {"train": "ds_1"}}
REWARD = {"model": "helpful-rm"}


def spec(kind="reward_model", **sections):
    return {"kind": kind, **SMALLEST, **({"rewards": [REWARD]} if kind == "ppo" else {}), **sections}


@pytest.mark.parametrize("kind", ["reward_model", "ppo", "kto"])
def test_defaults_are_filled_in_and_survive_being_stored(kind):
    full, lora = parse_spec(spec(kind)), parse_spec(spec(kind, model={"base": "m", "lora": {}}))
    assert full.train.learning_rate < lora.train.learning_rate
    assert full.name == kind.replace("_", "-")
    assert parse_spec(lora.model_dump(mode="json")).model_dump() == lora.model_dump()
    assert parse_spec(spec(kind, train={"learning_rate": 0.5})).train.learning_rate == 0.5


@pytest.mark.parametrize("kind", ["reward_model", "kto"])
def test_the_default_batch_holds_at_least_eight_prompts(kind):
    train = parse_spec(spec(kind)).train
    assert train.batch_size >= 8 * train.rows_per_prompt


@pytest.mark.parametrize(
    ("document", "param", "remedy"),
    [
        (spec("reward-model"), "kind", "Did you mean `reward_model`"),
        (spec(train={"lerning_rate": 1}), "train.lerning_rate", "Did you mean `learning_rate`"),
        (spec(train={"batch_size": 0}), "train.batch_size", "greater than or equal to 1"),
        (spec(train={"learning_rate": float("nan")}), "train.learning_rate", "finite"),
        (spec(train={"warmup_steps": 1, "warmup_ratio": 0.1}), "train.warmup_ratio", "not both"),
        (spec(model={}), "model.base", "required"),
        (spec(model="gpt2"), "model", "mapping"),
        (spec(name="../up"), "name", "letters, digits"),
        (spec(data={"train": "pairs.csv"}), "data.train", "Upload the file"),
        (spec(data={"train": {"hub": "a/b", "splt": "x"}}), "data.train.splt", "Did you mean `split`"),
        (spec(model={"base": "m", "quantization": "4bit"}), "model.quantization", "Add `lora`"),
        (spec(model={"base": "m", "format": "jinja"}), "model.template", "go together"),
        (
            spec(model={"base": "m", "lora": {}, "quantization": "8bit"}, resources={"strategy": "fsdp"}),
            "resources.strategy",
            "Use `ddp`",
        ),
        (
            spec(data={"train": "ds_1", "eval_fraction": 0}, train={"early_stopping": 1}),
            "train.early_stopping",
            "needs evaluation",
        ),
        (spec("ppo", generation={"top_k": 5}), "generation.top_k", "Lower `temperature`"),
        (spec("ppo", rewards=[{"rule": "regex", "pattern": "("}]), "rewards.0.pattern", "not a regular expression"),
        (spec("ppo", rewards=[{"rule": "regex", "pattern": "(a{999}){999}"}]), "rewards.0.pattern", "smaller counts"),
    ],
)
def test_a_wrong_spec_names_the_field_and_the_remedy(document, param, remedy):
    with pytest.raises(SpecError) as caught:
        parse_spec(document)
    assert caught.value.param == param
    assert remedy in caught.value.message
