"""The process that runs chat templates: one JSON request a line on stdin, one JSON answer a line on stdout.

Jinja's sandbox keeps a template from the host, but not from looping or allocating without end. The kernel does that
here. The environment offers what transformers' does, less the clock and chance.
"""

import contextlib
import functools
import gc
import json
import resource
import signal
import sys
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

TEMPLATE_DATE = datetime(2024, 7, 26)
"""What a template is told that today is: the date that Llama 3.1's own template falls back on."""
MEMORY_BYTES = 1 << 30


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for other trainers, and writes its body unchanged."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, indent: int | None = None, **options: Any) -> str:
    separators, sort_keys = options.get("separators"), options.get("sort_keys", False)
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


@functools.lru_cache(maxsize=32)
def _compile(source: str) -> jinja2.Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols], loader=jinja2.DictLoader({})
    )
    del environment.globals["lipsum"], environment.filters["random"]
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _raise_exception
    environment.globals["strftime_now"] = lambda pattern: TEMPLATE_DATE.strftime(pattern)
    return environment.from_string(source)


def _render(request: dict[str, Any]) -> list[str]:
    template = _compile(request["template"])
    variables = {"tools": None, "documents": None, **request["variables"]}
    texts = []
    for messages, add_generation_prompt, own in request["chats"]:
        text = template.render(variables | own, messages=messages, add_generation_prompt=add_generation_prompt)
        allowance = len(request["template"]) + 4000 + 1000 * len(messages)
        if len(text) > allowance and len(text) > allowance + 4 * _size([messages, own, request["variables"]]):
            raise jinja2.TemplateError(f"it wrote {len(text):,} characters, far more than the conversation holds")
        texts.append(text)
    return texts


def _size(value: Any) -> int:
    """Characters, with room for the markup that a template may put around each value."""
    if isinstance(value, dict | list):
        return sum(map(_size, [*value, *value.values()] if isinstance(value, dict) else value))
    return len(str(value)) + 8


def _answer(line: bytes) -> str:
    try:
        request = json.loads(line)
        # SIGPROF's default action ends the process, even in the middle of one long C call. It counts CPU time only,
        # so a busy machine does not fail a sound template.
        signal.setitimer(signal.ITIMER_PROF, 2 + 0.005 * len(request["chats"]) + 1e-6 * len(line))
        try:
            return json.dumps({"texts": _render(request)})
        except MemoryError:  # perhaps another template's fault: a compiled one keeps its constants
            _compile.cache_clear()
        gc.collect()
        return json.dumps({"texts": _render(request)})
    except MemoryError:
        return json.dumps({"error": "it needs too much memory"})
    except jinja2.TemplateSyntaxError as error:
        return json.dumps({"error": f"line {error.lineno}: {str(error.message)[:300]}"})
    except jinja2.TemplateNotFound:
        return json.dumps({"error": "it cannot include or import other files"})
    except Exception as error:
        return json.dumps({"error": str(error)[:300] or type(error).__name__})
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def main() -> None:
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    with contextlib.suppress(ValueError, OSError):  # a lower limit is in force already, or the system has none
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    for line in sys.stdin.buffer:  # ends with the parent, however that dies
        print(_answer(line), flush=True)


if __name__ == "__main__":
    main()
