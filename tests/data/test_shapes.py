import pytest

from prefloop.errors import DataError
from tests.support.datasets import chat, ingest, labelled, pair, skipped_lines, stored_rows

TALK = ("Hi", "Hello", "Q")
TRANSCRIPT = "\n\nHuman: Hi\n\nAssistant: Hello\n\nHuman: Q\n\nAssistant:"
RANKED = [pair("Q", "A", "B"), pair("Q", "A", "C"), pair("Q", "B", "C")]


def reply(text):
    return [{"role": "assistant", "content": text}]


def sharegpt(*texts):
    return [{"from": ("human", "gpt")[index % 2], "value": text} for index, text in enumerate(texts)]


SHAPES = {
    "strings": (pair(), [pair()]),
    "margin": (pair() | {"margin": "1.5"}, [pair() | {"margin": 1.5}]),
    "empty prompt": (pair("", "So good", "So bad"), [pair("", "So good", "So bad")]),
    "explicit messages": (pair(chat(*TALK), reply("A"), reply("B")), [pair(chat(*TALK))]),
    "implicit messages": ({"chosen": chat(*TALK, "A"), "rejected": chat(*TALK, "B")}, [pair(chat(*TALK))]),
    "prompt repeated in the messages": (
        pair("Q", chat("Q", "A"), chat("Q", "B")) | {"messages": chat("Q", "A"), "score_chosen": 8.0},
        [pair(chat("Q"))],
    ),
    "prompt continued in the messages": (
        pair(chat("Hi", "Hello"), chat("Q", "A"), chat("Q", "B")),
        [pair(chat(*TALK))],
    ),
    "conversation that ends with the chosen reply": (
        {"messages": chat("Q", "A"), "chosen": "A", "rejected": "B"},
        [pair(chat("Q"))],
    ),
    "whole texts": (
        {"chosen": {"id": 1}, "rejected": {"id": 2}, "chosen_prompt": "Story\nWise", "rejected_prompt": "Story\nWild"},
        [pair("Story\n", "Wise", "Wild")],
    ),
    "selected": ({"prompt": "Q", "selected": "A", "rejected": "B"}, [pair()]),
    "close relative": ({"Question": "Q", "Response (Preferred)": "A", "non-preferred answer": "B"}, [pair()]),
    "transcripts": ({"chosen": f"{TRANSCRIPT} A", "rejected": f"{TRANSCRIPT} B"}, [pair(chat(*TALK))]),
    "transcript as the prompt": (pair(TRANSCRIPT, " A", " B"), [pair(chat(*TALK))]),
    "sharegpt": (
        {"conversations": sharegpt(*TALK), "chosen": sharegpt("", "A")[1], "rejected": sharegpt("", "B")[1]},
        [pair(chat(*TALK))],
    ),
    "orca": ({"system": "S", "question": "Q", "chosen": "A", "rejected": "B"}, [pair(chat("Q", system="S"))]),
    "orca without a system prompt": ({"system": "", "question": "Q", "chosen": "A", "rejected": "B"}, [pair()]),
    "openai": (
        {
            "input": {"messages": chat("Q"), "tools": []},
            "preferred_output": reply("A"),
            "non_preferred_output": reply("B"),
        },
        [pair(chat("Q"))],
    ),
    "text parts": (
        pair([{"role": "user", "content": [{"type": "text", "text": "Q"}]}]),
        [pair(chat("Q"))],
    ),
    "alpaca pairs": (
        {"instruction": "Do", "input": "this", "output": ["A", "B"], "history": [["Hi", "Hello"]]},
        [pair(chat("Hi", "Hello", "Do\n\nthis"))],
    ),
    "alpaca labels": ({"instruction": "Q", "input": "", "output": "A", "kto_tag": False}, [labelled(label=False)]),
    "alpaca prompts": ({"instruction": "Do", "input": "this", "output": "A"}, [{"prompt": "Do\n\nthis"}]),
    "replies best first": ({"prompt": "Q", "replies": ["A", "B", "C"]}, RANKED),
    "replies with scores": ({"prompt": "Q", "responses": ["C", "A", "B"], "scores": [-1, 9, 0]}, RANKED),
    "replies with ranks": ({"prompt": "Q", "responses": ["C", "A", "B"], "ranks": [3, 1, 2]}, RANKED),
    "replies that hold their rank": (
        {"prompt": "Q", "answers": [{"answer": text, "rank": rank} for text, rank in (("B", 2), ("C", 3), ("A", 1))]},
        RANKED,
    ),
    "winner by letter": ({"prompt": "Q", "response_a": "B", "response_b": "A", "winner": "Model B"}, [pair()]),
    "winner by number": ({"input": "Q", "output_1": "A", "output_2": "B", "label": 1}, [pair()]),
    "winner counted from zero": (
        {"prompt": "Q", "response_0": "B", "response_1": "A", "better_response_id": 1},
        [pair()],
    ),
    "winner by text": ({"prompt": "Q", "answer1": "Two", "answer2": "One", "chosen": "One"}, [pair("Q", "One", "Two")]),
    "winner by score": ({"prompt": "Q", "reply_a": "B", "reply_b": "A", "score_a": 1, "score_b": 4}, [pair()]),
    "winner and loser by name": (
        {"prompt": "Q", "response_a": "B", "response_b": "A", "model_b": "y", "winner": "y", "loser": "x"},
        [pair()],
    ),
    "arena": (
        {"conversation_a": chat("Q", "A"), "conversation_b": chat("Q", "B"), "model_a": "x", "winner": "model_a"},
        [pair(chat("Q"))],
    ),
    "labels": (labelled(), [labelled()]),
    "labels as messages": (labelled(chat(*TALK), reply("A"), False), [labelled(chat(*TALK), "A", False)]),
    "messages and a label": ({"messages": chat(*TALK, "A"), "label": True}, [labelled(chat(*TALK))]),
    "text and a label": ({"text": "A", "label": 1}, [labelled("")]),
    "label among lookalikes": (labelled(label="sport") | {"thumbs": "up"}, [labelled()]),
    "input and output turns": (
        {"conversation": [{"input": "Hi", "output": "Hello"}, {"input": "Q", "output": "A"}]},
        [{"prompt": chat(*TALK)}],
    ),
    "prompts": ({"prompt": "Q"}, [{"prompt": "Q"}]),
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_shape_is_read_without_options(tmp_path, name):
    record, expected = SHAPES[name]
    dataset = ingest(tmp_path, [record])
    assert stored_rows(dataset) == expected
    assert ingest(tmp_path, dataset.rows_file.read_bytes()).digest == dataset.digest


@pytest.mark.parametrize(
    ("chosen", "rejected", "prompt"),
    [
        ("Paris ", "London", ""),
        ("The sky", "The sky is blue", "The"),
        ("It is blue.", "It is black.", "It is"),
        ("Sure.", "Sure. ", "Sure"),
        ("天空是蓝色的", "天空是绿色的", "天空是"),
    ],
)
def test_prompt_and_reply_rebuild_each_whole_text(tmp_path, chosen, rejected, prompt):
    row = ingest(tmp_path, [{"chosen": chosen, "rejected": rejected}])[0]
    assert (row.prompt, row.prompt + row.chosen, row.prompt + row.rejected) == (prompt, chosen, rejected)


def test_a_transcript_splits_at_its_last_shared_assistant_turn(tmp_path):
    start = f"{TRANSCRIPT} Well\n\nHuman: And?\n\nAssistant:"
    record = {"chosen": f"{start} I do\n\nAssistant: agree", "rejected": f"{start} I don't"}
    expected = pair(chat(*TALK, "Well", "And?"), "I do\n\nAssistant: agree", "I don't")
    assert stored_rows(ingest(tmp_path, [record])) == [expected]


def test_rows_that_cannot_be_trained_on_are_counted_with_their_lines(tmp_path):
    image = [{"role": "user", "content": [{"type": "image_url"}]}]
    records = [
        pair(),
        pair(chosen=" "),
        {"prompt": "Q", "chosen": "A"},
        pair(None),
        pair("Q", chat("Q", "A"), chat("Other", "B")),
        pair("Q", chat("Q"), chat("Q")),
        pair([{"role": "narrator", "content": "Q"}]),
        pair(image),
        pair(chosen="half \ud83d"),
        pair() | {"margin": "wide"},
        7,
    ]
    dataset = ingest(tmp_path, records)
    assert (dataset.report.rows, dataset.report.skipped) == (1, 10)
    assert skipped_lines(dataset) == {
        "empty_reply": [2],
        "missing_value": [3, 4],
        "different_prompts": [5],
        "no_reply": [6],
        "unknown_role": [7],
        "unsupported_content": [8],
        "invalid_text": [9],
        "not_a_number": [10],
        "not_a_record": [11],
    }
    with pytest.raises(DataError, match="Line 2: A reply is empty"):
        ingest(tmp_path, records[:3], bad_rows="error")


def test_a_system_prompt_that_first_appears_late_is_used(tmp_path):
    dataset = ingest(tmp_path, [pair()] * 300 + [pair() | {"system": "S"}])
    assert stored_rows(dataset)[-1] == pair(chat("Q", system="S"))


def test_columns_maps_unknown_and_nested_names(tmp_path):
    record = {"Ask": "Q", "x": {"texts": ["A", "B"]}, "chosen": "ignored"}
    dataset = ingest(tmp_path, [record], columns="prompt=ask,chosen=x.texts.0,rejected=x.texts.1")
    assert stored_rows(dataset) == [pair()]


def test_columns_can_take_a_part_away(tmp_path):
    assert ingest(tmp_path, [labelled(label=0.3)], columns="label=").kind == "prompts"


@pytest.mark.parametrize(
    ("record", "options", "message"),
    [
        ({"x": "A", "y": "B"}, {}, "No known shape.*'x', 'y'"),
        ({"prompt": "Q", "chosen": "A", "rejectd": "B"}, {}, "`rejected` beside 'chosen'"),
        ({"prompt": "Q", "response_a": "A", "response_b": "B"}, {}, "`winner`"),
        (pair(), {"columns": "chosen=nope"}, "No column is named 'nope'"),
        ({"prompt": "Q", "replies": ["A", "B", "C"], "ranking": [2, 0, 1]}, {}, "Line 1.*ranks=ranking"),
    ],
)
def test_columns_that_fit_no_shape_are_named(tmp_path, record, options, message):
    with pytest.raises(DataError, match=message) as refusal:
        ingest(tmp_path, [record], **options)
    assert refusal.value.param == "columns"


def test_unrecognised_replies_beside_a_prompt_are_pointed_out(tmp_path):
    report = ingest(tmp_path, [{"prompt": "Q", "x": "A", "y": "B"}]).report
    assert report.kind == "prompts"
    assert "'x', 'y'" in report.notes[0]


def test_equal_scores_make_no_pair(tmp_path):
    dataset = ingest(tmp_path, [{"prompt": "Q", "replies": ["A", "B", "C", "D"], "scores": [2, 1, 1, None]}])
    assert stored_rows(dataset) == RANKED[:2]
    assert skipped_lines(dataset) == {"tie": [1], "unranked": [1]}


def test_replies_ranked_across_rows_are_paired_by_prompt(tmp_path):
    dataset = ingest(tmp_path, "prompt,response,rank\nQ,C,3\nR,X,1\nQ,A,1\nQ,B,2\n", "rows.csv")
    assert stored_rows(dataset) == RANKED
    assert skipped_lines(dataset) == {"single_reply": [3]}


def test_a_language_filter_counts_what_it_leaves_out(tmp_path):
    dataset = ingest(tmp_path, [pair() | {"lang": lang} for lang in ("en", "pt-BR", "de")], languages="pt,en")
    assert [row.meta for row in dataset] == [{"lang": "en"}, {"lang": "pt-BR"}]
    assert skipped_lines(dataset) == {"other_language": [3]}
    with pytest.raises(DataError, match="needs a column"):
        ingest(tmp_path, [pair()], languages="en")


@pytest.mark.parametrize("reply_column", ["model_answer", "model_response", "generation", "output"])
def test_a_label_goes_with_the_models_reply_and_not_with_the_reference_answer(tmp_path, reply_column):
    row = {"question": "2 + 2?", "answer": "4", reply_column: "5", "correct": False}
    assert stored_rows(ingest(tmp_path, [row])) == [labelled("2 + 2?", "5", False)]


def test_a_user_beside_a_message_is_its_author_and_otherwise_the_prompt(tmp_path):
    feedback = {"response": "A", "thumbs": "up"}
    assert stored_rows(ingest(tmp_path, [{"user": "u17", "message": "Q"} | feedback])) == [labelled()]
    assert stored_rows(ingest(tmp_path, [{"user": "Q"} | feedback])) == [labelled()]


def test_a_winning_text_that_begins_like_a_tie_still_wins(tmp_path):
    row = {"prompt": "Q", "response_a": "B", "response_b": "Tie a knot", "winner": "Tie a knot"}
    assert stored_rows(ingest(tmp_path, [row])) == [pair("Q", "Tie a knot", "B")]
