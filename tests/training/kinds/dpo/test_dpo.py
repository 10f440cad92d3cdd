import math

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from prefloop.errors import SpecError
from prefloop.spec.kinds import parse_spec
from prefloop.spec.kinds.dpo import DpoOptions
from prefloop_worker.training.kinds.dpo.loss import pair_metrics, preference_losses
from tests.support.conversations import TOOLS, assistant, policy_spec, template_model, tool_call, tool_result, user
from tests.support.datasets import chat, pair
from tests.support.peer import OBSERVABLE, assert_same_gradients, peer_arguments, peer_policy
from tests.support.ppo import LETTERS, same_tensors
from tests.support.training import attempt, pair_rows, train

PEER_NAMES = {"log_prob_chosen": "logps/chosen", "log_prob_rejected": "logps/rejected"}
PEER_REWARDS = {"reward_margin": "rewards/margins", "reward_chosen": "rewards/chosen", "accuracy": "rewards/accuracies"}


def loss(chosen, rejected, lengths=(1, 1), **options):
    return preference_losses(torch.tensor([[chosen, rejected]]), torch.tensor([lengths]), DpoOptions(**options)).item()


def test_the_losses_values():
    assert loss(2.0, -1.0) == pytest.approx(0.55436, abs=1e-5)
    assert loss(0.0, 0.0) == pytest.approx(0.69315, abs=1e-5)
    assert loss(2.0, -1.0, label_smoothing=0.1) == pytest.approx(0.9 * 0.55436 + 0.1 * 0.85436, abs=1e-5)
    assert loss(4.0, -3.0, (2, 3), loss="length_normalized") == pytest.approx(0.55436, abs=1e-5)
    assert loss(4.0, -3.0, (2, 3), loss="ipo") == pytest.approx((3 - 5) ** 2)
    assert loss(-1000.0, 0.0) == pytest.approx(100)


def test_a_tie_counts_as_half_right():
    log_probs = torch.tensor([[-1.0, -1.0], [-1.0, -2.0]])
    assert pair_metrics(log_probs, -torch.ones(2, 2), torch.ones(2, 2), DpoOptions())["accuracy"] == 0.75


def test_ipo_refuses_label_smoothing():
    spec = {"kind": "dpo", "model": {"base": "m"}, "data": {"train": "ds_1"}}
    with pytest.raises(SpecError, match=r"dpo\.label_smoothing"):
        parse_spec(spec | {"dpo": {"loss": "ipo", "label_smoothing": 0.1}})


def as_conversation(row):
    replies = {side: [assistant(row[side])] for side in ("chosen", "rejected")}
    return {"prompt": chat("Hello", "Hello to you", row["prompt"]), **replies}


@pytest.mark.parametrize(
    ("lora", "is_chat", "options", "theirs"),
    [
        (None, False, {}, {}),
        ({"r": 2}, True, {}, {}),
        ({"r": 2}, False, {"loss": "ipo"}, {"loss_type": "ipo"}),
        (None, True, {"loss": "length_normalized"}, {"loss_type": "sigmoid_norm"}),
        ({"r": 2}, False, {"sft_weight": 0.4}, {"loss_type": ["sigmoid", "sft"], "loss_weights": [1, 0.4]}),
        # TRL's `sigmoid` ignores the smoothing. On one pair, its `aot_unpaired` is the smoothed sigmoid.
        (None, False, {"label_smoothing": 0.2}, {"loss_type": "aot_unpaired", "label_smoothing": 0.2}),
    ],
    ids=["full-strings", "lora-messages", "ipo", "length-normalized", "sft-term", "smoothing"],
)
def test_loss_gradient_and_metrics_equal_trls(settings, tmp_path, base, lora, is_chat, options, theirs):
    import datasets
    import trl

    rows = pair_rows(1 if "label_smoothing" in options else 7)
    rows += [rows[0] | {"rejected": "worse"}] * (len(rows) > 1)  # one reply in two pairs
    rows = list(map(as_conversation, rows)) if is_chat else rows
    base = template_model(tmp_path / "chat", "smollm2") if is_chat else base
    sections = {"model": {"lora": lora}, "train": OBSERVABLE, "dpo": options | {"beta": 0.3}}
    ours = train(settings, policy_spec(settings, "dpo", base, rows, **sections))

    peer = trl.DPOTrainer(
        peer_policy(base, ours.model(2), lora),
        ref_model=AutoModelForCausalLM.from_pretrained(base),
        args=trl.DPOConfig(**peer_arguments(tmp_path / "trl"), beta=0.3, **theirs),
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=AutoTokenizer.from_pretrained(base),
    )
    expected = peer.compute_loss(peer.model.train(), peer.data_collator(list(peer.train_dataset)))
    expected.backward()

    assert abs(ours.curve("train/reward_margin")[3]) > 0.005
    assert ours.curve("train/loss")[3] == pytest.approx(expected.item(), abs=1e-5)
    for name, peer_name in (PEER_NAMES | ({} if "loss" in options else PEER_REWARDS)).items():
        assert ours.curve(f"train/{name}")[3] == pytest.approx(peer._metrics["train"][peer_name][-1], abs=1e-4)
    assert_same_gradients(ours, 3, peer.model)


def test_from_a_published_adapter_the_policy_starts_as_its_reference(settings, base):
    lora = {"model": {"lora": {"r": 4}}}
    tuned = train(settings, policy_spec(settings, "sft", base, pair_rows(), train={"learning_rate": 0.05}, **lora))
    spec = policy_spec(settings, "dpo", tuned.publish("tuned"), pair_rows(), train={"learning_rate": 1e-12}, **lora)
    # The second step is the first that asks the reference.
    assert train(settings, spec).curve("train/loss") == pytest.approx({1: math.log(2), 2: math.log(2)}, abs=1e-5)


def test_it_learns_and_a_resumed_job_equals_an_unbroken_one(settings, base):
    schedule = {"max_steps": 8, "eval_every": 4, "learning_rate": 3e-3}
    sections = {"model": {"lora": {"r": 4}}, "data": {"eval_fraction": 0.3}, "judge": LETTERS}
    spec = policy_spec(settings, "dpo", base, pair_rows(40), train=schedule | {"publish": "last"}, **sections)
    whole, resumed = train(settings, spec), train(settings, spec, stop_after=5).resumed()

    assert same_tensors(resumed.state(8), whole.state(8)) and resumed.figures == whole.figures
    result = whole.result
    assert (result["start_accuracy"], result["start_length_drift"]) == (0.5, 0) and result["accuracy"] > 0.9
    assert result["length_drift"] == pytest.approx(result["reply_length"] - result["start_reply_length"])
    assert result["reward_margin"] > 0 and not whole.events("chosen_falling")


def test_a_prompt_runs_once_and_the_reference_only_in_the_first_epoch(settings, base):
    rows = [pair("A long prompt. " * 10, f"{n} good", f"{n + 4} bad") for n in range(4)]
    objective = attempt(settings, policy_spec(settings, "dpo", base, rows, model={"lora": {"r": 2}})).objective()

    def tokens(step):
        before = objective.network.tokens_computed
        objective.step(step)
        return objective.network.tokens_computed - before

    once = 1 + 150 + 4 * (7 + 6)
    assert [tokens(1), tokens(2)] == [once, once]
    objective.rows.cache.values[:] = np.nan
    assert [tokens(3), tokens(4)] == [2 * once, once]


def test_a_large_fall_of_the_chosen_replies_is_a_warning(settings, base):
    spec = policy_spec(settings, "dpo", base, pair_rows(8), train={"max_steps": 6, "learning_rate": 0.2})
    job = train(settings, spec)
    (warning,) = job.events("chosen_falling")
    chosen = job.curve("train/log_prob_chosen")
    assert "dpo.sft_weight" in warning.message and chosen[warning.data["step"]] < chosen[1] - 4


def test_of_two_trajectories_only_the_assistants_tokens_count(settings, tmp_path):
    base = template_model(tmp_path / "qwen", "qwen2_5")
    chosen = [tool_call(), tool_result("9:05"), assistant("At five past nine.")]
    row = {"prompt": [user("Next bus?")], "chosen": chosen, "rejected": [assistant("No idea.")], "tools": TOOLS}
    job = train(settings, policy_spec(settings, "dpo", base, [row], train={"max_steps": 1}))

    model, tokenizer = AutoModelForCausalLM.from_pretrained(base), AutoTokenizer.from_pretrained(base)
    log, expected = row["prompt"] + chosen, 0
    for at in (1, 3):
        asked = tokenizer.apply_chat_template(log[:at], tools=TOOLS, add_generation_prompt=True, return_dict=False)
        ids = tokenizer.apply_chat_template(log[: at + 1], tools=TOOLS, return_dict=False, return_tensors="pt")
        logits = model(ids).logits[0, len(asked) - 1 : -1]
        expected -= torch.nn.functional.cross_entropy(logits, ids[0, len(asked) :], reduction="sum").item()
    assert job.curve("train/log_prob_chosen")[1] == pytest.approx(expected, rel=1e-5)


def test_a_pair_that_differs_only_in_what_the_template_leaves_out_is_dropped_with_a_warning(settings, tmp_path):
    rows = [pair(), pair("Is 91 prime?", [assistant("No.", "7 x 13")], [assistant("No.", "It is even")])]
    for template, kept in {"qwen3": 2, "smollm2": 1}.items():
        job = attempt(settings, policy_spec(settings, "dpo", template_model(tmp_path / template, template), rows))
        assert len(job.objective().train) == kept
    (event,) = job.events("data_prepared")
    assert event.level == "warning" and "leaves out the reasoning of 1 rows" in event.message
