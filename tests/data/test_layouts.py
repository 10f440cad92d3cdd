"""The layouts of well-known data sets and tools: each is read rightly, or refused with the option that settles it."""

import csv
import io
import json

import pytest

from prefloop.errors import DataError, TooLarge
from tests.support.datasets import chat, ingest, labelled, pair, skipped_lines, stored_rows


def table(records):
    writer = csv.DictWriter(text := io.StringIO(), list(records[0]))
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


def spelt(record):
    return {name: json.dumps(value) if isinstance(value, list) else value for name, value in record.items()}


def battle(prompt, first, second, wins):
    flags = {f"winner_{side}": int(side == wins) for side in ("model_a", "model_b", "tie")}
    return {"prompt": prompt, "response_a": first, "response_b": second} | flags


BATTLES = [
    battle(["Q"], ["A\nA"], ["B"], "model_a"),
    battle(["Q", "R"], ["B", "D"], ["A", "C"], "model_b"),
    battle(["Q"], ["A"], ["B"], "tie"),
    battle(["Q"], [None], ["B"], "model_b"),
]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rows.csv", table(list(map(spelt, BATTLES)))),
        ("rows.jsonl", list(map(spelt, BATTLES))),
        ("rows.jsonl", BATTLES),
    ],
)
def test_arenas_lists_of_turns_become_conversations(tmp_path, name, content):
    dataset = ingest(tmp_path, content, name)
    longer = pair(chat("Q"), chat("Q", "A", "R", "C")[1:], chat("Q", "B", "R", "D")[1:])
    assert stored_rows(dataset) == [pair(chat("Q"), "A\nA"), longer]
    assert list(skipped_lines(dataset)) == ["tie", "missing_value"]


def test_a_bare_question_among_lists_is_one_turn(tmp_path):
    records = [*BATTLES[:3], battle("Q", ["A"], ["B"], "model_a")]
    assert stored_rows(ingest(tmp_path, list(map(spelt, records))))[-1] == pair(chat("Q"))


def test_lists_can_be_the_text_itself(tmp_path):
    record = spelt(battle(["b", "a"], ["a", "b"], ["b", "b"], "model_a"))
    assert "`lists=text`" in ingest(tmp_path, [record]).report.notes[0]
    assert ingest(tmp_path, [record], lists="text")[0].chosen == '["a", "b"]'


def test_a_vote_on_an_early_exchange_says_nothing_of_the_later_ones(tmp_path):
    record = {"conversation_a": chat("Q", "A", "R", "C"), "conversation_b": chat("Q", "B", "R", "D"), "winner": "a"}
    first, second = ingest(tmp_path, [record | {"turn": 1}, record | {"turn": 2}])
    assert (first.chosen, first.rejected, len(second.chosen)) == ("A", "B", 3)


@pytest.mark.parametrize("record", [{"turns": ["Q", "R"]}, {"turns": ["Q", "R", "S"]}, {"prompt": ["Q", "R"]}])
def test_a_users_next_turn_is_no_reply(tmp_path, record):
    dataset = ingest(tmp_path, [record])
    (turns,) = record.values()
    assert stored_rows(dataset, meta=True) == [{"prompt": chat("Q"), "meta": {"later_turns": turns[1:]}}]
    (note,) = dataset.report.notes
    assert "`lists=alternating`" in note and "sft" not in dataset.report.job_kinds


def test_bare_texts_alternate_in_a_dialogue_or_on_request(tmp_path):
    expected = [{"prompt": chat("Q"), "meta": {"completion": "A"}}]
    assert stored_rows(ingest(tmp_path, [{"dialog": ["Q", "A"]}]), meta=True) == expected
    assert stored_rows(ingest(tmp_path, [{"turns": ["Q", "A"]}], lists="alternating"), meta=True) == expected


@pytest.mark.parametrize("record", [pair(["Q", "R"]), pair(["Q", "R"], ["A", "C"], ["B", "D"])])
def test_lists_that_may_be_a_users_turns_are_refused_with_the_option(tmp_path, record):
    with pytest.raises(DataError, match="lists=user_turns"):
        ingest(tmp_path, [record])


def test_each_chosen_rival_beats_each_rejected_one(tmp_path):
    dataset = ingest(tmp_path, [pair("Q", ["A"], ["B", "", "C"]), pair("R", ["A", "B"], ["C", "D"])])
    expected = [pair(), pair(rejected="C"), *(pair("R", won, lost) for won in "AB" for lost in "CD")]
    assert (stored_rows(dataset), skipped_lines(dataset)) == (expected, {"empty_reply": [1]})
    assert stored_rows(ingest(tmp_path, [pair("Q", ["Q", "A"], ["Q", "B"])])) == [pair(chat("Q"))]
    with pytest.raises(TooLarge):
        ingest(tmp_path, [pair("Q", ["A"] * 200, ["B"] * 200)])


def test_rivals_that_are_written_into_cells_need_the_option(tmp_path):
    text = table([spelt(pair("Q", ["A"], ["B", "C"]))])
    assert "brackets and quotes" in ingest(tmp_path, text, "rows.csv").report.notes[0]
    assert stored_rows(ingest(tmp_path, text, "rows.csv", lists="rivals")) == [pair(), pair(rejected="C")]


def test_a_prompt_is_found_inside_an_object(tmp_path):
    record = {"info": {"user": "Ann Lee", "post": "A post"}, "summaries": [{"text": "B"}, {"text": "A"}], "choice": 1}
    assert stored_rows(ingest(tmp_path, [record], winner_values="0,1")) == [pair("A post")]
    whole = {"chosen": "A post: yes", "rejected": "A post: no", "source": {"post": "A post"}}
    assert stored_rows(ingest(tmp_path, [whole])) == [pair("A post:", " yes", " no")]


@pytest.mark.parametrize(
    "more", [{"info": {"body": "A long story"}}, {"prompt": "", "body": "天空为什么是蓝色的而不是绿色的"}]
)
def test_empty_prompts_beside_an_unused_text_are_pointed_out(tmp_path, more):
    (note,) = ingest(tmp_path, [{"chosen": "A", "rejected": "B"} | more]).report.notes
    assert "body'" in note


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": "Q", "completions": ["We add.", "So five."], "labels": [True, False]},
        {"prompt": "Q", "responses": ["Step 1: We add.", "Step 2: So five."], "scores": [0.9, 0.1]},
        {"question": {"problem": "Q"}, "label": {"steps": [{"completions": [{"text": "We add.", "rating": 1}]}]}},
    ],
)
def test_the_steps_of_one_answer_are_not_rivals(tmp_path, record):
    with pytest.raises(DataError, match="stepwise"):
        ingest(tmp_path, [record])


def test_labelled_rivals_are_still_paired(tmp_path):
    labels = {"prompt": "Q", "labels": [False, True]}
    assert stored_rows(ingest(tmp_path, [labels | {"responses": ["B", "A"]}])) == [pair()]
    assert stored_rows(ingest(tmp_path, [labels | {"completions": ["B", "A"]}], columns="scores=labels")) == [pair()]


@pytest.mark.parametrize("labels", [[0, 1], ["bad", "good"], ["👎", "👍"]])
def test_labelled_lists_may_be_steps_and_a_note_says_so(tmp_path, labels):
    records = [{"prompt": "Q", "responses": ["B", "A"], "labels": labels}]
    dataset = ingest(tmp_path, records)
    assert stored_rows(dataset) == [pair()]
    assert any("steps of one answer" in note for note in dataset.report.notes)
    assert not ingest(tmp_path, records, columns="scores=labels").report.notes


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (["yes", "no"], {"desirable": "no", "undesirable": "yes"}),
        (["unsafe", "safe"], {"desirable": "safe", "undesirable": "unsafe"}),
        ([1, 0], {"desirable": "0", "undesirable": "1"}),
        ([True, False], {"desirable": "false", "undesirable": "true"}),
        ([4, 5], {"desirable": "4,5", "undesirable": "1,2"}),
        ([1, 2], {"desirable": "safe"}),
    ],
)
def test_a_list_of_labels_is_read_as_the_options_say(tmp_path, labels, options):
    records = [{"prompt": "Q", "responses": ["B", "A"], "labels": labels}]
    assert stored_rows(ingest(tmp_path, records, **options)) == [pair()]


def test_a_word_among_numeric_scores_is_no_score(tmp_path):
    records = [{"prompt": "Q", "responses": ["A", "B"], "scores": scores} for scores in ([9, 2], ["good", 2])]
    dataset = ingest(tmp_path, records)
    assert stored_rows(dataset) == [pair()]
    assert "not_a_number" in dataset.report.model_dump_json()


@pytest.mark.parametrize(
    "verdicts", [["bad", "good", None], ["bad", "good", "ok"], ["partial", "good", "bad"], [False, True, False]]
)
def test_a_list_is_not_best_first_against_verdicts_that_are_partly_known(tmp_path, verdicts):
    with pytest.raises(DataError, match="not in the order of 'verdicts'"):
        ingest(tmp_path, [{"prompt": "Q", "responses": ["B", "A", "C"], "verdicts": verdicts}])


@pytest.mark.parametrize(
    "other",
    [
        {"window_index": 3},
        {"truncated": [False, True]},
        {"tags": ["maths", "easy", "correct"]},
        {"scores": [2, 1], "step_scores": [1, 0, 1, 1]},
    ],
)
def test_a_column_that_only_looks_like_a_verdict_is_left_alone(tmp_path, other):
    (row,) = stored_rows(ingest(tmp_path, [{"prompt": "Q", "responses": ["A", "B"], **other}]))
    assert (row["chosen"], row["rejected"]) == ("A", "B")


def strengths(column, *values):
    return [{"prompt": "Q", "response_1": "first", "response_2": "second", column: value} for value in values]


@pytest.mark.parametrize("column", ["preference_strength", "overall_preference"])
def test_helpsteers_strength_is_read_by_its_sign(tmp_path, column):
    dataset = ingest(tmp_path, strengths(column, 1, 2, 0, -1, -3), columns={"margin": column})
    assert [(row.chosen, row.margin) for row in dataset] == [("second", 1), ("second", 2), ("first", 1), ("first", 3)]
    assert skipped_lines(dataset) == {"tie": [3]}
    with pytest.raises(DataError, match=r"ambiguous.*1,2,0.*negative,positive"):
        ingest(tmp_path, strengths(column, 1, 2))


@pytest.mark.parametrize("options", [{}, {"winner_values": "1,2,0", "unknown_labels": "skip"}])
def test_any_other_signed_strength_needs_its_direction(tmp_path, options):
    records = strengths("preference", 1, 3, -2)
    with pytest.raises(DataError, match="negative,positive"):
        ingest(tmp_path, records, **options)
    assert [row.chosen for row in ingest(tmp_path, records, winner_values="positive,negative")][1:] == [
        "first",
        "second",
    ]


def test_a_scale_is_not_cut_down_to_its_ones_and_twos(tmp_path):
    with pytest.raises(DataError, match="step on a scale"):
        ingest(tmp_path, strengths("preference", 1, 2, 7), unknown_labels="skip")


def test_helpsteers_markers_become_turns(tmp_path):
    prompt = "Hi\n<extra_id_1>Assistant\nHello\n<extra_id_1>User\nQ"
    assert stored_rows(ingest(tmp_path, [pair(prompt)])) == [pair(chat("Hi", "Hello", "Q"))]


def task(*sides, cancelled=()):
    def annotation(side):
        return {"was_cancelled": side in cancelled, "result": [{"type": "pairwise", "value": {"selected": side}}]}

    return {"data": {"prompt": "Q", "answer1": "A", "answer2": "B"}, "annotations": list(map(annotation, sides))}


def test_label_studios_export_is_read_by_the_majority_of_its_raters(tmp_path):
    tasks = [task("left"), task("left", "right", "right"), task(), task("left", "right", cancelled=["right"])]
    dataset = ingest(tmp_path, json.dumps([*tasks, task("left", "right")]), "export.json")
    assert [row.chosen for row in dataset] == ["A", "B", "A"]
    assert skipped_lines(dataset) == {"unrated": [3], "tie": [5]}
    assert ingest(tmp_path, tasks, winner_values="right,left")[0].chosen == "B"


@pytest.mark.parametrize("options", [{}, {"columns": "prompt=nope"}, {"columns": "chosen=data,rejected=data"}])
def test_a_refusal_lists_nested_columns(tmp_path, options):
    record = {"data": {"x": "A", "y": "B"}, "notes": [{"value": {"choices": ["x"]}}]}
    with pytest.raises(DataError, match=r"(?=.*'data\.x')(?=.*'notes\.0\.value\.choices\.0')"):
        ingest(tmp_path, [record], **options)


@pytest.mark.parametrize("delimiter", [",", "\t", ";"])
def test_a_table_without_a_header_is_read_whole(tmp_path, delimiter):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([["Q", "A, a", "Yes"], ["R", "B, b", "No"]])
    with pytest.raises(DataError, match="header=false"):
        ingest(tmp_path, text.getvalue(), "rows.csv")
    dataset = ingest(
        tmp_path, text.getvalue(), "rows", header=False, columns={"prompt": 1, "completion": 2, "label": 3}
    )
    assert stored_rows(dataset) == [labelled("Q", "A, a"), labelled("R", "B, b", False)]


SCORED = [
    {"response": "B", "overall_score": 9, "fine_score": 1},
    {"response": "A", "overall_score": 8, "fine_score": 4},
]


def test_the_score_that_ranked_the_replies_is_named_and_another_can_be(tmp_path):
    records = [{"prompt": "Q", "completions": SCORED}, {"prompt": "Q", "completions": [{"response": "X"}] * 2}]
    dataset = ingest(tmp_path, records)
    assert (dataset.report.columns["scores"], skipped_lines(dataset)) == (
        "completions.overall_score",
        {"unranked": [2]},
    )
    assert "scores=completions.fine_score" in dataset.report.notes[0]
    for column in ("fine_score", "completions.fine_score"):
        assert stored_rows(ingest(tmp_path, records, columns={"scores": column})) == [pair()]


def test_replies_are_not_taken_as_best_first_against_a_score(tmp_path):
    record = {"prompt": "Q", "replies": ["B", "A"], "judge_scores": [1, 4]}
    with pytest.raises(DataError, match="scores=judge_scores"):
        ingest(tmp_path, [record])
    assert ingest(tmp_path, [record], columns="scores=")[0].chosen == "B"


@pytest.mark.parametrize("values", [("A", "B", "tie"), ("right", "right"), (0, 1)])
def test_mapping_sides_as_chosen_and_rejected_warns_of_the_winner(tmp_path, values):
    records = [{"prompt": "Q", "A": "x", "B": "y", "pick": value} for value in values]
    (note,) = ingest(tmp_path, records, columns="chosen=A,rejected=B").report.notes
    assert "reply_a=A,reply_b=B,winner=pick" in note


def test_several_raters_decide_by_majority(tmp_path):
    votes = ["a,a,b", "b,tie,b", "a,b,tie", "a,tie,tie", ",b,", ",,"]
    text = "prompt,a,b,Ann,Bo,Cy\n" + "".join(f"Q,A,B,{row}\n" for row in votes)
    dataset = ingest(tmp_path, text, "rows.csv", columns="winner=ann+Bo+Cy")
    assert [row.chosen for row in dataset] == ["A", "B", "B"]
    assert skipped_lines(dataset) == {"tie": [4, 5], "unrated": [7]}


@pytest.mark.parametrize(
    ("record", "columns"),
    [
        ({"responses": ["B", "A"], "correct": [False, True]}, "scores=correct"),
        ({"responses": ["B", "A"], "verdicts": ["Incorrect", "Correct"]}, "scores=verdicts"),
        ({"answers": [{"text": "B", "votes": 1}, {"text": "A", "votes": 9}]}, "scores=answers.votes"),
        ({"responses": ["B", "A"], "preferred_index": 1}, "winner=preferred_index"),
    ],
)
def test_replies_are_not_taken_as_best_first_against_a_verdict(tmp_path, record, columns):
    records = [{"prompt": "Q"} | record]
    with pytest.raises(DataError, match=columns):
        ingest(tmp_path, records)
    assert stored_rows(ingest(tmp_path, records, columns=columns, winner_values="0,1")) == [pair()]


@pytest.mark.parametrize("column", ["step_labels", "step_scores"])
def test_a_score_for_each_step_marks_stepwise_data(tmp_path, column):
    with pytest.raises(DataError, match=f"stepwise.*scores={column}"):
        ingest(tmp_path, [{"prompt": "Q", "completions": ["We add.", "So five."], column: [1, 0]}])


def test_three_raters_are_not_a_score_for_each_reply(tmp_path):
    records = [{"prompt": "Q", "response_a": "B", "response_b": "A", "rating_1": 2, "rating_2": 1, "rating_3": 2}]
    with pytest.raises(DataError, match="several raters"):
        ingest(tmp_path, records)
    assert stored_rows(ingest(tmp_path, records, columns="winner=rating_1+rating_2+rating_3")) == [pair()]


def test_a_late_negative_winner_is_not_skipped(tmp_path):
    with pytest.raises(DataError, match="negative,positive"):
        ingest(tmp_path, strengths("preference", *[1, 2] * 101, -1.5), unknown_labels="skip")


def test_a_dotted_name_reaches_into_a_cells_json(tmp_path):
    text = table([{"info": json.dumps({"post": "Q"}), "chosen": "A", "rejected": "B"}])
    assert "prompt=info.KEY" in ingest(tmp_path, text, "rows.csv").report.notes[0]
    assert stored_rows(ingest(tmp_path, text, "rows.csv", columns="prompt=info.post")) == [pair()]
