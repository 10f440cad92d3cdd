"""Training on several sources at once."""

from collections import Counter

import numpy as np
import pytest
import torch

from prefloop.data.splitting import shuffled_order
from prefloop.errors import DataError, NotFound, SpecError
from prefloop.spec.kinds import parse_spec
from tests.support.datasets import chat, json_lines, store_rows
from tests.support.ppo import ppo_spec, prompt_rows
from tests.support.training import attempt, label_rows, pair_rows, train

pytestmark = pytest.mark.usefixtures("no_plots")


def second_week(count=80):
    """Other replies, to prompts of which the first week has half."""
    return [row | {"chosen": f"fine {index}"} for index, row in enumerate(pair_rows(count + 40)[40:])]


@pytest.fixture
def mix(settings):
    return [store_rows(settings, pair_rows(80)), {"dataset": store_rows(settings, second_week()), "repeat": 3}]


def prompts(split):
    return {split.row(at).prompt for at in range(len(split))}


def test_a_list_means_a_mix_and_a_stored_spec_means_the_same(rm_spec):
    sources = ["ds_1", {"dataset": "ds_2", "repeat": 2}, {"hub": "a/b", "split": "test", "repeat": 3}]
    spec = parse_spec(rm_spec(data={"train": sources}))
    assert spec == parse_spec(rm_spec(data={"train": {"mix": sources}})) == parse_spec(spec.model_dump(mode="json"))
    assert [source.repeat for source in spec.data.sources.values()] == [1, 2, 3]


@pytest.mark.parametrize(
    ("train", "param"),
    [
        ([], "data.train.mix"),
        (["ds_1", "week2.csv"], "data.train.mix.1"),
        (["ds_1", ["ds_2"]], "data.train.mix.1"),
        ({"mix": [{"dataset": "ds_1", "repeat": 0}]}, "data.train.mix.0.repeat"),
        ({"mix": ["ds_1", {"file": "week2.csv"}]}, "data.train.mix.1.file"),
        ({"mix": [{"hub": "a/b", "repaet": 2}]}, "data.train.mix.0.repaet"),
        ({"mix": ["ds_1"], "repeat": 2}, "data.train.repeat"),
    ],
)
def test_a_fault_in_the_spec_names_its_source(rm_spec, train, param):
    with pytest.raises(SpecError) as raised:
        parse_spec(rm_spec(data={"train": train}))
    assert raised.value.param == param


def test_a_fault_in_the_data_names_its_source(settings, rm_spec, pairs):
    with pytest.raises(DataError, match=r"^data\.train\.mix\.1: This dataset holds prompts"):
        train(settings, rm_spec(data={"train": [pairs, store_rows(settings, prompt_rows())]}))
    with pytest.raises(NotFound, match=r"^data\.train\.mix\.1: The dataset ds_gone"):
        train(settings, rm_spec(data={"train": [pairs, "ds_gone"]}))


def test_a_prompt_keeps_one_side_in_all_sources_and_only_training_rows_repeat(settings, rm_spec, mix):
    job = attempt(settings, rm_spec(data={"train": mix, "eval_fraction": 0.25}))
    objective = job.objective()
    (held_out,) = objective.held_out
    (alone,) = attempt(settings, rm_spec(data={"train": mix[0], "eval_fraction": 0.25})).objective().held_out
    assert not prompts(held_out) & prompts(objective.train)
    assert prompts(held_out) & {row["prompt"] for row in pair_rows(80)} == prompts(alone)
    assert len(set(held_out.indices.tolist())) == len(held_out)

    steps = [objective.batches[step + 1] for step in range(objective.batches.steps_per_epoch)]
    assert all(len(set(step)) == len(step) for step in steps)
    seen = Counter(objective.train.rows.row(index).chosen for step in steps for index in step)
    assert all(times == (3 if chosen.startswith("fine") else 1) for chosen, times in seen.items())

    first, second = (event.data for event in job.events("data_mixed"))
    assert (second["field"], second["read"], second["kept"], second["repeat"]) == ("data.train.mix.1", 80, 80, 3)
    assert second["trained"] == sum(chosen.startswith("fine") for chosen in seen) == 80 - second["held_out"]
    assert first["held_out"] + second["held_out"] == len(held_out)
    assert second["share"] == pytest.approx(3 * second["trained"] / seen.total()) == 1 - first["share"]


def test_a_rows_repeats_lie_far_apart_and_each_source_fills_the_whole_epoch():
    indices = np.concatenate([np.arange(900), np.repeat(np.arange(900, 1200), 3)])
    order = shuffled_order(np.arange(1200) // 3, indices, rows_per_prompt=3, seed=0, epoch=0)
    assert sorted(order) == indices.tolist()
    assert min(np.diff(np.flatnonzero(order == row)).min() for row in range(900, 1200)) > 400
    assert all(0.35 < (part >= 900).mean() < 0.65 for part in order.reshape(6, -1))
    assert all(len(set(chunk)) == 1 for chunk in (order // 3).reshape(-1, 3))


def test_a_mix_trains_as_one_file_of_its_rows_does(settings, tmp_path, rm_spec, pairs):
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "train.jsonl").write_text(json_lines(second_week(20)))
    mixed, joined = (
        train(settings, rm_spec(data={"train": source, "eval_fraction": 0.3}))
        for source in ([pairs, {"hub": str(tmp_path / "set")}], store_rows(settings, pair_rows() + second_week(20)))
    )
    assert mixed.figures == joined.figures
    torch.testing.assert_close(mixed.weights(), joined.weights(), atol=0, rtol=0)
    files = {"data.train.mix.0": pair_rows(), "data.train.mix.1": second_week(20)}
    for sample in mixed.table("samples-eval-step-2"):
        assert files[sample["source"]][sample["source_row"] - 1]["chosen"] == sample["chosen"]


def test_empty_prompts_of_two_sources_are_not_one_prompt(settings, rm_spec):
    sources = [[{"prompt": "", "chosen": f"{n} {week}", "rejected": "bad"} for n in range(5)] for week in "ab"]
    spec = rm_spec(data={"train": [store_rows(settings, rows) for rows in sources]})
    groups = attempt(settings, spec).objective().train.rows.groups
    assert len(set(groups.tolist())) == 10 and (groups < 0).all()


def policy_spec(base, sources):
    data = {"train": sources, "eval_fraction": 0.3}
    options = {"batch_size": 8, "max_steps": 4, "learning_rate": 1e-3}
    return {"kind": "kto", "model": {"base": base}, "data": data, "train": options, "generation": {"max_new_tokens": 2}}


def test_kto_takes_labels_beside_pairs_and_resumes_exactly(settings, base):
    sources = [store_rows(settings, label_rows()), {"dataset": store_rows(settings, second_week(20)), "repeat": 2}]
    spec = policy_spec(base, sources)
    unbroken, resumed = train(settings, spec), train(settings, spec, stop_after=2).resumed()
    assert [event.data["read"] for event in unbroken.events("data_mixed")] == [24, 40]
    assert resumed.figures == unbroken.figures
    torch.testing.assert_close(resumed.weights(4), unbroken.weights(4), atol=0, rtol=0)


@pytest.mark.parametrize("kind", ["sft", "dpo"])
def test_other_policies_take_a_mix_and_resume_exactly(settings, base, mix, kind):
    if kind == "sft":
        chats = [{"messages": chat(f"Hello {index}", "Hi.")} for index in range(20)]
        mix += [store_rows(settings, chats), store_rows(settings, label_rows())]
    spec = policy_spec(base, mix) | {"kind": kind}
    unbroken, resumed = train(settings, spec), train(settings, spec, stop_after=2).resumed()
    assert all(event.data["trained"] and event.data["held_out"] for event in unbroken.events("data_mixed"))
    torch.testing.assert_close(resumed.weights(4), unbroken.weights(4), atol=0, rtol=0)


def test_a_source_whose_held_out_prompts_are_all_too_long_to_answer_is_passed_over(settings, base):
    long = [row | {"prompt": "Well, " * 5 + row["prompt"]} for row in label_rows()]
    spec = policy_spec(base, [store_rows(settings, long), store_rows(settings, label_rows())])
    spec["data"]["long_rows"], spec["generation"]["max_prompt_length"] = "drop", 40
    job = train(settings, spec)
    assert "data.train.mix.0 is too long" in job.events("prompts_prepared")[0].message
    assert all(row["prompt"].startswith("Question") for row in job.table("replies-eval-step-4"))


def test_ppo_answers_a_held_out_prompt_once_and_names_the_source_that_lacks_an_answer(settings):
    answered = store_rows(settings, [row | {"answer": "a"} for row in prompt_rows(20)])
    data = {"train": [answered, store_rows(settings, prompt_rows(30))], "eval_fraction": 0.3}
    asked = [row["prompt"] for row in train(settings, ppo_spec(settings, data=data)).table("replies-eval-step-2")]
    assert len(asked) == len(set(asked)) > 2
    with pytest.raises((DataError, SpecError), match=r"of data\.train\.mix\.1"):
        train(settings, ppo_spec(settings, data=data, rewards=[{"rule": "match", "column": "answer"}]))
