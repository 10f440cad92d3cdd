"""Chooses a text format, and sets a tokenizer up for it so that, once saved, it says the same in stock transformers."""

import json
import re
from dataclasses import dataclass
from typing import Any

from prefloop.errors import ModelError, SpecError
from prefloop.rendering.codec import check_text, read_frame
from prefloop.rendering.templates.sandbox_process import TEMPLATE_DATE
from prefloop.spec.model import ModelSpec
from prefloop.storage.manifest import TextFormat


@dataclass(frozen=True)
class _BuiltIn:
    template: str
    tokens: tuple[str, ...] = ()
    eos: str | None = None


_VICUNA_SYSTEM = (
    "A chat between a curious user and an artificial intelligence assistant. "
    "The assistant gives helpful, detailed, and polite answers to the user's questions."
)
# Tools, their calls and reasoning are in the tags that servers' parsers for ChatML models look for.
_CHATML = (
    "{% if tools %}{{ '<|im_start|>system\\n<tools>\\n' }}"
    "{% for tool in tools %}{{ tool | tojson + '\\n' }}{% endfor %}"
    "{{ '</tools><|im_end|>\\n' }}{% endif %}"
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' }}"
    "{% if message['reasoning_content'] %}{{ '<think>' + message['reasoning_content'] + '</think>\\n' }}{% endif %}"
    "{{ message['content'] or '' }}"
    "{% for call in message['tool_calls'] or [] %}"
    "{% set called = call['function'] or call %}"
    "{{ '\\n' if message['content'] or not loop.first }}"
    "{{ '<tool_call>' + {'name': called['name'], 'arguments': called['arguments'] or {} } | tojson + '</tool_call>' }}"
    "{% endfor %}"
    "{{ '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
_BUILT_IN = {
    "chatml": _BuiltIn(
        _CHATML,
        tokens=("<|im_start|>", "<|im_end|>"),
        eos="<|im_end|>",
    ),
    "vicuna": _BuiltIn(
        "{% if messages[0]['role'] != 'system' %}{{ " + json.dumps(_VICUNA_SYSTEM + " ") + " }}{% endif %}"
        "{% for message in messages %}"
        "{% if message['role'] == 'system' %}{{ message['content'] + ' ' }}"
        "{% elif message['role'] == 'assistant' %}{{ 'ASSISTANT: ' + message['content'] + eos_token }}"
        "{% else %}{{ message['role'] | upper + ': ' + message['content'] + ' ' }}{% endif %}"
        "{% endfor %}"
        "{% if add_generation_prompt %}{{ 'ASSISTANT:' }}{% endif %}"
    ),
    "openassistant": _BuiltIn(
        "{% for message in messages %}"
        "{% if message['role'] == 'system' %}{{ '<|system|>' }}"
        "{% elif message['role'] == 'assistant' %}{{ '<|assistant|>' }}"
        "{% else %}{{ '<|prompter|>' }}{% endif %}"
        "{{ message['content'] + eos_token }}"
        "{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|assistant|>' }}{% endif %}",
        tokens=("<|system|>", "<|prompter|>", "<|assistant|>"),
    ),
}
_TODAY = re.compile(r"""\bstrftime_now\(\s*(["'])([^"'\\]{0,100})\1\s*\)""")


def apply_format(tokenizer: Any, spec: ModelSpec | None, stored: TextFormat | None, *, is_encoder: bool) -> TextFormat:
    """Give `tokenizer` the spec's tokens, and the template of its format or else of the `stored` one."""
    name = spec.format if spec else "auto"
    if is_encoder and name not in ("auto", "plain"):
        raise SpecError(
            "model.format: This model is an encoder, which reads prompt and reply as a text pair and has no use for a "
            "chat template. Remove `format` and `template`, or use a causal model.",
            param="model.format",
        )
    if spec:
        _add_tokens(tokenizer, spec.added_tokens)
    template = None if is_encoder else _choose_template(tokenizer, spec, stored)
    if template is not None:
        template = pin_date(template)
    elif not is_encoder:
        _require_eos(tokenizer)
    tokenizer.chat_template = template
    tokenizer.init_kwargs.pop("chat_template", None)  # `save_pretrained` would write it back
    options = spec.template_options if spec else {}
    if template is None and options:
        raise SpecError(
            "model.template_options: This model has no chat template to give them to. Remove them, or set "
            "`model.format`.",
            param="model.template_options",
        )
    if stored and stored.template == template:
        options = stored.options | options
    mode: Any = "pair" if is_encoder else "plain" if template is None else "chat"
    return TextFormat(mode=mode, template=template, options=options)


def marker_tokens(spec: ModelSpec | None) -> list[str]:
    """The special tokens that a spec asks for, whether or not the vocabulary has them."""
    built_in = _BUILT_IN.get(spec.format) if spec else None
    return [*(spec.added_tokens if spec else ()), *(built_in.tokens if built_in else ())]


def pin_date(template: str) -> str:
    """Write the fixed date into the template itself, so that an exported model reads what it was trained on."""
    return _TODAY.sub(lambda call: f"({json.dumps(TEMPLATE_DATE.strftime(call[2]), ensure_ascii=False)})", template)


def _choose_template(tokenizer: Any, spec: ModelSpec | None, stored: TextFormat | None) -> str | None:
    if spec is None or spec.format == "auto":
        return stored.template if stored else _own_template(tokenizer)
    if spec.format == "plain":
        return None
    if spec.template is not None:
        check_text(spec.template)
        return spec.template
    if spec.format in _BUILT_IN:
        return _install(tokenizer, _BUILT_IN[spec.format])
    if template := _own_template(tokenizer):
        return template
    raise SpecError(
        "model.format: This model has no chat template. Use plain, chatml, vicuna or openassistant, "
        "or give a `template`.",
        param="model.format",
    )


def _own_template(tokenizer: Any) -> str | None:
    template = getattr(tokenizer, "chat_template", None)
    if isinstance(template, dict) and "default" not in template:
        raise ModelError(
            f"The tokenizer has several chat templates ({', '.join(template)}) and no default. "
            "Give the one to use as `model.template`."
        )
    return (template["default"] if isinstance(template, dict) else template) or None


def _install(tokenizer: Any, built_in: _BuiltIn) -> str:
    _add_tokens(tokenizer, list(built_in.tokens))
    if built_in.eos:
        tokenizer.eos_token = built_in.eos
    _require_eos(tokenizer)
    # A templated text gets no tokens from the tokenizer, so the template writes the BOS that the model was trained on.
    adds_bos = read_frame(tokenizer, pair=False).lead == (tokenizer.bos_token_id,)
    return ("{{ bos_token }}" if adds_bos else "") + built_in.template


def _add_tokens(tokenizer: Any, tokens: list[str]) -> None:
    for token in tokens:
        check_text(token)
    if tokens:
        tokenizer.add_special_tokens(
            {"extra_special_tokens": list(dict.fromkeys(tokens))}, replace_extra_special_tokens=False
        )


def _require_eos(tokenizer: Any) -> None:
    if tokenizer.eos_token_id is None:
        raise ModelError("The tokenizer has no end-of-text token to close a reply with. Use `model.format: chatml`.")
