"""What is asked of a sampler, and what comes back."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from prefloop.rendering.renderer import Renderer
from prefloop.rendering.tokens import Tokens

Seed = int | Sequence[int]


@dataclass(frozen=True, eq=False)
class Request:
    """One reply to be drawn. Two that look alike are still two."""

    prompt: Tokens
    seed: Seed
    max_new_tokens: int
    temperature: float = 1.0
    """0 takes the likeliest token."""
    stop: tuple[str, ...] = ()
    top_p: float = 1.0
    """Not for training, which scores a token under the whole distribution."""


@dataclass(frozen=True)
class Sample:
    """A prompt and its reply. The tensors are on the CPU, with one entry for each reply token."""

    text: Tokens
    finished: bool
    """Whether the reply ends with a stop token or a stop string, rather than at the limit."""
    log_probs: Tensor
    entropy: Tensor
    values: Tensor
    """All 0 without a value head."""
    stop: str | None = None
    """The stop string that its last token completed."""

    @property
    def prompt_ids(self) -> tuple[int, ...]:
        return self.text.ids[: self.text.reply_start]

    @property
    def reply_ids(self) -> tuple[int, ...]:
        return self.text.ids[self.text.reply_start :]

    def before_stop(self, text: str) -> str:
        return text.partition(self.stop)[0] if self.stop else text

    def reply_text(self, renderer: Renderer) -> str:
        """Without its stop token or stop string."""
        return self.before_stop(renderer.decode_reply(self.prompt_ids, self.reply_ids))


@dataclass(frozen=True)
class Progress:
    request: Request
    new_ids: tuple[int, ...]
    sample: Sample | None
    """Once the reply has ended."""
