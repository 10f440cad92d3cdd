import pytest

from tests.support.datasets import store_rows
from tests.support.outside_server import running_outside_server
from tests.support.ppo import learning_spec, ppo_spec, same_tensors, stops_often
from tests.support.published import publish_tiny_reward_model
from tests.support.ranks import run_on_ranks
from tests.support.training import attempt, train

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_two_processes_learn_follow_one_process_and_resume(settings, tmp_path, strategy):
    def on_two(spec, **options):
        return attempt(settings, spec | {"resources": {"devices": 2, "strategy": strategy}}, **options)

    learning = learning_spec(settings, {"r": 8})
    with running_outside_server(settings) as server:
        server.faults = {4: 503}
        # Replies of every length, a single held-out prompt, and minibatches that do not divide between the ranks.
        uneven = [
            ppo_spec(
                settings,
                model={"base": stops_often(tmp_path / "model")} | model,
                data={"eval": store_rows(settings, [{"prompt": "Other"}])},
                rewards=[{"url": server.url, "normalize": True}],
                ppo={"minibatch_size": 2, "epochs": 1, "critic_warmup_steps": 1, "critic": critic},
                train={"batch_size": 5, "max_steps": 4, "token_budget": 16, "eval_every": 2},
            )
            for model, critic in [
                ({"gradient_checkpointing": True}, None),
                ({"lora": None}, publish_tiny_reward_model(settings, "rm")),
            ]
        ]
        learner, twos, stopped = on_two(learning), [on_two(spec) for spec in uneven], on_two(uneven[0], stop_after=2)
        resumed = stopped.next(step=2)
        run_on_ranks([learner, *twos, stopped, resumed])
        ones = [train(settings, spec) for spec in uneven]

    assert learner.events("model_loaded")[0].data["sharded"] == (strategy == "fsdp")
    assert learner.result["start_reward"] < 0.55 and learner.result["reward"] > 0.8
    for one, two in zip(ones, twos, strict=True):
        for name in ("train/reward", "train/loss", "train/kl", "train/grad_norm", "eval/kl"):
            assert two.curve(name) == pytest.approx(one.curve(name), abs=2e-3, rel=1e-2), name
    assert twos[0].events("reward_waiting")
    assert same_tensors(resumed.state(4), twos[0].state(4))
