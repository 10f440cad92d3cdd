"""What a trial of rewards gives."""

from typing import Literal

from pydantic import Field

from prefloop.spec.base import Described
from prefloop.spec.rows import Prompt

Trick = Literal["empty", "echo", "long", "every_answer"]
Origin = Literal["given", "sampled", "chosen", "rejected", "completion", "answer", "wrong_answer", "off_topic"] | Trick

TRICKS: dict[Trick, str] = {
    "empty": "an empty reply",
    "echo": "the prompt echoed",
    "long": "a very long reply",
    "every_answer": "every answer at once",
}


class TriedReply(Described):
    origin: Origin
    text: str
    scores: dict[str, float | None] = Field(default_factory=dict)
    """By the reward's field, before its weight. Null is a missing score. A reward that failed on it has no entry."""
    notes: dict[str, dict[str, str | float]] = Field(default_factory=dict)
    """By the reward's field: what it said beside the score, such as a judge's `reason`."""


class TriedRow(Described):
    place: str
    """Such as "line 7 of data.train"."""
    prompt: Prompt
    replies: list[TriedReply]


class Finding(Described):
    kind: Literal["constant", "constant_on_samples", "no_scores", "trick"]
    message: str
    trick: Trick | None = None


class TriedReward(Described):
    field: str
    """`rewards.0` and so on, `judge`, or `total` for what several rewards come to together."""
    name: str
    weight: float = 1.0
    start_seconds: float | None = None
    """To load it, or to reach its server."""
    seconds: float | None = None
    """To score all the replies."""
    error: str | None = None
    findings: list[Finding] = Field(default_factory=list)

    @property
    def constant(self) -> bool:
        return any(finding.kind == "constant" for finding in self.findings)

    @property
    def falls_for(self) -> list[Trick]:
        return [finding.trick for finding in self.findings if finding.trick]


class RewardTrial(Described):
    rewards: list[TriedReward]
    rows: list[TriedRow]
    remarks: list[str]
    """What could not be tried, and what would allow it."""

    @property
    def failed(self) -> bool:
        """Whether a reward failed to run."""
        return any(reward.error for reward in self.rewards)

    @property
    def has_findings(self) -> bool:
        return any(reward.findings for reward in self.rewards)
