import pytest
import torch

from tests.support.conversations import policy_spec, template_model
from tests.support.datasets import chat
from tests.support.ranks import run_on_ranks
from tests.support.training import attempt, pair_rows, train


@pytest.mark.slow
def test_sft_and_dpo_on_two_processes_give_one_processs_run_and_resume_it_exactly(settings, tmp_path):
    # Qwen3's template gives SFT two texts a row. The budget makes uneven micro-batches.
    base = template_model(tmp_path / "qwen", "qwen3")
    rows = [row | {"prompt": chat("Hi", "Hello", row["prompt"])} for row in pair_rows(23)]
    options = {"max_steps": 4, "batch_size": 9, "token_budget": 200, "adam_epsilon": 1e-4, "save_every": 2}
    cases = []
    for kind, lora in (("sft", None), ("dpo", {"r": 4})):
        sections = {"model": {"lora": lora}, "data": {"eval_fraction": 0.3}, "train": options}
        sections |= {"dpo": {"sft_weight": 0.3}} if kind == "dpo" else {}
        alone = train(settings, policy_spec(settings, kind, base, rows, **sections))
        for strategy in ("ddp", "fsdp"):
            resources = {"devices": 2, "strategy": strategy}
            whole = attempt(settings, policy_spec(settings, kind, base, rows, **sections, resources=resources))
            cases.append((alone, whole, whole.next(step=2)))
    run_on_ranks([each for _, *attempts in cases for each in attempts])

    for alone, whole, resumed in cases:
        for name in ("train/loss", "train/grad_norm", "eval/loss", "eval/reply_length"):
            assert whole.curve(name) == pytest.approx(alone.curve(name), abs=1e-4, rel=1e-3)
        torch.testing.assert_close(whole.weights(), alone.weights(), atol=1e-4, rtol=0)
        torch.testing.assert_close(resumed.state(), whole.state(), atol=0, rtol=0)
