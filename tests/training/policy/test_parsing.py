"""What a reward reads of a thinking model's reply."""

from functools import partial

import pytest
import torch

from prefloop.modeling.sampling.parsing import reply_parser
from prefloop.modeling.sampling.requests import Sample
from prefloop.rendering.styles import Exchange
from prefloop.rendering.tokens import Tokens
from prefloop.rewards.base import Call, Reply
from prefloop.rewards.remote import RemoteModel
from prefloop.rewards.rules import Rule
from prefloop.spec.rewards import RewardSpec
from prefloop.spec.rows import Message, PromptRow, reply_text
from tests.support.conversations import TOOLS, assistant, policy_spec, template_model, tool_call
from tests.support.ppo import LETTERS, ppo_spec
from tests.support.reward_server import running_reward_server
from tests.support.templates import renderer_of, template_tokenizer
from tests.support.training import pair_rows, train

ROW = PromptRow(prompt="Q", tools=TOOLS)


def parsed(renderer, written, row=ROW):
    """`written` is a message, which the policy writes as its template does, or the text that it samples."""
    if isinstance(written, str):
        (asked,) = renderer.encode_prompts([Exchange(row.prompt, (), row.variables)], limit=9000)
        ids, start = asked.ids + tuple(renderer.tokenizer.encode(written, add_special_tokens=False)), len(asked.ids)
    else:
        (text,) = renderer.encode_turns(Exchange(row.prompt, [[Message(**written)]], row.variables))
        start = text.reply_start
        ids = text.ids[: next(at for at in range(start, len(text.ids)) if text.ids[at] in renderer.stop_ids) + 1]
    sample = Sample(Tokens(ids, start), ids[-1] in renderer.stop_ids, *torch.zeros(3, len(ids) - start))
    return reply_parser(renderer).reply(row, sample)


@pytest.mark.parametrize("name", ["qwen3", "qwen3_5_think", "gptoss", "glm4_7", "nemotron_3_nano", "chatml"])
def test_a_reply_is_parsed_into_what_it_was_written_from(make_renderer, name):
    renderer = make_renderer(spec={"format": name}) if name == "chatml" else renderer_of(template_tokenizer(name))
    reply = parsed(renderer, assistant("It is 4.", "Two and two."))
    assert (reply.words("reasoning"), reply.words("answer").strip()) == ("Two and two.", "It is 4.")
    assert reply.completion("answer") == reply.words("answer")
    assert reply.completion("all")[0].reasoning_content == "Two and two."
    assert parsed(renderer, assistant("It is 4.")).words("answer").strip() == "It is 4."

    (call,) = parsed(renderer, tool_call(reasoning="Look it up.")).completion("answer")
    assert (call.tool_calls[0]["function"], call.reasoning_content) == (tool_call()["tool_calls"][0]["function"], None)


@pytest.mark.parametrize(
    ("name", "written", "reasoning", "answer"),
    [
        ("qwen3", "<think>\nIt may be 4, or", "It may be 4, or", ""),
        ("qwen3_5_think", "It may be 4, or", "It may be 4, or", ""),
        ("olmo3_think", "It may be 4, or", "It may be 4, or", ""),
        ("deepseek_r1_distill", "It may be 4, or", "It may be 4, or", ""),
        ("gptoss", "<|channel|>analysis<|message|>It may be 4, or", "It may be 4, or", ""),
        ("olmo3_think", "Hm.</think>4</s>", "Hm.", "4"),
        ("deepseek_r1_distill", "Hm.\n</think>\n\n4<｜end▁of▁sentence｜>", "Hm.", "4"),
        ("qwen3", "<think>Hm.</think>4</s>", "Hm.", "4"),
        ("qwen3", "<think>Hm.</think><tool_call>{4</tool_call><|im_end|>", "Hm.", "<tool_call>{4</tool_call>"),
        ("qwen3", '<tool_call>{"name": "x"}</tool_call><|im_end|>', "", '<tool_call>{"name": "x"}</tool_call>'),
        ("qwen3", "<tool_call>4</tool_call><|im_end|>", "", "<tool_call>4</tool_call>"),
        ("qwen3", " 4 <|im_end|>", "", " 4 "),
        ("gptoss", "4<|return|>", "", "4"),
        ("smollm2", "<think>Hm.</think>4<|im_end|>", "", "<think>Hm.</think>4"),
    ],
)
def test_unfinished_and_untidy_replies(name, written, reasoning, answer):
    reply = parsed(renderer_of(template_tokenizer(name)), written, PromptRow(prompt="Q"))
    assert (reply.words("reasoning"), reply.words("answer")) == (reasoning, answer)


def test_a_call_is_read_as_gpt_oss_itself_writes_it():
    written = '<|channel|>commentary to=functions.bus_times <|constrain|>json<|message|>{"stop": "Mill"}<|call|>'
    (call,) = parsed(renderer_of(template_tokenizer("gptoss")), written).parsed.tool_calls
    assert call["function"] == {"name": "bus_times", "arguments": {"stop": "Mill"}}


def test_calls_that_a_reward_models_template_refuses_are_scored_as_text(settings):
    scorer = template_model(settings.model_dirs[0] / "scorer", "llama3_1", labels=["score"])
    one = Message(**tool_call())
    two = one.model_copy(update={"tool_calls": one.tool_calls * 2})
    replies = [Reply(ROW, "", one), Reply(ROW, "", two), Reply(ROW, reply_text([two]))]
    with running_reward_server(settings) as settings.reward_url:
        reward = RemoteModel("judge", RewardSpec(model=scorer), settings)
        together, alone = (
            Call(reward, partial(reward.score, replies=each, classify=False)).future.result().scores
            for each in (replies, replies[:1])
        )
    assert together == pytest.approx([alone[0], together[2], together[2]], abs=1e-5) and alone[0] != together[2]


def test_a_rule_reads_the_answer_unless_it_is_told_otherwise():
    reply = parsed(renderer_of(template_tokenizer("qwen3")), assistant("Five.", "Maybe 4."))
    rules = [{}, {"reads": "reasoning"}, {"reads": "all"}, {"pattern": "</think>"}]
    scores = [
        Rule("r", RewardSpec(**{"rule": "regex", "pattern": "4"} | each)).score(None, [reply], classify=False)
        for each in rules
    ]
    assert [each.scores for each in scores] == [[0], [1], [1], [1]]


@pytest.mark.parametrize("name", ["qwen3", "gptoss"])
def test_ppo_tunes_a_thinking_model_against_a_reward_model_of_its_family(settings, name):
    """The policy is first taught to reason, so that its replies hold its template's markup."""
    base = template_model(settings.model_dirs[0] / name, name)
    rows = [{"prompt": f"Film {n}", "completion": [assistant("ok", "hm")]} for n in range(8)]
    schedule = {"max_steps": 70, "learning_rate": 0.01, "schedule": "constant"}
    thinker = train(settings, policy_spec(settings, "sft", base, rows, train=schedule)).publish("thinker")
    spec = policy_spec(settings, "reward_model", base, pair_rows(4))
    del spec["generation"]
    scorer = train(settings, spec).publish("scorer")

    rewards = [
        {"model": scorer},
        {"model": scorer, "reads": "all"},
        {"rule": "regex", "pattern": r"^ok$", "name": "ok"},
    ]
    with running_reward_server(settings) as settings.reward_url:
        generation = {"max_new_tokens": 48, "temperature": 0.3}
        job = train(settings, ppo_spec(settings, model={"base": thinker}, rewards=rewards, generation=generation))
    assert job.curve("train/reward/ok")[1] > 0.5
    assert job.curve("train/reward/scorer")[1] != job.curve("train/reward/scorer-1")[1]
    assert job.events("few_thinking_tokens") and not job.events("reasoning_unfinished")


def test_replies_that_are_cut_inside_their_reasoning_are_a_warning(settings):
    base = template_model(settings.model_dirs[0] / "thinker", "qwen3_5_think")
    job = train(settings, ppo_spec(settings, model={"base": base}, rewards=[LETTERS]))
    assert len(job.events("reasoning_unfinished")) == 1 and job.curve("train/reward")[1] == 0

    quiet = {"base": base, "template_options": {"enable_thinking": False}}
    job = train(settings, ppo_spec(settings, model=quiet, rewards=[LETTERS]))
    assert not job.events("few_thinking_tokens") + job.events("reasoning_unfinished")
    assert job.curve("train/reward")[1] > 0
