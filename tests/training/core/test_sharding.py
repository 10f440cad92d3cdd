"""FSDP on two CPU processes against one process: how models start, what is published, and what resumes what."""

import json
from types import SimpleNamespace

import pytest
import torch
import transformers
from safetensors.torch import load_file

from prefloop.errors import TrainingError
from prefloop.modeling.scorer import load_scorer
from prefloop.settings import Settings
from prefloop.storage.sources import resolve_model
from tests.support.datasets import store_rows
from tests.support.disks import cut, nothing, replaced
from tests.support.foreign import peft_adapter
from tests.support.ppo import ppo_spec
from tests.support.published import disturb, publish, tiny_network
from tests.support.ranks import run_on_ranks
from tests.support.tiny import FAMILIES, tiny_model, tiny_tokenizer
from tests.support.training import attempt, label_rows, pair_rows, train

pytestmark = pytest.mark.slow

FSDP, DDP = ({"resources": {"devices": 2, "strategy": strategy}} for strategy in ("fsdp", "ddp"))
STARTS = ["experts", "tied", "last_layers", "reward_model", "adapter", "lora_on_adapter", "dora"]
MOVES = ["one_to_fsdp", "fsdp_to_one", "ddp_to_fsdp", "fsdp_to_ddp"]


def mixture_of_experts(folder):
    """Its files hold each expert's matrices apart and under other names, and transformers stacks them."""
    values = FAMILIES["llama"] | {"vocab_size": 259, "num_local_experts": 3, "initializer_range": 0.1}
    transformers.MixtralForCausalLM(transformers.MixtralConfig(**values)).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder


def published(settings, base, kind, **model):
    start = tiny_network(settings, base, kind, **model)
    disturb(start.network)
    return publish(settings, kind, start)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """All in one launch."""
    folder = tmp_path_factory.mktemp("sharding")
    settings = Settings(home=folder / "home", model_dirs=[folder])
    data = {"reward_model": store_rows(settings, pair_rows()), "kto": store_rows(settings, label_rows())}
    base, tied = tiny_model(folder / "base"), tiny_model(folder / "tied", tie_word_embeddings=True)

    def spec(kind, base, steps=2, optimizer="adamw", **model):
        options = {"batch_size": 8, "learning_rate": 1e-3, "max_steps": steps, "save_every": 2, "adam_epsilon": 1e-4}
        sections = {"model": {"base": str(base)} | model, "train": options | {"optimizer": optimizer}}
        return {"kind": kind, "data": {"train": data[kind], "eval_fraction": 0}} | sections

    adapter = published(settings, base, "policy", lora={"r": 2}, added_tokens=["good"])
    specs = {
        "experts": spec("kto", mixture_of_experts(folder / "experts")),
        "tied": spec("kto", tied, added_tokens=["good"]),
        "last_layers": spec("reward_model", tiny_model(folder / "eos", pad_is_eos=True), train_last_layers=1),
        "reward_model": spec("reward_model", published(settings, base, "reward_model")),
        "adapter": spec("kto", adapter),
        "lora_on_adapter": spec("reward_model", adapter, lora={"r": 1}),
        "dora": spec("reward_model", peft_adapter(folder / "dora", base, use_dora=True)),
        "adamw": spec("reward_model", base, 4),
        # Its embeddings have an odd number of rows, and no block of 256 weights ends where a rank's part does.
        "adamw_8bit": spec("reward_model", base, 4, "adamw_8bit"),
    }
    one = {name: train(settings, each) for name, each in specs.items()}
    two = {name: attempt(settings, each | FSDP) for name, each in specs.items()}
    two["bfloat16"] = attempt(settings, ppo_spec(settings, model={"lora": None, "dtype": "bfloat16"}) | FSDP)
    two["head"] = attempt(settings, spec("reward_model", base, dtype="bfloat16") | FSDP)
    moved, copies = {}, []
    for name in ("adamw", "adamw_8bit"):
        copies.append(attempt(settings, specs[name] | DDP))
        moved[name, "one_to_fsdp"] = one[name].next(step=2, spec=specs[name] | FSDP)
        moved[name, "ddp_to_fsdp"] = copies[-1].next(step=2, spec=specs[name] | FSDP)
        moved[name, "fsdp_to_ddp"] = two[name].next(step=2, spec=specs[name] | DDP)
    moved["adamw_8bit", "same"] = two["adamw_8bit"].next(step=2)
    moved["adamw_8bit", "same"].task.attempt = 3
    run_on_ranks([*two.values(), *copies, *moved.values()])
    for name in ("adamw", "adamw_8bit"):
        moved[name, "fsdp_to_one"] = two[name].next(step=2, spec=specs[name])
        moved[name, "fsdp_to_one"].task.attempt = 4
        moved[name, "fsdp_to_one"].run()
    return SimpleNamespace(settings=settings, specs=specs, one=one, two=two, moved=moved)


def saved_tensors(folder):
    return {name: tensor for path in folder.glob("*model*.safetensors") for name, tensor in load_file(path).items()}


@pytest.mark.parametrize("start", STARTS)
def test_a_sharded_run_publishes_what_one_device_does(runs, start):
    one, two = runs.one[start], runs.two[start]
    for name in ("train/loss", "train/grad_norm"):
        assert two.curve(name) == pytest.approx(one.curve(name), abs=1e-4, rel=1e-3)
    assert saved_tensors(one.model())
    torch.testing.assert_close(saved_tensors(two.model()), saved_tensors(one.model()), atol=1e-4, rtol=0)
    assert bool(two.events("loaded_whole")) == (start == "dora")
    assert sorted(path.name for path in two.checkpoint().iterdir()) == ["checkpoint.json", "model", "state"]
    if one.task.spec.kind == "reward_model":  # which checks the scores that the trainer noted
        load_scorer(resolve_model(two.publish(start), runs.settings), runs.settings)
    if not one.task.spec.model.lora:
        config, expected = (json.loads((job.model() / "config.json").read_text()) for job in (two, one))
        assert config == expected
        _, info = getattr(transformers, config["architectures"][0]).from_pretrained(
            two.model(), output_loading_info=True
        )
        assert not any(info.values())


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize(("optimizer", "tolerance"), [("adamw", 1e-5), ("adamw_8bit", 2e-4)])
def test_a_checkpoint_resumes_on_other_devices(runs, optimizer, tolerance, move):
    """Without its moments, the run would end about 1e-3 away."""
    job = runs.moved[optimizer, move]
    assert [each.step for each in job.of("restored")] == [2]
    torch.testing.assert_close(job.weights(4), runs.one[optimizer].weights(4), atol=tolerance, rtol=0)


def test_sharded_8bit_moments_resume_exactly(runs):
    whole = runs.two["adamw_8bit"].state(4)
    assert whole["exp_avg/model.model.model.embed_tokens.weight"].dtype == torch.uint8
    torch.testing.assert_close(runs.moved["adamw_8bit", "same"].state(4), whole, atol=0, rtol=0)


def test_in_bfloat16_the_first_kl_is_zero_and_scores_and_weights_stay_float32(runs):
    assert runs.two["bfloat16"].curve("train/kl")[1] == 0 != runs.two["bfloat16"].curve("train/kl")[2]
    for job in (runs.two["bfloat16"], runs.two["head"]):
        assert json.loads((job.model() / "config.json").read_text())["dtype"] == "float32"
        assert {tensor.dtype for tensor in saved_tensors(job.model()).values()} == {torch.float32}
    load_scorer(resolve_model(runs.two["head"].publish("head"), runs.settings), runs.settings)


@pytest.mark.parametrize("pattern", ["state/shard-00002-*", "model/model-00002-*"])
def test_a_shard_that_is_lost_or_cut_is_found(runs, pattern):
    job = runs.two["adamw"]
    (path,) = job.checkpoint(4).glob(pattern)
    content, again = path.read_bytes(), job.next(step=4, spec=runs.specs["adamw"])
    with replaced(path, nothing), pytest.raises(TrainingError, match=f"cannot be read .*{path.name}"):
        again.run()
    cut(path)
    with pytest.raises(TrainingError, match=f"damaged .{path.name}"):
        again.run()
    path.write_bytes(content)
