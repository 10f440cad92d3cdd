import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from prefloop.errors import ModelError, SpecError
from prefloop.rendering.loading import load_renderer
from prefloop.spec.model import ModelSpec
from prefloop.spec.rows import Message
from prefloop.storage.manifest import Manifest
from prefloop.storage.sources import folder_source
from tests.support.manifests import write_manifest
from tests.support.tiny import tiny_tokenizer

EXCHANGE = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]


def exchange_as_read(renderer):
    return renderer.decode(renderer.encode("Q", ["A"])[0].ids)


def trl_template(name):
    return (Path(importlib.util.find_spec("trl").origin).parent / "chat_templates" / f"{name}.jinja").read_text()


@pytest.mark.parametrize(
    ("name", "ending", "added", "eos"),
    [
        ("chatml", "<s><|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\nA<|im_end|>\n", 2, "<|im_end|>"),
        ("vicuna", "to the user's questions. USER: Q ASSISTANT: A</s>", 0, "</s>"),
        ("openassistant", "<s><|prompter|>Q</s><|assistant|>A</s>", 3, "</s>"),
        ("model", "<s>[user] Q</s>\n[assistant] A</s>\n", 0, "</s>"),
    ],
)
def test_a_saved_tokenizer_gives_the_same_ids_in_stock_transformers(make_renderer, tmp_path, name, ending, added, eos):
    renderer = make_renderer(chat=True, spec={"format": name})
    assert exchange_as_read(renderer).endswith(ending)
    assert renderer.new_token_ids == list(range(259, 259 + added))
    renderer.tokenizer.save_pretrained(tmp_path / "saved")
    stock = AutoTokenizer.from_pretrained(tmp_path / "saved")
    assert stock.apply_chat_template(EXCHANGE)["input_ids"] == list(renderer.encode("Q", ["A"])[0].ids)
    assert stock.eos_token == eos
    assert renderer.stop_ids == {2, stock.eos_token_id}


def test_plain_text_saves_no_template(make_renderer, tmp_path):
    make_renderer(chat=True, spec={"format": "plain"}).tokenizer.save_pretrained(tmp_path / "saved")
    assert AutoTokenizer.from_pretrained(tmp_path / "saved").chat_template is None


def test_only_unknown_added_tokens_are_new(make_renderer):
    renderer = make_renderer(spec={"added_tokens": ["<x>", "</s>", "<x>", "a"]})
    assert renderer.new_token_ids == [259]
    assert renderer.encode("<x>", ["<x>"])[0].ids == (1, 259, 259, 2)


def test_a_separate_tokenizer_brings_its_template_and_its_extra_tokens(make_renderer, model_folder):
    other = tiny_tokenizer(chat=True)
    other.add_tokens(["<y>"])
    renderer = make_renderer(spec={"tokenizer": str(model_folder(tokenizer=other))})
    assert (renderer.text_format.mode, renderer.new_token_ids) == ("chat", [259])


def test_a_separate_tokenizer_needs_no_model_beside_it(make_renderer, tmp_path):
    tiny_tokenizer(chat=True).save_pretrained(tmp_path / "tokenizer")
    assert make_renderer(spec={"tokenizer": str(tmp_path / "tokenizer")}).text_format.mode == "chat"


def test_a_published_adapter_renders_as_it_was_trained(model_folder, settings, tmp_path):
    base, folder = folder_source(model_folder()), tmp_path / "adapter"
    trained = load_renderer(base, settings, ModelSpec(base="x", format="chatml"), max_length=40)
    trained.tokenizer.save_pretrained(folder)
    stored = {"text_format": trained.text_format, "max_length": 40, "dtype": "float32"}
    write_manifest(folder, Manifest(kind="policy", weights="lora", base=base.ref, **stored))
    for spec in (None, ModelSpec(base="x"), ModelSpec(base="x", format="chatml")):
        loaded = load_renderer(folder_source(folder), settings, spec)
        assert loaded.encode("Q" * 50, ["A"]) == trained.encode("Q" * 50, ["A"])
        assert (loaded.stop_ids, loaded.new_token_ids) == (trained.stop_ids, [])
    overridden = load_renderer(folder_source(folder), settings, ModelSpec(base="x", format="plain"), max_length=50)
    assert (overridden.text_format.mode, overridden.max_length) == ("plain", 50)


def test_stop_ids_come_from_the_tokenizer_the_template_and_the_generation_config(model_folder, settings):
    tokenizer = tiny_tokenizer()
    tokenizer.add_special_tokens({"extra_special_tokens": ["<start_of_turn>", "<end_of_turn>"]})
    tokenizer.chat_template = trl_template("gemma")
    folder = model_folder(tokenizer=tokenizer)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [2, 7]}))
    assert load_renderer(folder_source(folder), settings).stop_ids == {2, 7, 260}


@pytest.mark.parametrize(
    "name",
    ["llama3", "llama3_2", "qwen3", "qwen3_training", "gemma3", "phi3", "deepseek_r1_distill", "gptoss", "mistral"],
)
def test_real_templates_give_the_stock_ids_and_a_reply_without_the_prompt(make_renderer, name):
    renderer = make_renderer(spec={"template": trl_template(name)})
    messages = [*EXCHANGE, {"role": "user", "content": "the question"}]
    (text,) = renderer.encode([Message(**message) for message in messages], ["the answer"])
    stock = renderer.tokenizer.apply_chat_template([*messages, {"role": "assistant", "content": "the answer"}])
    assert list(text.ids) == stock["input_ids"]
    assert "the question" in renderer.decode(text.ids[: text.reply_start])
    assert "the answer" in renderer.decode(text.ids[text.reply_start :])


@pytest.mark.parametrize(
    "template",
    [
        "{% for m in messages %}[{{ m.content }}]{% endfor %}{% if add_generation_prompt %}[<think>{% endif %}",
        "{% if add_generation_prompt %}Be brief. {% endif %}{% for m in messages %}[{{ m.content }}]{% endfor %}",
    ],
)
def test_a_generation_prompt_that_is_no_prefix_still_finds_the_reply(make_renderer, template):
    renderer = make_renderer(spec={"template": template})
    (text,) = renderer.encode("Q", ["A"])
    assert (renderer.decode(text.ids), text.reply_start) == ("[Q][A]", 4)


def test_a_template_sees_the_same_date_on_any_day_also_once_saved(make_renderer):
    renderer = make_renderer(spec={"template": trl_template("llama3_2")})
    assert "Today Date: 26 Jul 2024\n" in exchange_as_read(renderer)
    assert renderer.tokenizer.apply_chat_template(EXCHANGE, tokenize=False) == exchange_as_read(renderer)
    indirect = make_renderer(spec={"template": "{% set f = '%Y' %}{{ strftime_now(f) }}{{ messages[-1].content }}"})
    assert exchange_as_read(indirect) == "2024A"


def test_the_fingerprint_follows_vocabulary_template_and_limit(make_renderer):
    variants = [{}, {"max_length": 99}, {"chat": True}, {"bos": False}, {"spec": {"added_tokens": ["<x>"]}}]
    fingerprints = [make_renderer(**options).fingerprint for options in variants]
    assert len(set(fingerprints)) == len(variants)
    assert make_renderer().fingerprint == fingerprints[0]


@pytest.mark.parametrize(
    ("family", "config", "encoder", "in_a_job", "as_it_is"),
    [
        ("llama", {"max_position_embeddings": 4000}, False, 1024, 4000),
        ("gpt2", {"n_positions": 256}, False, 256, 256),
        ("bloom", {}, False, 1024, 4096),
        ("bert", {}, True, 512, 512),
        ("roberta", {"max_position_embeddings": 514, "pad_token_id": 1}, True, 512, 512),
        ("bart", {}, True, 1024, 1024),
        ("t5", {}, True, 1024, 4096),
    ],
)
def test_kind_and_default_limit_follow_the_model(model_folder, settings, family, config, encoder, in_a_job, as_it_is):
    source = folder_source(model_folder(family, config=config))
    renderer = load_renderer(source, settings, ModelSpec(base="x"))
    assert (renderer.is_encoder, renderer.max_length) == (encoder, in_a_job)
    assert load_renderer(source, settings).max_length == as_it_is


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "bert", "max_length": 513}, "Set it to 512 or less"),
        ({"family": "bert", "spec": {"format": "chatml"}}, "is an encoder"),
        ({"spec": {"format": "model"}}, "has no chat template"),
    ],
)
def test_a_combination_that_cannot_work_is_refused(make_renderer, options, message):
    with pytest.raises(SpecError, match=message):
        make_renderer(**options)


@pytest.mark.parametrize("family", ["llama", "gpt2", "bert", "distilbert", "deberta-v2", "t5"])
def test_a_folder_without_a_tokenizer_is_refused(model_folder, settings, family):
    folder = model_folder(family)
    for path in folder.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(ModelError, match=r"model\.tokenizer"):
        load_renderer(folder_source(folder), settings)


def test_rendering_works_where_torch_is_not_installed(model_folder):
    script = (
        "import sys, pathlib; sys.modules['torch'] = None\n"
        "import prefloop_api.submission.dry_run as p, prefloop.storage.sources as s\n"
        "renderer = p.load_renderer(s.folder_source(pathlib.Path(sys.argv[1])), p.Settings())\n"
        "print(renderer.decode(renderer.encode('Q', ['A'])[0].ids), end='')"
    )
    result = subprocess.run([sys.executable, "-c", script, model_folder(chat=True)], capture_output=True, text=True)
    assert result.stdout == "<s>[user] Q</s>\n[assistant] A</s>\n", result.stderr
