import pytest

from prefloop.errors import SpecError
from prefloop.modeling.forward.packing import pack
from prefloop.spec.kinds import parse_spec
from tests.support.datasets import store_rows
from tests.support.grpo import function, grpo_spec
from tests.support.ppo import LETTERS, learning_spec, prompt_rows, same_tensors, stops_often
from tests.support.ranks import run_on_ranks
from tests.support.training import attempt, train

NEVER = {"rule": "regex", "pattern": "no model writes this"}


def learner(settings):
    ppo = learning_spec(settings, {"r": 8})
    sections = {name: ppo[name] for name in ("model", "data", "rewards", "generation")}
    return grpo_spec(settings, **sections, train=ppo["train"] | {"batch_size": 8, "max_steps": 20, "eval_every": 20})


def test_the_pass_rate_rises_and_comes_with_intervals(settings):
    result = train(settings, learner(settings)).result
    assert result["start_pass_at_1"] < 0.55 and result["pass_at_1"] > 0.8
    assert result["start_pass_at_1_high"] < result["pass_at_1_low"] <= result["pass_at_1"] <= result["pass_at_k"]
    assert result["start_pass_at_1"] == pytest.approx(result["start_reward"])
    assert result["start_pass_at_k"] > result["start_pass_at_1"] + 0.2 and result["kl"] > 0


@pytest.mark.parametrize("model", [{}, {"lora": None}], ids=["lora", "full"])
def test_a_resumed_job_equals_an_unbroken_one(settings, model):
    options = {"epochs": 2, "minibatch_size": 8, "kl_coef": 0.1 if not model else 0}
    sections = {"data": {"eval_fraction": 0.3}, "judge": LETTERS, "train": {"max_steps": 4, "eval_every": 2}}
    spec = grpo_spec(settings, model=model, grpo=options, **sections)
    whole, first = train(settings, spec), train(settings, spec, stop_after=1)
    resumed = first.resumed()
    assert first.untimed_metrics + resumed.untimed_metrics == whole.untimed_metrics
    assert same_tensors(whole.state(), resumed.state()) and whole.figures == resumed.figures
    assert whole.table("rollouts-step-4") == resumed.table("rollouts-step-4")
    assert max(whole.curve("train/updates").values()) == 4
    assert whole.of("progress")[-1].reward == whole.curve("train/reward")[4]
    assert ("kl" in whole.result) == (not model)  # without a KL term, full tuning holds no second model


def test_neither_the_token_budget_nor_packing_changes_an_update(settings, tmp_path):
    model = {"base": stops_often(tmp_path / "model")}
    one, cut, plain = (
        train(settings, grpo_spec(settings, model=model | more, train={"token_budget": budget}, grpo={"kl_coef": 0.1}))
        for more, budget in [({}, 2048), ({}, 16), ({"packing": False}, 64)]
    )
    for name in ("train/loss", "train/grad_norm"):
        assert cut.curve(name) == pytest.approx(one.curve(name), abs=1e-5) == plain.curve(name)


def test_a_prompt_is_computed_once_in_sampling_in_the_reference_and_in_the_update(settings):
    data = {"train": store_rows(settings, [{"prompt": letter * 200} for letter in "abc"])}
    objective = attempt(settings, grpo_spec(settings, data=data, grpo={"kl_coef": 0.1, "group_size": 8})).objective()
    objective.optimizer.schedule(1, 2)
    objective.step(1)  # the first also compares the sampler's paths
    positions = []
    embeddings = objective.network.model.get_input_embeddings()
    embeddings.register_forward_hook(lambda _, inputs, __: positions.append(inputs[0].numel()))
    objective.step(2)
    once = len(pack([sample.text.ids for sample in objective.collect(2, 8).sampled.samples]).ids)
    assert 4 * 600 < sum(positions) < 5.3 * once < 8 * 600


def test_flat_groups_cost_no_update_and_earn_a_warning_that_a_resume_keeps_count_for(settings):
    spec = grpo_spec(settings, rewards=[NEVER], train={"max_steps": 6})
    first = train(settings, spec, stop_after=3)
    job = first.resumed()
    assert not first.events("constant_reward") and job.events("constant_reward")[0].data["step"] == 5
    assert set(job.curve("train/flat_group_share").values()) == {1} and set(job.curve("train/updates").values()) == {0}
    assert same_tensors(first.weights(), job.weights()) and not job.curve("train/grad_norm")


def test_a_short_runs_warning_ends_when_rewards_differ_in_further_training(settings):
    first = train(settings, grpo_spec(settings, rewards=[NEVER]))
    further = first.resumed(spec=grpo_spec(settings, train={"max_steps": 6}), stop_after=3)
    assert first.events("constant_reward") and further.events("reward_varies")


def test_with_a_kl_term_flat_groups_are_still_pulled_back(settings):
    job = train(settings, grpo_spec(settings, rewards=[NEVER], grpo={"kl_coef": 0.1}))
    assert job.curve("train/updates") == {1: 1, 2: 1} and job.curve("train/policy_loss") == {1: 0, 2: 0}


def test_dropping_every_reply_is_said(settings):
    job = train(settings, grpo_spec(settings, generation={"max_new_tokens": 2}, grpo={"drop_unfinished": True}))
    assert job.events("all_replies_dropped") and job.curve("train/updates")[1] == 0
    assert {row["advantage"] for row in job.table("rollouts-step-1")} == {None}


def test_the_samples_show_a_whole_group_that_is_not_flat(settings):
    rows = train(settings, grpo_spec(settings, grpo={"scale": "none"}, evaluation={"samples": 1})).table(
        "rollouts-step-1"
    )
    rewards = [row["reward/regex"] + 0.5 * row["reward/regex-1"] for row in rows]
    assert len(rows) == 4 and len({row["prompt"] for row in rows}) == 1 and len(set(rewards)) > 1
    assert [row["advantage"] for row in rows] == pytest.approx([each - sum(rewards) / 4 for each in rewards])


def test_a_judge_that_falls_while_the_reward_rises_is_a_warning(settings):
    job = train(settings, learner(settings) | {"judge": {"rule": "regex", "pattern": "^[^ -~]"}})
    assert "`grpo.kl_coef`" in job.events("reward_hacking")[0].message


@pytest.mark.parametrize(
    ("sections", "field"),
    [
        ({"grpo": {"group_size": 1}}, "grpo.group_size"),
        ({"grpo": {"minibatch_size": 6}}, "grpo.minibatch_size"),
        ({"train": {"batch_size": 500_000}}, "train.batch_size"),
        ({"model": {"lora": {"dropout": 0.1}}}, "model.lora.dropout"),
    ],
)
def test_a_spec_that_cannot_work_names_its_field(settings, sections, field):
    with pytest.raises(SpecError) as raised:
        parse_spec(grpo_spec(settings, **sections))
    assert raised.value.param == field


@pytest.mark.parametrize(("theirs", "ours"), [("beta", "kl_coef"), ("epsilon", "clip_range"), ("loss_type", "dapo")])
def test_an_option_by_trls_name_is_told_its_own(settings, theirs, ours):
    with pytest.raises(SpecError, match=ours):
        parse_spec(grpo_spec(settings, grpo={theirs: 1}))


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_two_processes_follow_one_though_groups_are_split_between_them(settings, tmp_path, strategy):
    # It needs the whole batch in order, and leaves one reply in each without a score.
    by_place = function(
        settings, "return [None if i == 5 else len(text) + i % 3 for i, text in enumerate(completions)]"
    )
    specs = [
        grpo_spec(
            settings,
            model={"base": stops_often(tmp_path / "model")} | model,
            data={"eval": store_rows(settings, prompt_rows(3))},
            rewards=rewards,
            grpo=options,
            train={"max_steps": 4, "token_budget": 16, "eval_every": 2},
        )
        for model, rewards, options in [
            ({}, [LETTERS, by_place], {"kl_coef": 0.1}),
            ({"lora": None}, [LETTERS], {"minibatch_size": 4, "drop_unfinished": True}),
        ]
    ]
    two = {"resources": {"devices": 2, "strategy": strategy}}
    twos, stopped = [attempt(settings, spec | two) for spec in specs], attempt(settings, specs[0] | two, stop_after=2)
    resumed = stopped.next(step=2)
    run_on_ranks([*twos, stopped, resumed])

    for spec, job in zip(specs, twos, strict=True):
        one = train(settings, spec)
        for name in ("train/reward", "train/loss", "train/grad_norm", "train/updates", "eval/pass_at_1"):
            assert job.curve(name) == pytest.approx(one.curve(name), abs=1e-4, rel=1e-3) and one.curve(name), name
    assert same_tensors(resumed.state(4), twos[0].state(4))
