"""A spec as a caller gives it: a file, a dict or a model."""

import os
import tokenize
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from prefloop.client.uploads import LocalData, find_local_data, replace_local_data
from prefloop.errors import NotFound, SpecError
from prefloop.spec.data import MixedFeedback, MixedHubDataset, is_collection_name
from prefloop.spec.documents import MAX_SPEC_BYTES, read_document
from prefloop.spec.reward_code import LONGEST_SOURCE

SpecLike = str | os.PathLike[str] | Mapping[str, Any] | BaseModel


def with_dataset_ids(
    spec: Mapping[str, Any], folder: Path, upload: Callable[[LocalData], str], *, must_exist: bool = True
) -> dict[str, Any]:
    """The spec with an id from `upload` wherever it holds local data, in a mix too."""
    data = spec.get("data")
    if isinstance(data, Mapping) and (mix := _mix_of(data.get("train"))):

        def replace(place: int, source: Any) -> Any:
            repeat = {}
            if isinstance(source, Mapping) and "file" in source and "repeat" in source:
                source = dict(source)
                repeat = {"repeat": source.pop("repeat")}
            if (local := find_local_data(f"data.train.mix.{place}", source, folder, must_exist)) is None:
                return source
            return {"dataset": upload(local), **repeat} if repeat else upload(local)

        sources = [replace(place, source) for place, source in enumerate(mix["mix"])]
        spec = {**spec, "data": {**data, "train": {**mix, "mix": sources}}}
    if isinstance(data, Mapping) and _names_a_collection(data.get("eval"), folder):
        rest = {**spec, "data": {**spec["data"], "eval": None}}
        rest = replace_local_data(rest, folder, upload, must_exist=must_exist)
        return rest | {"data": rest["data"] | {"eval": data["eval"]}}
    return replace_local_data(spec, folder, upload, must_exist=must_exist)


def _names_a_collection(held_out: Any, folder: Path) -> bool:
    """`{feedback: week2.csv}` is an evaluation set named `feedback`, if there is such a file."""
    name = held_out.get("feedback") if isinstance(held_out, Mapping) else None
    return is_collection_name(name) and not (folder / str(name)).is_file()


def _mix_of(train: Any) -> Mapping[str, Any] | None:
    """A list may also be the rows themselves. It is a mix if it has a path or an id, or nothing but sources."""
    if isinstance(train, Mapping):
        return train if isinstance(train.get("mix"), list | tuple) else None
    if not isinstance(train, list | tuple) or not train:
        return None
    is_mix = any(isinstance(each, str | os.PathLike) for each in train) or all(map(_names_a_source, train))
    return {"mix": train} if is_mix else None


def _names_a_source(entry: Any) -> bool:
    if isinstance(entry, Mapping) and "feedback" in entry:  # which may also be a column of rows
        return entry.keys() <= MixedFeedback.model_fields.keys()
    names = {"file", "hub", "dataset"}
    return (
        isinstance(entry, Mapping)
        and bool(entry.keys() & names)
        and entry.keys() <= names | MixedHubDataset.model_fields.keys()
    )


def with_reward_code(document: Any, folder: Path) -> Any:
    """The spec with `{source, function}` wherever a reward or the judge has `python: file.py:function`."""
    if not isinstance(document, Mapping):
        return document
    document = dict(document)
    if isinstance(rewards := document.get("rewards"), list | tuple):
        document["rewards"] = [_with_code(f"rewards.{place}", each, folder) for place, each in enumerate(rewards)]
    if "judge" in document:
        document["judge"] = _with_code("judge", document["judge"], folder)
    return document


def _with_code(field: str, reward: Any, folder: Path) -> Any:
    if not isinstance(reward, Mapping) or not isinstance(reward.get("python"), str | os.PathLike):
        return reward
    field, (file, _, function) = f"{field}.python", os.fspath(reward["python"]).rpartition(":")
    if not file or not function.isidentifier():
        raise SpecError(f"{field}: Name the file and the function in it, like `checks.py:score`.", param=field)
    path = folder / os.path.expanduser(file)  # noqa: PTH111 (Path's raises for an unknown user)
    try:
        with tokenize.open(path) as text:
            source = text.read(LONGEST_SOURCE + 1)
    except OSError as error:
        remedy = "Check the path, which is relative to the spec's folder."
        raise NotFound(f"{field}: {path!s:.300} cannot be read ({error.strerror}). {remedy}", param=field) from error
    except (SyntaxError, ValueError) as error:
        raise SpecError(f"{field}: {path!s:.300} is no Python text ({error}). Save it as UTF-8.", param=field) from None
    return {**reward, "python": {"source": source, "function": function}}


def read_spec(spec: SpecLike) -> tuple[Any, Path]:
    """The spec's values, with its reward code read in, and the folder that its paths are relative to."""
    document, folder = _read_values(spec)
    return with_reward_code(document, folder), folder


def _read_values(spec: SpecLike) -> tuple[Any, Path]:
    if isinstance(spec, BaseModel):
        return spec.model_dump(mode="json"), Path()
    if not isinstance(spec, str | os.PathLike):
        return spec, Path()
    path = Path(spec).expanduser()
    try:
        with path.open("rb") as file:
            return read_document(file.read(MAX_SPEC_BYTES + 1)), path.parent
    except OSError as error:
        raise NotFound(f"The spec {path!s:.300} cannot be read ({error.strerror}). Check the path.") from error
