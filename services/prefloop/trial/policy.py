"""The spec's model on this machine, as far as that needs no weights."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from prefloop.errors import PrefloopError
from prefloop.estimate.local_spec import LocalSpec
from prefloop.rendering.templates.finishing import REASONING_TAG
from prefloop.rewards.base import Reply
from prefloop.spec.rows import Completion, Message, Row, reply_text
from prefloop.spec.train import GenerationSpec
from prefloop.storage.model_source import ModelSource
from prefloop.storage.sources import resolve_model

if TYPE_CHECKING:
    from prefloop.rendering.parsing import ReplyParser
    from prefloop.rendering.renderer import Renderer
    from prefloop.rendering.tokens import Tokens


class LocalPolicy:
    """Nothing is loaded before it is used, so that a trial of rules needs no model."""

    def __init__(self, local: LocalSpec, model: str | None, remarks: list[str]) -> None:
        self.spec, self.settings, self.remarks = local.spec.model, local.settings, remarks
        self.generation: GenerationSpec = getattr(local.spec, "generation", GenerationSpec())
        self._local, self._model = local, model
        self._only_rules = all(reward.rule for _, reward in local.spec.reward_specs())

    @cached_property
    def source(self) -> ModelSource:
        name, revision = (self._model, None) if self._model else (self._local.base, self.spec.revision)
        try:
            return resolve_model(name, self.settings, revision=revision, trust_remote_code=self.spec.trust_remote_code)
        except PrefloopError as error:
            field = "--model" if self._model else "model.base"
            remedy = "" if self._model else " To use a copy or another model here, name it with --model."
            raise type(error)(f"{field}: {error.message}{remedy}", param=field, code=error.code) from error

    @cached_property
    def parser(self) -> "ReplyParser":
        from prefloop.rendering.loading import load_renderer
        from prefloop.rendering.parsing import ReplyParser

        max_length = self._local.spec.data.max_length
        return ReplyParser(load_renderer(self.source, self.settings, self.spec, max_length=max_length))

    def prompts(self, rows: Sequence[Row]) -> list["Tokens"]:
        from prefloop.rendering.renderer import generation_prompt_limit
        from prefloop.rendering.styles import Exchange

        renderer, items = self.parser.renderer, [Exchange(row.prompt, (), row.variables) for row in rows]
        limit = generation_prompt_limit(self.generation, renderer)
        return renderer.encode_prompts(items, limit=limit, system=self.generation.system_prompt)

    def is_chat(self, row: Row) -> bool:
        if renderer := None if self._only_rules else self._renderer:
            return renderer.text_format.mode == "chat"
        return isinstance(row.prompt, list) if self.spec.format == "auto" else self.spec.format != "plain"

    def reply(self, row: Row, completion: Completion) -> Reply:
        """As if the model had written it, and then stopped."""
        text = reply_text(completion)
        parsed: Message | None = completion[0] if isinstance(completion, list) and len(completion) == 1 else None
        # Text without tags is an answer, even where the template has begun the model's reasoning for it.
        has_parts = parsed is None and (REASONING_TAG.search(text) or (row.tools and "tool_call" in text))
        if (self._only_rules and not has_parts) or (renderer := self._renderer) is None:
            return Reply(row, text, parsed)
        if has_parts:
            parsed = self.parser.parse((), text, text, row.tools)
        ids = renderer.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return Reply(row, text, parsed, (*ids, *sorted(renderer.stop_ids)[:1]))

    @cached_property
    def _renderer(self) -> "Renderer | None":
        try:
            return self.parser.renderer
        except (PrefloopError, ModuleNotFoundError) as error:
            self.remarks.append(
                "Without the model's tokenizer, rewards get no token ids, and reasoning is not told from the answer. "
                + (error.message if isinstance(error, PrefloopError) else not_installed(error, "text"))
            )
            return None


def not_installed(error: ModuleNotFoundError, extra: str) -> str:
    return f'{error.name} is not installed. In a checkout of Prefloop, run: pip install ".[{extra}]"'
