"""How a job's results are shown: figures and charts, with those that several kinds share."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Figure:
    name: str
    """A metric of the job's result."""
    label: str
    remark: str | None = None
    better: Literal["higher", "lower"] | None = "higher"
    """None for a figure that only describes."""


@dataclass(frozen=True)
class Curve:
    name: str
    label: str
    colour: int | str
    dashed: bool = False


@dataclass(frozen=True)
class Chart:
    """The dashboard shows it once any of its curves has a point."""

    title: str
    hint: str
    lines: list[Curve]


def both(metric: str) -> list[Curve]:
    return [Curve(f"eval/{metric}", "Held out", 0), Curve(f"train/{metric}", "Training", 1)]


def one_colour(metric: str, label: str, colour: int) -> list[Curve]:
    training = Curve(f"train/{metric}", label, colour)
    return [training, replace(training, name=f"eval/{metric}", label=f"{label}, held out", dashed=True)]


LOSS = Figure("loss", "Loss", better="lower")
AUC = Figure("auc", "AUC")
REWARD_MODEL_FIGURES = [
    AUC,
    Figure("accuracy", "Accuracy"),
    Figure("length_baseline", "Length baseline", "always picking the longer reply", None),
    Figure("ece", "Calibration error", "0 is perfect", "lower"),
    LOSS,
]
JUDGE_WIN_RATE = Figure("judge_win_rate", "Judge win rate", "against the starting model")
WIN_RATE = Figure("win_rate", "Reward win rate", "against the starting model")
JUDGE = Figure("judge", "Judge")
JUDGED = [JUDGE_WIN_RATE, JUDGE]
KL = Figure("kl", "KL", "nats a reply from the start", None)
REPLY_LENGTH = Figure("reply_length", "Reply length", better=None)

OVERFITTING = "A held-out loss that turns upwards means overfitting."
KL_CHART = Chart("KL from the starting model", "Nats a reply. It should grow smoothly, then level off.", both("kl"))
JUDGE_CHART = Chart("Judge", "The score of sampled replies. It picks the best checkpoint.", both("judge"))
AUC_CHART = Chart("AUC", "The chance that a desirable completion outscores an undesirable one.", both("auc"))
LENGTH_CHART = Chart("Reply length", "Tokens. A drift to either extreme is a warning sign.", both("reply_length"))
REWARD_CHART = Chart("Reward", "What the policy is trained to raise.", both("reward"))
ROLLOUT_CHARTS = [
    Chart(
        "Judge",
        "Picks the best checkpoint. If it falls while the reward rises, read the replies.",
        both("judge"),
    ),
    KL_CHART,
    Chart(
        "Win rate",
        "How often a reply beats the starting model's. 50% is no change.",
        [Curve("eval/win_rate", "By reward", 0), Curve("eval/judge_win_rate", "By judge", 2)],
    ),
    LENGTH_CHART,
    Chart("Entropy", "It should fall slowly. A collapse means that replies repeat.", both("entropy")),
    Chart(
        "Log-prob gap",
        "Nats a token between the engine that sampled and the trainer. It should stay small and level.",
        [Curve("train/log_prob_gap", "Training", 1)],
    ),
]
