import gzip

import datasets
import pytest

from prefloop.data.hub import ingest_hub
from prefloop.errors import DataError, Forbidden, NotFound, Unavailable
from prefloop.spec.data import HubDataset
from tests.support.datasets import chat, ingest, json_lines, labelled, pair, skipped_lines, stored_rows

TWO_CONFIGS = """---
configs:
- {config_name: one, data_files: [{split: train, path: one.jsonl}]}
- {config_name: two, data_files: [{split: train, path: two.jsonl}]}
---
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "set").mkdir()
    return tmp_path / "set"


@pytest.fixture
def read(settings, tmp_path):
    return lambda hub="set", **fields: ingest_hub(HubDataset(hub=hub, **fields), tmp_path / "stored", settings)


def oasst(text, parent, role, rank):
    return {"message_id": text, "parent_id": parent, "text": text, "role": role, "rank": rank, "deleted": False}


WELL_KNOWN = {
    "oasst1": (
        [oasst("Q", None, "prompter", None), oasst("B", "Q", "assistant", 1), oasst("A", "Q", "assistant", 0)],
        pair(chat("Q")),
    ),
    "Pure-Dove": ([{"source": "x", "conversation": [{"input": "Q", "output": "A"}]}], {"prompt": chat("Q")}),
    "best-hn-comment-pairs": (
        [{"chosen_prompt": "Story\nWise", "rejected_prompt": "Story\nWild"}],
        pair("Story\n", "Wise", "Wild"),
    ),
    "ultrafeedback_binarized": (
        [pair("Q", chat("Q", "A"), chat("Q", "B")) | {"prompt_id": "1", "messages": chat("Q", "A"), "score_chosen": 8}],
        pair(chat("Q")),
    ),
    "kto-mix": ([labelled(chat("Q"), chat("Q", "A")[1:], False)], labelled(chat("Q"), "A", False)),
}


@pytest.mark.parametrize("name", WELL_KNOWN)
def test_the_shapes_of_well_known_data_sets_are_read(folder, read, name):
    records, expected = WELL_KNOWN[name]
    datasets.Dataset.from_list(records).to_parquet(folder / "train-00000-of-00001.parquet")
    assert stored_rows(read()) == [expected]


def test_max_rows_reads_the_start_of_the_named_split(folder, read):
    for split in ("train", "test"):
        start = f"\n\nHuman: {split}\n\nAssistant:"
        rows = [{"chosen": f"{start} A{index}", "rejected": f"{start} B"} for index in range(5)]
        (folder / f"{split}.jsonl.gz").write_bytes(gzip.compress(json_lines(rows).encode()))
    assert stored_rows(read(split="test", max_rows=2)) == [pair(chat("test"), "A0"), pair(chat("test"), "A1")]


def test_a_split_can_be_sliced(folder, read):
    (folder / "train.jsonl").write_text(json_lines([pair(prompt) for prompt in "QRST"]))
    assert [row.prompt for row in read(split="train[1:3]")] == ["R", "S"]


def test_text_in_a_csv_is_not_retyped(folder, read):
    (folder / "train.csv").write_text("prompt,chosen,rejected\n007,NA,1.50\n008,null,2.50\n")
    assert stored_rows(read()) == [pair("007", "NA", "1.50"), pair("008", "null", "2.50")]


@pytest.mark.parametrize("way", ["hub", "saved", "upload"])
def test_a_class_label_is_read_by_its_name(folder, read, tmp_path, way):
    rows = datasets.Dataset.from_list([labelled(label=number) for number in (0, 1, -1)])
    rows = rows.cast_column("label", datasets.ClassLabel(names=["good", "bad"]))
    rows.save_to_disk(folder) if way == "saved" else rows.to_parquet(folder / "train.parquet")
    if way == "upload":
        dataset = ingest(tmp_path, (folder / "train.parquet").read_bytes(), unknown_labels="skip")
    else:
        dataset = read(unknown_labels="skip")
    assert ([row.label for row in dataset], skipped_lines(dataset)) == ([True, False], {"unknown_label": [3]})


def test_a_missing_config_or_split_lists_the_choices(folder, read):
    (folder / "README.md").write_text(TWO_CONFIGS)
    for name in ("one", "two"):
        (folder / f"{name}.jsonl").write_text(json_lines([pair(name)]))
    for config in (None, "three"):
        with pytest.raises(NotFound, match=r"`config`.*'one', 'two'"):
            read(config=config)
    with pytest.raises(NotFound, match=r"no split 'dev'.*'train'"):
        read(config="two", split="dev")
    assert read(config="two")[0].prompt == "two"


def test_a_data_sets_code_is_never_run(folder, read, tmp_path):
    (folder / "set.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(DataError, match="never run"):
        read()
    assert not (tmp_path / "ran").exists()


def test_only_files_inside_an_allowed_folder_are_read(folder, read, tmp_path):
    (tmp_path / "outside.jsonl").write_text(json_lines([pair()]))
    (folder / "README.md").write_text("---\nconfigs:\n- {config_name: default, data_files: ../outside.jsonl}\n---\n")
    with pytest.raises(Forbidden, match="outside itself"):
        read()
    with pytest.raises(Forbidden, match="PREFLOOP_MODEL_DIRS"):
        read(str(tmp_path.parent))


def test_an_empty_or_broken_folder_is_explained(folder, read, tmp_path):
    with pytest.raises(NotFound, match="no data files"):
        read()
    (folder / "train.parquet").write_text("not Parquet")
    with pytest.raises(DataError, match="cannot be read"):
        read()
    assert not (tmp_path / "stored").exists()


def test_an_option_for_files_is_not_silently_ignored(read):
    with pytest.raises(DataError, match="`delimiter` is for uploaded files"):
        read(delimiter=";")


def test_an_unreachable_hub_is_an_outage_and_not_bad_input(read, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    with pytest.raises(Unavailable, match="cannot be reached"):
        read("owner/name")
