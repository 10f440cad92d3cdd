"""The `evaluate` job on reward models, and the evaluation that it shares with training."""

import numpy as np
import pytest
import torch

from prefloop.errors import InvalidInput, ModelError, OutOfMemory, SpecError
from prefloop.modeling.scorer import load_scorer
from prefloop.spec.kinds import parse_spec
from prefloop.storage.sources import resolve_model
from tests.support.classifiers import classifier_giving
from tests.support.datasets import store_rows
from tests.support.published import publish, publish_tiny_reward_model, tiny_network
from tests.support.tiny import tiny_model
from tests.support.training import attempt, pair_rows, train

SCORES = {"a": 0.0, "b b": 1.0, "c c c": 2.0, "d": 5.0}


def evaluate(settings, model, data, *, stop_after=None, **fields):
    model = model if isinstance(model, dict) else {"base": str(model)}
    data = (
        {name: store_rows(settings, rows) for name, rows in data.items()}
        if isinstance(data, dict)
        else store_rows(settings, data)
    )
    return train(
        settings, {"kind": "evaluate", "model": model, "data": {"eval": data}, **fields}, stop_after=stop_after
    )


def pairs(*replies, **meta):
    return [{"prompt": "", "chosen": chosen, "rejected": rejected, **meta} for chosen, rejected in replies]


@pytest.fixture
def classifier(tmp_path):
    """Its label GOOD gives `SCORES`, and BAD their opposite."""
    return classifier_giving(tmp_path / "known", ["BAD", "GOOD"], {text: [-s, s] for text, s in SCORES.items()})


def test_known_scores_give_known_metrics_tables_and_plots(settings, classifier):
    rows = pairs(("a", "b b"), ("a", "d"), ("b b", "c c c"), ("c c c", "d"), ("d", "b b"))
    job = evaluate(settings, classifier, rows, label="GOOD", token_budget=32, evaluation={"samples": 4})

    gaps = np.array([-1, -5, -1, -3, 4])
    scores = [SCORES[row[side]] for row in rows for side in ("chosen", "rejected")]
    words = [len(row[side].split()) for row in rows for side in ("chosen", "rejected")]
    expected = {
        "pairs": 5,
        "accuracy": 0.2,
        "score_gap": gaps.mean(),
        "loss": np.log1p(np.exp(-gaps)).mean(),
        "length_baseline": 0.3,
        "prefers_longer": 0.5,
        "length_correlation": np.corrcoef(scores, words)[0, 1],
    }
    assert {name: job.result[name] for name in expected} == pytest.approx(expected, abs=1e-3)
    assert job.result["accuracy_low"] < 0.2 < job.result["accuracy_high"]
    assert job.curve("eval/accuracy") == {0: 0.2}
    assert job.of("finished")[0].publish_step is None
    assert job.events("few_eval_prompts")[0].data == {"dataset": "eval", "prompts": 5}

    samples = job.table("samples-eval-step-0")
    assert [(row["picked_as"], row["source_row"]) for row in samples[:2]] == [
        ("confident mistake", 2),
        ("confident mistake", 4),
    ]
    assert (samples[0]["chosen"], samples[0]["rejected"], round(samples[0]["gap"])) == ("a", "d", -5)
    assert len({row["source_row"] for row in samples}) == 4
    for name in ("calibration", "gaps"):
        assert (job.folder.artifacts / f"{name}-eval-step-0.png").read_bytes().startswith(b"\x89PNG")


def test_a_classifiers_label_is_picked_by_name(settings, classifier, no_plots):
    rows = pairs(("d", "a"))
    assert evaluate(settings, classifier, rows, label="BAD").result["score_gap"] == pytest.approx(-5, abs=1e-3)
    with pytest.raises(InvalidInput, match="several outputs"):
        evaluate(settings, classifier, rows)


def test_each_dataset_and_subset_has_its_own_accuracy(settings, classifier, no_plots):
    right, wrong = ("d", "a"), ("a", "d")
    first = pairs(right, right, wrong, topic="a/b") + pairs(wrong, topic="a b") + pairs(right, topic=None)
    data = {"first": first, "second": pairs(wrong, topics="x")}
    job = evaluate(settings, classifier, data, label="GOOD", evaluation={"subset_column": "topic"})

    assert [job.result[name] for name in ("accuracy", "first/accuracy", "second/accuracy")] == [0.6, 0.6, 0]
    by_subset = {name: value for name, value in job.result.items() if name.startswith("subset_accuracy/")}
    assert by_subset == pytest.approx({"subset_accuracy/a_b": 2 / 3, "subset_accuracy/a_b+1": 0})
    assert [(row["subset"], row["pairs"]) for row in job.table("subsets-first-step-0")] == [("a/b", 3), ("a b", 1)]
    assert job.events("subset_values_missing")[0].data == {"dataset": "first", "pairs": 1}
    (missing,) = job.events("subset_column_missing")
    assert "`second`" in missing.message and "Did you mean `topics`?" in missing.message
    assert job.reports.index(missing) < job.reports.index(job.events("model_loaded")[0])
    assert [(each.step, each.total_steps) for each in job.of("progress")] == [(0, 6), (5, 6), (6, 6)]


def test_of_many_subsets_the_largest_are_reported_and_then_the_first_by_name(settings, classifier, no_plots):
    rows = [row for number in [*range(60, 0, -1), 60] for row in pairs(("d", "a"), topic=f"t{number:02}")]
    job = evaluate(settings, classifier, rows, label="GOOD", evaluation={"subset_column": "topic"})
    assert [row["subset"] for row in job.table("subsets-eval-step-0")] == [f"t{n:02}" for n in (60, *range(1, 50))]
    assert job.events("many_subsets")[0].data["subsets"] == 60


def test_a_zero_head_scores_one_half_and_the_untrained_model_gets_no_plots(settings, tmp_path, no_plots):
    model = {"base": str(tiny_model(tmp_path / "base")), "head_init_scale": 0}
    data = {"train": store_rows(settings, pair_rows(8)), "eval": store_rows(settings, pair_rows(4))}
    job = train(settings, {"kind": "reward_model", "model": model, "data": data, "train": {"max_steps": 1}})

    assert (job.curve("eval/accuracy")[0], job.curve("eval/ece")[0]) == (0.5, 0)
    names = {each.name for each in job.of("artifact")}
    assert names == {"calibration-eval-step-1.png", "gaps-eval-step-1.png", "samples-eval-step-1.json"}
    assert len(job.events("few_eval_prompts")) == 1

    again = train(settings, {"kind": "evaluate", "model": {"base": job.publish("rm")}, "data": {"eval": data["eval"]}})
    assert again.figures == pytest.approx({name: job.result[name] for name in again.figures}, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "path", "changes_scores"),
    [
        ({}, "packed", False),
        ({"packing": False}, "plain", False),
        ({"attention": "eager"}, "plain", False),
        ({"dtype": "bfloat16"}, "packed", True),
        ({"quantization": "4bit"}, "packed", True),
        ({"format": "vicuna"}, "packed", True),
    ],
    ids=str,
)
def test_scores_are_the_servers_unless_an_option_changes_them(settings, no_plots, options, path, changes_scores):
    if "quantization" in options:
        pytest.importorskip("bitsandbytes")
    name, rows = publish_tiny_reward_model(settings, "rm", lora=True), pair_rows(2)
    job = evaluate(settings, {"base": name, **options}, rows)

    scorer = load_scorer(resolve_model(name, settings), settings)
    served = scorer.logits([scorer.renderer.encode(row["prompt"], [row["chosen"]])[0] for row in rows], 2048)[:, 0]
    samples = sorted(job.table("samples-eval-step-0"), key=lambda row: row["source_row"])
    assert ([row["chosen_score"] for row in samples] != pytest.approx(served.tolist(), abs=1e-5)) == changes_scores
    assert job.events("forward_path")[0].data["path"] == path


def test_a_stop_ends_an_evaluation_without_a_result(settings):
    job = evaluate(settings, publish_tiny_reward_model(settings, "rm"), pair_rows(2), stop_after=0)
    assert job.reports[-1].type == "stopped" and not job.of("metrics")


def test_models_whose_scores_would_mean_nothing_are_refused(settings, tmp_path):
    base, rows = tiny_model(tmp_path / "base"), pair_rows(2)
    with pytest.raises(ModelError, match="no trained classification head"):
        evaluate(settings, base, rows)
    with pytest.raises(ModelError, match="Add a `judge`"):
        evaluate(settings, publish(settings, "policy", tiny_network(settings, base, "policy")), rows)
    with pytest.raises(ModelError, match="never trained on"):
        evaluate(settings, {"base": publish_tiny_reward_model(settings, "rm"), "format": "chatml"}, rows)


def test_scores_that_are_not_finite_fail_with_their_row(settings, tmp_path):
    from transformers import AutoModelForSequenceClassification

    folder = tiny_model(tmp_path / "broken", labels=["score"])
    model = AutoModelForSequenceClassification.from_pretrained(folder)
    torch.nn.init.constant_(model.score.weight, torch.nan)
    model.save_pretrained(folder)
    with pytest.raises(ModelError, match="not finite for 2 pairs of `eval`, the first at line 1"):
        evaluate(settings, folder, pair_rows(2))


JUDGE = {"judge": {"rule": "length", "target_length": 3}}


@pytest.mark.parametrize(
    ("model", "fields", "param"),
    [
        ({"lora": {}}, {}, "model.lora"),
        ({"train_last_layers": 1}, {}, "model.train_last_layers"),
        ({"head_init_scale": 0}, {}, "model.head_init_scale"),
        ({"added_tokens": ["<x>"]}, {}, "model.added_tokens"),
        ({"gradient_checkpointing": True}, {}, "model.gradient_checkpointing"),
        ({"liger": True}, {}, "model.liger"),
        ({}, {"generation": {"temperature": 0.5}}, "generation"),
        ({}, {"evaluation": {"max_prompts": 3}}, "evaluation.max_prompts"),
        ({}, JUDGE | {"label": "GOOD"}, "label"),
        ({}, JUDGE | {"evaluation": {"subset_column": "topic"}}, "evaluation.subset_column"),
        ({}, JUDGE | {"resources": {"strategy": "fsdp"}}, "resources.strategy"),
        ({"quantization": "8bit"}, {"resources": {"strategy": "fsdp"}}, "resources.strategy"),
    ],
)
def test_an_option_without_effect_is_refused(model, fields, param):
    with pytest.raises(SpecError) as refusal:
        parse_spec({"kind": "evaluate", "model": {"base": "rm", **model}, "data": {"eval": "ds_1"}, **fields})
    assert refusal.value.param == param


@pytest.mark.parametrize("fields", [{}, JUDGE])
def test_a_stored_spec_is_accepted_again(fields):
    spec = parse_spec({"kind": "evaluate", "model": {"base": "rm"}, "data": {"eval": "ds_1"}, **fields})
    assert parse_spec(spec.model_dump(mode="json")) == spec


@pytest.mark.parametrize(("budget", "remedy"), [(500, "Lower `token_budget`"), (16, "Lower `data.max_length`")])
def test_running_out_of_memory_names_only_fields_that_an_evaluation_takes(settings, budget, remedy):
    def allocate_too_much(module, inputs):
        if job.of("progress"):  # not while the model loads
            torch.empty(1 << 60, dtype=torch.uint8)

    model, data = {"base": publish_tiny_reward_model(settings, "rm")}, {"eval": store_rows(settings, pair_rows())}
    job = attempt(settings, {"kind": "evaluate", "model": model, "data": data, "token_budget": budget})
    with (
        torch.nn.modules.module.register_module_forward_pre_hook(allocate_too_much),
        pytest.raises(OutOfMemory) as caught,
    ):
        job.run()
    assert remedy in caught.value.message and "model.lora" not in caught.value.message
