"""What a job would refuse is refused before it is queued, and a dry run says what it could not check."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from prefloop.client import Client
from prefloop.errors import PrefloopError
from prefloop_api.submission.preview import SAMPLE_ROWS
from tests.support.api import running_api
from tests.support.checks import LORA, ROWS, checked, post, refusal, spec_of
from tests.support.ppo import LETTERS
from tests.support.tiny import tiny_model
from tests.support.training import attempt


def match(column):
    return {"rule": "match", "column": column}


QUANTISED = {"lora": LORA, "quantization": "4bit"}
FAULTS = [
    ("model.base", "layer_replication", {"base": "replicated"}),
    ("judge.label", "Did you mean `POS`", {"judge": {"model": "classifier", "label": "pos"}}),
    ("judge.label", "NEG, POS", {"kind": "kto", "judge": {"model": "classifier"}}),
    ("rewards.1.label", "no label 'good'", {"rewards": [LETTERS, {"model": "rm", "label": "good"}]}),
    ("label", "Did you mean `POS`", {"kind": "evaluate", "base": "classifier", "label": "pos"}),
    ("rewards.0.column", "Did you mean `answer`", {"rewards": [match("anser")]}),
    ("judge.column", "Did you mean `answer`", {"judge": match("anser")}),
    ("judge.column", "no value in the column 'chosen'", {"kind": "kto", "judge": match("chosen")}),
    ("model.base", "is a reward model", {"base": "rm"}),
    ("model.base", "is a reward model", {"kind": "kto", "base": "openrlhf"}),
    ("model.base", "is a classifier", {"kind": "evaluate", "base": "classifier", "judge": LETTERS}),
    ("model.base", "no trained classification head", {"kind": "evaluate"}),
    ("model.base", "has no model.safetensors", {"kind": "reward_model", "base": "no-weights"}),
    ("model.base", "has no config.json", {"base": "empty"}),
    ("judge", "Add a `judge`", {"kind": "evaluate", "base": "tuned"}),
    ("rewards.0.model", "no trained classification head", {"rewards": [{"model": "lm"}]}),
    ("rewards.0.model", "no trained classification head", {"rewards": [{"model": "sft"}]}),
    ("judge.model", "is a policy", {"judge": {"model": "tuned"}}),
    ("model.quantization", "prefloop models export", {"base": "tuned", "model": QUANTISED}),
    ("model.quantization", "merge_and_unload", {"kind": "reward_model", "base": "sft", "model": QUANTISED}),
    ("model.lora", "not plain LoRA", {"base": "dora", "model": {"lora": LORA}}),
    ("model.train_last_layers", "only 2 layers", {"model": {"train_last_layers": 3}}),
    ("generation.max_new_tokens", "limit of 32", {"data": {"max_length": 32}}),
    ("generation.max_new_tokens", "limit of 128", {"kind": "kto", "generation": {"max_new_tokens": 128}}),
    ("generation.max_new_tokens", "limit of 100", {"base": "tuned", "generation": {"max_new_tokens": 100}}),
    ("generation.max_prompt_length", "limit of 128", {"generation": {"max_prompt_length": 65}}),
    ("data.max_length", "at most 128 tokens", {"base": "sft", "data": {"max_length": 129}}),
    ("ppo.critic", "is an encoder", {"ppo": {"critic": "encoder-rm"}}),
]
NEED_A_TOKENIZER = [
    ("model.base", "is an encoder", {"base": "encoder"}),
    ("model.base", "no tokenizer files", {"base": "no-tokenizer"}),
    ("model.tokenizer", "has no config.json", {"model": {"tokenizer": "empty"}}),
    ("model.format", "never trained on", {"kind": "evaluate", "base": "rm", "model": {"format": "chatml"}}),
    ("ppo.critic", "at most 128 tokens", {"base": "base-llama", "ppo": {"critic": "openrlhf"}}),
]


@pytest.mark.parametrize("fault", FAULTS + NEED_A_TOKENIZER, ids=lambda fault: f"{fault[0]}: {fault[1]}")
def test_what_would_fail_the_job_is_refused_under_its_field(world, fault):
    field, remedy, options = fault
    spec = spec_of(world.rows, **options)
    for dry in (True, False) if fault in FAULTS else (True,):
        param, message = refusal(world.api, spec, dry=dry)
        assert param == field and remedy in message
    job = attempt(world.settings, spec)
    with pytest.raises(PrefloopError) as raised:
        job.run()
    assert remedy in raised.value.message and not job.events("model_loaded")


@pytest.mark.parametrize(
    "options",
    [
        {"rewards": [{"model": name} for name in ("rm", "openrlhf", "value-head")], "judge": match("answer")},
        {"base": "sft", "model": {"lora": LORA}, "judge": {"model": "classifier", "label": "POS"}},
        {"base": "dora", "model": {"train_last_layers": 2}, "generation": {"max_prompt_length": 64}},
        {"base": "value-head", "ppo": {"critic": "rm"}},
        {"kind": "kto", "judge": match("completion")},
        {"kind": "kto", "generation": {"max_new_tokens": 128}, "data": {"eval_fraction": 0}},
        {"kind": "evaluate", "base": "tuned", "judge": LETTERS, "model": {"quantization": "8bit"}},
        {"kind": "evaluate", "base": "openrlhf"},
        {"kind": "evaluate", "base": "kindness", "label": "kind"},
        {"rewards": [{"model": "kindness", "label": "kind"}]},
        {"kind": "reward_model", "base": "classifier", "model": {"lora": {"targets": ["self_attn.q_proj"]}}},
    ],
)
def test_what_the_job_accepts_passes_with_nothing_left_unchecked(world, options):
    spec = spec_of(world.rows, **options)
    warnings, unchecked = checked(world.api, spec)
    assert unchecked == {} and [each for each in warnings if not each.startswith("data.")] == []
    assert post(world.api, spec, dry=False).status_code == 202
    job = attempt(world.settings, spec)
    job.run() if spec["kind"] == "evaluate" else job.objective()
    assert job.events("model_loaded")


def test_a_lora_target_that_no_weight_is_named_after_is_a_warning(world):
    (warning,), _ = checked(world.api, spec_of(world.rows, model={"lora": {"targets": ["q_proj", "vproj"]}}))
    assert warning.startswith("model.lora.targets:") and "Did you mean `v_proj`" in warning


def test_one_row_without_its_answer_is_refused_where_the_job_is_sure_to_meet_it(world):
    api, gap = world.api, world.api.upload([*ROWS, {"prompt": "Other", "chosen": "a", "rejected": "b", "answer": ""}])
    assert "Line 7 of data.train" in refusal(api, spec_of(gap, rewards=[match("answer")]), dry=False)[1]
    (warning,), _ = checked(api, spec_of(gap, judge=match("answer")))
    assert "Line 7 of data.train" in warning
    assert checked(api, spec_of(gap, judge=match("answer"), data={"eval": world.rows}))[0][0].startswith("data.eval")
    repeated = api.upload([*ROWS, ROWS[0] | {"chosen": "Another.", "answer": ""}])
    assert checked(api, spec_of(repeated, rewards=[match("answer")])) == ([], {})


def test_a_judge_that_is_a_reward_is_a_warning_in_the_dry_run_and_in_the_job(world):
    positive, negative = ({"model": "classifier", "label": label} for label in ("POS", "NEG"))
    cases = [
        ([LETTERS, {"model": "rm", "normalize": True}], {"model": "rm@1"}, "rewards.1"),
        ([LETTERS | {"weight": 2}], LETTERS, "rewards.0"),
        ([negative, positive], positive, "rewards.1"),
        ([LETTERS, {"model": "rm", "weight": 0}], {"model": "rm"}, None),
        ([LETTERS], LETTERS | {"pattern": "x"}, None),
        ([{"model": "rm"}], {"model": "encoder-rm"}, None),
    ]
    for rewards, judge, twin in cases:
        spec = spec_of(world.rows, rewards=rewards, judge=judge)
        job = attempt(world.settings, spec)
        job.objective()
        warnings = [event.message for event in job.events("judge_is_reward")]
        assert checked(world.api, spec)[0] == warnings
        assert [each.partition(",")[0] for each in warnings] == [f"judge: It is also {twin}"] * bool(twin)


def test_a_model_that_is_yet_to_be_trained_is_checked_by_its_jobs_spec(api, tmp_path):
    rows, _ = api.upload(), tiny_model(tmp_path / "lm")
    after = [api.submit(name="scorer"), api.submit(name="writer", kind="kto", model={"base": "lm", "lora": LORA})]
    for field, options in {
        "model.base": {"base": "scorer"},
        "rewards.0.model": {"rewards": [{"model": "writer@1"}]},
        "model.quantization": {"base": "writer", "model": QUANTISED},
        "generation.max_new_tokens": {"base": "writer", "data": {"max_length": 64}},
    }.items():
        assert {refusal(api, spec_of(rows, after=after, **options), dry=dry)[0] for dry in (True, False)} == {field}
    _, unchecked = checked(api, spec_of(rows, base="writer", rewards=[{"model": "scorer"}], after=after))
    assert list(unchecked) == ["model.base", "rewards.0.model", "data.train"]
    assert after[1] in unchecked["model.base"] and after[0] in unchecked["rewards.0.model"]
    assert "model.tokenizer" in checked(api, spec_of(rows, model={"tokenizer": "writer@1"}, after=after))[1]


def test_a_dry_run_lists_what_only_the_job_can_find_out(settings, tmp_path):
    tiny_model(tmp_path / "lm")
    with running_api(settings, allowed_reward_urls=["https://rm.example"]) as api:
        spec = spec_of(
            api.upload([{"prompt": f"p{n}", "answer": n} for n in range(SAMPLE_ROWS + 1)]),
            rewards=[match("answer")],
            judge={"url": "https://rm.example"},
            data={"eval": {"hub": "owner/data"}},
            push_to_hub={"repo": "owner/model"},
            ppo={"critic_warmup_steps": 5},
        )
        fields = ["judge.url", "rewards.0.column", "data.train", "data.eval", "ppo.critic_warmup_steps", "push_to_hub"]
        assert list(checked(api, spec)[1]) == fields


def test_a_dry_run_asks_the_hub_and_a_submission_only_its_cache(hub, api, tmp_path):
    hub.add("owner/lm", tiny_model(tmp_path / "a"))
    hub.add("owner/mood", tiny_model(tmp_path / "b", "bert", labels=["NEG", "POS"]))
    rows = api.upload()
    typo = spec_of(rows, base="owner/lm", judge={"model": "owner/mood", "label": "POSS"})
    hub.outages = {"/": 1000}
    assert post(api, typo, dry=False).status_code == 202
    assert hub.outages == {"/": 1000}

    hub.outages = {}
    assert refusal(api, typo, dry=True)[0] == "judge.label"
    for name in ("owner/lm", "owner/nothing", "owner/mood@v9"):
        assert refusal(api, spec_of(rows, base="owner/lm", rewards=[{"model": name}]), dry=True)[0] == "rewards.0.model"
    assert checked(api, typo | {"judge": {"model": "owner/mood@main", "label": "POS"}}) == ([], {})
    assert not list((tmp_path / "hub-cache").rglob("snapshots/*/model.safetensors"))

    hub.outages = {"/": 1000}
    assert refusal(api, typo, dry=False)[0] == "judge.label"
    assert hub.outages == {"/": 1000}


def test_a_hub_that_is_down_refuses_nothing_and_is_waited_for_once(hub, api):
    hub.outages = {"owner/lm": 1000, "owner/rm": 1000}
    warnings, unchecked = checked(api, spec_of(api.upload(), base="owner/lm", rewards=[{"model": "owner/rm"}]))
    assert list(unchecked) == ["model.base", "rewards.0.model", "data.train"]
    assert "the hub answered 503" in unchecked["model.base"] and "no preview" in warnings[0]
    assert hub.outages["owner/rm"] == 1000


def test_the_command_prints_what_was_not_checked_and_the_client_returns_it(world, tmp_path):
    spec = spec_of(world.rows, data={"eval": {"hub": "owner/data"}})
    with Client(world.api.url) as client:
        assert [each.field for each in client.dry_run(spec).unchecked] == ["data.eval"]
    (tmp_path / "spec.json").write_text(json.dumps(spec))
    command = [Path(sys.executable).with_name("prefloop"), "submit", tmp_path / "spec.json", "--dry-run"]
    variables = {"PREFLOOP_URL": world.api.url, "PREFLOOP_HOME": str(tmp_path)}
    run = subprocess.run(command, capture_output=True, text=True, env=variables)
    assert "Not checked: data.eval: A hub data set is read when the job starts." in run.stdout, run.stderr


SUBMIT = """
import sys
from prefloop_api.app import create_app
from prefloop_api.settings import ApiSettings
from starlette.testclient import TestClient

with TestClient(create_app(ApiSettings(home=sys.argv[1], model_dirs=[sys.argv[2]])), "http://127.0.0.1") as http:
    print(http.post("/v1/jobs", content=sys.argv[3]).status_code, {"torch", "transformers"} & set(sys.modules))
"""


def test_a_submission_does_not_wait_for_transformers_to_be_imported(world):
    spec = spec_of(world.rows, base="sft", model={"lora": LORA}, rewards=[{"model": "openrlhf"}], ppo={"critic": "rm"})
    command = [sys.executable, "-c", SUBMIT, world.settings.home, world.settings.model_dirs[0], json.dumps(spec)]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.stdout.strip() == "202 set()", run.stderr
