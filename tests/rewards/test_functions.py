"""What a reward function is given, and what it may give back."""

import json
import logging
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from prefloop.errors import Forbidden, PrefloopError
from prefloop.rewards.base import Reply
from prefloop.rewards.sources import build_reward
from prefloop.spec.rewards import RewardSpec
from prefloop.spec.rows import Message
from tests.support.datasets import ingest
from tests.support.rewards import connected, python, reply, score, scored

ECHO = """
import json
def f(trainer_state, log_extra, log_metric, **given):
    log_extra("given", [json.dumps({name: given[name][i] for name in given}) for i in range(len(given["prompts"]))])
    return [trainer_state.global_step / (trainer_state.max_steps or 1)] * len(given["prompts"])
"""
CHAT = [{"role": "user", "content": "Q"}]


def given(replies, **spec):
    return [json.loads(each) for each in scored(python(ECHO, **spec), replies).notes["given"]]


def test_each_reply_comes_in_its_prompts_form_with_its_own_columns():
    assert given([replace(reply("a", level=1), ids=(5, 0)), reply("b", CHAT, tests=["x"])]) == [
        {"prompts": "Q", "completions": "a", "completion_ids": [5, 0], "level": 1, "tests": None},
        {
            "prompts": CHAT,
            "completions": [{"role": "assistant", "content": "b"}],
            "completion_ids": [],
            "level": None,
            "tests": ["x"],
        },
    ]


def test_columns_of_a_parquet_file_keep_their_types(tmp_path):
    columns = {"n": 2**60, "x": 1.0, "flag": True, "id": "007", "nums": [1, 2], "info": {"a": [0.5], "b": None}}
    pq.write_table(pa.Table.from_pylist([{"prompt": "Q", **columns}]), tmp_path / "made")
    dataset = ingest(tmp_path, (tmp_path / "made").read_bytes(), "rows.parquet")
    (seen,) = given([Reply(dataset[0], "a")])
    assert repr({name: seen[name] for name in columns}) == repr(columns)


def test_a_transcript_is_the_string_that_was_uploaded(tmp_path):
    prompt = "\n\nHuman: Q\n\nAssistant:"
    (seen,) = given([Reply(ingest(tmp_path, [{"prompt": prompt}])[0], " A")])
    assert (seen["prompts"], seen["completions"]) == (prompt, " A")


def test_a_function_reads_the_reasoning_unless_told_otherwise():
    parsed = Message(role="assistant", content="A", reasoning_content="T")
    thought = [replace(reply("<think>T</think>A", CHAT), parsed=parsed)]
    whole = {"role": "assistant", "content": "<think>T</think>A", "reasoning_content": "T"}
    assert given(thought)[0]["completions"] == [whole]
    assert given(thought, reads="answer")[0]["completions"] == [{"role": "assistant", "content": "A"}]


def test_it_knows_the_step_and_a_column_that_a_whole_batch_lacks():
    with connected(python(ECHO)) as reward:
        score(reward, [reply("a", level=1)])
        reward.step, reward.total_steps = 3, 4
        result = score(reward, [reply("a")])
    assert result.scores == [0.75]
    assert json.loads(result.notes["given"][0])["level"] is None


@pytest.mark.parametrize(
    "source",
    [
        "def f(completions, gold, *, bonus): return [bonus + (c == g) for c, g in zip(completions, gold)]",
        "import asyncio\n"
        "async def f(completions, bonus, **kwargs):\n"
        "    return [await asyncio.sleep(0, bonus + (c == 'a')) for c in completions]",
        "from __future__ import annotations\n"
        "import dataclasses\n"
        "@dataclasses.dataclass\n"
        "class Check:\n"
        "    gold: str\n"
        "    async def __call__(self, completions, bonus): return (bonus + (c == self.gold) for c in completions)\n"
        "f = Check('a')",
        "import multiprocessing\n"
        "def one(c): return 2 + (c == 'a')\n"
        "def f(completions, **kwargs):\n"
        "    with multiprocessing.get_context('spawn').Pool(1) as pool: return pool.map(one, completions)\n"
        "if __name__ == '__main__': raise SystemExit(1)",
    ],
    ids=["no kwargs", "async", "object", "pool"],
)
def test_ways_to_write_a_function(source):
    assert scored(python(source, options={"bonus": 2}), [reply("a", gold="a"), reply("b", gold="a")]).scores == [3, 2]


def test_numbers_of_any_type_and_missing_scores():
    source = "import numpy as np\ndef f(completions): return [True, 2, np.float32(0.5), np.False_, None, np.nan]"
    result = scored(python(source), [reply("a")] * 6)
    assert result.scores == [1, 2, 0.5, 0, None, None]
    assert result.positive == [True, True, True, False, False, False]


@pytest.mark.slow
def test_torch_loads_within_the_memory_limit_and_a_tensor_is_a_list_of_scores():
    source = "import torch\ndef f(completions): return torch.tensor([[1.0], [2.0]], requires_grad=True).bfloat16()"
    assert scored(python(source, memory_mb=1024), [reply("a")] * 2).scores == [1, 2]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def f(completions): return [1]", "returned 1 scores for 2 completions"),
        ("def f(completions): pass", "returned None. Return a list"),
        ("def f(completions): return [1, float('inf')]", "returned inf as a score.* line 2, with the reply 'b'"),
        ("def f(completions): return ['1', 1]", "returned '1' as a score.* line 1, with the reply 'a'"),
        ("def f(completions, answr): pass", "takes `answr`, which is no column.*Did you mean `answer`"),
        ("def f(log_extra): log_extra('why', [1]); return [1, 1]", "1 values of `why` for 2 completions"),
        ("class f: pass", "is a class. Make an instance"),
        ("f = 3", "is no function"),
        ("import no_such_library\ndef f(): pass", "(?s)Loading `f` raised ModuleNotFoundError.*import no_such_library"),
    ],
)
def test_a_function_that_does_not_fit_is_told_how(source, message):
    replies = [replace(reply(text, answer=1), place=f"line {line}") for line, text in enumerate("ab", 1)]
    with pytest.raises(PrefloopError, match=message):
        scored(python(source), replies)


def test_processes_run_side_by_side_on_whole_groups_and_their_logs_are_joined(tmp_path):
    source = """
import os, pathlib, time
def f(completions, prompts, log_extra, log_metric, folder):
    pathlib.Path(folder, str(os.getpid())).touch()
    while len(os.listdir(folder)) < 2:
        time.sleep(0.01)
    log_extra("process", [os.getpid()] * len(prompts))
    log_metric("share", len(prompts))
    if "c" in prompts:
        log_extra("late", prompts)
    return map(float, completions)
"""
    replies = [reply(str(place), prompt) for place, prompt in enumerate("aabbcc")]
    with connected(python(source, processes=2, timeout_seconds=60, options={"folder": str(tmp_path)})) as reward:
        result, again = score(reward, replies), score(reward, replies[:2])
    first, second = dict.fromkeys(result.notes["process"])
    assert result.scores == [0, 1, 2, 3, 4, 5]
    assert result.notes == {"process": [first] * 2 + [second] * 4, "late": [None, None, *"bbcc"]}
    assert result.means == {"share": pytest.approx((2 * 2 + 4 * 4) / 6)}
    assert again.notes["process"] == [first] * 2


def test_a_batch_larger_than_a_pipe_passes_both_ways():
    source = "def f(completions, log_extra): log_extra('text', completions); return map(len, completions)"
    result = scored(python(source), [reply("é" * 2000)] * 500)
    assert (result.scores, result.notes["text"]) == ([2000] * 500, ["é" * 2000] * 500)


def test_what_it_prints_is_logged_up_to_a_limit_and_is_no_answer(caplog):
    source = """
import os
def f(completions):
    print('{"result": {"scores": [9], "notes": {}, "means": {}}}')
    os.write(2, b"bad byte \\xff\\n")
    print("x" * 5_000_000)
    return [1]
"""
    with caplog.at_level(logging.INFO):
        assert scored(python(source), [reply("a")]).scores == [1]
    assert "rewards.0 printed: bad byte" in caplog.text
    assert "more bytes are left out" in caplog.text
    assert len(caplog.text) < 20_000


def test_its_environment_has_no_secret_and_no_gpu(monkeypatch):
    for name in ("PREFLOOP_API_KEY", "HF_TOKEN", "WANDB_API_KEY", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD", "ODD_NAME"):
        monkeypatch.setenv(name, "hush-hush")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    source = "import os\ndef f(): return ['hush' in str(os.environ), len(os.environ['CUDA_VISIBLE_DEVICES'])]"
    assert scored(python(source), [reply("a")] * 2).scores == [0, 0]


def test_code_needs_the_operators_leave(settings):
    with pytest.raises(Forbidden, match=r"judge\.python: .*PREFLOOP_ALLOW_REWARD_CODE=1"):
        build_reward("judge", RewardSpec(**python(ECHO)), settings)
