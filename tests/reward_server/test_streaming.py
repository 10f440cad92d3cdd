"""A reply in pieces is the reply that is decoded and parsed whole."""

import random

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from prefloop.rendering.parsing import ReplyParser
from prefloop.rendering.styles import Exchange
from prefloop.spec.rows import Message
from prefloop_reward_server.chat.streaming import MessageStream, Piece, TextStream
from tests.support.conversations import TOOLS, assistant, tool_call
from tests.support.templates import every_template, renderer_of, template_tokenizer
from tests.support.tiny import tiny_tokenizer

PROMPT = (1, 50, 51)


@pytest.fixture(scope="module")
def renderer():
    return renderer_of(tiny_tokenizer())


def pieces(renderer, ids, stops=(), prompt=PROMPT):
    stream = TextStream(renderer, prompt, stops)
    return [*map(stream.add, ids), stream.end()]


def ids_of(renderer, text):
    return renderer.tokenizer.encode(text, add_special_tokens=False)


def test_a_character_is_given_once_it_is_whole(renderer):
    assert pieces(renderer, ids_of(renderer, "aé🙂")) == ["a", "", "é", "", "", "", "🙂", ""]


def test_any_tokens_join_to_the_whole_text_up_to_its_first_stop(renderer):
    chance = random.Random(0)
    alphabet = ids_of(renderer, "ab é日🙂")
    for _ in range(300):
        ids, stops = chance.choices(alphabet, k=60), chance.choice([(), ("ab a",), ("aab", "é")])
        whole = renderer.decode_reply(PROMPT, ids)
        end = min((whole.index(stop) for stop in stops if stop in whole), default=None)
        assert "".join(pieces(renderer, ids, stops)) == whole[:end]


def test_only_what_may_begin_a_stop_is_held_back(renderer):
    assert pieces(renderer, ids_of(renderer, "aENxEND!"), ["END"]) == ["a", "", "", "ENx", "", "", "", "", ""]
    assert pieces(renderer, ids_of(renderer, "aEN</s>"), ["END"]) == ["a", "", "", "EN", ""]


@pytest.mark.parametrize("text", ["word ", "🙂"])
def test_each_token_is_decoded_a_few_times_even_among_bytes_that_make_no_character(renderer, text, monkeypatch):
    ids, decode, decoded = ids_of(renderer, text)[1:] * 1000, renderer.decode, []
    monkeypatch.setattr(renderer, "decode", lambda some: decoded.append(len(some)) or decode(some))
    assert "".join(pieces(renderer, ids)) == decode(ids)
    assert sum(decoded) < 20 * len(ids)


def test_sentencepiece_keeps_its_spaces_but_the_one_that_starts_a_text():
    backend = Tokenizer(models.WordLevel({"</s>": 0, "<s>": 1, "▁a": 2, "▁b": 3, "c": 4, "▁": 5}, "▁a"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    renderer = renderer_of(PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>"))
    assert "".join(pieces(renderer, [3, 4, 5, 2], prompt=(1, 2))) == " bc  a"
    assert "".join(pieces(renderer, [3, 4, 5, 2], prompt=(1,))) == "bc  a"


def streamed(parser, prompt, ids, tools=None, stops=()):
    """What was given before the last token, and the message."""
    stream = MessageStream(parser, prompt, stops, tools)
    early = stream.add(ids[:-1])
    assert early + stream.add(ids[-1:]) + stream.end() == stream.whole()
    return early, stream.message()


@every_template
def test_a_streamed_message_is_the_one_that_rewards_read(name):
    renderer = renderer_of(template_tokenizer(name))
    parser = ReplyParser(renderer)
    turns = [assistant("It is 4. ", "Two and two."), assistant("It is 4."), tool_call(reasoning="Look it up.")]
    for turn, tools in zip([*turns, *turns[:2]], [TOOLS] * 3 + [None] * 2, strict=True):
        exchange = Exchange("Q", [[Message(**turn)]], {"tools": tools} if tools else {})
        if renderer.unwritten(*exchange) & {"tools", "tool calls"}:
            continue
        text = renderer.encode_turns(exchange)[0]
        prompt, ids = text.ids[: text.reply_start], text.ids[text.reply_start :]
        ids = ids[: next((at + 1 for at, token in enumerate(ids) if token in renderer.stop_ids), None)]
        plain = renderer.decode_reply(prompt, ids)
        whole = parser.parse(prompt, plain, renderer.decode(ids), tools) or Message(role="assistant", content=plain)

        early, message = streamed(parser, prompt, ids, tools)

        assert (message.content.strip(), message.tool_calls) == (whole.content.strip(), whole.tool_calls)
        assert (message.reasoning_content or "") == (whole.reasoning_content or "").strip()
        if not tools:
            assert "It is" in early.content + early.reasoning


@pytest.mark.parametrize(
    ("name", "tools", "written", "reasoning", "content"),
    [
        ("qwen3", None, " 4 <|im_end|>", "", " 4 "),
        ("qwen3", None, "<think>\nIt may be 4, or", "It may be 4, or", ""),
        ("qwen3", None, "<think>\n\n</think>\n\n4 <", "", "4 <"),
        ("qwen3", None, "A <think>x</think> B <|im_end|>", "x", "A B "),
        ("qwen3", None, '<tool_call>{"name": "f", "arguments": {}}</tool_call>', "", None),
        ("qwen3", TOOLS, "<think>Hm.</think>So <tool_call>{4</tool_call>!", "Hm.", "So <tool_call>{4</tool_call>!"),
        ("qwen3", TOOLS, 'Wait.\n<tool_call>{"name": "bus', "", None),
        ("deepseek_r1_distill", None, "It may be 4, or", "It may be 4, or", ""),
        ("deepseek_r1_distill", TOOLS, "It may be 4, or", "It may be 4, or", ""),
        ("gptoss", None, "4<|return|>", "", "4"),
        ("smollm2", None, "<think>Hm.</think>4", "", None),
    ],
)
def test_untidy_and_unfinished_replies_lose_no_text(name, tools, written, reasoning, content):
    renderer = renderer_of(template_tokenizer(name))
    prompt = renderer.encode_prompt("Q", limit=9000).ids
    _, message = streamed(ReplyParser(renderer), prompt, ids_of(renderer, written), tools)
    assert Piece(message.reasoning_content or "", message.content) == Piece(
        reasoning, written if content is None else content
    )
    assert not message.tool_calls
