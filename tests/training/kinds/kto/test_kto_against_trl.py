"""TRL's KTOTrainer as the oracle, on a policy that has left its reference."""

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.peer import OBSERVABLE, assert_same_gradients, peer_arguments, peer_policy
from tests.support.tiny import tiny_model
from tests.support.training import attempt, label_rows, train

OPTIONS = {"beta": 0.3, "desirable_weight": 1.5, "undesirable_weight": 0.7}
PEER_NAMES = {
    "kl_baseline": "kl",
    "reward_desirable": "rewards/chosen",
    "reward_undesirable": "rewards/rejected",
    "reward_margin": "rewards/margins",
    "log_prob_desirable": "logps/chosen",
    "log_prob_undesirable": "logps/rejected",
}


def as_messages(row):
    turns = [("user", "Hello"), ("assistant", "Hello to you"), ("user", row["prompt"])]
    return row | {"prompt": [{"role": role, "content": content} for role, content in turns]}


def trl_trainer(folder, base, policy_folder, rows, lora):
    import datasets
    import trl

    if not isinstance(rows[0]["prompt"], str):
        rows = [row | {"completion": [{"role": "assistant", "content": row["completion"]}]} for row in rows]
    return trl.KTOTrainer(
        peer_policy(base, policy_folder, lora),
        ref_model=AutoModelForCausalLM.from_pretrained(base),
        args=trl.KTOConfig(**peer_arguments(folder), **OPTIONS),
        train_dataset=datasets.Dataset.from_list([row | {"index": index} for index, row in enumerate(rows)]),
        processing_class=AutoTokenizer.from_pretrained(base),
    )


@pytest.mark.parametrize(
    ("lora", "chat", "desirable_every", "clamped"),
    [(None, False, 1.25, False), ({"r": 2}, True, 1.25, False), (None, False, 8, True)],
    ids=["full-strings", "lora-messages", "clamped-baseline"],
)
def test_loss_gradients_and_metrics_equal_trls(settings, tmp_path, kto_spec, lora, chat, desirable_every, clamped):
    base = str(tiny_model(tmp_path / "model", chat=chat))
    rows = [row | {"label": index % desirable_every < 1} for index, row in enumerate(label_rows(8))]
    rows = [as_messages(row) for row in rows] if chat else rows
    spec = kto_spec(rows, model={"base": base, "lora": lora}, train=OBSERVABLE, kto=OPTIONS)
    ours = train(settings, spec)
    partners = attempt(settings, spec).objective().rows.partners

    peer = trl_trainer(tmp_path / "trl", base, ours.model(2), rows, lora)
    examples = sorted(peer.train_dataset, key=lambda example: example["index"])
    for example, partner in zip(examples, partners, strict=True):
        example["KL_completion_ids"] = examples[partner]["completion_ids"]
    loss = peer.compute_loss(peer.model.train(), peer.data_collator(examples))
    loss.backward()

    assert (ours.curve("train/kl_raw")[3] < 0) == clamped
    assert abs(ours.curve("train/kl_raw")[3]) > 0.05
    assert ours.curve("train/loss")[3] == pytest.approx(loss.item(), abs=1e-5)
    for name, peer_name in PEER_NAMES.items():
        assert ours.curve(f"train/{name}")[3] == pytest.approx(peer._metrics["train"][peer_name][-1], abs=1e-4)
    assert_same_gradients(ours, 3, peer.model)
