"""A reward: one source of scores for PPO, or a judge."""

from typing import Literal, Self

import regex
from pydantic import Field, model_validator

from prefloop.spec.base import Count, Name, Strict, field_error
from prefloop.spec.model import ModelName

Combine = Literal["sum", "min"]
ReplyPart = Literal["answer", "reasoning", "all"]

_RULE_FIELDS = {"target_length": "length", "pattern": "regex", "column": "match"}
_MAX_UNROLLED_SIZE = 100_000


def _unrolled_size(pattern: str) -> int:
    """An upper bound. Compiling writes a repeat out its minimum number of times, so nested ones can exhaust memory."""
    size = len(pattern)
    for before, count in regex.findall(r"(?s)(?<=(.))(?:\{\s*(\d[\d\s]*)|\+)", pattern):
        if before in ")}" or before.isspace():  # it may repeat a group, and so all that has come before
            size *= int("".join(count.split()) or 1) + 1
        else:
            size += int("".join(count.split()) or 1)
    return size


class RewardSpec(Strict):
    model: ModelName | None = None
    """A published reward model, or a hub classifier, scored by the reward server."""
    rule: Literal["length", "regex", "match"] | None = None
    """A built-in rule instead of a model."""
    url: str | None = Field(None, pattern=r"^https?://[^@\s?#]+$", max_length=500)
    """The base URL of an outside server that speaks /v1/score. Needs the operator's PREFLOOP_ALLOWED_REWARD_URLS."""
    name: Name | None = None
    """Its name in the metrics. Left out: taken from the model, rule or URL."""
    weight: float = 1.0
    """Multiplies the score."""
    normalize: bool = False
    """Standardise the score with the model's stored mean and deviation, or, for a reward that has none,
    with those of the starting policy's replies."""
    label: str | None = Field(None, max_length=200)
    """The classifier output to use, by name."""
    input: Literal["pair", "text", "response"] | None = None
    """What the model reads: prompt and response as a `pair` (its chat template, or an encoder's text pair), both as
    one `text`, or the `response` alone. Left out: `text` where a `label` is named, otherwise `pair`."""
    reads: ReplyPart = "answer"
    """The part of a thinking model's reply that is scored. One that ends inside its reasoning has an empty answer.
    A `pattern` that spells out `<think>` or `</think>` reads `all` by default."""
    target_length: Count | None = None
    """Rule `length`: the score is -|words - target| / target."""
    pattern: str | None = Field(None, max_length=2000)
    """Rule `regex`: the score is 1 where the reply holds a match, otherwise 0."""
    column: str | None = Field(None, max_length=200)
    """Rule `match`: the score is 1 where the reply matches this column of the prompt's row, otherwise 0."""
    match: Literal["exact", "contains"] = "exact"
    """Rule `match`: whether the reply must be the answer or hold it as whole words. Case and outer white space are
    ignored, and a list in the column holds several right answers."""
    wait_seconds: float = Field(900, gt=0, le=86_400)
    """How long to keep trying a server that is down, overloaded or silent. After that the job saves a checkpoint and
    fails, and can be resumed."""

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if bool(self.rule) == bool(self.model or self.url):
            raise field_error("model", "Give either a `model` (or `url`) or a `rule`.")
        for field, rule in _RULE_FIELDS.items():
            if (self.rule == rule) != (getattr(self, field) is not None):
                raise field_error(field, f"`rule: {rule}` and `{field}` go together; give both or neither.")
        if self.rule and (self.label or self.input):
            raise field_error("rule", "`label` and `input` are for models; remove them from a rule.")
        if self.pattern is not None:
            if _unrolled_size(self.pattern) > _MAX_UNROLLED_SIZE:
                raise field_error("pattern", "Its repeats multiply to too many copies. Use smaller counts in {…}.")
            try:
                regex.compile(self.pattern)
            except (regex.error, RecursionError, OverflowError) as error:
                raise field_error("pattern", f"This is not a regular expression: {error}.") from error
            if "think>" in self.pattern and "reads" not in self.model_fields_set:
                self.reads = "all"
        if self.rule is None and self.input is None:
            self.input = "text" if self.label else "pair"
        return self

    def default_name(self) -> str:
        source = (self.rule or self.model or self.url or "").rstrip("/").rpartition("/")[2].partition("@")[0]
        return regex.sub(r"[^A-Za-z0-9._-]", "-", source).strip("._-")[:80] or "reward"
