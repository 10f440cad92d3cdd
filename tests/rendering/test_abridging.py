"""A text far beyond the limit is cut as if it had been tokenised whole, which it never is."""

import random
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from tokenizers import trainers

from prefloop.spec.rows import Message
from tests.support.datasets import chat, json_lines, pair
from tests.support.templates import renderer_of, template_tokenizer
from tests.support.tiny import CHAT_TEMPLATE, tiny_model, tiny_tokenizer

LIMIT = 128
_WORDS = [
    "the",
    "a",
    "of",
    "tea",
    "leaves",
    "green",
    "black",
    "water",
    "boil",
    "steep",
    "cup",
    "pot",
    "1984",
    "naïve,",
    "morning.",
    "afternoon\n",
]


def prose(length, seed=0):
    return " ".join(random.Random(seed).choices(_WORDS, k=length // 3))[:length]


TEXTS = {
    "prose": prose(60_001),
    "no spaces": prose(60_001).replace(" ", ""),
    "one letter": "a" * 50_003,
    "digits": "1984" * 9_001,
    "cjk": "".join(random.Random(0).choices("茶水绿红杯壶早晚", k=30_000)),
    "emoji": "".join(random.Random(0).choices("😀🍵👍", k=25_000)),
    "spaces first": " " * 30_000 + prose(40_000),
    "turn tokens": "x</s>" * 6_000,
}


@pytest.fixture(scope="module")
def merges():
    """Tokens of many characters, where the tiny tokenizer has one for each byte."""
    backend = tiny_tokenizer().backend_tokenizer
    alphabet = [token for token in backend.get_vocab() if len(token) == 1]
    trainer = trainers.BpeTrainer(
        vocab_size=600, special_tokens=["<pad>", "<s>", "</s>"], initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator([prose(5000), "a" * 64, " " * 16, TEXTS["cjk"][:99]], trainer)
    return backend.model


def both(tokenizer, monkeypatch):
    """A renderer, and one that leaves nothing out."""
    with monkeypatch.context() as patch:
        patch.setattr("prefloop.rendering.abridging.WHOLE_CHARACTERS", 10**9)
        whole = renderer_of(tokenizer, max_length=LIMIT)
    return renderer_of(tokenizer, max_length=LIMIT), whole


@pytest.fixture(
    params=[None, CHAT_TEMPLATE, CHAT_TEMPLATE.replace(".content", ".content | trim")], ids=["plain", "chat", "trim"]
)
def renderers(request, merges, monkeypatch):
    tokenizer = tiny_tokenizer()
    tokenizer.backend_tokenizer.model, tokenizer.chat_template = merges, request.param
    return both(tokenizer, monkeypatch)


def assert_alike(text, whole, *, within=0.2):
    assert (text.ids, text.reply_start, text.type_ids) == (whole.ids, whole.reply_start, whole.type_ids)
    assert (text.prompt_cut, text.reply_cut) == approx((whole.prompt_cut, whole.reply_cut), rel=within)


@pytest.mark.parametrize("kind", TEXTS)
def test_the_ids_are_those_of_the_whole_text_and_the_counts_are_near(renderers, kind):
    text = TEXTS[kind]
    rendered = [f"<s>[user] {prompt}</s>\n[assistant] {reply}</s>" for prompt, reply in [(text, "A"), ("Q", text)]]
    results = [
        [
            *renderer.encode("Q", [text, "short"]),
            *renderer.encode(text, ["short"]),
            renderer.encode_prompt(text, limit=50),
            renderer.encode_text(text, add_special_tokens=True),
            *renderer.encode(text, [text]),
            *(renderer.encode_text(one, add_special_tokens=True, limit=n) for one in rendered for n in (None, 50)),
        ]
        for renderer in renderers
    ]
    for abridged, whole in zip(*results, strict=True):
        assert_alike(abridged, whole, within=1 if kind == "spaces first" else 0.2)


def test_a_conversation_of_any_shape_keeps_its_last_turns(renderers):
    @settings(max_examples=10, derandomize=True, deadline=None, database=None)
    @given(st.lists(st.sampled_from([0, 5, 300, 25_000]), min_size=1, max_size=4), st.integers(0, 1500), st.booleans())
    def check(last, count, has_system):
        lengths = [20] * count + last
        turns = [Message(role="system", content="Be kind.")] * has_system
        turns += [Message(role=("user", "assistant")[n % 2], content=prose(size, n)) for n, size in enumerate(lengths)]
        assert_alike(*(renderer.encode(turns, ["Yes."])[0] for renderer in renderers), within=0.5)

    check()


def test_an_encoder_cuts_both_texts_of_its_pair_alike(make_renderer, monkeypatch):
    renderer = make_renderer("bert", max_length=LIMIT)
    monkeypatch.setattr("prefloop.rendering.abridging.WHOLE_CHARACTERS", 10**9)
    whole = make_renderer("bert", max_length=LIMIT)
    assert_alike(*(each.encode(TEXTS["prose"], [TEXTS["cjk"]])[0] for each in (renderer, whole)))


@pytest.mark.parametrize("name", ["deepseek_r1_distill", "qwen3", "gemma3"])
def test_what_a_template_drops_is_not_counted_as_cut(name, monkeypatch):
    long = TEXTS["prose"]
    earlier = [("user", "Q"), ("assistant", f"<think>{long}</think>A"), ("user", "R")]
    items = [
        ("Q", [f"<think>{long}</think>Yes.", f"{long}</think>{long[7:]}", " " * 50_000 + "Yes."]),
        ([Message(role=role, content=content) for role, content in earlier], ["Yes."]),
    ]
    abridged, whole = (each.encode_many(items) for each in both(template_tokenizer(name), monkeypatch))
    for text, expected in zip([*abridged[0], *abridged[1]], [*whole[0], *whole[1]], strict=True):
        assert (text.ids, bool(text.cut)) == (expected.ids, bool(expected.cut))


_MEASURE = """
import re, sys
from pathlib import Path
from prefloop.data.intake import ingest_file
from prefloop.rendering.loading import load_renderer
from prefloop.rendering.screening import Screen
from prefloop.settings import Settings
from prefloop.spec.intake import IntakeOptions
from prefloop.storage.sources import folder_source

def megabytes(name):
    return int(re.search(name + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) / 1024

root = Path(sys.argv[1])
renderer = load_renderer(folder_source(root / "model"), Settings(home=root))
for path in sorted(root.glob("*.jsonl")):
    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    dataset = ingest_file(path, root / path.stem, IntakeOptions())
    (row,) = next(Screen(dataset, renderer, long_rows="truncate").batches(enumerate(dataset)))
    text = renderer.encode_text(row.row.chosen, add_special_tokens=False)
    print(path.stem, max(row.texts[0].cut, text.cut), megabytes("VmHWM") - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_five_megabytes_add_under_a_hundred_from_the_upload_to_the_ids(tmp_path):
    tiny_model(tmp_path / "model", chat=True)
    rows = {
        "0-short": pair(),
        "reply": pair(chosen=prose(50_000) * 100),
        "prompt": pair(prompt="a" * 5_000_000),
        "cjk": pair(chosen=TEXTS["cjk"] * 55),
        "emoji": pair(chosen=TEXTS["emoji"] * 50),
        "short-words": pair(chosen="да " * 1_000_000),
        "spaces-first": pair(chosen=" " * 5_000_000 + "x"),
        "turns": pair(prompt=chat(*[prose(250)] * 20_001)),
    }
    for name, row in rows.items():
        (tmp_path / f"{name}.jsonl").write_text(json_lines([row]))
    run = subprocess.run([sys.executable, "-c", _MEASURE, tmp_path], capture_output=True, text=True, check=True)
    _, *lines = map(str.split, run.stdout.splitlines())
    assert len(lines) == len(rows) - 1
    assert all(int(cut) == approx(5_000_000, rel=0.1) and float(added) < 100 for _, cut, added in lines), lines
