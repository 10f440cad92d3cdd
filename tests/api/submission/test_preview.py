import pytest

from prefloop.errors import SpecError
from prefloop.spec.kinds import parse_spec
from prefloop_api.submission.preview import SAMPLE_ROWS, load_start, preview_job
from tests.support.datasets import chat
from tests.support.templates import TEMPLATES

PAIRS = [{"prompt": f"p{i}" * (30 if i == 7 else 1), "chosen": "yes", "rejected": "no"} for i in range(10)]
PPO = {"kind": "ppo", "rewards": [{"model": "rm"}]}


@pytest.fixture
def preview(model_folder, make_dataset, settings):
    def run(rows=PAIRS, held_out=None, *, family="llama", model=None, data=None, **fields):
        datasets = {"data.train": make_dataset(rows)} | ({"data.eval": make_dataset(held_out)} if held_out else {})
        data = {"train": "ds_1", "eval": "ds_2" if held_out else None, "max_length": 32, **(data or {})}
        model = {"base": str(model_folder(family)), **(model or {})}
        spec = parse_spec({"kind": "reward_model", "model": model, "data": data} | fields)
        return preview_job(spec, load_start(spec, settings), datasets, settings)

    return run


def test_a_preview_shows_the_first_rows_and_one_that_is_cut(preview):
    result = preview(model={"format": "openassistant"}, data={"eval": {"hub": "owner/name"}})
    train, hub = result.datasets
    assert (result.format, result.new_tokens) == ("openassistant", ["<|system|>", "<|prompter|>", "<|assistant|>"])
    assert [row.line for row in train.examples] == [1, 2, 8]
    chosen = train.examples[0].texts[0]
    assert (chosen.part, chosen.prompt, chosen.reply) == ("chosen", "<s><|prompter|>p0</s><|assistant|>", "yes</s>")
    assert result.warnings == ["data.train: Of the 10 rows read, 1 will be cut and 0 dropped."]
    assert (hub.field, hub.report) == ("data.eval", None)


def test_figures_from_a_sample_say_so(preview):
    rows = [{"prompt": f"p{i}", "completion": "c", "label": False} for i in range(SAMPLE_ROWS + 1)]
    (train,) = preview(rows, kind="kto").datasets
    assert train.summary.startswith("From a sample of 2,000 of the 2,001 rows")
    assert train.examples[0].texts[0].part == "undesirable"


def test_a_preview_warns_of_a_failure_and_of_shared_prompts(preview):
    failure, overlap = preview(PAIRS, PAIRS[:3], data={"long_rows": "error"}).warnings
    assert "will fail" in failure and "line 8" in failure
    assert overlap.startswith("data.eval: At least 3 of its prompts are also in data.train")


def test_ppo_previews_prompts_with_room_left_for_the_reply(preview):
    (train,) = preview(**PPO, generation={"max_new_tokens": 20, "system_prompt": "S"}).datasets
    assert (train.report.unit, train.report.limit) == ("prompts", 12)
    assert train.examples[0].texts[0].prompt == "<s>S\n\np0"


@pytest.mark.parametrize(
    ("options", "param"),
    [
        ({"generation": {"max_new_tokens": 32}}, "generation.max_new_tokens"),
        ({"generation": {"max_new_tokens": 20, "max_prompt_length": 13}}, "generation.max_prompt_length"),
        ({"family": "bert"}, "model.base"),
    ],
)
def test_generation_that_cannot_work_is_refused(preview, options, param):
    with pytest.raises(SpecError) as caught:
        preview(**PPO, **options)
    assert caught.value.param == param


def test_sft_shows_the_tokens_that_count(preview):
    rows = [{"messages": chat("Q1", "A1", "Q2", "A2")}, {"messages": chat("Q")}]
    result = preview(rows, kind="sft", model={"format": "chatml"}, data={"max_length": 99, "eval_fraction": 0})
    (text,) = result.datasets[0].examples[0].texts
    assert [(each.text, each.counts) for each in text.stretches] == [
        ("A1<|im_end|>\n", True),
        ("<|im_start|>user\nQ2<|im_end|>\n<|im_start|>assistant\n", False),
        ("A2<|im_end|>\n", True),
    ]
    assert text.prompt == "<s><|im_start|>user\nQ1<|im_end|>\n<|im_start|>assistant\n"
    assert "1 left out for having no reply" in result.datasets[0].summary
    assert result.datasets[0].report.counted_tokens == 8


def test_a_thinking_model_with_few_new_tokens_is_a_warning(preview):
    def warnings(new_tokens=8, **options):
        model = {"template": TEMPLATES["qwen3"], "template_options": options}
        sections = {"generation": {"max_new_tokens": new_tokens}, "data": {"max_length": 999, "eval_fraction": 0}}
        return preview(model=model, **sections, **PPO).warnings

    assert "has it reason before it answers" in warnings()[0]
    assert not warnings(512) and not warnings(enable_thinking=False)
