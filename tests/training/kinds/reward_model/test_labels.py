"""A reward model on thumbs, alone and beside pairs."""

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid

from prefloop.errors import DataError
from prefloop.modeling.scorer import load_scorer
from prefloop.storage.manifest import read_manifest
from prefloop.storage.sources import resolve_model
from prefloop_worker.training.kinds.reward_model import statistics
from prefloop_worker.training.kinds.reward_model.plots import probability_figure
from tests.support.api import running_api, spec_for
from tests.support.datasets import store_rows
from tests.support.pretend_gpu import PretendGpu
from tests.support.ranks import run_on_ranks
from tests.support.training import attempt, label_rows, pair_rows, train


@pytest.fixture
def labels(settings):
    return store_rows(settings, label_rows(40))


def scores_of(scorer, rows):
    texts = [text for row in rows for text in scorer.renderer.encode(row["prompt"], [row["completion"]])]
    return scorer.logits(texts, 64)[:, 0].double()


def test_it_learns_and_its_figures_are_those_of_the_published_models_scores(settings, rm_spec, labels):
    rows = [row | {"prompt": f"New {index}: ", "topic": index % 3} for index, row in enumerate(label_rows(40))]
    rows[0]["label"], rows[1]["topic"] = False, "alone"
    held_out, evaluation = store_rows(settings, rows), {"subset_column": "topic"}
    options = {"max_steps": 40, "learning_rate": 3e-3, "eval_every": 40}
    job = train(settings, rm_spec(data={"train": labels, "eval": held_out}, train=options, evaluation=evaluation))
    scorer = load_scorer(resolve_model(name := job.publish("rm"), settings), settings)
    scores, good = scores_of(scorer, rows), torch.tensor([row["label"] for row in rows])
    expected = {
        "labels": 40,
        "auc": (scores[good, None] > scores[~good]).double().mean().item(),
        "accuracy": ((scores > 0) == good).double().mean().item(),
        "majority_accuracy": 21 / 40,
        "loss": binary_cross_entropy_with_logits(scores, good.double()).item(),
        "predicted_share": scores.sigmoid().mean().item(),
    }
    assert {key: job.result[key] for key in expected} == pytest.approx(expected, abs=1e-4)
    assert job.result["auc"] > 0.9 and job.result["ece"] < 0.2
    assert "subset_auc/0" in job.result and "subset_auc/alone" not in job.result
    stats = scorer.manifest.score_stats
    assert (stats.mean, stats.std) == pytest.approx((scores.mean().item(), scores.std().item()), abs=1e-4)

    worst = job.table("samples-eval-step-40")[0]
    assert (worst["picked_as"], worst["source_row"], worst["label"]) == ("confident mistake", 1, "undesirable")
    assert job.table("subsets-eval-step-40")[-1]["auc"] is None
    assert {each.name for each in job.of("artifact")} >= {"calibration-eval-step-40.png", "scores-eval-step-40.png"}

    evaluated = train(settings, {"kind": "evaluate", "model": {"base": name}, "data": {"eval": held_out}})
    assert {key: evaluated.result[key] for key in expected} == pytest.approx(expected, abs=1e-4)


def test_skewed_labels_that_say_nothing_are_predicted_at_their_true_rate(settings, rm_spec):
    rows = [{"prompt": f"Q{index // 10}", "completion": "Well.", "label": index % 10 > 0} for index in range(40)]
    data = dict.fromkeys(("train", "eval"), store_rows(settings, rows))
    options = {"max_steps": 40, "batch_size": 40, "learning_rate": 3e-3, "publish": "last", "eval_every": 40}
    result = train(settings, rm_spec(data=data, train=options, evaluation={"samples": 0})).result
    assert result["predicted_share"] == pytest.approx(0.9, abs=0.02) and result["ece"] < 0.02


@pytest.mark.parametrize("budget", [10_000, 64])
def test_a_step_of_pairs_and_labels_has_the_mean_of_each_rows_own_loss_and_gradient(settings, rm_spec, budget):
    sources = [store_rows(settings, label_rows(5)), store_rows(settings, pair_rows(3))]
    spec = rm_spec(
        data={"train": sources}, train={"token_budget": budget}, reward_model={"margin": 0.5, "center_coef": 0.1}
    )
    stepped, plain = (attempt(settings, spec).objective() for _ in range(2))
    scores = [plain.network.logits(list(texts))[:, 0] for texts in plain.train.rows]
    targets = torch.tensor([float(row["label"]) for row in label_rows(5)])
    chosen, rejected = torch.stack(scores[5:]).T
    loss = binary_cross_entropy_with_logits(torch.cat(scores[:5]), targets, reduction="sum")
    loss = (loss + (0.1 * (chosen + rejected) ** 2 - logsigmoid(chosen - rejected - 0.5)).sum()) / 8
    loss.backward()
    norm = torch.cat([weight.grad.flatten() for weight in plain.network.parameters() if weight.grad is not None]).norm()
    metrics = stepped.step(1)
    assert (metrics["loss"], metrics["grad_norm"]) == pytest.approx((loss.item(), norm.item()), rel=1e-4)


def test_a_mixs_held_out_pairs_and_labels_are_two_sets_and_it_resumes_exactly(settings, rm_spec, pairs, labels):
    spec = rm_spec(
        data={"train": [labels, pairs], "eval_fraction": 0.3}, train={"max_steps": 4}, evaluation={"samples": 0}
    )
    unbroken, resumed = train(settings, spec), train(settings, spec, stop_after=2).resumed()
    assert resumed.figures == unbroken.figures
    torch.testing.assert_close(resumed.weights(4), unbroken.weights(4), atol=0, rtol=0)
    result = unbroken.result
    assert result["auc"] == result["labels/auc"] and "pairs/length_baseline" in result
    assert [result["labels/labels"], result["pairs/pairs"]] == [
        e.data["held_out"] for e in unbroken.events("data_mixed")
    ]


def test_a_stop_after_steps_of_one_row_still_has_score_statistics(settings, rm_spec, labels):
    job = train(settings, rm_spec(data={"train": labels}, train={"batch_size": 1, "max_steps": 9}), stop_after=2)
    assert read_manifest(job.model()).score_stats.std > 1e-6


def test_one_class_is_refused_by_the_job_and_by_the_api_unless_pairs_stand_beside_it(settings, rm_spec, pairs):
    liked = label_rows()[::2]
    with pytest.raises(DataError, match="No row to train on is undesirable"):
        train(settings, rm_spec(data={"train": store_rows(settings, liked)}))
    assert train(settings, rm_spec(data={"train": [store_rows(settings, liked), pairs]})).result["steps"] == 2
    with running_api(settings) as api:
        assert "No row to train on is undesirable" in api.http.post("/v1/jobs", json=spec_for(api.upload(liked))).text
        for other in (label_rows()[1::2], pair_rows()):
            assert api.http.post("/v1/jobs", json=spec_for([api.upload(liked), api.upload(other)])).is_success


def test_a_held_out_set_of_one_class_picks_the_checkpoint_by_its_loss(settings, rm_spec, labels):
    data = {"train": labels, "eval": store_rows(settings, label_rows()[::2])}
    job = train(settings, rm_spec(data=data, train={"max_steps": 3, "eval_every": 1}, reward_model={"margin": 1}))
    losses = job.curve("eval/loss")
    assert job.result["published_step"] == min((1, 2, 3), key=losses.get) and "auc" not in job.result
    assert job.events("one_class_evaluation") and not job.events("plots_failed")
    assert "`reward_model.margin`" in job.events("unused_options")[0].message


def test_an_evaluation_set_may_be_of_the_other_kind(settings, rm_spec, pairs, labels):
    on_pairs = train(settings, rm_spec(data={"train": pairs, "eval": labels}))
    on_labels = train(settings, rm_spec(data={"train": labels, "eval": pairs}))
    assert "auc" in on_pairs.result and on_pairs.events("labels_without_offset")
    assert "length_baseline" in on_labels.result and not on_labels.events("labels_without_offset")


def test_calibration_leaves_empty_bins_out_and_shows_each_count():
    scores = torch.tensor([0.25] * 4 + [0.95] * 6).double().logit().numpy()
    bins = statistics.probability_bins(scores, np.array([True, False, False, False] + [True] * 3 + [False] * 3))
    assert [(round(each.predicted, 6), each.desirable, each.rows) for each in bins] == [(0.25, 0.25, 4), (0.95, 0.5, 6)]
    assert statistics.probability_error(bins) == pytest.approx(0.6 * 0.45)
    (axes,) = probability_figure(bins, {"labels": 10, "accuracy": 0.6, "ece": 0.27}, "eval").axes
    assert [text.get_text() for text in axes.texts] == ["4", "6"]


def test_a_step_of_both_kinds_waits_for_the_device_twice(settings, rm_spec, pairs, labels):
    with PretendGpu() as gpu:
        objective = attempt(settings, rm_spec(data={"train": [labels, pairs]}, train={"token_budget": 64})).objective()
        gpu.waits.clear()
        objective.step(1)
    assert len(gpu.waits) == 2


@pytest.mark.slow
def test_two_processes_give_one_processs_run_on_a_mix(settings, rm_spec, pairs, labels):
    data = {"train": [labels, {"dataset": pairs, "repeat": 2}], "eval_fraction": 0.3}
    sections = {"data": data, "train": {"max_steps": 4, "token_budget": 120, "adam_epsilon": 1e-4}}
    alone = train(settings, rm_spec(**sections))
    resources = [{"devices": 2, "strategy": strategy} for strategy in ("ddp", "fsdp")]
    for job in run_on_ranks([attempt(settings, rm_spec(**sections, resources=each)) for each in resources]):
        for name in ("train/loss", "train/grad_norm", "eval/labels/loss", "eval/pairs/loss"):
            assert job.curve(name) == pytest.approx(alone.curve(name), abs=1e-4, rel=1e-3)
        torch.testing.assert_close(job.weights(), alone.weights(), atol=1e-4, rtol=0)
