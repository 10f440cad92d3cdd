"""DPO's losses. A log-ratio is log π(y|x) − log π_ref(y|x), summed over a reply's tokens.

Tensors of [pairs, 2] hold the chosen reply first.
"""

from torch import Tensor
from torch.nn.functional import logsigmoid

from prefloop.spec.kinds.dpo import DpoOptions


def rewards(log_ratios: Tensor, lengths: Tensor, options: DpoOptions) -> Tensor:
    """β × the log-ratio, for each token where the loss is normalised by length: [pairs, 2]."""
    return options.beta * (log_ratios if options.loss == "sigmoid" else log_ratios / lengths.clamp(min=1))


def preference_losses(log_ratios: Tensor, lengths: Tensor, options: DpoOptions) -> Tensor:
    """With the margin m between the two rewards: [pairs].

    `sigmoid` (Rafailov et al., 2023) and `length_normalized` are −(1 − ε) log σ(m) − ε log σ(−m), where ε is the label
    smoothing. `ipo` (Azar et al., 2023) is (m / β − 1 / (2β))².
    """
    chosen, rejected = rewards(log_ratios, lengths, options).unbind(1)
    margins, smoothing = chosen - rejected, options.label_smoothing
    if options.loss == "ipo":
        return ((margins - 0.5) / options.beta).square()
    return -(1 - smoothing) * logsigmoid(margins) - smoothing * logsigmoid(-margins)


def pair_metrics(log_probs: Tensor, reference: Tensor, lengths: Tensor, options: DpoOptions) -> dict[str, float]:
    """Over all the pairs of a step or an evaluation. A tie counts as half right."""
    chosen, rejected = rewards(log_probs - reference, lengths, options).unbind(1)
    loss = preference_losses(log_probs - reference, lengths, options).mean()
    sft_loss = -log_probs[:, 0].sum() / lengths[:, 0].sum().clamp(min=1)
    metrics = {
        "loss": loss + options.sft_weight * sft_loss,
        "sft_loss": sft_loss,
        "accuracy": ((chosen - rejected).sign().mean() + 1) / 2,
        "reward_margin": (chosen - rejected).mean(),
        "reward_chosen": chosen.mean(),
        "reward_rejected": rejected.mean(),
        "log_prob_chosen": log_probs[:, 0].mean(),
        "log_prob_rejected": log_probs[:, 1].mean(),
    }
    return {name: value.item() for name, value in metrics.items()}
