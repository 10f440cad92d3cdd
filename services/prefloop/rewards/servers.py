"""A reward's server: where it is, which key goes to it, and what its refusals mean."""

from dataclasses import dataclass, field
from typing import Self

from prefloop.client.transport import BadAnswer
from prefloop.errors import Forbidden, PrefloopError
from prefloop.settings import Settings
from prefloop.spec.rewards import RewardSpec

_KEYS = "the workers' PREFLOOP_OUTSIDE_REWARD_KEYS"


@dataclass(frozen=True)
class Server:
    spec: RewardSpec
    url: str
    key: str | None = field(repr=False)

    @classmethod
    def of(cls, field: str, spec: RewardSpec, settings: Settings) -> Self:
        """An outside server gets the key that the operator has bound to its very URL, and never the platform's."""
        if spec.url is None:
            return cls(spec, settings.reward_url, settings.api_key_text)
        if not settings.allows_reward_url(spec.url):
            raise Forbidden(
                f"{field}.url: This address is not allowed. Ask the operator to add it to "
                "PREFLOOP_ALLOWED_REWARD_URLS.",
                param=f"{field}.url",
            )
        url = spec.url.rstrip("/")
        return cls(spec, url, settings.keys_by_url().get(url))

    @property
    def timeout_seconds(self) -> float:
        """The call's deadline ends the wait for a silent server. This only frees the thread afterwards."""
        return self.spec.wait_seconds + 60

    def explained(self, error: PrefloopError) -> PrefloopError:
        """An outside server's refusal, with what it means here. Our own server's has its remedy already."""
        if self.spec.url and (remedy := self._remedy(error)):
            return with_remedy(error, remedy)
        return error

    def _remedy(self, error: PrefloopError) -> str | None:
        if error.status in (402, 429):  # a 429 that will pass has become `Unavailable`
            return f"The account at {self.url} has used up its quota. Add credit, and resume the job."
        if error.status in (401, 403) and self.key:
            return f"{self.url} refused the key. Ask the operator to check it in {_KEYS}."
        if error.status in (401, 403):
            return f"No key was sent. Ask the operator to add `{self.url}=KEY` to {_KEYS}."
        if error.status in (404, 405) and self.spec.llm:
            return "Check that the server has a model named as in `llm`, and that `url` ends like https://host/v1."
        if error.status in (404, 405):
            return "Check `model`, and that `url` is the part of the address before /v1/score."
        if 300 <= error.status < 400:
            return "Redirects are not followed. Give the final address as `url`."
        return None


def require_pinned(pinned: str | None, answered: str) -> None:
    if pinned not in (None, answered):
        raise BadAnswer(
            f"The job is pinned to {pinned}, but {answered[:200] or 'an unnamed model'} answered, whose "
            "scores mean something else. Serve the pinned model again, or submit a new job.",
            code="reward_changed",
        )


def with_remedy(error: PrefloopError, remedy: str) -> PrefloopError:
    error.message = f"{error.message[:1000].rstrip('. ')}. {remedy}"
    error.args = (error.message,)
    return error
