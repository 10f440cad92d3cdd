"""TRL's own code is the oracle, for its ready-made rewards and for how its trainer calls a function."""

import inspect
from dataclasses import replace
from types import SimpleNamespace

import pytest
import trl.rewards

from prefloop.spec.reward_code import TRL_REWARDS, TrlReward
from prefloop.spec.rows import Message
from tests.support.rewards import connected, python, reply, score, scored

TEXTS = [r"<think>Hm.</think>\boxed{\frac{1}{2}}", r"\boxed{0.5}", r"<think>So</think>\boxed{3}", "<think>On and on"]
IDS = [[1, 2, 3], [4] * 9, [1, 2, 1, 2, 1, 2], [7] * 12]
SOLUTIONS = [r"$\frac{1}{2}$", "0.5", "4", "?"]
slow = pytest.mark.slow


def test_the_known_names_and_options_are_trls():
    def described(name):
        found = getattr(trl.rewards, name)
        own = inspect.signature(found).parameters.values()
        options = [each for each in own if each.name not in ("completions", "solution", "log_extra", "kwargs")]
        required = tuple(each.name for each in options if each.default is each.empty)
        function = found(**dict.fromkeys(required, 1)) if name.startswith("get_") else found
        optional = tuple(each.name for each in options if each.name not in required)
        return TrlReward("solution" in inspect.signature(function).parameters, required, optional)

    theirs = [name for name in trl.rewards.__all__ if callable(getattr(trl.rewards, name))]
    assert {name: described(name) for name in theirs} == TRL_REWARDS


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("think_format_reward", {}),
        ("get_repetition_penalty_reward", {"ngram_size": 2}),
        ("get_soft_overlong_punishment", {"max_completion_len": 10, "soft_punish_cache": 5}),
        pytest.param("accuracy_reward", {}, marks=slow),
        pytest.param("reasoning_accuracy_reward", {"reasoning_delimiters": ["Hm."]}, marks=slow),
        pytest.param("get_cosine_scaled_reward", {"max_len": 10}, marks=slow),
    ],
)
def test_a_ready_made_reward_scores_replies_to_string_prompts_as_in_trl(name, options):
    found = getattr(trl.rewards, name)
    function, extra = (found(**options), {}) if name.startswith("get_") else (found, options)
    completions = [[{"role": "assistant", "content": text}] for text in TEXTS]
    expected = function(completions=completions, completion_ids=IDS, solution=SOLUTIONS, **extra)
    golds = [SOLUTIONS[0], 0.5, 4, "?"]
    replies = [replace(reply(t, gold={"is": g}), ids=tuple(i)) for t, i, g in zip(TEXTS, IDS, golds, strict=True)]
    replies[0] = replace(replies[0], parsed=Message(role="assistant", content="0.5", reasoning_content="Hm."))
    column = {"column": "gold.is"} if TRL_REWARDS[name].reads_solution else {}
    assert len(set(expected)) > 1
    assert scored({"trl": name, "options": options, **column}, replies).scores == expected


FINGERPRINT = """
import zlib
def f(trainer_state, log_extra, log_metric, **given):
    seen = repr((trainer_state.global_step, trainer_state.max_steps, sorted(given.items())))
    return [zlib.crc32(seen.encode()) % 2**20, None]
"""


@slow
def test_a_function_gets_what_trls_trainer_gives_it():
    from accelerate import PartialState
    from transformers import TrainerState
    from trl import GRPOTrainer

    module = {}
    exec(FINGERPRINT, module)
    trainer = SimpleNamespace(
        accelerator=PartialState(cpu=True),
        args=SimpleNamespace(report_to=[]),
        state=TrainerState(global_step=2, max_steps=9),
        environments=None,
        reward_funcs=[module["f"]],
        reward_func_names=["f"],
        reward_processing_classes=[None],
        _log_completion_extra=None,
        _log_metric=None,
    )
    prompt = [{"role": "system", "content": "S"}, {"role": "user", "content": "Q"}]
    rows = [{"prompt": prompt, "answer": 4, "info": {"tests": ["a"]}}, {"prompt": prompt, "answer": None, "info": {}}]
    completions = [[{"role": "assistant", "content": text}] for text in "ab"]
    theirs = GRPOTrainer._calculate_rewards(trainer, rows, [prompt] * 2, completions, IDS[:2])
    replies = [replace(reply(text, **row), ids=tuple(ids)) for text, row, ids in zip("ab", rows, IDS, strict=False)]
    with connected(python(FINGERPRINT)) as reward:
        reward.step, reward.total_steps = 2, 9
        assert score(reward, replies).scores == [None if each.isnan() else each.item() for each in theirs]
