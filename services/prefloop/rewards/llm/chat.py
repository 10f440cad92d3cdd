"""One question to a server that speaks OpenAI's chat protocol, in whichever dialect."""

import re
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field

from prefloop.client.transport import Transport
from prefloop.errors import InvalidInput, PrefloopError, TooLarge
from prefloop.rewards.servers import Server

_TOO_LONG = re.compile(
    r"context.(length|size|window)|maximum model length|(prompt|input) is too long|string_above_max_length"
    r"|input token count.*exceeds|`inputs` tokens \+ `max_new_tokens`",
    re.IGNORECASE,
)
_REFUSALS = ("content_filter", "content_policy_violation", "invalid_prompt")
_OUT_OF_TOKENS = "output limit was reached"  # OpenAI's error where a model's reasoning takes them all

_CUT_OFF = "The verdict was cut off. Raise `max_tokens`."
_REFUSED = "The judge refused."


class _Part(BaseModel):
    text: str = ""
    """A part of another type, such as thinking, has none."""


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Message = _Message()
    finish_reason: str | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(BaseModel):
    """No more than every server gives."""

    model: str | None = None
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None


@dataclass(frozen=True)
class Answer:
    text: str
    """The judge's words without separate reasoning, or the server's error."""
    fault: str | None = None
    """Why `text` is no verdict."""
    model: str | None = None
    """Empty where the server names none, and None where no model was reached."""
    too_long: bool = False
    prompt_tokens: int = 0
    completion_tokens: int = 0


class Chat:
    def __init__(self, server: Server) -> None:
        spec, is_ours = server.spec, server.spec.url is None
        self._server = server
        self._route = "/v1/chat/completions" if is_ours else "/chat/completions"
        # The older name first: Ollama ignores `max_completion_tokens` without a word.
        self._options: dict[str, Any] = {"max_tokens": spec.max_tokens, "temperature": 0}
        self._transport = Transport(
            server.url,
            server.key,
            name="reward server" if is_ours else "judge's server",
            timeout_seconds=server.timeout_seconds,
            retries=0,
            connections=spec.concurrency,
            is_ours=is_ours,
        )

    @property
    def is_greedy(self) -> bool:
        return "temperature" in self._options

    def ask(self, model: str, question: str) -> Answer:
        """Raises what would befall any question. What is this one's own fault is in the answer."""
        body = {"model": model, "messages": [{"role": "user", "content": question}], **self._options}
        try:
            return _answer(self._transport.call("POST", self._route, _Completion, body=body))
        except PrefloopError as error:
            if answer := _failed_answer(error):
                return answer
            raise self._server.explained(error) from None

    def ask_first(self, model: str, question: str) -> Answer:
        """Also learns which options the server takes. OpenAI's reasoning models refuse both of the usual ones."""
        while True:
            try:
                return self.ask(model, question)
            except InvalidInput as error:
                if "max_completion_tokens" in error.message and "max_tokens" in self._options:
                    self._options["max_completion_tokens"] = self._options.pop("max_tokens")
                elif "temperature" in error.message.lower() and self.is_greedy:
                    del self._options["temperature"]
                else:
                    raise

    def close(self) -> None:
        self._transport.close()


def _answer(completion: _Completion) -> Answer:
    choice, usage = completion.choices[0], completion.usage or _Usage()
    content, refusal = choice.message.content or "", choice.message.refusal
    text = content if isinstance(content, str) else "".join(part.text for part in content)
    is_refused = refusal or choice.finish_reason in ("content_filter", "refusal")
    return Answer(
        refusal or text,
        _REFUSED if is_refused else _CUT_OFF if choice.finish_reason in ("length", "model_length") else None,
        completion.model or "",
        prompt_tokens=usage.prompt_tokens or 0,
        completion_tokens=usage.completion_tokens or 0,
    )


def _failed_answer(error: PrefloopError) -> Answer | None:
    is_invalid = isinstance(error, InvalidInput)
    overflows = (is_invalid and _TOO_LONG.search(f"{error.code} {error.message}")) or isinstance(error, TooLarge)
    if overflows or error.code == "exceed_context_size_error":  # llama.cpp's, which has come with a 500
        return Answer(error.message, "The prompt and the reply are too long for the judge.", too_long=True)
    if is_invalid and error.code in _REFUSALS:
        return Answer(error.message, _REFUSED)
    if is_invalid and _OUT_OF_TOKENS in error.message:
        return Answer(error.message, _CUT_OFF)
    return None
