"""A pinned model, and its files by name."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, TypeAdapter, ValidationError

from prefloop.storage import hub
from prefloop.storage.base import StoredFolder, Wanted, everything
from prefloop.storage.folder import LocalFolder
from prefloop.storage.manifest import BaseRef, Manifest
from prefloop.storage.tensors import UnreadableModel, read_tensors, tensors_in

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
ADAPTER_CONFIG_FILE = "adapter_config.json"
ADAPTER_FILE = "adapter_model.safetensors"
GENERATION_FILE = "generation_config.json"
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")
VALUE_HEAD_FILE = "value_head.safetensors"
HEAD_FILE = "head.safetensors"
EMBEDDINGS_FILE = "embeddings.json"
MODEL_MARKS = (CONFIG_FILE, ADAPTER_CONFIG_FILE)
TOKENIZER_MARKS = (CONFIG_FILE, "tokenizer_config.json", "tokenizer.json")

_PICKLES = ("pytorch_model.bin", "pytorch_model.bin.index.json", "adapter_model.bin")
_SILENT = "*"
"""Among a source's absent files once the hub has failed to answer, so that it is not waited for again."""
_TYPES: dict[str, dict[str, tuple[TypeAdapter[Any], str]]] = {
    CONFIG_FILE: {
        "architectures": (TypeAdapter(list[str]), "a list of class names"),
        "auto_map": (TypeAdapter(dict), "an object that gives a class for each auto class"),
        "id2label": (
            TypeAdapter(dict[Annotated[str, AfterValidator(int)], Any]),
            'an object such as {"0": "NEG", "1": "POS"}',
        ),
        "model_type": (TypeAdapter(str), "the name of a model family"),
        "num_labels": (TypeAdapter(int), "a whole number"),
        "pad_token_id": (TypeAdapter(int), "a whole number"),
    },
    INDEX_FILE: {"weight_map": (TypeAdapter(dict[str, str]), "an object that gives a file name for each weight")},
}
"""The keys that Prefloop reads for itself, by file. Each may be null. The rest are left to transformers."""


@dataclass(frozen=True)
class ModelSource:
    """A pinned model. Of one on the hub or in a bucket, `folder` holds only what has been downloaded so far."""

    ref: BaseRef
    folder: Path
    manifest: Manifest | None
    cache: Path | None = None
    _absent: set[str] = field(default_factory=set, repr=False, compare=False)
    stored: StoredFolder | None = field(default=None, repr=False, compare=False)
    """Of a published version."""
    _fetched: list[object] = field(default_factory=list, init=False, repr=False, compare=False)
    beneath: list["ModelSource"] = field(default_factory=list, init=False, repr=False, compare=False)
    """The published version under an adapter, once found, so that its files stay as long as the adapter's."""

    @property
    def files(self) -> StoredFolder:
        return self.stored or LocalFolder(self.folder)

    def fetch(self, wanted: Wanted = everything) -> None:
        """Bring a published version's files to `folder`, where they stay for as long as this source lives."""
        self._fetched[:] = [self.files.fetch(wanted)]

    @property
    def name(self) -> str:
        return self.ref.name

    @property
    def is_adapter(self) -> bool:
        return self.manifest.weights == "lora" if self.manifest else self.file(ADAPTER_CONFIG_FILE) is not None

    def pretrained_arguments(self) -> dict[str, Any]:
        """What any `from_pretrained` needs in order to find this model."""
        arguments: dict[str, Any] = {"trust_remote_code": self.ref.trust_remote_code}
        if self.ref.origin != "hub":
            self.fetch(_is_small)
            return arguments | {"pretrained_model_name_or_path": str(self.folder)}
        return arguments | {
            "pretrained_model_name_or_path": self.name,
            "revision": self.ref.revision,
            "cache_dir": self.cache,
        }

    def file(self, name: str) -> Path | None:
        """One of its files, downloaded if need be. None only where it is known not to have it."""
        if self.files.has(name):
            self.fetch(lambda each: each == name or _is_small(each))
            return self.folder / name
        if self.ref.origin != "hub" or name in self._absent or hub.is_known_absent(self.ref, name, self.cache):
            return None
        if self._has_served():
            offered = None if _SILENT in self._absent else hub.offers(self.ref, name)
            if not offered:
                self._absent.add(_SILENT if offered is None else name)
                return None
        if (fetched := hub.fetch_file(self.ref, name, self.cache)) is None:
            self._absent.add(name)
        return fetched

    def json(self, name: str) -> dict[str, Any]:
        """Empty where there is no such file."""
        path = self.file(name)
        try:
            document = {**json.loads(path.read_bytes())} if path else {}
        except (ValueError, TypeError) as error:
            raise UnreadableModel(f"{name} of {self.name} is not a JSON object. Correct it, or restore it.") from error
        self._check_types(name, document)
        return document

    def shapes(self, name: str) -> dict[str, tuple[int, ...]]:
        """The tensors in one of its files, which is not downloaded for this."""
        if self.files.has(name):
            return {key: tensor.shape for key, tensor in tensors_in(self.files.file(name)).items()}
        return hub.read_shapes(self.ref, name) if self.ref.origin == "hub" else {}

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """Its full weights. Those in shards that are not downloaded have an empty shape."""
        if not (shards := self._shards()):
            return self.shapes(WEIGHTS_FILE)
        here = [self.shapes(name) for name in set(shards.values()) if self.files.has(name)]
        return dict.fromkeys(shards, ()) | {key: shape for shapes in here for key, shape in shapes.items()}

    def weight_files(self) -> list[Path]:
        """Its full weights, downloaded, and each checked to be whole."""
        return [self.whole_file(name) for name in sorted(set(self._shards().values())) or [WEIGHTS_FILE]]

    def whole_file(self, name: str) -> Path:
        """A safetensors file that it must have."""
        if (path := self.file(name)) is None:
            raise self._lacks(name)
        read_tensors(path)
        return path

    def require_weights(self) -> None:
        """Refuse a model whose weights Prefloop cannot open, without downloading them."""
        if not (self.shapes(ADAPTER_FILE) if self.is_adapter else self.weight_shapes()):
            raise self._lacks(ADAPTER_FILE if self.is_adapter else WEIGHTS_FILE)

    def _check_types(self, name: str, document: dict[str, Any], prefix: str = "") -> None:
        for key, (kind, wanted) in _TYPES.get(name, {}).items():
            try:
                if (value := document.get(key)) is not None:
                    kind.validate_python(value, strict=True)
            except ValidationError as error:
                raise UnreadableModel(
                    f"`{prefix}{key}` in {name} of {self.name} is {json.dumps(value):.80}, and must be {wanted}. "
                    "Correct it, or restore the file."
                ) from error
        if isinstance(text := document.get("text_config"), dict):
            self._check_types(name, text, f"{prefix}text_config.")

    def _lacks(self, name: str) -> UnreadableModel:
        if self.manifest is not None:
            return UnreadableModel(f"{self.name} has lost its {name}. Restore it, or publish the model again.")
        if pickle := next((each for each in _PICKLES if (self.folder / each).is_file()), None):
            return UnreadableModel(
                f"{self.name} has its weights only as a pickle ({pickle}), which Prefloop does not open. "
                "Save them again as safetensors."
            )
        return UnreadableModel(f"{self.name} has no {name}. Name a model whose weights are all there, as safetensors.")

    def _shards(self) -> dict[str, str]:
        """The file of each weight. As in transformers, a single file comes first."""
        shards = {} if self.files.has(WEIGHTS_FILE) else self.json(INDEX_FILE).get("weight_map") or {}
        if any(Path(name).name != name for name in shards.values()):
            raise UnreadableModel(f"{INDEX_FILE} of {self.name} names a file outside its folder. Correct it.")
        return dict(shards)

    def _has_served(self) -> bool:
        """Weights are fetched last. So a cache that holds them all is whole, and serves while the hub is down."""
        if (self.folder / INDEX_FILE).is_file():
            return all((self.folder / name).is_file() for name in set(self._shards().values()))
        return (self.folder / WEIGHTS_FILE).is_file()


def _is_small(name: str) -> bool:
    return not name.endswith(".safetensors")
