"""TRL's GRPOTrainer as the oracle, on the same samples, from a policy that has left its reference."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.grpo import grpo_spec
from tests.support.peer import OBSERVABLE, assert_same_gradients, peer_arguments, peer_policy
from tests.support.tiny import tiny_model
from tests.support.training import train

GROUPS, SIZE, TEMPERATURE = 6, 4, 0.8


def trl_step(folder, base, policy, rollout, options):
    """TRL makes its own advantages, masks, denominator and reference log-probs. Samples and scores are ours."""
    import datasets
    import trl

    samples, scores = rollout.sampled.samples, rollout.scores.total.tolist()

    class Replaying(trl.GRPOTrainer):
        def _generate_single_turn(self, prompt_ids, *_):
            assert [tuple(ids) for ids in prompt_ids] == [sample.prompt_ids for sample in samples]
            return [list(sample.reply_ids) for sample in samples], None, None

    config = trl.GRPOConfig(
        **peer_arguments(folder),
        per_device_train_batch_size=len(samples),
        num_generations=SIZE,
        num_iterations=2,  # so that it keeps the old log-probs
        temperature=TEMPERATURE,
        beta=options.kl_coef,
        epsilon=options.clip_range,
        epsilon_high=options.clip_high,
        scale_rewards=options.scale,
        mask_truncated_completions=options.drop_unfinished,
        gradient_checkpointing=False,
    )
    rows = [{"prompt": reply.row.prompt} for reply in rollout.sampled.replies]
    policy.config.name_or_path = base  # from where TRL loads its reference
    peer = Replaying(
        policy,
        reward_funcs=lambda **_: scores,
        args=config,
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=AutoTokenizer.from_pretrained(base),
    )
    for name, weight in policy.named_parameters():
        if "lora_B.ref" in name:  # TRL's reference is a copy of the adapter that it is given
            torch.nn.init.zeros_(weight)
    peer.eos_token_ids, peer.current_gradient_accumulation_steps = [2, *range(200, 250)], 1
    peer.model.train()
    return peer, peer._generate_and_score_completions(rows)


def backward(peer, inputs):
    peer.model.zero_grad()
    loss = peer.compute_loss(peer.model, inputs)
    loss.backward()
    return loss.item()


def setup(settings, tmp_path, lora, options):
    base = str(tiny_model(tmp_path / "model", eos_token_id=[2, *range(200, 250)]))
    spec = grpo_spec(
        settings,
        model={"base": base, "lora": lora},
        generation={"temperature": TEMPERATURE},
        train=OBSERVABLE | {"batch_size": GROUPS, "learning_rate": 1e-2, "token_budget": 30},
        grpo=options,
    )
    ours = train(settings, spec)
    before = ours.next(step=2)
    objective = before.objective()
    rollout = objective.collect(3, SIZE)
    policy = peer_policy(base, ours.model(2), lora)
    return ours, objective, rollout, *trl_step(tmp_path / "trl", base, policy, rollout, objective.spec.grpo)


@pytest.mark.parametrize(
    ("lora", "options"),
    [
        (None, {}),
        ({"r": 2}, {"kl_coef": 0.3, "scale": "batch"}),
        (None, {"kl_coef": 0.1, "scale": "none", "drop_unfinished": True}),
    ],
    ids=["defaults", "lora-kl", "dropping"],
)
def test_one_update_equals_trls_in_loss_and_gradient(settings, tmp_path, lora, options):
    ours, _, _, peer, inputs = setup(settings, tmp_path, lora, options)
    loss = backward(peer, inputs)

    assert 0 < ours.curve("train/unfinished_share")[3] < 1 and abs(loss) > 1e-3
    assert ours.curve("train/loss")[3] == pytest.approx(loss, abs=1e-5)
    assert_same_gradients(ours, 3, peer.model)
    theirs = {name: values[-1] for name, values in peer._metrics["train"].items()}
    assert (
        ours.curve("train/flat_group_share")[3] == pytest.approx(theirs["frac_reward_zero_std"]) or "scale" in options
    )
    assert theirs.get("kl", 1) > 1e-3
    assert ours.curve("train/kl_penalty").get(3) == pytest.approx(theirs.get("kl"), abs=1e-5)
    if not options:
        assert theirs["frac_reward_zero_std"] > 0  # so that skipped groups are known to count in the denominator
        assert ours.curve("train/entropy")[3] == pytest.approx(theirs["entropy"], abs=1e-4)


def test_a_second_update_on_a_rollout_is_clipped_as_trls_is(settings, tmp_path):
    options = {"kl_coef": 0.1, "epochs": 2, "clip_range": 0.05, "clip_high": 0.1}
    ours, objective, _, peer, inputs = setup(settings, tmp_path, None, options)
    first = backward(peer, inputs)
    once = ours.next(step=2, spec=objective.spec.model_dump() | {"grpo": options | {"group_size": SIZE, "epochs": 1}})
    peer.model.load_state_dict(AutoModelForCausalLM.from_pretrained(once.run().model(3)).state_dict())
    second = backward(peer, inputs)

    theirs = peer._metrics["train"]
    assert theirs["clip_ratio/high_mean"][-1] > 0 and theirs["clip_ratio/low_mean"][-1] > 0
    assert ours.curve("train/loss")[3] == pytest.approx((first + second) / 2, abs=1e-5)
    assert ours.curve("train/high_clip_fraction")[3] == pytest.approx(theirs["clip_ratio/high_mean"][-1] / 2)
    assert ours.curve("train/clip_fraction")[3] == pytest.approx(theirs["clip_ratio/region_mean"][-1] / 2)
    assert_same_gradients(ours, 3, peer.model)
