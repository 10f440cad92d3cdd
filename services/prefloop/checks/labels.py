"""What a reward model that trains on labels alone cannot use."""

from prefloop.errors import DataError
from prefloop.spec.kinds.reward_model import RewardModelJob


def require_both_classes(desirable: int, undesirable: int) -> None:
    if not desirable or not undesirable:
        missing = "undesirable" if desirable else "desirable"
        raise DataError(
            f"data.train: No row to train on is {missing}, so a reward model could only learn to give all replies one "
            f"score. Check the labels, or add {missing} rows or pairs.",
            param="data.train",
            code="one_class",
        )


def unused_options(spec: RewardModelJob) -> str | None:
    if given := [f"`reward_model.{name}`" for name in ("margin", "center_coef") if getattr(spec.reward_model, name)]:
        return f"The training data holds no pairs, so there is no effect of {' or '.join(given)}."
    return None
