"""Other trainers, run for real against the server."""

import torch
from pytest import approx

from prefloop.client.scoring import RewardClient
from prefloop.client.trl import RewardFunction
from tests.support.tiny import tiny_model


def test_a_grpo_step_in_trl_trains_on_the_servers_scores(server, tmp_path):
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    seen = []

    def record(prompts, completions, **kwargs):
        seen.extend({"messages": prompt + completion} for prompt, completion in zip(prompts, completions, strict=True))
        return [0.0] * len(prompts)

    config = GRPOConfig(
        output_dir=tmp_path / "out",
        max_steps=1,
        per_device_train_batch_size=4,
        num_generations=4,
        max_completion_length=6,
        learning_rate=1e-2,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        disable_tqdm=True,
    )
    with RewardClient(server.url) as client:
        trainer = GRPOTrainer(
            str(tiny_model(tmp_path / "policy", chat=True)),
            reward_funcs=[RewardFunction(client, "chat"), record],
            args=config,
            train_dataset=Dataset.from_list([{"prompt": [{"role": "user", "content": "Hi"}]}] * 2),
        )
        before = trainer.model.lm_head.weight.detach().clone()
        trainer.train()
    assert len(seen) == 4
    assert trainer.state.log_history[0]["rewards/chat/mean"] == approx(sum(server.scores("chat", seen)) / 4, abs=1e-5)
    assert not torch.equal(before, trainer.model.lm_head.weight)
