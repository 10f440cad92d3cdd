"""A row of any kind as what supervised tuning learns from: a prompt, and all that follows it as one reply."""

from prefloop.data.good_replies import good_reply
from prefloop.rendering.styles import Exchange, own_turns, prompt_turns
from prefloop.spec.rows import LabelRow, Row, reply_turns


def demonstration(row: Row, *, last_only: bool) -> Exchange | None:
    """The reply runs from the first of the assistant's turns that counts to its last. None where there is no such turn.

    A greeting before the user's first message answers nothing, and is part of the prompt.
    """
    reply = good_reply(row)
    if reply is None and isinstance(row, LabelRow):
        return None
    prompt = prompt_turns(row.prompt)
    turns = prompt + reply_turns(reply or [])
    asked = next((at for at, turn in enumerate(prompt) if turn.role == "user"), len(prompt) - 1)
    own = [at for at in own_turns(turns) if at > asked]
    if not own:
        return None
    first = own[-1 if last_only else 0]
    return Exchange(row.prompt if first == len(prompt) else turns[:first], [turns[first : own[-1] + 1]], row.variables)
