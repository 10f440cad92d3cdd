import pytest
import torch

from prefloop.errors import DataError, ModelError, NotFound
from prefloop.modeling.scorer import load_scorer
from prefloop.storage.manifest import read_manifest
from prefloop.storage.sources import resolve_model
from tests.support.datasets import store_rows
from tests.support.tiny import tiny_model
from tests.support.training import pair_rows, train


@pytest.mark.parametrize(
    ("family", "lora", "path"), [("llama", {"r": 4}, "packed"), ("gpt2", None, "packed"), ("bert", None, "plain")]
)
def test_it_learns_and_the_published_model_scores_as_the_trainer_did(settings, tmp_path, rm_spec, family, lora, path):
    held_out = [row | {"prompt": f"New {index}: "} for index, row in enumerate(pair_rows(20))]
    spec = rm_spec(
        model={"base": str(tiny_model(tmp_path / family, family)), "lora": lora},
        data={"eval": store_rows(settings, held_out)},
        train={"max_steps": 30, "learning_rate": 5e-3, "eval_every": 30},
    )
    job = train(settings, spec)
    assert job.events("forward_path")[0].data["path"] == path
    assert job.result["accuracy"] >= 0.9
    assert job.result["loss"] < job.result["start_loss"] / 2
    assert {"train_seconds", "length_baseline", "ece"} <= job.result.keys()

    scorer = load_scorer(resolve_model(job.publish("rm"), settings), settings)
    texts = [
        text for row in held_out for text in scorer.renderer.encode(row["prompt"], [row["chosen"], row["rejected"]])
    ]
    scores = scorer.logits(texts, 64).view(-1, 2)
    assert (scores[:, 0] - scores[:, 1]).mean().item() == pytest.approx(job.result["score_gap"], abs=1e-4)
    stats = scorer.manifest.score_stats
    assert (stats.mean, stats.std) == pytest.approx((scores.mean().item(), scores.std().item()), abs=1e-4)


def test_the_token_budget_does_not_change_the_gradient(settings, rm_spec):
    moments = []
    for budget in (10_000, 150, 16):  # one micro-batch, a few of unequal size, and a row at a time
        state = train(settings, rm_spec(train={"max_steps": 1, "token_budget": budget})).state()
        moments.append({name: tensor for name, tensor in state.items() if name.startswith("exp_avg/")})
    torch.testing.assert_close(moments[1], moments[0], atol=1e-6, rtol=1e-4)
    torch.testing.assert_close(moments[2], moments[0], atol=1e-6, rtol=1e-4)


def test_the_head_trains_under_lora(settings, rm_spec):
    job = train(settings, rm_spec(model={"lora": {}, "head_init_scale": 0}))
    assert job.weights()["weight/model.model.score.weight"].abs().min() > 0


def test_a_zero_head_scores_one_half(settings, rm_spec):
    job = train(settings, rm_spec(model={"head_init_scale": 0}, data={"eval_fraction": 0.3}))
    assert job.curve("eval/accuracy")[0] == job.curve("train/accuracy")[1] == 0.5


def test_a_tiny_rate_still_moves_the_head_of_a_bfloat16_model(settings, rm_spec):
    options = {"learning_rate": 5e-7, "save_every": 1, "schedule": "constant"}
    job = train(settings, rm_spec(model={"lora": {}, "dtype": "bfloat16"}, train=options))
    first, second = (job.weights(step)["weight/model.model.score.weight"] for step in (1, 2))
    assert first.abs().max() > 0.02
    assert (first != second).float().mean() > 0.9
    assert read_manifest(job.model()).dtype == "bfloat16"


def test_evaluating_more_often_changes_no_weight(settings, rm_spec):
    sections = {"model": {"lora": {"dropout": 0.2}}, "data": {"eval_fraction": 0.3}, "evaluation": {"samples": 0}}
    often, seldom = (train(settings, rm_spec(**sections, train={"max_steps": 3, "eval_every": n})) for n in (1, 9))
    assert list(often.curve("eval/accuracy")) == [0, 1, 2, 3]
    assert list(seldom.curve("eval/accuracy")) == [0, 3]
    torch.testing.assert_close(often.weights(3), seldom.weights(3), atol=0, rtol=0)


def test_prompts_shared_with_the_evaluation_set_are_reported(settings, rm_spec):
    job = train(settings, rm_spec(data={"eval": store_rows(settings, pair_rows(6))}))
    assert job.events("eval_overlap")[0].data == {"prompts": 3}


def test_long_rows_are_counted_in_the_events(settings, rm_spec):
    rows = pair_rows(7) + [row | {"prompt": "long " * 40} for row in pair_rows(3)]
    data = {"train": store_rows(settings, rows), "max_length": 64}
    (event,) = train(settings, rm_spec(data=data | {"long_rows": "drop"})).events("data_prepared")
    assert (event.level, event.data["kept"]) == ("warning", 7)
    with pytest.raises(DataError, match=r"data\.train: .*8"):
        train(settings, rm_spec(data=data | {"long_rows": "error"}))


def test_a_hub_data_set_is_read_from_a_local_folder(settings, tmp_path, rm_spec):
    import json

    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "train.jsonl").write_text("\n".join(map(json.dumps, pair_rows())))
    job = train(settings, rm_spec(data={"train": {"hub": str(tmp_path / "set"), "max_rows": 10}}))
    assert job.events("data_read")[0].data["report"]["rows"] == 10


def test_data_of_the_wrong_kind_names_the_kind_needed(settings, rm_spec):
    with pytest.raises(DataError, match="holds prompts, and a reward_model job needs pairs"):
        train(settings, rm_spec(data={"train": store_rows(settings, [{"prompt": "a"}, {"prompt": "b"}])}))


def test_a_missing_model_or_missing_weights_fail_with_a_remedy(settings, tmp_path, base, rm_spec):
    with pytest.raises(NotFound, match="Check the path"):
        train(settings, rm_spec(model={"base": str(tmp_path / "absent")}))
    (tmp_path / "base" / "model.safetensors").write_bytes(b"not weights")
    with pytest.raises(ModelError, match="cut short or damaged"):
        train(settings, rm_spec())
