"""A spec as a caller gives it: a file, a dict or a model, which may name local data and reward code."""

import os
import tokenize
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from prefloop.client.uploads import LocalData, is_dataset_id
from prefloop.errors import NotFound, SpecError
from prefloop.spec.data import MixedFeedback, MixedHubDataset, is_collection_name
from prefloop.spec.documents import MAX_SPEC_BYTES, read_document
from prefloop.spec.reward_code import LONGEST_SOURCE

SpecLike = str | os.PathLike[str] | Mapping[str, Any] | BaseModel


def with_dataset_ids(
    spec: Mapping[str, Any], folder: Path, upload: Callable[[LocalData], str], *, must_exist: bool = True
) -> dict[str, Any]:
    """The spec with an id from `upload` wherever it holds rows, a path relative to `folder`, or `{file: path, …}`."""
    if not isinstance(spec.get("data"), Mapping):
        return dict(spec)

    def replace(field: str, source: Any) -> Any:
        local = _find_local_data(field, source, folder, must_exist)
        return source if local is None else upload(local)

    def replace_in_mix(field: str, source: Any) -> Any:
        if not (isinstance(source, Mapping) and {"file", "repeat"} <= source.keys()):
            return replace(field, source)
        file = {name: value for name, value in source.items() if name != "repeat"}
        return {"dataset": replace(field, file), "repeat": source["repeat"]}

    data = dict(spec["data"])
    train, held_out = data.get("train"), data.get("eval")
    if mix := _mix_of(train):
        sources = [replace_in_mix(f"data.train.mix.{place}", each) for place, each in enumerate(mix["mix"])]
        data["train"] = {**mix, "mix": sources}
    elif train is not None:
        data["train"] = replace("data.train", train)
    if held_out is not None and not _names_a_collection(held_out, folder):
        if isinstance(held_out, Mapping) and not held_out.keys() & {"file", "hub", "split"}:
            data["eval"] = {name: replace(f"data.eval.{name}", each) for name, each in held_out.items()}
        else:
            data["eval"] = replace("data.eval", held_out)
    return {**spec, "data": data}


def _find_local_data(field: str, source: Any, folder: Path, must_exist: bool) -> LocalData | None:
    options = {}
    if isinstance(source, Mapping) and "file" in source:
        options = dict(source)
        source = options.pop("file")
        if not isinstance(source, str | os.PathLike):
            raise SpecError(f"{field}.file: Give a path.", param=f"{field}.file")
    elif is_dataset_id(source):
        return None
    if not isinstance(source, str | os.PathLike):
        return (
            LocalData(source) if isinstance(source, Iterable) and not isinstance(source, Mapping | BaseModel) else None
        )
    path = folder / Path(source).expanduser()
    if must_exist and not path.is_file():
        raise SpecError(
            f"{field}: There is no file {path}. Give a file, an uploaded dataset's id (ds_…), "
            "or a hub data set as {hub: owner/name}.",
            param=field,
        )
    return LocalData(path, options)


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
