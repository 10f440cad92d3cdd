"""Making sure that a resumed job has the tokenizer and the base weights that it was trained with so far."""

import hashlib
import json
import os
from pathlib import Path

from pydantic import BaseModel
from tokenizers import Tokenizer

from prefloop.errors import ModelError
from prefloop.rendering.renderer import Renderer
from prefloop.settings import Settings
from prefloop.spec.jobs import PolicyJob, TrainingJob
from prefloop.storage.manifest import BaseRef
from prefloop.storage.model_source import ModelSource
from prefloop.storage.sources import model_stack
from prefloop_worker.training.core.context import Context

_PROBE = " Don't  split\tthis:\n\n1234.5 ÉCOLE école ﬁn 日本語 👍 "
_PROBE_TOKENS = 2000
_SAMPLES, _SAMPLE_BYTES = 1024, 4096


class TokenizerPin(BaseModel):
    source: BaseRef | None
    """What `model.tokenizer` meant. None where the model's own is used."""
    digest: str


def tokenizer_digest(renderer: Renderer) -> str:
    """Of the tokenizer's behaviour, since its files, and `Renderer.fingerprint`, differ from release to release."""
    tokenizer = renderer.tokenizer
    vocabulary = sorted((index, token) for token, index in tokenizer.get_vocab().items())
    pieces = [token for _, token in vocabulary[:: len(vocabulary) // _PROBE_TOKENS + 1]]
    ids = tokenizer([_PROBE, " ".join(pieces), "".join(pieces)], verbose=False)["input_ids"]
    facts = [vocabulary, ids, tokenizer.bos_token_id, tokenizer.eos_token_id, renderer.text_format.template]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def check_tokenizer(renderer: Renderer, now: TokenizerPin, pinned: TokenizerPin | None, saved_model: Path) -> None:
    """A checkpoint of format 1 has `pinned` nothing, but its model folder has the vocabulary."""
    if pinned is not None:
        same = pinned.digest == now.digest
    else:
        saved = saved_model / "tokenizer.json"
        same = saved not in saved_model.iterdir() or _vocabulary(saved) == renderer.tokenizer.get_vocab()
    if not same:
        field = "model.tokenizer" if now.source else "model.base"
        raise ModelError(
            f"{field}: Its tokenizer or chat template has changed since the checkpoint was saved, so the job would "
            "train on other ids. Everything is kept. Put the earlier files back and resume the job, or submit a new "
            "one.",
            param=field,
            code="tokenizer_changed",
        )


def _vocabulary(tokenizer_file: Path) -> dict[str, int]:
    return dict(Tokenizer.from_buffer(tokenizer_file.read_bytes()).get_vocab())


def base_digest(spec: TrainingJob, source: ModelSource, settings: Settings) -> str | None:
    """A folder has no commit, so its weights are sampled. None where a checkpoint holds all that is used."""
    if not (spec.model.lora or spec.model.train_last_layers or isinstance(spec, PolicyJob)):
        return None
    return weights_digest(source, settings)


def weights_digest(source: ModelSource, settings: Settings) -> str:
    digest = hashlib.sha256()
    for level in model_stack(source, settings):
        for path in sorted(level.folder.iterdir()) if level.ref.origin == "folder" else ():
            if path.suffix == ".safetensors":
                with path.open("rb") as file:
                    size = path.stat().st_size
                    for at in range(0, size, max(size // _SAMPLES, _SAMPLE_BYTES)):
                        digest.update(os.pread(file.fileno(), _SAMPLE_BYTES, at))
    return digest.hexdigest()


def require_same_model(context: Context, field: str, source: ModelSource, renderer: Renderer | None = None) -> None:
    """Each node reads a folder or the hub by itself, and nothing else would show that they found different files."""
    if context.devices.nodes == 1:
        return
    own = source.name, source.ref.revision, weights_digest(source, context.settings), renderer and renderer.fingerprint
    if node := context.devices.differing_node(own):
        raise ModelError(
            f"{field}: Node {node} has other weights or another tokenizer for {source.name} than node 0. Give every "
            "worker the same files, then resume the job.",
            param=field,
            code="nodes_differ",
        )


def check_base(now: str | None, pinned: str | None) -> None:
    if pinned not in (None, now):
        raise ModelError(
            "model.base: The weights in its folder have changed since the checkpoint was saved, so the job would go on "
            "from another model. Everything is kept. Put the earlier files back and resume the job, or submit a new "
            "one.",
            param="model.base",
            code="checkpoint_mismatch",
        )
