from pathlib import Path

import pytest
import torch

from prefloop.errors import ModelError, SpecError, TrainingError
from prefloop.spec.kinds import parse_spec
from prefloop.storage.manifest import read_manifest
from prefloop_worker.training.core.devices import Interrupted
from prefloop_worker.training.policy.replies import Stream
from tests.support.datasets import store_rows
from tests.support.outside_server import running_outside_server
from tests.support.ppo import LETTERS, learning_spec, ppo_spec, same_tensors, stops_often
from tests.support.published import disturb, publish, publish_tiny_reward_model, tiny_network
from tests.support.tiny import tiny_model
from tests.support.training import attempt, pair_rows, train

ONE_UPDATE = {"epochs": 1, "minibatch_size": 8}


def objective(settings, **sections):
    job = attempt(settings, ppo_spec(settings, **sections))
    built = job.objective()
    built.optimizer.schedule(1, 2)
    return built


def part(tensors, name):
    return {key: tensor for key, tensor in tensors.items() if key.startswith(f"weight/{name}.")}


@pytest.mark.parametrize("lora", [{"r": 8}, None])
def test_the_reward_rises_on_held_out_prompts(settings, lora):
    result = train(settings, learning_spec(settings, lora)).result
    assert result["start_reward"] < 0.55 and result["reward"] > 0.8
    assert result["win_rate"] > 0.6 and result["kl"] > 0.3 and result["start_kl"] == 0


def test_each_step_logs_its_figures_and_a_few_episodes(settings):
    rewards = [LETTERS, {"rule": "length", "target_length": 2, "weight": 0.5}]
    job = train(settings, ppo_spec(settings, rewards=rewards, generation={"system_prompt": "Be kind."}))
    names = "reward reward/regex reward/length score kl kl_coef loss policy_loss value_loss explained_variance"
    for name in [*names.split(), "clip_fraction", "entropy", "reply_length", "eos_rate", "grad_norm"]:
        assert list(job.curve(f"train/{name}")) == [1, 2], name
    assert job.curve("train/updates")[1] == 4
    episodes = job.table("rollouts-step-2")
    assert len(episodes) == 4
    assert all(row["reward"] == row["reward/regex"] + row["reward/length"] / 2 for row in episodes)
    assert read_manifest(job.model()).system_prompt == "Be kind."


def test_the_first_gradient_is_the_plain_policy_gradient(settings, tmp_path):
    """Against stock transformers, one episode at a time."""
    from transformers import AutoModelForCausalLM

    base = stops_often(tmp_path / "model")
    sections = {"generation": {"temperature": 0.8}, "ppo": ONE_UPDATE | {"gae_lambda": 1, "entropy_coef": 0.3}}
    train_options = {"token_budget": 16, "max_grad_norm": None}
    ppo = objective(settings, model={"base": base, "lora": None}, train=train_options, **sections)
    rollout = ppo.collector.collect(ppo.prompts.take(0, 8), (0, Stream.ROLLOUT, 1))
    ppo.step(1)

    model, log_probs, entropy = AutoModelForCausalLM.from_pretrained(base), [], []
    for text in rollout.sampled.texts:
        ids = torch.tensor(text.ids)
        policy = torch.distributions.Categorical(logits=model(ids[None]).logits[0, text.reply_start - 1 : -1] / 0.8)
        log_probs.append(policy.log_prob(ids[text.reply_start :]))
        entropy.append(policy.entropy())
    returns = rollout.scores.total.float().repeat_interleave(rollout.mask.sum(1))
    advantages = (returns - returns.mean()) / returns.std(correction=0)
    (-(advantages * torch.cat(log_probs)).mean() - 0.3 * torch.cat(entropy).mean()).backward()
    moments = ppo.optimizer.tensors()
    for name, weight in model.named_parameters():
        torch.testing.assert_close(moments[f"exp_avg/policy.model.{name}"] / 0.1, weight.grad, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize(
    ("family", "dropout"), [("llama", {"attention_dropout": 0.5}), ("gpt2", {"attn_pdrop": 0.5, "resid_pdrop": 0.5})]
)
def test_dropout_leaves_the_first_ratio_at_one(settings, tmp_path, family, dropout, checkpointing):
    model = {"base": stops_often(tmp_path / "model", family, **dropout), "gradient_checkpointing": checkpointing}
    metrics = objective(settings, model=model, ppo=ONE_UPDATE | {"clip_range": 1e-3}).step(1)
    assert metrics["clip_fraction"] == 0 and metrics["update_kl"] < 1e-9 and abs(metrics["kl"]) < 1e-4
    assert metrics["grad_norm"] > 0 and "log_prob_gap" not in metrics


@pytest.mark.parametrize(
    "model", [{"dtype": "bfloat16"}, {"dtype": "bfloat16", "lora": None}, {"quantization": "4bit"}]
)
def test_in_low_precision_the_log_probs_are_computed_again(settings, model):
    metrics = objective(settings, model=model, ppo=ONE_UPDATE | {"clip_range": 1e-3}).step(1)
    assert 0 <= metrics["log_prob_gap"] < 0.1
    assert metrics["clip_fraction"] == 0 and metrics["kl"] == 0


@pytest.mark.parametrize("lora", [{"r": 2}, None])
def test_the_reference_of_a_published_adapter_includes_that_adapter(settings, tmp_path, lora):
    start = tiny_network(settings, tiny_model(tmp_path / "model"), "policy", lora={"r": 2})
    disturb(start.network)
    ppo = objective(settings, model={"base": publish(settings, "tuned", start), "lora": lora})
    text = start.network.renderer.encode("Film", ["good"])
    expected = start.network.reply_tokens(text).log_probs
    assert abs(ppo.step(1)["kl"]) < 1e-4
    torch.testing.assert_close(ppo.reference.log_probs(ppo.context, text)[0], expected, atol=1e-4, rtol=0)
    assert not torch.allclose(ppo.network.reply_tokens(text).log_probs, expected, atol=1e-3)


def test_a_chat_prompt_that_holds_an_eos_does_not_hide_an_unfinished_reply(settings, tmp_path):
    model = {"base": stops_often(tmp_path / "model", chat=True)}
    metrics = objective(settings, model=model, generation={"max_new_tokens": 3}, ppo={"missing_eos_penalty": 1}).step(1)
    assert 0 < metrics["eos_rate"] < 1
    assert metrics["score"] == pytest.approx(metrics["reward"] - (1 - metrics["eos_rate"]))


@pytest.mark.parametrize("separate_critic", [False, True])
def test_a_resumed_run_equals_an_unbroken_one(settings, tmp_path, separate_critic):
    critic = publish_tiny_reward_model(settings, "rm", lora=True) if separate_critic else None
    spec = ppo_spec(
        settings,
        model={"base": stops_often(tmp_path / "model"), "lora": None if separate_critic else {"r": 2}},
        data={"eval_fraction": 0.25},
        rewards=[LETTERS | {"normalize": True}],
        judge={"rule": "length", "target_length": 2, "normalize": True},
        ppo={"kl_target": 0.01, "kl_horizon": 8, "normalize_scores": True, "critic": critic},
        train={"max_steps": 6, "eval_every": 2},
    )
    whole, first = train(settings, spec), train(settings, spec, stop_after=3)
    second = first.resumed()

    assert same_tensors(second.state(6), whole.state(6)) and part(whole.state(6), "critic")
    assert second.table("rollouts-step-6") == whole.table("rollouts-step-6")
    assert second.table("replies-eval-step-6") == whole.table("replies-eval-step-6")
    assert first.untimed_metrics + second.untimed_metrics == whole.untimed_metrics
    assert len(set(whole.curve("train/kl_coef").values())) > 1


def test_neither_the_token_budget_nor_evaluation_changes_training(settings, tmp_path):
    def run(**options):
        data = {"eval": store_rows(settings, [{"prompt": "Other"}])}
        return train(settings, ppo_spec(settings, data=data, train={"max_steps": 3} | options))

    plain, evaluated, small = run(), run(eval_every=1), run(token_budget=16)
    assert same_tensors(plain.state(3), evaluated.state(3))
    for name in ("train/reward", "train/loss", "train/kl", "train/grad_norm"):
        assert small.curve(name) == pytest.approx(plain.curve(name), abs=1e-4)


def test_equal_rewards_and_one_token_replies_stay_finite(settings):
    spec = ppo_spec(
        settings,
        rewards=[{"rule": "regex", "pattern": "", "normalize": True}],
        generation={"max_new_tokens": 1},
        ppo={"normalize_scores": True},
        train={"batch_size": 1},
    )
    job = train(settings, spec)
    assert list(job.curve("train/loss")) == [1, 2]
    assert all(tensor.isfinite().all() for tensor in job.state().values())


def test_a_nan_changes_no_weight(settings):
    ppo = objective(settings)
    before = {name: weight.clone() for name, weight in ppo.optimizer.weights.items()}
    ppo.network.model.model.norm.weight[0] = torch.nan
    with pytest.raises(TrainingError, match="not finite"):
        ppo.step(1)
    assert same_tensors(before, ppo.optimizer.weights)


def test_every_rollout_is_full_and_an_epoch_has_each_distinct_prompt_once(settings):
    ppo = objective(settings, data={"train": store_rows(settings, pair_rows(6, per_prompt=2))})
    prompts = [row.prompt for row in ppo.prompts.take(0, 30).rows]
    epochs = [tuple(prompts[start : start + 3]) for start in range(0, 30, 3)]
    assert all(len(set(epoch)) == 3 for epoch in epochs) and len(set(epochs)) > 1
    assert ppo.step(1)["updates"] == 4


def test_prompts_get_the_system_prompt_and_keep_to_their_limit(settings, tmp_path):
    model = {"base": str(tiny_model(tmp_path / "chat", chat=True))}
    ppo = objective(settings, model=model, generation={"system_prompt": "Be kind."})
    assert "[system] Be kind." in ppo.network.renderer.decode(ppo.prompts.take(0, 1).tokens[0].ids)
    ppo = objective(settings, model=model, generation={"max_prompt_length": 9})
    assert {len(prompt.ids) for prompt in ppo.prompts.take(0, 12).tokens} == {9}


@pytest.mark.parametrize("separate", [False, True])
def test_during_its_warm_up_only_the_critic_learns_at_its_own_rate(settings, separate):
    critic = publish_tiny_reward_model(settings, "rm") if separate else None
    options = {"critic": critic, "critic_warmup_steps": 1, "critic_learning_rate": 0.01}
    ppo = objective(settings, ppo=ONE_UPDATE | options)
    for step, expected in [(1, {"policy": 0, "critic": 0.01}), (2, {"policy": 0.001})]:
        before = {name: weight.clone() for name, weight in ppo.optimizer.weights.items()}
        ppo.step(step)
        moves = {name: (weight - before[name]).abs().max().item() for name, weight in ppo.optimizer.weights.items()}
        for owner, rate in expected.items():
            assert max(move for name, move in moves.items() if name.startswith(owner)) == pytest.approx(rate, rel=0.01)


def test_the_critics_warm_up_neither_stops_the_run_early_nor_is_published(settings):
    options = {"max_steps": 4, "eval_every": 1, "early_stopping": 1}
    spec = ppo_spec(settings, data={"eval_fraction": 0.25}, ppo={"critic_warmup_steps": 3}, train=options)
    result = train(settings, spec).result
    assert result["steps"] == result["published_step"] == 4


def test_a_reward_that_is_the_same_for_every_reply_is_warned_of_until_it_differs(settings):
    never = {"rule": "regex", "pattern": "(?!)"}
    first = train(settings, ppo_spec(settings, rewards=[never], train={"max_steps": 4}), stop_after=2)
    (warning,) = first.events("constant_reward")
    assert (warning.level, warning.data) == ("warning", {"reward": 0}) and not first.events("reward_varies")
    varied = first.resumed(spec=ppo_spec(settings, train={"max_steps": 4}))
    assert [event.data for event in varied.events("reward_varies")] == [{"step": 3}]
    assert not varied.events("constant_reward")


def test_one_reply_or_a_reward_that_has_levelled_off_is_no_constant_reward(settings):
    assert not train(settings, ppo_spec(settings, train={"batch_size": 1, "max_steps": 1})).events("constant_reward")
    first = train(settings, ppo_spec(settings), stop_after=1)
    level = first.resumed(spec=ppo_spec(settings, rewards=[{"rule": "regex", "pattern": ""}]))
    assert level.curve("train/reward_std") == {2: 0}
    assert not first.events("constant_reward") and not level.events("constant_reward")


def test_a_run_that_could_not_tune_its_policy_is_refused_before_that_loads(settings):
    cases = {
        "ppo.critic_warmup_steps": {"ppo": {"critic_warmup_steps": 2}, "train": {"max_steps": None}},
        "model.base": {"model": {"base": publish_tiny_reward_model(settings, "rm", family="bert")}},
    }
    for param, sections in cases.items():
        job = attempt(settings, ppo_spec(settings, **sections))
        with pytest.raises((SpecError, ModelError)) as raised:
            job.run()
        assert raised.value.param == param and not job.events("model_loaded")


def test_replies_are_with_the_server_while_the_reference_runs(settings):
    with running_outside_server(settings) as server:
        ppo = objective(settings, model={"lora": None}, rewards=[{"url": server.url, "wait_seconds": 60}])
        server.faults = {2: "hang"}

        def stop_once_the_server_is_busy(*_):
            assert server.hanging.wait(60)
            raise Interrupted

        ppo.reference.network.register_forward_pre_hook(stop_once_the_server_is_busy)
        with pytest.raises(Interrupted):
            ppo.step(1)


def test_a_separate_critic_starts_as_its_reward_model(settings, tmp_path):
    start = tiny_network(settings, tiny_model(tmp_path / "rm"), lora={"r": 2})
    disturb(start.network)
    ppo = objective(settings, ppo={"critic": publish(settings, "rm", start)})
    rollout = ppo.collector.collect(ppo.prompts.take(0, 4), (0, Stream.ROLLOUT, 1))
    expected = start.network.values(rollout.sampled.texts)
    torch.testing.assert_close(rollout.values[rollout.mask], expected, atol=1e-4, rtol=0)


def test_a_critic_that_cannot_read_the_policy_is_refused_before_the_policy_loads(settings, tmp_path):
    other = Path(tiny_model(tmp_path / "other", labels=["score"]), "tokenizer.json")
    other.write_text(other.read_text().replace('"Z":', '"ZZ":'))
    encoder = publish_tiny_reward_model(settings, "rm", family="bert")
    for critic, reason in [(encoder, "encoder"), (str(other.parent), "another vocabulary"), ("rm@7", "rm")]:
        job = attempt(settings, ppo_spec(settings, ppo={"critic": critic}))
        with pytest.raises(ModelError, match=reason) as raised:
            job.run()
        assert raised.value.param == "ppo.critic" and not job.events("model_loaded")


def test_a_sampler_that_disagrees_with_the_training_forward_is_reported(settings):
    job = attempt(settings, ppo_spec(settings))
    ppo = job.objective()
    ppo.optimizer.schedule(1, 2)
    ppo.step(1)
    assert not job.events("sampler_mismatch")
    ppo.network.model.model.norm.register_forward_hook(lambda _, __, hidden: hidden * (2 if hidden.grad_fn else 1))
    ppo.step(2)
    assert job.events("sampler_mismatch")


def test_the_update_kl_limit_skips_the_rest_of_a_rollout(settings):
    assert objective(settings, ppo={"update_kl_limit": 1e-12}).step(1)["updates"] == 1


def test_the_kl_limit_ends_the_run_and_publishes(settings):
    options = {"max_steps": 20, "learning_rate": 0.05, "log_every": 50}
    job = train(settings, ppo_spec(settings, data={"eval_fraction": 0.25}, ppo={"kl_limit": 0.2}, train=options))
    assert job.result["steps"] == job.result["published_step"] == 2
    assert job.events("kl_limit")[0].data["kl"] > 0.2


def test_every_option_changes_the_weights(settings):
    def weights(**sections):
        ppo = objective(settings, **sections)
        ppo.step(1), ppo.step(2)
        return ppo.optimizer.weights

    plain = weights()
    assert same_tensors(plain, weights())
    options = {"kl_coef": 5, "gamma": 0.5, "gae_lambda": 0.5, "whiten_advantages": False, "clip_range": 0.001}
    options |= {"value_clip_range": 0.0001, "value_coef": 5, "score_clip": 0.5, "normalize_scores": True}
    for name, value in options.items():
        assert not same_tensors(plain, weights(ppo={name: value})), name


@pytest.mark.parametrize("lora", [{"r": 2}, None])
def test_a_new_chat_format_on_the_last_layer_starts_at_its_reference(settings, lora):
    ppo = objective(settings, model={"format": "chatml", "train_last_layers": 1, "lora": lora})
    assert abs(ppo.step(1)["kl"]) < 1e-4 < abs(ppo.step(2)["kl"])
    assert not [name for name in ppo.optimizer.weights if ".layers.0." in name]


@pytest.mark.parametrize(
    ("sections", "param"),
    [
        ({"generation": {"top_k": 5}}, "generation.top_k"),
        ({"model": {"lora": {"dropout": 0.1}}}, "model.lora.dropout"),
        ({"ppo": {"kl_coef": 0, "kl_target": 6}}, "ppo.kl_coef"),
        ({"ppo": {"critic_warmup_steps": 2}}, "ppo.critic_warmup_steps"),
        ({"judge": LETTERS}, "judge"),
    ],
)
def test_a_spec_that_cannot_work_is_refused(settings, sections, param):
    with pytest.raises(SpecError) as raised:
        parse_spec(ppo_spec(settings, **sections))
    assert raised.value.param == param
