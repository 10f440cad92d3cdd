"""Limits on one request, and on the work that waits for each model."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from prefloop.errors import TooLarge, Unavailable
from prefloop_reward_server.inputs import Input
from prefloop_reward_server.settings import RewardServerSettings


class Admission:
    """Used from the event loop only.

    Work is counted before it is tokenised, so a refusal costs almost nothing. Each model has its own count, so one
    that is flooded or still loading does not shut out the others' clients.
    """

    def __init__(self, settings: RewardServerSettings, queue_inputs: int) -> None:
        self._settings = settings
        self._queue_inputs = queue_inputs
        self.waiting_inputs: Counter[str] = Counter()
        self._waiting_characters: Counter[str] = Counter()

    @contextmanager
    def admit(self, model: str, inputs: Sequence[Input], field: str) -> Iterator[None]:
        characters = self._measure(inputs, field)
        # Any room admits a request of any size. Were it required to fit, small ones could keep a big one out for good.
        if (
            self.waiting_inputs[model] >= self._queue_inputs
            or self._waiting_characters[model] >= self._settings.reward_queue_characters
        ):
            raise Unavailable(f"The queue for {model} is full. Try again in a moment.", code="overloaded")
        self.waiting_inputs[model] += len(inputs)
        self._waiting_characters[model] += characters
        try:
            yield
        finally:  # subtracting a Counter also forgets a model for which nothing waits
            self.waiting_inputs -= Counter({model: len(inputs)})
            self._waiting_characters -= Counter({model: characters})

    def _measure(self, inputs: Sequence[Input], field: str) -> int:
        """The characters in a request, which is refused if it is too large."""
        if len(inputs) > self._settings.reward_max_inputs:
            raise TooLarge(
                f"{field}: This server takes {self._settings.reward_max_inputs:,} in one request, and there are "
                f"{len(inputs):,}. Send them in smaller parts.",
                param=field,
            )
        characters = 0
        for item in inputs:
            characters += item.characters
            if characters > self._settings.reward_max_characters:
                raise TooLarge(
                    f"{field}: This server takes {self._settings.reward_max_characters:,} characters in one request, "
                    "with a prompt counted once for each response. Send them in smaller parts.",
                    param=field,
                )
        return characters
