"""The chat templates that TRL ships, and a tiny tokenizer that has all of their control tokens."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from prefloop.rendering.formats import apply_format
from prefloop.rendering.renderer import Renderer
from tests.support.tiny import tiny_tokenizer

_FOLDER = Path(find_spec("trl").origin).parent / "chat_templates"
TEMPLATES = {path.stem: path.read_text(encoding="utf-8") for path in sorted(_FOLDER.glob("*.jinja"))}
# These take only lists of content parts, and are refused when a model loads.
VISION_ONLY = [name for name in TEMPLATES if re.fullmatch(r"(idefics\d|llava_next|smolvlm)(_training)?", name)]
# One of each way to end a turn. The others are slow only for their number.
_QUICK = (
    *("cohere2", "deepseek_r1_distill", "deepseekv4_1_flash", "gemma3", "gemma4_v10", "glm4_7", "gptoss", "laguna"),
    *("inkling", "llama3", "llama3_1_v2", "mistral", "olmo3_think", "phi3", "qwen3", "qwen3_5_think", "smollm2"),
)


def _each_of(names):
    cases = [pytest.param(name, marks=[] if name in _QUICK else pytest.mark.slow) for name in names]
    return pytest.mark.parametrize("name", cases)


_TEXT = [name for name in TEMPLATES if name not in VISION_ONLY]
every_template = _each_of(_TEXT)
# Without the twins that TRL makes of them for training.
every_models_template = _each_of(name for name in _TEXT if not name.endswith("_training"))

CONTROL_TOKEN = re.compile(
    r"</?s>|<[|｜][\w▁:]+[|｜]?>|<\w+\|>|〈\|EOS\|〉|<(?:start|end)_of_\w+>|</?(?:think|system|user|assistant|tool_call)>"
    r"|<sop>|\[gMASK\]|\[/?(?:INST|SYSTEM_PROMPT|MODEL_SETTINGS|THINK|TOOL_RESULTS)\]"
)
_TOKENS = sorted({token for template in TEMPLATES.values() for token in CONTROL_TOKEN.findall(template)})


def template_tokenizer(name=None, **options):
    """As in real tokenizers, only some control tokens are marked as special."""
    tokenizer = tiny_tokenizer(**options)
    tokenizer.add_tokens([token for token in _TOKENS if "<|" in token], special_tokens=True)
    tokenizer.add_tokens([token for token in _TOKENS if "<|" not in token and token not in ("<s>", "</s>")])
    tokenizer.chat_template = TEMPLATES.get(name)
    return tokenizer


def renderer_of(tokenizer, *, max_length=9000, **options):
    text_format = apply_format(tokenizer, None, None, is_encoder=False)
    return Renderer(
        tokenizer, text_format, max_length, window=None, eos_ids=(), new_token_ids=(), marker_ids=(), **options
    )
