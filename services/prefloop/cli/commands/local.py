"""Commands that download a model version and run it on this machine."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer

from prefloop.cli.output import out, print_json
from prefloop.client import Client
from prefloop.settings import Settings
from prefloop.storage.layout import Layout
from prefloop.storage.manifest import BaseRef, Manifest, read_manifest
from prefloop.storage.model_source import ModelSource
from prefloop.storage.sources import resolve_model
from prefloop.terminal import plain

ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="A published model: NAME, NAME@VERSION or NAME@ALIAS.")
]


def export(
    model: ModelArgument,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    dtype: Annotated[Literal["float32", "bfloat16", "float16"], typer.Option(help="The weights' type.")] = "float32",
) -> None:
    """Write a merged folder that stock transformers loads."""
    with _downloaded(model, with_start=False) as (source, settings):
        from prefloop.modeling.export import export_model

        export_model(source, settings, folder, dtype=dtype)
    out.print(plain(f"Exported {source.name} to {folder}."))


def compare(
    model: str, prompt: str, max_new_tokens: int, temperature: float, seed: int, system: str | None, as_json: bool
) -> None:
    """Print a tuned policy's reply, beside its starting model's."""
    with _downloaded(model, with_start=True) as (source, settings):
        from prefloop.modeling.comparison import compare_replies

        replies = compare_replies(
            source, settings, prompt, system=system, max_new_tokens=max_new_tokens, temperature=temperature, seed=seed
        )
    if as_json:
        print_json(replies)
        return
    for name, reply in ((replies.start_model, replies.start_reply), (replies.model, replies.reply)):
        out.print(plain(name), style="bold")
        out.print(plain(reply), end="\n\n")


@contextmanager
def _downloaded(model: str, *, with_start: bool) -> Iterator[tuple[ModelSource, Settings]]:
    """The version, the bases that its adapter needs and optionally its starting model, in a home of their own."""
    with tempfile.TemporaryDirectory(prefix="prefloop-") as home, Client() as client:
        settings = Settings().model_copy(update={"home": Path(home), "storage_url": "home"})
        pinned = client.get_version(model).id
        manifest = _download_with_bases(client, pinned, settings)
        if with_start:
            _provide(client, manifest.base, settings)
        from prefloop.modeling.loading.weights import quiet_libraries

        quiet_libraries()
        yield resolve_model(pinned, settings), settings


def _download_with_bases(client: Client, version: str, settings: Settings) -> Manifest:
    name, _, number = version.partition("@")
    folder = Layout(settings.artifact_dir).model_version(name, int(number))
    manifest = read_manifest(folder if folder.exists() else client.download_model(version, folder, stored=True))
    if manifest.weights == "lora":
        _provide(client, manifest.weights_base, settings)
    return manifest


def _provide(client: Client, base: BaseRef, settings: Settings) -> None:
    if base.origin == "published":
        _download_with_bases(client, base.name, settings)
    elif base.origin == "folder":  # PREFLOOP_MODEL_DIRS guards a server from specs, not you from your own disk
        settings.model_dirs = [*settings.model_dirs, Path(base.name)]
    if base.beneath:
        _provide(client, base.beneath, settings)
