"""The renderer of a stored model, or of a job that starts from one."""

from prefloop.rendering import pretrained
from prefloop.rendering.formats import apply_format, marker_tokens
from prefloop.rendering.limits import job_max_length
from prefloop.rendering.renderer import Renderer
from prefloop.settings import Settings
from prefloop.spec.model import ModelSpec
from prefloop.storage.heads import find_head
from prefloop.storage.model_source import TOKENIZER_MARKS, ModelSource
from prefloop.storage.sources import resolve_model, weights_source

UNBOUNDED_MAX_LENGTH = 4096
"""The limit of a model that is served as it is, where neither it nor its tokenizer names one."""


def find_tokenizer(spec: ModelSpec | None, settings: Settings) -> ModelSource | None:
    """What `model.tokenizer` means now."""
    if spec is None or spec.tokenizer is None:
        return None
    return resolve_model(spec.tokenizer, settings, trust_remote_code=spec.trust_remote_code, marks=TOKENIZER_MARKS)


def load_renderer(
    source: ModelSource,
    settings: Settings,
    spec: ModelSpec | None = None,
    *,
    max_length: int | None = None,
    borrowed: ModelSource | None = None,
    finished: bool = False,
) -> Renderer:
    """The renderer of a job that starts from `source`, or without a `spec` of the model as it is.

    `borrowed` is the spec's tokenizer, where that has been pinned. A `finished` model is run, and not trained.
    """
    weights = weights_source(source, settings)
    config = pretrained.load_config(weights)
    borrowed = borrowed or find_tokenizer(spec, settings)
    tokenizer = pretrained.load_tokenizer(borrowed or source, settings)
    known = pretrained.vocabulary_size(tokenizer)
    if borrowed:
        own = pretrained.vocabulary_size(pretrained.load_tokenizer(source, settings)) if source.manifest else 0
        known = min(known, max(own, config.get_text_config().vocab_size))
    is_encoder = pretrained.is_encoder(config, tokenizer)
    stored = source.manifest.text_format if source.manifest else None
    text_format = apply_format(tokenizer, spec, stored, is_encoder=is_encoder)

    window = pretrained.read_window(config)
    if max_length is None and spec is None and source.manifest is None:
        named = tokenizer.model_max_length if tokenizer.model_max_length < 10_000_000 else UNBOUNDED_MAX_LENGTH
        max_length = window or int(named)
    max_length = job_max_length(source, max_length, window)
    is_run = spec is None or finished
    head = find_head(source, settings) if is_run else None
    return Renderer(
        tokenizer,
        text_format,
        max_length,
        window=window,
        eos_ids=() if is_encoder else pretrained.read_eos_ids(config, source, weights),
        new_token_ids=range(known, pretrained.vocabulary_size(tokenizer)),
        marker_ids=tokenizer.convert_tokens_to_ids(marker_tokens(spec)),
        closing_eos=pretrained.expects_closing_eos(head),
        is_foreign=is_run and source.manifest is None,
        cuts_alone=head is not None,
    )
