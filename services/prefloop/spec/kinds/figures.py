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
