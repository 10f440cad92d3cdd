"""The tokens from which the checks at load make their texts."""

from prefloop.rendering.renderer import Renderer

_SENTENCE = "When the old man came home at night, he found that his dog had left some bread on our table for us"
_TOKENS = 16


def ordinary_tokens(renderer: Renderer) -> tuple[int, ...]:
    """Distinct, and of common words.

    A vocabulary's first ids are often tokens that the model has hardly seen. On those, two roundings to half precision
    can differ as much as a wrong mask does.
    """
    ids = renderer.tokenizer(_SENTENCE, add_special_tokens=False, verbose=False)["input_ids"]
    return tuple(dict.fromkeys([*ids, *range(_TOKENS)]))[:_TOKENS]
