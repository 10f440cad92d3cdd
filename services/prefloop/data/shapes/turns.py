"""Prompts and replies in any of their spellings, and how a prompt is split off where it is implicit."""

import os
from typing import Any, overload

from prefloop.data.column_names import CONVERSATIONS, REPLY_NOUNS
from prefloop.data.records import BadRow, Record, quote
from prefloop.data.shapes.messages import (
    ASSISTANT_KEYS,
    CONTENT_KEYS,
    ROLE_KEYS,
    ROLES,
    add_message,
    by_name,
    has_role,
    read_text,
    usual_role,
)
from prefloop.data.shapes.transcripts import is_open_transcript, parse_steerlm, read_open, split_whole
from prefloop.data.shapes.values import as_text, is_blank
from prefloop.spec.rows import Completion, Message, Prompt, as_completion, message_text, reply_turns

_EXCHANGE_KEYS = (
    *(("input", "output"), ("user", "assistant"), ("human", "assistant"), ("human", "gpt"), ("user", "bot")),
    *(("prompt", "response"), ("question", "answer"), ("instruction", "output")),
)
_FIRST_UNSPACED_SCRIPT = "\u2e80"
_PLAIN_ROLES = {name: ROLES[name] for name in ("system", "user", "assistant", "human", "gpt")}


def is_turn(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    keys = by_name(value)
    return any(key in keys for key in ROLE_KEYS[:2]) or any(asked in keys for asked, _ in _EXCHANGE_KEYS)


def read_turns(value: Any, part: str) -> Prompt:
    """Text stays text. A list of messages, of exchanges or of alternating texts, or one message, becomes messages."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        keys = by_name(value)
        value = next((keys[name] for name in CONVERSATIONS if isinstance(keys.get(name), list)), [value])
    if not isinstance(value, list | tuple):
        return as_text(value, part)
    turns: list[Message] = []
    for item in value:
        if isinstance(item, dict):
            _add_turn(turns, item, part)
        elif isinstance(item, list | tuple) and len(item) == 2:
            turns += _exchange(item[0], item[1], part)
        else:
            role = "assistant" if turns and turns[-1].role == "user" else "user"
            turns.append(Message(role=role, content=as_text(item, part)))
    return turns


def read_reply(value: Any, part: str) -> Prompt:
    """As `read_turns`, but a bare text in a list or an object is the reply itself."""
    if isinstance(value, str):
        return value
    if isinstance(value, list) and len(value) == 1 and not is_turn(value[0]):
        value = value[0]
    if isinstance(value, dict):
        keys = by_name(value)
        if not any(key in keys for key in ROLE_KEYS[:2]):
            if any(keys.get(key) for key in ASSISTANT_KEYS):
                text = next((keys[name] for name in (*CONTENT_KEYS, *REPLY_NOUNS) if name in keys), None)
                return read_turns([keys | {"role": "assistant", "content": text}], part)
            held = [keys[name] for name in (*CONTENT_KEYS, *REPLY_NOUNS) if name in keys]
            if (text := next((one for one in held if isinstance(one, str)), None)) is not None:
                return text
            value = next((one for one in held if has_role(one[0] if isinstance(one, list) and one else one)), value)
    return read_turns(value, part)


def is_empty_reply(reply: Completion) -> bool:
    return not (reply if isinstance(reply, str) else message_text(reply[-1])).strip()


def _add_turn(turns: list[Message], item: dict[Any, Any], part: str) -> None:
    if len(item) == 2:  # as nearly all are
        speaker, text = item.get("role") or item.get("from"), item.get("content") or item.get("value")
        if type(speaker) is str and type(text) is str and speaker in _PLAIN_ROLES:
            turns.append(Message(role=_PLAIN_ROLES[speaker], content=text))
            return
    keys = by_name(item)
    for role_key in ROLE_KEYS:
        if role_key in keys:
            add_message(turns, keys[role_key], keys, part)
            return
    for asked, answered in sorted(_EXCHANGE_KEYS, key=lambda names: names[1] not in keys):
        if asked in keys:
            turns += [] if is_blank(keys.get("system")) else [_system(keys["system"])]
            turns += _exchange(keys[asked], keys.get(answered), part)
            return
    raise BadRow("wrong_type", f"Its {part} holds {quote(keys)}, which is not a message with a role and content.")


def _exchange(asked: Any, answered: Any, part: str) -> list[Message]:
    turns = [Message(role="user", content=as_text(asked, part))]
    return turns if is_blank(answered) else [*turns, Message(role="assistant", content=as_text(answered, part))]


def _system(value: Any) -> Message:
    has_parts = isinstance(value, list) and isinstance(value[0], dict)
    return Message(role="system", content=(read_text if has_parts else as_text)(value, "system prompt"))


def as_messages(prompt: Prompt) -> list[Message]:
    if isinstance(prompt, str):
        return [Message(role="user", content=prompt)] if prompt else []
    return prompt


def with_context(prompt: Prompt, fields: Record) -> Prompt:
    """Add the row's system prompt and earlier turns, if it has any."""
    if "history" in fields and not is_blank(fields["history"]):
        history = as_messages(read_turns(fields["history"], "history"))
        turns = as_messages(prompt)
        prompt = turns if turns[: len(history)] == history else history + turns
    if "system" in fields and not is_blank(fields["system"]):
        turns = as_messages(prompt)
        prompt = turns if turns and turns[0].role == "system" else [_system(fields["system"]), *turns]
    return prompt or ""


def read_prompt(fields: Record) -> Prompt:
    prompt = read_turns(fields["prompt"], "prompt")
    if "input" in fields and isinstance(prompt, str) and not is_blank(fields["input"]):
        return "\n\n".join(filter(None, [prompt, as_text(fields["input"], "input")]))
    return parse_steerlm(prompt) if isinstance(prompt, str) else prompt


def split_replies(fields: Record, replies: list[Prompt], meta: Record) -> tuple[Prompt, list[Completion]]:
    """The prompt and each reply's own part, whether the prompt has a column, is repeated in each reply, or both."""
    prompt: Prompt
    own: list[Completion]
    texts = [reply for reply in replies if isinstance(reply, str)]
    if len(texts) < len(replies):
        prompt, own = _split_conversations(fields, list(map(reply_turns, replies)))
    elif (whole := split_whole(texts)) and _holds_prompt(whole[0], fields):
        prompt, own = read_open(whole[0], list[Completion](whole[1]), meta)
    elif "prompt" not in fields:
        cut = _shared_words(texts) if len(texts) > 1 and is_blank(fields.get("history")) else 0
        prompt, own = texts[0][:cut], [text[cut:] for text in texts]
    else:
        prompt, own = _before_replies(read_prompt(fields), replies), replies
    if isinstance(prompt, str):
        if is_open_transcript(prompt):
            prompt, own = read_open(prompt, own, meta)
    elif prompt and prompt[-1].role == "assistant" and _is_bare(fields.get("prompt")):
        raise BadRow(
            "unknown_role",
            "Its prompt is a list of texts that names no speakers. If all are the user's, set `lists=user_turns`.",
        )
    return with_context(prompt, fields), own


@overload
def read_pair(prompt: Prompt, reply: str) -> tuple[Prompt, str]: ...
@overload
def read_pair(prompt: Prompt, reply: list[Message]) -> tuple[Prompt, Completion]: ...
def read_pair(prompt: Prompt, reply: Completion) -> tuple[Prompt, Completion]:
    """A prompt and a reply that were sent to be scored, as an upload stores them.

    The reply may be a policy's, which must not gain by writing turns. So it counts as a whole transcript only where
    the prompt is an empty string, or is all that precedes its last turn.
    """
    if isinstance(reply, list):
        reply = as_completion(list(map(_with_usual_role, reply)))
    if isinstance(prompt, list):
        prompt = _before_replies(list(map(_with_usual_role, prompt)), [reply])
    elif is_open_transcript(prompt):
        prompt, (reply,) = read_open(prompt, [reply], {})
    else:
        prompt = parse_steerlm(prompt)
    if isinstance(reply, str) and (whole := split_whole([reply])):
        lead, (last,) = read_open(*whole, {})
        if is_blank(prompt) or _trimmed(lead) == _trimmed(as_messages(prompt)):
            return (lead if all(turn.is_plain for turn in as_messages(prompt)) else prompt), last
    return prompt, reply


def _with_usual_role(turn: Message) -> Message:
    role = usual_role(turn.role)
    return turn if role == turn.role else turn.model_copy(update={"role": role})


def _trimmed(turns: list[Message]) -> list[tuple[str, str]]:
    return [(turn.role, turn.content.strip()) for turn in turns]


def _is_bare(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(one, str) for one in value)


def _before_replies(prompt: Prompt, replies: list[Completion]) -> Prompt:
    """A conversation may already end with one of the replies."""
    if isinstance(prompt, str) or not prompt or prompt[-1].role != "assistant":
        return prompt
    if not prompt[-1].tool_calls and prompt[-1].content in replies:
        return prompt[:-1]
    ends = (reply for reply in replies if isinstance(reply, list) and prompt[-len(reply) :] == reply)
    return next((prompt[: -len(end)] for end in ends), prompt)


def _holds_prompt(transcript: str, fields: Record) -> bool:
    """Otherwise the replies only look like transcripts, and answer the prompt."""
    given = [] if is_blank(fields.get("prompt")) else as_messages(read_turns(fields["prompt"], "prompt"))
    return all(turn.content.strip() in transcript for turn in [each for each in given if each.role == "user"][-1:])


def _split_conversations(fields: Record, conversations: list[list[Message]]) -> tuple[Prompt, list[Completion]]:
    if not all(turns and turns[-1].role == "assistant" for turns in conversations):
        raise BadRow("no_reply", "A conversation does not end with the assistant's reply.")
    prompt = "" if is_blank(fields.get("prompt")) else read_prompt(fields)
    given = as_messages(prompt)
    cut = 0 if _are_whole_replies(given, conversations) else _shared_turns(conversations)
    lead, rests = conversations[0][:cut], [turns[cut:] for turns in conversations]
    if any(turns[0].role != "assistant" for turns in rests):
        raise BadRow("different_prompts", "The conversations part at a turn that is not the assistant's.")
    if any(len(turns) > 1 and all(one.role == "assistant" and one.is_plain for one in turns) for turns in rests):
        raise BadRow("wrong_type", "A reply is several messages in a row. Join them, or list rival replies as texts.")
    replies = list(map(as_completion, rests))
    if not lead:
        return _before_replies(prompt or (read_prompt(fields) if "prompt" in fields else ""), replies), replies
    repeats_prompt = lead[: len(given)] == given or (given[-1].role == "user" and lead[0].role in ("user", "system"))
    if not repeats_prompt and not any(given == turns for turns in conversations):
        return given + lead, replies
    return (given if len(given) > len(lead) and given[-len(lead) :] == lead else lead), replies


def _are_whole_replies(prompt: list[Message], conversations: list[list[Message]]) -> bool:
    """Beside its own prompt, an agent's reply keeps all its steps, also those that its rival shares."""
    if not prompt or any(len(turns) > 1 and _holds_turns(turns, prompt) for turns in conversations):
        return False
    if len(conversations) == 1 and any(turn.role != "assistant" for turn in conversations[0]):
        return True
    return not all(turn.is_plain for turns in conversations for turn in turns)


def _holds_turns(conversation: list[Message], prompt: list[Message]) -> bool:
    """Whether it is more than a reply. A whole conversation may open with the assistant's greeting."""
    return conversation[0].role != "assistant" or prompt in (conversation[: len(prompt)], conversation[1:2])


def _shared_turns(conversations: list[list[Message]]) -> int:
    """How many they begin with alike, with one left of each."""
    first, most = conversations[0], min(map(len, conversations)) - 1
    if all(turns[:most] == first[:most] for turns in conversations[1:]):
        return most
    return next(at for at in range(most) if any(turns[at] != first[at] for turns in conversations[1:]))


def _shared_words(texts: list[str]) -> int:
    """Where whole texts part: between words, with something left of each, and a space kept for the next word."""
    shared = os.path.commonprefix(texts)  # noqa: RUF071 (character by character is what is wanted)
    cut = max(0, min(len(shared), *(len(text.rstrip()) - 1 for text in texts)))
    while cut and _in_word(texts[0][cut - 1]) and any(_in_word(text[cut]) for text in texts):
        cut -= 1
    return len(texts[0][:cut].rstrip(" "))


def _in_word(character: str) -> bool:
    return character < _FIRST_UNSPACED_SCRIPT and (character.isalnum() or character in "'’")
