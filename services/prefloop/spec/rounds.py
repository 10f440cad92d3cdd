"""Rating rounds: what an admin asks for, what a reader sees, and the little that a rater is told."""

from datetime import datetime
from typing import Literal

from pydantic import ConfigDict, Field

from prefloop.spec.base import Described, Name, Strict
from prefloop.spec.chat import Stops
from prefloop.spec.model import ModelName

DEFAULT_PROMPTS = 200
MAX_PROMPTS = 2000
MAX_PROMPT_BYTES = 32 * 2**20

RoundStatus = Literal["preparing", "open", "closed", "failed"]
VoteChoice = Literal["left", "right", "tie", "skip"]


class RoundSampling(Strict):
    """As in a chat request. Both policies get the same."""

    max_tokens: int | None = Field(None, ge=1, le=32_768)
    """The most tokens in a reply. Default: 1,024, or what fits beside the prompt."""
    temperature: float = Field(1.0, ge=0, le=2)
    top_p: float = Field(1.0, ge=0, le=1)
    stop: Stops = []


class RoundRequest(Strict):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"prompts": "ds_01H", "model": "bot@7", "baseline": "bot@prod", "collection": "support"}]
        }
    )

    prompts: str = Field(min_length=1, max_length=100)
    """The id of an uploaded dataset, of any kind. Only its prompts are read."""
    model: ModelName
    """The published policy whose win rate is shown. It is pinned to a version when the round opens."""
    baseline: ModelName
    """The published policy that it is compared with, pinned likewise."""
    collection: Name
    """The feedback collection that gets a pair for each vote for one side."""
    reward_model: ModelName | None = None
    """A published reward model. The pairs on which it is least sure come first."""
    max_prompts: int = Field(DEFAULT_PROMPTS, ge=1, le=MAX_PROMPTS)
    """Of a dataset with more distinct prompts, this many are drawn at random."""
    sampling: RoundSampling = RoundSampling()
    seed: int = Field(0, ge=0, lt=2**31)
    """For drawing the prompts, and for sampling."""


class PromptCounts(Described):
    """`used` is the sum of `pending`, `pairs`, `equal`, `empty` and `failed`."""

    used: int
    unused: int
    """The dataset's other rows: repeats of a prompt, and those beyond `max_prompts`."""
    pending: int
    """Not sampled yet."""
    pairs: int
    """Those with two replies to vote on."""
    equal: int
    """Both policies gave the same reply. These get no vote, and are no part of the win rate."""
    empty: int
    """One reply is empty, or both are. Left out likewise."""
    empty_model: int
    empty_baseline: int
    failed: int
    """Those that could not be answered. `problems` says why."""
    unscored: int
    """Of the pairs, those that the reward model could not read. They come last."""


class VoteCounts(Described):
    model: int
    baseline: int
    tie: int
    skip: int
    raters: int
    rated_pairs: int
    """Pairs with a vote other than a skip."""


class Share(Described):
    value: float
    low: float
    high: float
    """With `low`, the 95% interval. It allows for several votes on one pair."""
    votes: int


class PromptProblem(Described):
    line: int
    """In the uploaded file."""
    message: str


class Round(Described):
    id: str
    status: RoundStatus
    prompts: str
    model: str
    """name@version, as are `baseline` and `reward_model`."""
    baseline: str
    reward_model: str | None
    collection: str
    sampling: RoundSampling
    seed: int
    error: str | None
    """Why the round failed or, while it is being prepared, what it waits for."""
    counts: PromptCounts
    problems: list[PromptProblem]
    """The first ten prompts that failed or were not scored."""
    votes: VoteCounts
    win_rate: Share | None
    """Of the votes other than skips, the share for `model`. A tie counts half."""
    agreement: Share | None
    """Of the votes for one side, the share whose reply the reward model scores higher. Equal scores count half."""
    created_at: datetime


class RatingLink(Described):
    path: str
    """To be put after the API's address. Its fragment holds the rating key, where the server has keys."""


class ShownTurn(Described):
    role: str
    text: str
    """With any tool calls."""
    reasoning: str | None


class BlindPair(Described):
    id: str
    prompt: list[ShownTurn]
    tools: str | None
    """The tools that the policies were offered, as JSON text."""
    left: ShownTurn
    right: ShownTurn


class VoteRequest(Strict):
    choice: VoteChoice


class CastVote(Described):
    pair_id: str
    choice: VoteChoice


class Ballot(Described):
    """Where one rater stands. It names no model, and holds no score."""

    status: RoundStatus
    pairs: int
    voted: int
    """This rater's votes, skips included."""
    least_sure_first: bool
    pair: BlindPair | None
    """The one to vote on. Null unless the round is open and has a pair that this rater has not voted on."""
    last_vote: CastVote | None
