"""What the gate makes of awkward data, rewards and holders."""

import pytest

from prefloop.checks.exposure import TrainedPrompts
from prefloop.jobs.queue.transitions import submit_job
from prefloop.jobs.queue.warnings import list_warnings
from prefloop.spec.kinds import parse_spec
from prefloop.storage.datasets import StoredDataset
from prefloop.storage.sources import find_published
from tests.support.conversations import tool_call, user
from tests.support.jobs import upload
from tests.support.supervised import run_attempt
from tests.support.tiny import tiny_model
from tests.support.training import pair_rows

RULE = {"rule": "regex", "pattern": "good"}
PROMPTS = [f"Question {number}, about the film: " for number in range(48)]
WORDS_ONLY = "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}"
CALLS = [{"prompt": [user(each)], "chosen": [tool_call()], "rejected": "No."} for each in PROMPTS[:8]]


@pytest.fixture
def sft(store, tmp_path):
    base = str(tiny_model(tmp_path / "base"))

    def run(rows, steps=1, data=(), **fields):
        spec = {"kind": "sft", "name": "bot", "model": {"base": base}, "judge": RULE, "promote": {"alias": "prod"}}
        spec["data"] = {"train": upload(store, rows).id, "eval_fraction": 0.4, **dict(data)}
        spec["train"] = {"batch_size": 8, "learning_rate": 2e-2, "max_steps": steps, "eval_every": steps}
        submit_job(store, parse_spec(spec | {"generation": {"max_new_tokens": 8}} | fields))
        job = run_attempt(store)
        assert job.status == "succeeded", job.error
        return job

    return run


def saying(reply):
    return [{"prompt": prompt, "completion": reply} for prompt in PROMPTS]


def test_held_out_conversations_of_several_turns_are_not_taken_for_trained_ones(store, sft):
    turns = [("assistant", "Yes."), ("user", "And?"), ("assistant", "good")]
    rows = [
        {"messages": [{"role": role, "content": text} for role, text in [("user", each), *turns]]} for each in PROMPTS
    ]
    sft(rows)
    job = sft(rows)
    figures = job.result.promotion.metrics
    assert figures["trained_prompts"] == figures["baseline_trained_prompts"] == 0

    dataset, model = (
        StoredDataset(store.layout.dataset(job.spec["data"]["train"])),
        find_published("bot", store.settings),
    )
    trained = TrainedPrompts.of(model, store.settings)
    assert sum(row in trained for row in dataset) == len(rows) - figures["prompts"]
    dataset.rows_file.write_text("{damaged")
    assert TrainedPrompts.of(model, store.settings).unknown == [job.spec["data"]["train"]]


def test_a_holder_with_a_shorter_limit_still_answers(sft):
    sft(saying("good"), data={"max_length": 48})
    assert sft(saying("good"), generation={"max_new_tokens": 50}).result.promotion.metrics["compared"] > 10


def test_a_reward_that_scores_only_one_side_gives_no_verdict_and_no_zero(store, sft):
    store.settings.allow_reward_code = True
    sft(saying("good"), steps=20)
    sft(saying("bad"), steps=20, name="rude", promote=None)
    source = "def score(prompts, completions, **_):\n    pairs = zip(map(str, prompts), map(str, completions))\n"
    source += "    return [-0.5 if 'good' in reply or '1' in prompt else None for prompt, reply in pairs]"
    rewards = [{"rule": "regex", "pattern": "."}, {"python": {"source": source, "function": "score"}}]
    job = sft(saying("bad"), kind="grpo", model={"base": "rude"}, judge=None, rewards=rewards, train={"max_steps": 1})

    assert not job.result.promotion.moved and "got no verdict" in job.result.promotion.message
    assert "verdicts_missing" in [warning.code for warning in list_warnings(store, job.id)]


@pytest.fixture
def challenge(store, tmp_path, no_plots):
    """Gate a reward model that reads tool calls, against a holder whose template writes none."""
    base, pairs = str(tiny_model(tmp_path / "base")), upload(store, pair_rows()).id

    def run(model, data):
        spec = {"kind": "reward_model", "name": "rm", "model": {"base": base, **model}, "data": data}
        submit_job(store, parse_spec(spec | {"train": {"max_steps": 1}, "promote": {"alias": "prod"}}))
        return run_attempt(store)

    assert run({"template": WORDS_ONLY}, {"train": pairs, "eval": pairs}).result.promotion.moved
    return lambda **data: run({"format": "chatml"}, {"train": pairs} | data)


def test_a_further_set_that_the_holder_cannot_read_is_left_out(store, challenge):
    job = challenge(eval={"usual": upload(store, pair_rows(8)).id, "tools": upload(store, CALLS).id})

    assert job.status == "succeeded" and job.result.promotion.metrics["compared"] == 8
    (warning,) = (each for each in list_warnings(store, job.id) if each.code == "rows_not_compared")
    assert "rm@1 can read no row of `tools`" in warning.message and "chat template" in warning.message


def test_a_source_of_a_mix_that_the_holder_cannot_read_is_left_out(store, challenge):
    job = challenge(train=[upload(store, rows).id for rows in (pair_rows(16, per_prompt=1), CALLS)], eval_fraction=0.5)

    assert job.status == "succeeded" and 0 < job.result.promotion.metrics["compared"] < job.result.metrics["pairs"]
    assert "rows_not_compared" in [warning.code for warning in list_warnings(store, job.id)]


def test_a_holder_that_cannot_read_the_deciding_set_fails_the_job_for_its_template(store, challenge):
    error = challenge(eval=upload(store, CALLS).id).error

    assert "rm@1 can read no row of `eval`" in error.message and "its chat template" in error.message
    assert error.param == "promote" and "max_length" not in error.message and "model.format" not in error.message
