import math

import pytest
import torch

from prefloop.errors import DataError, ModelError, SpecError
from prefloop.spec.kinds import parse_spec
from prefloop_worker.training.kinds.kto.rows import MATCHED, MISMATCHED
from tests.support.datasets import store_rows
from tests.support.ranks import run_on_ranks
from tests.support.tiny import tiny_model
from tests.support.training import attempt, label_rows, pair_rows, train

LORA = {"lora": {"r": 2}}


def test_it_learns_and_the_judge_picks_the_checkpoint(settings, kto_spec):
    rows = [
        {"prompt": f"Say {index}: ", "completion": letter * 3, "label": letter == "a"}
        for index in range(40)
        for letter in "ab"
    ]
    options = {"max_steps": 30, "learning_rate": 1e-2, "eval_every": 10}
    judge = {"rule": "regex", "pattern": "aa"}
    run = train(settings, kto_spec(rows, data={"eval_fraction": 0.25}, train=options, judge=judge))

    result, judged = run.result, run.curve("eval/judge")
    assert (result["start_loss"], result["start_auc"], result["start_judge"]) == (0.5, 0.5, 0)
    assert result["loss"] < 0.45
    assert result["auc"] == 1
    assert result["reward_desirable"] > 0 > result["reward_undesirable"]
    assert result["judge"] == max(judged.values()) == judged[result["published_step"]] > 0.2
    replies = run.table(f"replies-eval-step-{int(result['published_step'])}")
    assert len(replies) == run.events("data_split")[0].data["eval_rows"] / 2
    assert sum("aa" in row["after"] for row in replies) / len(replies) == pytest.approx(result["judge"])
    assert {name for report in run.of("metrics") for name in report.values} >= {
        f"train/{name}" for name in ("loss", "grad_norm", "learning_rate", "kl_raw", "kl_baseline", "reward_margin")
    }


def test_without_a_judge_the_lowest_held_out_loss_is_published(settings, kto_spec):
    contrary = store_rows(settings, [row | {"label": not row["label"]} for row in label_rows()])
    sets = {"contrary": contrary, "failing_together": store_rows(settings, label_rows())}
    run = train(settings, kto_spec(data={"eval": sets}, train={"max_steps": 6, "eval_every": 2}))

    assert run.result["published_step"] == 2
    assert run.result["loss"] == run.result["contrary/loss"] > 0.5 > run.result["failing_together/loss"]


def test_held_out_figures_are_those_that_training_would_log_for_the_same_rows(settings, kto_spec):
    rows = label_rows(8)
    options = {"max_steps": 3, "eval_every": 2}
    run = train(settings, kto_spec(rows, data={"eval": store_rows(settings, rows)}, train=options))

    for name in ("loss", "kl_raw", "reward_desirable", "log_prob_undesirable"):
        assert run.curve(f"eval/{name}")[2] == pytest.approx(run.curve(f"train/{name}")[3], abs=1e-4)


def test_replies_are_sampled_only_for_prompts_that_were_not_trained_on(settings, kto_spec):
    rows = label_rows(40) + [{"prompt": f"Long {i}", "completion": "x" * 99, "label": True} for i in range(20)]
    spec = kto_spec(rows, data={"eval_fraction": 0.3, "max_length": 64, "long_rows": "drop"})
    split = attempt(settings, spec).objective().rows.split
    trained_on = {rows[index]["prompt"] for index in split.rows.row_index[split.indices]}

    sampled = {row["prompt"] for row in train(settings, spec).table("replies-eval-step-2")}

    assert sampled == {row["prompt"] for row in rows[:40]} - trained_on
    assert len(sampled) == 6


def test_evaluating_changes_no_weight(settings, kto_spec):
    data = {"eval_fraction": 0.2}
    seldom, often = (
        train(settings, kto_spec(model=LORA, data=data, train={"max_steps": 3, "eval_every": every}))
        for every in (9, 1)
    )
    torch.testing.assert_close(often.weights(), seldom.weights(), atol=0, rtol=0)


def test_a_mismatched_text_is_the_rows_prompt_with_another_prompts_completion(settings, kto_spec):
    rows = label_rows()
    objective = attempt(settings, kto_spec(data={"eval_fraction": 0.3}, train={"batch_size": 1})).objective()

    for labelled in (objective.rows, *objective.held_out_rows):
        for index in labelled.split.indices:
            own, partner = rows[index], rows[labelled.partners[index]]
            texts = [
                objective.network.renderer.decode(labelled.text(index, each).ids) for each in (MATCHED, MISMATCHED)
            ]
            assert texts == [f"<s>{own['prompt']}{row['completion']}</s>" for row in (own, partner)]
            assert partner["prompt"] != own["prompt"]
            assert labelled.partners[index] in labelled.split.indices


def test_a_batch_of_one_row_has_a_baseline_and_logs_only_its_own_class(settings, kto_spec):
    run = train(settings, kto_spec(train={"batch_size": 1, "max_steps": 4}))

    assert all(map(math.isfinite, run.curve("train/loss").values()))
    assert all(run.curve("train/kl_raw")[step] != 0 for step in (2, 3, 4))
    assert sorted([*run.curve("train/reward_desirable"), *run.curve("train/reward_undesirable")]) == [1, 2, 3, 4]
    assert not run.curve("train/reward_margin")


def test_skewed_labels_are_balanced_by_default(settings, kto_spec):
    rows = [row | {"label": index < 100} for index, row in enumerate(label_rows(1000))]
    [event] = train(settings, kto_spec(rows, train={"max_steps": 1})).events("class_weights")

    assert (event.data["desirable_weight"], event.data["undesirable_weight"]) == (9, 1)


def test_rows_sorted_by_label_are_trained_mixed_and_in_a_new_order_each_epoch(settings, kto_spec):
    rows = [row | {"label": index < 1000} for index, row in enumerate(label_rows(2000))]
    objective = attempt(settings, kto_spec(rows, train={"batch_size": 100})).objective()

    first, next_epochs = objective.batches[1], objective.batches[21]

    assert 30 < objective.rows.desirable(first).sum() < 70
    assert len(set(first) & set(next_epochs)) < 30


@pytest.mark.parametrize(
    ("change", "warning"), [({"label": True}, "one_class"), ({"prompt": "Write: "}, "no_kl_baseline")]
)
def test_one_class_or_one_prompt_trains_with_a_warning(settings, kto_spec, change, warning):
    run = train(settings, kto_spec([row | change for row in label_rows()], train={"max_steps": 4}))

    assert [event.level for event in run.events(warning)] == ["warning"]
    assert run.curve("train/reward_desirable")[4] > 0
    assert list(run.curve("train/loss")) == list(run.curve("train/grad_norm")) == [1, 2, 3, 4]  # all finite


def test_empty_prompts_and_rows_over_the_limit_train(settings, tmp_path, kto_spec):
    rows = [row | {"prompt": "" if index % 3 else "p" * 90} for index, row in enumerate(label_rows())]
    rows[0]["completion"] = "c" * 90
    base = str(tiny_model(tmp_path / "gpt2", "gpt2", bos=False, n_positions=32))
    run = train(settings, kto_spec(rows, model={"base": base}, data={"eval_fraction": 0.3}, train={"max_steps": 4}))

    assert len(run.curve("train/loss")) == 4
    assert run.events("data_prepared")[0].data["cut"] == 8


def test_pairs_are_unpaired_without_contradictions(settings, kto_spec):
    ranking = [{"prompt": "Rank: ", "chosen": a, "rejected": b} for a, b in ("AB", "BC", "AC")]
    run = train(settings, kto_spec(pair_rows(4) + ranking))

    [unpaired], [weights] = run.events("data_unpaired"), run.events("class_weights")
    assert (unpaired.data["rows"], unpaired.data["mixed_dropped"]) == (10, 1)
    assert (weights.data["desirable_rows"], weights.data["undesirable_rows"]) == (5, 5)


@pytest.mark.parametrize(
    ("model", "options"),
    [({}, {"token_budget": 16}), ({"packing": False}, {}), ({"gradient_checkpointing": True}, {})],
    ids=["token-budget", "plain-path", "gradient-checkpointing"],
)
def test_options_that_save_memory_or_time_change_no_result(settings, kto_spec, model, options):
    common = {"max_steps": 4, "adam_epsilon": 1e-4, "learning_rate": 1e-2}
    usual = train(settings, kto_spec(model=LORA, train=common))
    changed = train(settings, kto_spec(model=LORA | model, train=common | options))

    for name in ("train/loss", "train/kl_raw", "train/grad_norm"):
        assert changed.curve(name) == pytest.approx(usual.curve(name), abs=1e-4)
    torch.testing.assert_close(changed.weights(), usual.weights(), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "model",
    [{"dtype": "bfloat16"}, LORA | {"dtype": "float16"}, LORA | {"quantization": "4bit"}],
    ids=["bfloat16", "float16", "4bit"],
)
def test_the_reference_has_the_policys_precision(settings, kto_spec, model):
    options = {"learning_rate": 1e-12}
    run, exact = train(settings, kto_spec(model=model, train=options)), train(settings, kto_spec(train=options))

    assert run.curve("train/loss") == pytest.approx({1: 0.5, 2: 0.5}, abs=1e-3)
    assert abs(run.curve("train/log_prob_desirable")[2] - exact.curve("train/log_prob_desirable")[2]) > 1e-5


def test_each_option_changes_the_run(settings, kto_spec):
    usual = train(settings, kto_spec()).curve("train/loss")[2]

    for sections in (
        {"kto": {"beta": 0.5}},
        {"kto": {"desirable_weight": 3}},
        {"kto": {"undesirable_weight": 3}},
        {"model": {"train_last_layers": 1}},
        {"train": {"warmup_steps": 2}},
        {"train": {"max_grad_norm": 1e-9}},
        {"train": {"rows_per_prompt": 1}},
    ):
        assert abs(train(settings, kto_spec(**sections)).curve("train/loss")[2] - usual) > 1e-3, sections


def test_what_kto_cannot_train_on_is_refused_with_the_reason(settings, tmp_path, kto_spec):
    with pytest.raises(DataError, match="needs labels or pairs"):
        train(settings, kto_spec([{"prompt": "Hello"}]))
    with pytest.raises(ModelError, match="causal language model"):
        train(settings, kto_spec(model={"base": str(tiny_model(tmp_path / "bert", "bert"))}))
    with pytest.raises(SpecError, match="judge: A judge needs held-out prompts"):
        parse_spec(kto_spec(judge={"rule": "length", "target_length": 3}))


def test_a_short_limit_leaves_room_to_sample_replies(kto_spec):
    spec = kto_spec(data={"max_length": 32}) | {"generation": {}}

    assert parse_spec(spec).generation.max_new_tokens == 16


@pytest.mark.slow
def test_two_processes_give_one_processs_run_and_resume_it_exactly(settings, kto_spec):
    # A batch of 9 leaves a rank without rows in an epoch's last step; the budget makes uneven micro-batches.
    rows = label_rows(23)
    options = {"max_steps": 6, "batch_size": 9, "token_budget": 100, "eval_every": 3, "adam_epsilon": 1e-4}
    cases = []
    for model in ({}, LORA | {"format": "chatml", "gradient_checkpointing": True}):
        sections = {"model": model, "data": {"eval_fraction": 0.2}, "train": options | {"save_every": 2}}
        alone = train(settings, kto_spec(rows, **sections))
        for strategy in ("ddp", "fsdp"):
            whole = attempt(settings, kto_spec(rows, **sections, resources={"devices": 2, "strategy": strategy}))
            cases.append((alone, whole, whole.next(step=2)))
    run_on_ranks([each for _, *attempts in cases for each in attempts])

    for alone, whole, resumed in cases:
        assert whole.events("model_loaded")[0].data["sharded"] == (whole.task.spec.resources.strategy == "fsdp")
        for name in ("train/loss", "train/kl_raw", "train/grad_norm", "eval/loss", "eval/kl_raw"):
            assert whole.curve(name) == pytest.approx(alone.curve(name), abs=1e-4, rel=1e-3)
        torch.testing.assert_close(whole.weights(), alone.weights(), atol=1e-4, rtol=0)
        torch.testing.assert_close(resumed.state(), whole.state(), atol=0, rtol=0)
