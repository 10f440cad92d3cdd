import pytest
import torch

from prefloop_worker.training.kinds.reward_model.objective import bradley_terry_loss
from tests.support.datasets import store_rows
from tests.support.tiny import tiny_model
from tests.support.training import pair_rows, train


def test_a_gap_of_minus_100_gives_a_loss_of_100():
    assert bradley_terry_loss(torch.tensor(-50.0), torch.tensor(50.0), torch.tensor(0.0), 0.0).item() == 100


@pytest.mark.parametrize(
    ("margins", "center_coef"), [(False, 0.0), (True, 0.05)], ids=["plain", "margins-and-centring"]
)
def test_loss_and_gradient_equal_trls_reward_trainer(settings, tmp_path, rm_spec, margins, center_coef):
    import datasets
    import trl

    base = str(tiny_model(tmp_path / "classifier", labels=["score"]))
    rows = [row | ({"margin": index / 4} if margins else {}) for index, row in enumerate(pair_rows(8))]
    spec = rm_spec(
        model={"base": base},
        data={"train": store_rows(settings, rows)},
        train={"max_steps": 1, "max_grad_norm": None, "token_budget": 100},
        reward_model={"center_coef": center_coef},
    )
    ours = train(settings, spec)

    config = trl.RewardConfig(
        output_dir=str(tmp_path / "trl"),
        use_cpu=True,
        bf16=False,
        report_to=[],
        center_rewards_coefficient=center_coef or None,
    )
    peer = trl.RewardTrainer(base, args=config, train_dataset=datasets.Dataset.from_list(rows))
    loss = peer.compute_loss(peer.model, peer.data_collator(list(peer.train_dataset)))
    loss.backward()
    assert ours.curve("train/loss")[1] == pytest.approx(loss.item(), abs=1e-5)
    state = ours.state()
    for name, weight in peer.model.named_parameters():
        # After one step, AdamW's first moment is a tenth of the gradient.
        torch.testing.assert_close(state[f"exp_avg/model.model.{name}"] * 10, weight.grad, atol=1e-5, rtol=1e-4)


def test_the_specs_margin_applies_to_rows_without_their_own(settings, rm_spec):
    rows = [pair_rows()[0] | {"margin": 1.0}, pair_rows()[1]]
    spec = rm_spec(model={"head_init_scale": 0}, data={"train": store_rows(settings, rows)}, reward_model={"margin": 3})
    expected = torch.nn.functional.softplus(torch.tensor([1.0, 3.0])).mean().item()
    assert train(settings, spec).curve("train/loss")[1] == pytest.approx(expected)
