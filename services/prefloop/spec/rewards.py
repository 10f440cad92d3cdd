"""A reward: one source of scores to train on, or a judge."""

from typing import Any, Literal, Self

import regex
from pydantic import ConfigDict, Field, model_validator

from prefloop.spec.base import Count, Name, Strict, field_error
from prefloop.spec.model import ModelName
from prefloop.spec.reward_code import PythonSource, check_trl_reward

Combine = Literal["sum", "min"]
ReplyPart = Literal["answer", "reasoning", "all"]

Source = Literal["model", "length", "regex", "match", "math", "json", "python", "trl", "llm"]

_IN_A_PROCESS = {"python", "trl"}
BELONGS_TO: dict[str, set[str]] = {
    "url": {"model", "llm"},
    "label": {"model"},
    "input": {"model"},
    "target_length": {"length"},
    "pattern": {"regex"},
    "column": {"match", "math", "trl", "llm"},
    "extract": {"match"},
    "json_schema": {"json"},
    "options": _IN_A_PROCESS,
    "timeout_seconds": _IN_A_PROCESS,
    "memory_mb": _IN_A_PROCESS,
    "processes": _IN_A_PROCESS,
    "rubric": {"llm"},
    "scale": {"llm"},
    "max_tokens": {"llm"},
    "concurrency": {"llm"},
}
"""The fields that only some sources take."""
NEEDS = {"length": "target_length", "regex": "pattern", "match": "column", "math": "column", "llm": "rubric"}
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


def _check_pattern(field: str, pattern: str) -> None:
    if _unrolled_size(pattern) > _MAX_UNROLLED_SIZE:
        raise field_error(field, "Its repeats multiply to too many copies. Use smaller counts in {…}.")
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError) as error:
        raise field_error(field, f"This is not a regular expression: {error}.") from error


def _as_written(source: str) -> str:
    return f"`{source}`" if source in ("model", "python", "trl", "llm") else f"`rule: {source}`"


def _check_schema(schema: dict[str, Any]) -> None:
    from prefloop.spec.json_schemas import schema_problem  # jsonschema is slow to import

    if problem := schema_problem(schema):
        raise field_error("schema", problem)


class RewardSpec(Strict):
    model_config = ConfigDict(serialize_by_alias=True)

    model: ModelName | None = None
    """A published reward model, or a hub classifier, scored by the reward server."""
    rule: Literal["length", "regex", "match", "math", "json"] | None = None
    """A built-in rule instead of a model."""
    python: PythonSource | None = None
    """A function with TRL's signature. The client also takes `file.py:function`. Needs the operator's
    PREFLOOP_ALLOW_REWARD_CODE."""
    trl: str | None = Field(None, max_length=200)
    """One of TRL's ready-made rewards, by name."""
    llm: ModelName | None = None
    """A language model that grades each reply by `rubric`: a published policy or, with `url`, that server's model."""
    url: str | None = Field(None, pattern=r"^https?://[^@\s?#]+$", max_length=500)
    """The base URL of an outside server that speaks /v1/score or, with `llm`, OpenAI's protocol. Needs the operator's
    PREFLOOP_ALLOWED_REWARD_URLS."""
    name: Name | None = None
    """Its name in the metrics. Left out: taken from the model, rule, function or URL."""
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
    `python`, `trl` and a `pattern` that spells out `<think>` or `</think>` read `all` by default."""
    target_length: Count | None = None
    """Rule `length`: the score is -|words - target| / target."""
    pattern: str | None = Field(None, max_length=2000)
    """Rule `regex`: the score is 1 where the reply holds a match, otherwise 0."""
    column: str | None = Field(None, max_length=200)
    """The column of the prompt's row that holds the right answer, dotted if it is nested. Rules `match` and `math`
    score 1 where the reply agrees with it, otherwise 0. `llm` is shown it, and `trl` gets it as `solution`, which is
    also the default there."""
    match: Literal["exact", "contains"] = "exact"
    """Rule `match`: whether the reply must be the answer or hold it as whole words. Case and outer white space are
    ignored, and a list in the column holds several right answers."""
    extract: str | None = Field(None, max_length=2000)
    """Rule `match`: a regular expression that picks the answer out of the reply and of the column, where it matches."""
    json_schema: dict[str, Any] | None = Field(None, alias="schema")
    """Rule `json`: the score is 1 where the reply is JSON that meets this JSON Schema. Left out: any JSON."""
    options: dict[str, Any] | None = None
    """`python` and `trl`: more keyword arguments for the function, or for one of TRL's `get_…` that makes it."""
    timeout_seconds: float = Field(300, gt=0, le=86_400)
    """`python` and `trl`: the longest that one call may take, and so may loading the module."""
    memory_mb: int = Field(4096, ge=64, le=10_000_000)
    """`python` and `trl`: the most memory of one process and all that it starts."""
    processes: int = Field(1, ge=1, le=256)
    """`python` and `trl`: how many processes share a batch, each with whole groups."""
    rubric: str | None = Field(None, min_length=1, max_length=20_000)
    """`llm`: what to grade the reply on."""
    scale: tuple[int, int] = (1, 10)
    """`llm`: its lowest and highest grade, which score 0 and 1."""
    max_tokens: Count = 512
    """`llm`: the most tokens in one verdict."""
    concurrency: int = Field(8, ge=1, le=1024)
    """`llm`: the most requests under way at once."""
    wait_seconds: float = Field(900, gt=0, le=86_400)
    """How long to keep trying a server that is down, overloaded or silent. After that the job saves a checkpoint and
    fails, and can be resumed."""

    @property
    def source(self) -> Source:
        """Where its scores come from."""
        return self.rule or ("python" if self.python else "trl" if self.trl else "llm" if self.llm else "model")

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        given = [each for each in (self.model, self.rule, self.python, self.trl, self.llm) if each]
        if len(given) > 1 or not (given or self.url):
            raise field_error("model", "Give one of `model` (or `url`), `rule`, `python`, `trl` and `llm`.")
        # Told by value, not by presence, since a stored spec spells out every default.
        for name, sources in BELONGS_TO.items():
            field = RewardSpec.model_fields[name]
            if self.source not in sources and getattr(self, name) != field.default:
                owners = " or ".join(sorted(map(_as_written, sources)))
                raise field_error(field.alias or name, f"This is only for {owners}. Remove it.")
        if (needed := NEEDS.get(self.source)) and getattr(self, needed) is None:
            raise field_error(needed, f"{_as_written(self.source)} needs this field; add it.")
        return self

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if self.extract is not None:
            _check_pattern("extract", self.extract)
        if self.pattern is not None:
            _check_pattern("pattern", self.pattern)
        if self.json_schema is not None:
            _check_schema(self.json_schema)
        if self.trl and check_trl_reward(self.trl, self.options or {}).reads_solution:
            self.column = self.column or "solution"
        elif self.trl and self.column is not None:
            raise field_error("column", f"`{self.trl}` reads no column. Remove it.")
        if "reads" not in self.model_fields_set and (self.source in _IN_A_PROCESS or "think>" in (self.pattern or "")):
            self.reads = "all"
        if self.scale[0] >= self.scale[1]:
            raise field_error("scale", "Give the lowest grade and then the highest, like [1, 10].")
        if self.source == "model" and self.input is None:
            self.input = "text" if self.label else "pair"
        return self

    def default_name(self) -> str:
        function = self.python.function if self.python else self.trl and self.trl.removeprefix("get_")
        source = self.rule or function or self.llm or self.model or self.url or ""
        source = source.rstrip("/").rpartition("/")[2].partition("@")[0]
        return regex.sub(r"[^A-Za-z0-9._-]", "-", source).strip("._-")[:80] or "reward"
