"""How the dashboard shows a kind's metrics: headline figures, and charts of curves."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Figure:
    name: str
    """A metric of the job's result."""
    label: str
    remark: str | None = None


@dataclass(frozen=True)
class Curve:
    name: str
    label: str
    colour: int | str
    dashed: bool = False


@dataclass(frozen=True)
class Chart:
    """One none of whose curves exist is not shown."""

    title: str
    hint: str
    lines: list[Curve]


def both(metric: str) -> list[Curve]:
    return [Curve(f"eval/{metric}", "Held out", 0), Curve(f"train/{metric}", "Training", 1)]


def one_colour(metric: str, label: str, colour: int) -> list[Curve]:
    training = Curve(f"train/{metric}", label, colour)
    return [training, replace(training, name=f"eval/{metric}", label="held out", dashed=True)]


LOSS = Figure("loss", "Loss")
PAIR_FIGURES = [
    Figure("accuracy", "Accuracy"),
    Figure("length_baseline", "Length baseline", "always picking the longer reply"),
    Figure("ece", "Calibration error", "0 is perfect"),
    LOSS,
]
JUDGE_WIN_RATE = Figure("judge_win_rate", "Judge win rate", "against the starting model")
JUDGE = Figure("judge", "Judge")
JUDGED = [JUDGE_WIN_RATE, JUDGE]
KL = Figure("kl", "KL", "nats a reply from the start")
REPLY_LENGTH = Figure("reply_length", "Reply length")

OVERFITTING = "A held-out loss that turns upwards means overfitting."
KL_CHART = Chart("KL from the starting model", "Nats a reply. It should grow smoothly, then level off.", both("kl"))
