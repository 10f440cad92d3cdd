"""Each example is run as written: a folder under PREFLOOP_MODEL_DIRS stands in for the hub id of its name."""

import json
import math
import runpy
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from prefloop.client.specs import read_spec, with_dataset_ids
from prefloop.data.intake import ingest_file
from prefloop.spec.intake import IntakeOptions
from prefloop.spec.kinds import parse_spec
from prefloop.storage.layout import Layout
from prefloop.storage.manifest import read_manifest
from tests.support.conversations import TOOLS, agent_log, template_model
from tests.support.reward_server import running_reward_server
from tests.support.tiny import tiny_model
from tests.support.training import train

EXAMPLES = Path(__file__).parents[2] / "examples"
NAMES = sorted(str(path.relative_to(EXAMPLES)) for path in EXAMPLES.rglob("*") if path.suffix in (".yaml", ".json"))


def hacker_news(split, count):
    def comment(text):
        return {"id": len(text), "by": "someone", "text": text}

    return [
        {
            "chosen": comment("A wise word."),
            "rejected": comment("First!"),
            "chosen_prompt": f"title: {split} story {index}\ncomment: A wise word.",
            "rejected_prompt": f"title: {split} story {index}\ncomment: First!",
        }
        for index in range(count)
    ]


def transcripts(split, count, question="Why?"):
    starts = [
        f"\n\nHuman: Hi {split} {index}\n\nAssistant: Hi\n\nHuman: {question}\n\nAssistant:" for index in range(count)
    ]
    return [{"chosen": f"{start} Because.", "rejected": f"{start} No."} for start in starts]


def ultrafeedback(split, count):
    def row(prompt):
        chosen, rejected = (
            [{"content": prompt, "role": "user"}, {"content": reply, "role": "assistant"}] for reply in ("Yes.", "Eh.")
        )
        replies = {"chosen": chosen, "rejected": rejected, "messages": chosen}
        return {"prompt": prompt, "prompt_id": prompt, **replies, "score_chosen": 8.0, "score_rejected": 3.5}

    return [row(f"Is {split} {index} even?") for index in range(count)]


def reward_bench():
    models = {"chosen_model": "large", "rejected_model": "small"}
    return [
        {"prompt": f"{index} + 1?", "chosen": f"{index + 1}", "rejected": "0", **models, "subset": subset, "id": index}
        for index, subset in enumerate(["math-prm", "math-prm", "hep-go"])
    ]


def pure_dove(questions):
    return [
        {"source": "Dove", "conversation": [{"input": question, "output": "It depends."}]} for question in questions
    ]


def oasst1(split, count):
    def message(tree, text, role, rank):
        root = f"{split}-{tree}"
        ids = (
            {"message_id": root, "parent_id": None}
            if rank is None
            else {"message_id": f"{root}-{rank}", "parent_id": root}
        )
        fields = {"text": text, "role": role, "lang": "en", "review_result": True, "deleted": False, "rank": rank}
        return ids | fields | {"message_tree_id": root, "tree_state": "ready_for_export"}

    return [
        message(tree, *turn)
        for tree in range(count)
        for turn in [(f"{split} {tree}?", "prompter", None), ("No.", "assistant", 1), ("Gladly.", "assistant", 0)]
    ]


@pytest.fixture
def hub_data(tmp_path):
    def put(name, **splits):
        folder = tmp_path / name
        (folder / "data").mkdir(parents=True)
        for split, rows in splits.items():
            pq.write_table(pa.Table.from_pylist(rows), folder / "data" / f"{split}-00000-of-00001.parquet")

    return put


@pytest.fixture
def hub_model(tmp_path):
    return lambda name, family, **options: tiny_model(tmp_path / name, family, **options)


def run(settings, name, **sections):
    """Each keyword adds to the section of its name."""

    def upload(local):
        dataset_id = f"ds_{uuid.uuid4().hex}"
        ingest_file(local.data, Layout(settings.artifact_dir).dataset(dataset_id), IntakeOptions(**local.options))
        return dataset_id

    spec = with_dataset_ids(*read_spec(EXAMPLES / name), upload)
    return train(settings, spec | {section: spec.get(section, {}) | more for section, more in sections.items()})


def prepared(job, field="data.train"):
    return next(event.data for event in job.events("data_prepared") if event.data["field"] == field)


@pytest.mark.parametrize("name", NAMES)
def test_each_example_parses_is_listed_and_is_run_below(name):
    parse_spec(with_dataset_ids(*read_spec(EXAMPLES / name), lambda local: "ds_0"))
    assert f"]({name})" in (EXAMPLES / "README.md").read_text()
    assert f'"{name}"' in Path(__file__).read_text()


def test_the_llama_3_reward_model(settings, hub_model, hub_data):
    hub_model("meta-llama/Llama-3.1-8B", "llama", max_position_embeddings=8192)
    hub_data("OpenPipe/best-hn-comment-pairs-v1", train=hacker_news("a", 20), validation=hacker_news("b", 3))
    job = run(settings, "reward-model-llama-3.1-8b.yaml")

    manifest = read_manifest(job.model())
    assert (manifest.weights, manifest.dtype, manifest.max_length) == ("lora", "bfloat16", 4096)
    assert (job.result["steps"], job.result["pairs"], job.result["length_baseline"]) == (2, 3, 1)
    assert 0 < job.curve("train/learning_rate")[2] <= 5e-5 * 2 / 100 * 1.001
    assert job.table("samples-eval-step-2")[0]["prompt"].startswith("title: b story")


def test_the_llama_2_reward_model(settings, hub_model, hub_data):
    hub_model("meta-llama/Llama-2-7b-hf", "llama")
    rows = transcripts("a", 4) + transcripts("long", 2, "Why? " * 120)
    hub_data("Anthropic/hh-rlhf", train=rows, test=transcripts("b", 3))
    job = run(settings, "reward-model-llama-2.json")

    assert (prepared(job)["kept"], prepared(job)["dropped"]) == (4, 2)
    adapted = {name.split(".lora_")[0].rpartition(".")[2] for name in job.weights() if ".lora_" in name}
    assert adapted == {"q_proj", "v_proj"}


def test_the_reward_model_with_frozen_layers(settings, hub_model, hub_data):
    hub_model("Qwen/Qwen2.5-1.5B", "qwen2", num_hidden_layers=9, max_position_embeddings=2048)
    splits = {"train_prefs": ultrafeedback("a", 6), "test_prefs": ultrafeedback("b", 3)}
    hub_data("HuggingFaceH4/ultrafeedback_binarized", **splits)
    hub_data("Anthropic/hh-rlhf", train=transcripts("a", 1), test=transcripts("b", 2))
    job = run(settings, "reward-model-frozen-layers.yaml", train={"batch_size": 1})

    manifest = read_manifest(job.model())
    assert manifest.weights == "full" and "ASSISTANT:" in manifest.text_format.template
    layers = {int(name.split("layers.")[1].split(".")[0]) for name in job.weights() if "layers." in name}
    assert layers == set(range(1, 9))
    assert 1e-6 <= job.curve("train/learning_rate")[6] < 2e-6
    assert (job.result["ultrafeedback/pairs"], job.result["helpful-harmless/pairs"]) == (3, 2)
    saved = {artifact.name for artifact in job.of("artifact")}
    assert {"calibration-ultrafeedback-step-6.png", "calibration-helpful-harmless-step-6.png"} <= saved


@pytest.mark.slow
def test_ppo_on_pure_dove(settings, hub_model, hub_data):
    hub_model("meta-llama/Llama-3.1-8B-Instruct", "llama", chat=True)
    hub_model(
        "Skywork/Skywork-Reward-V2-Qwen3-0.6B", "qwen3", chat=True, labels=["score"], max_position_embeddings=4096
    )
    hub_data("LDJnr/Pure-Dove", train=pure_dove([*(f"What is {index}?" for index in range(9)), "Well? " * 30]))
    with running_reward_server(settings) as settings.reward_url:
        job = run(settings, "ppo-pure-dove.yaml", train={"batch_size": 2, "max_steps": 2})

    assert (prepared(job)["kept"], prepared(job)["dropped"]) == (9, 1)
    assert {"reward/quality", "reward/length"} <= job.result.keys()
    coefficients = job.curve("train/kl_coef")
    assert coefficients[2] < coefficients[1] <= 0.2
    assert max(job.curve("train/reply_length").values()) > 64


def test_grpo_on_gsm8k(settings, tmp_path, hub_model, hub_data):
    hub_model("Qwen/Qwen2.5-1.5B-Instruct", "qwen2", chat=True)
    rows = [{"question": f"What is {n} + 1?", "answer": f"It is <<{n}+1={n + 1}>>.\n#### {n + 1}"} for n in range(6)]
    hub_data("openai/gsm8k", train=rows[:4], test=rows[4:])
    files = [{"split": split, "path": f"data/{split}-*"} for split in ("train", "test")]
    card = json.dumps({"configs": [{"config_name": "main", "data_files": files}]})
    (tmp_path / "openai/gsm8k/README.md").write_text(f"---\n{card}\n---\n")
    short = {"train": {"batch_size": 2, "max_steps": 1}, "generation": {"max_new_tokens": 4}}
    job = run(settings, "grpo-gsm8k.yaml", **short)

    assert job.curve("train/reward/math/missing_share") == {1: 0}
    assert {"pass_at_1", "pass_at_k_high", "reward/length"} <= job.result.keys()


def test_grpo_on_orders(settings, hub_model):
    settings.allow_reward_code = True
    hub_model("HuggingFaceTB/SmolLM2-135M-Instruct", "llama", chat=True)
    job = run(settings, "orders/grpo.yaml", train={"batch_size": 2, "max_steps": 1}, evaluation={"max_prompts": 2})
    assert job.curve("train/reward/order_as_json/missing_share") == {1: 0} and job.result["pass_at_1"] == 0

    order = json.loads((EXAMPLES / "orders/orders.jsonl").read_text().partition("\n")[0])["order"]
    replies = [json.dumps(order, indent=1), json.dumps(order | {"count": 0}), "{}", f"Here: {json.dumps(order)}", "7"]
    scores = runpy.run_path(EXAMPLES / "orders/check.py")["order_as_json"](replies, [order] * 5)
    assert scores[0] == 1 > scores[1] > scores[2] > scores[3] == scores[4] == 0


def test_kto_on_open_assistant(settings, hub_model, hub_data):
    hub_model("mistralai/Mistral-7B-v0.1", "mistral", max_position_embeddings=2048)
    hub_data("OpenAssistant/oasst1", train=oasst1("train", 6), validation=oasst1("validation", 2))
    job = run(settings, "kto-mistral-7b.yaml")

    assert (prepared(job)["kept"], job.result["steps"]) == (12, 2)
    assert job.curve("train/loss")[1] == pytest.approx(0.5, abs=1e-4)
    assert "<|im_start|>" in read_manifest(job.model()).text_format.template
    assert any("down_proj.lora_" in name for name in job.weights())
    assert job.task.spec.push_to_hub.private


def test_sft_on_chat_logs_with_tools(settings, tmp_path, hub_data):
    template_model(tmp_path / "Qwen/Qwen3-8B", "qwen3")
    logs = [{"messages": agent_log(f"Bus {index}?"), "tools": json.dumps(TOOLS)} for index in range(3)]
    hub_data("your-account/support-logs", train=logs)
    hub_data("OpenAssistant/oasst1", train=oasst1("train", 2), validation=oasst1("validation", 2))
    job = run(settings, "sft-qwen3-8b.yaml", train={"max_steps": 1})

    assert [prepared(job, f"data.train.mix.{index}")["kept"] for index in (0, 1)] == [3, 2]
    assert not prepared(job, "data.train.mix.0")["unwritten"] and 0 < job.result["loss"] < 10


def test_dpo_on_ultrafeedback(settings, hub_model, hub_data):
    hub_model("meta-llama/Llama-3.1-8B-Instruct", "llama", chat=True, max_position_embeddings=2048)
    splits = {"train_prefs": ultrafeedback("a", 6), "test_prefs": ultrafeedback("b", 3)}
    hub_data("HuggingFaceH4/ultrafeedback_binarized", **splits)
    job = run(settings, "dpo-llama-3.1-8b.yaml", generation={"max_new_tokens": 4})

    first = {name: job.curve(f"train/{name}")[1] for name in ("loss", "sft_loss")}
    assert first["loss"] == pytest.approx(math.log(2) + 0.1 * first["sft_loss"], abs=1e-4)


def test_evaluating_on_reward_bench(settings, hub_model, hub_data):
    hub_model(
        "Skywork/Skywork-Reward-V2-Qwen3-0.6B", "qwen3", chat=True, labels=["score"], max_position_embeddings=4096
    )
    hub_data("allenai/reward-bench", raw=reward_bench()[:1], filtered=reward_bench())
    hub_data("HuggingFaceH4/ultrafeedback_binarized", test_prefs=ultrafeedback("b", 2))
    job = run(settings, "evaluate-reward-bench.yaml")

    subsets = job.table("subsets-reward-bench-step-0")
    assert [(row["subset"], row["pairs"]) for row in subsets] == [("math-prm", 2), ("hep-go", 1)]
    assert job.result["ultrafeedback/pairs"] == 2


def test_the_minimal_examples_build_on_each_other(settings, hub_model):
    hub_model("sentence-transformers/all-MiniLM-L6-v2", "bert")
    hub_model("distilbert/distilgpt2", "gpt2")
    hub_model("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "bert", labels=["NEGATIVE", "POSITIVE"])
    short = {"train": {"max_steps": 1, "batch_size": 4}, "evaluation": {"max_rows": 4}}

    run(settings, "minimal/reward-model.yaml", **short).publish("film-rm")
    run(settings, "minimal/sft.yaml", **short).publish("film-sft")
    for name in ("minimal/dpo.yaml", "minimal/kto.yaml"):
        assert math.isfinite(run(settings, name, **short).result["train_loss"])
    with running_reward_server(settings) as settings.reward_url:
        ppo = run(settings, "minimal/ppo.yaml", **short)
        ppo.publish("film-ppo")
        assert "pass_at_k" in run(settings, "minimal/grpo.yaml", **short).result
        evaluation = run(settings, "minimal/evaluate.yaml", evaluation=short["evaluation"])
    assert ppo.events("reward_pinned")[0].data["model"] == "film-rm@1"
    assert {"judge", "start_judge", "judge_win_rate", "judge_positive_share"} <= evaluation.result.keys()
