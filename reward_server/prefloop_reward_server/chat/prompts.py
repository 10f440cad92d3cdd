"""From a chat request to the tokens that a policy continues. Whatever the model would not read is refused."""

from prefloop.errors import InvalidInput
from prefloop.rendering.styles import Exchange
from prefloop.rendering.tokens import Tokens
from prefloop.spec.chat import DEFAULT_MAX_TOKENS, ChatRequest
from prefloop_reward_server.loaded import LoadedPolicy


def encode_prompt(model: LoadedPolicy, request: ChatRequest) -> Tokens:
    renderer = model.network.renderer
    exchange = Exchange(request.messages, (), request.variables)
    try:
        (prompt,) = renderer.encode_prompts([exchange], limit=renderer.max_length - 1, system=model.system_prompt)
    except InvalidInput as error:
        raise InvalidInput(f"messages: {error.message}", param="messages", code=error.code) from error
    if prompt.cut:
        raise _too_long(model, "messages", f"They have {len(prompt.ids) + prompt.cut:,} tokens", "Shorten them")
    _refuse_unwritten(model, request)
    return prompt


def reply_limit(model: LoadedPolicy, request: ChatRequest, prompt: Tokens) -> int:
    """The most tokens in each reply."""
    room = model.network.renderer.max_length - len(prompt.ids)
    asked = request.max_tokens or request.max_completion_tokens
    if asked and asked > room:
        field = "max_tokens" if request.max_tokens else "max_completion_tokens"
        size = f"The messages have {len(prompt.ids):,} tokens and the reply may have {asked:,}"
        raise _too_long(model, field, size, f"Shorten the messages, or allow the reply {room:,} or fewer")
    return asked or min(DEFAULT_MAX_TOKENS, room)


def _too_long(model: LoadedPolicy, field: str, size: str, remedy: str) -> InvalidInput:
    renderer = model.network.renderer
    if renderer.max_length != renderer.window:
        remedy += "; the operator can raise PREFLOOP_CHAT_CACHE_TOKENS"
    return InvalidInput(
        f"{field}: {size}, and {model.name} takes {renderer.max_length:,} for the messages and the reply together. "
        f"{remedy}.",
        param=field,
        code="context_length_exceeded",
    )


def _refuse_unwritten(model: LoadedPolicy, request: ChatRequest) -> None:
    renderer = model.network.renderer
    if request.chat_template_kwargs and renderer.text_format.template is None:
        raise InvalidInput(
            f"chat_template_kwargs: {model.name} has no chat template to give them to. Leave them out.",
            param="chat_template_kwargs",
        )
    # The reasoning of earlier turns is dropped even by the templates that write it.
    if lost := renderer.unwritten(request.messages, [], request.variables) - {"reasoning"}:
        field = "tools" if "tools" in lost else "messages"
        raise InvalidInput(
            f"{field}: The chat template of {model.name} does not write {' or '.join(sorted(lost))}, so the model "
            "would never see them. Leave them out, or tune a model whose template writes them.",
            param=field,
        )
