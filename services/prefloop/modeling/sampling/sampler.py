"""Sampling a batch of replies from exactly the distribution that `Policy.reply_tokens` scores.

That is the softmax of the whole output layer at one temperature: a checkpoint's `generation_config.json` is never read.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor

from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.sampling.requests import Request, Sample, Seed
from prefloop.modeling.sampling.scheduler import Scheduler
from prefloop.rendering.tokens import Tokens


@dataclass(frozen=True)
class Sampler:
    policy: Policy
    max_new_tokens: int
    temperature: float = 1.0
    token_budget: int | None = None
    """Bounds the memory, and does not change the replies. Left out: the device's default."""
    value_head: Callable[[Tensor], Tensor] | None = None
    """Turns the states from which tokens are drawn, [rows, hidden], into `Sample.values`, [rows]."""
    pulse: Callable[[], None] = lambda: None
    """Called before each forward pass. It may raise, to abandon the work."""
    stop: Sequence[str] = ()

    def sample(self, prompts: Sequence[Tokens], seeds: Sequence[Seed]) -> list[Sample]:
        """One reply for each prompt, in their order. A prompt that is given several times is computed once."""
        samples = {row: each for chunk in self.chunks(prompts, seeds) for row, each in chunk.items()}
        return [samples[row] for row in range(len(prompts))]

    def chunks(self, prompts: Sequence[Tokens], seeds: Sequence[Seed]) -> Iterator[dict[int, Sample]]:
        """The same by position in `prompts`, about a batch at a time, so that scoring can begin."""
        scheduler, rows = Scheduler(self.policy, self.token_budget, self.value_head, self.pulse), {}
        # The longest first, so that the next prompt fits any slot that comes free.
        for row in sorted(range(len(prompts)), key=lambda row: (-len(prompts[row].ids), prompts[row].ids)):
            request = Request(prompts[row], seeds[row], self.max_new_tokens, self.temperature, tuple(self.stop))
            rows[request] = row
            scheduler.add(request)
        done: dict[int, Sample] = {}
        while scheduler.busy:
            done |= {rows[each.request]: each.sample for each in scheduler.advance() if each.sample}
            if not scheduler.busy or (scheduler.waiting and len(done) > len(scheduler.running)):
                yield done
                done = {}
