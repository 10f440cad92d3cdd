"""`prefloop chat`"""

import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from importlib import import_module
from typing import Annotated

import typer

from prefloop.cli.flags import sampling as sampling_flags
from prefloop.cli.output import err
from prefloop.cli.remote import connect_rewards
from prefloop.client.chat import ChatOptions
from prefloop.client.scoring import RewardClient
from prefloop.errors import InvalidInput, PrefloopError
from prefloop.spec.rows import Message
from prefloop.terminal import plain

_CLEAR = "/clear"


def chat(
    model: sampling_flags.Policy,
    system: sampling_flags.System = None,
    max_new_tokens: Annotated[
        int | None, typer.Option(min=1, help="The most tokens in a reply. Default: 1,024.")
    ] = None,
    temperature: sampling_flags.Temperature = 1.0,
    top_p: sampling_flags.TopP = None,
    stop: sampling_flags.Stop = None,
    seed: Annotated[int | None, typer.Option(min=0, help="The same seed gives the same conversation.")] = None,
    best_of: sampling_flags.BestOf = None,
    reward: sampling_flags.Reward = None,
    label: sampling_flags.Label = None,
) -> None:
    """Talk to a published policy, through the reward server. Each line is a message, also from a pipe.

    Ctrl-C stops a reply, /clear forgets the conversation, and Ctrl-D leaves.
    """
    options = ChatOptions(max_tokens=max_new_tokens, temperature=temperature, top_p=top_p, stop=stop, seed=seed)
    options["best_of"] = sampling_flags.best_of_option(best_of, reward, label)
    opening = [Message(role="system", content=system)] if system else []
    is_typed, messages = sys.stdin.isatty(), opening
    with connect_rewards(retries=2) as client:
        model = client.get_policy(model).model
        if is_typed:
            err.print(plain(f"{model}. Ctrl-C stops a reply, {_CLEAR} starts anew, Ctrl-D leaves."), style="dim")
        for line in _typed_lines() if is_typed else _piped_lines():
            if is_typed and line.strip() == _CLEAR:
                messages = opening
            elif line.strip():
                asked = [*messages, Message(role="user", content=line)]
                try:
                    reply = _print_reply(client, model, asked, options, is_typed=is_typed)
                except PrefloopError as error:
                    if not is_typed:
                        raise
                    remedy = f" {_CLEAR} starts anew." if error.code == "context_length_exceeded" else ""
                    err.print(plain(f"Error: {error.message}{remedy}"), style="red", soft_wrap=True)
                else:
                    messages = messages if reply is None else [*asked, Message(role="assistant", content=reply)]


def _piped_lines() -> Iterator[str]:
    """Each as it arrives, so that another program can hold the conversation."""
    for number, line in enumerate(sys.stdin.buffer, 1):
        try:
            yield line.decode("utf-8-sig").rstrip("\r\n")
        except UnicodeDecodeError:
            raise InvalidInput(f"Line {number} is not UTF-8. Convert the text, as with iconv.") from None


def _typed_lines() -> Iterator[str]:
    with suppress(ImportError):
        import_module("readline")  # gives `input` editing and a history
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            if not sys.stdout.isatty():  # `input` would write its prompt among the replies
                err.print("> ", end="")
            yield input("> " if sys.stdout.isatty() else "")
    err.print()


def _print_reply(
    client: RewardClient, model: str, messages: list[Message], options: ChatOptions, *, is_typed: bool
) -> str | None:
    """As it is sampled, with its reasoning on stderr. None if it was stopped before it said anything."""
    pieces: list[str] = []
    is_reasoning, remark = False, ""
    try:
        with closing(client.stream_chat(model, messages, **options)) as chunks:
            for choice in (choice for chunk in chunks for choice in chunk.choices):
                if choice.delta.reasoning_content:
                    is_reasoning = True
                    err.print(plain(choice.delta.reasoning_content), style="dim", end="", soft_wrap=True)
                if choice.delta.content:
                    if is_reasoning and not pieces:
                        err.print("\n")
                    pieces.append(choice.delta.content)
                    _write(plain(choice.delta.content))
                if choice.finish_reason == "length":
                    remark = "The reply stops at the length limit, which --max-new-tokens sets."
    except KeyboardInterrupt:
        if not is_typed:
            raise
        return "".join(pieces) or None
    finally:
        _write("\n")
    if remark:
        err.print(remark, style="dim")
    return "".join(pieces)


def _write(text: str) -> None:
    """A character that the terminal's encoding lacks is spelt out."""
    sys.stdout.write(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))
    sys.stdout.flush()
