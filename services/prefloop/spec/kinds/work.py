"""What a job kind runs, as far as its memory depends on that."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Work:
    """The defaults suit a kind that makes one update on each step's rows. Its data and its model tell the rest."""

    rows_per_update: int | None = None
    """Where a step is cut into several updates."""
    scored_texts: int = 1
    """In a pass without gradients, a row is this many times as large as in training."""
    entropy: bool = False
    """Whether the loss needs each token's entropy."""
    reference: bool = True
    """Whether a policy's loss needs the starting policy, of which full tuning then holds a copy."""
    critic: str | None = None
    """A reward model that is trained beside the policy."""
    replies_per_prompt: int = 1
    """Where replies are sampled to learn from."""
    evaluated_replies: int = 1
    """The same for each held-out prompt."""
