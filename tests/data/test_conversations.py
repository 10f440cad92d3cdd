"""Tools, tool calls, reasoning and replies of several turns, in each spelling and each shape."""

import csv
import io
import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prefloop.client.uploads import open_data
from prefloop.data.good_replies import good_reply
from prefloop.data.shapes.transcripts import as_written
from prefloop.data.shapes.turns import read_pair
from prefloop.data.unpair import unpair
from prefloop.spec.rows import Message
from tests.support.datasets import chat, ingest, json_lines, labelled, pair, skipped_lines, stored_rows


def function(name, parameter):
    schema = {"type": "object", "properties": {parameter: {"type": "string"}}}
    return {"name": name, "description": f"Looks up the {name}", "parameters": schema}


def tool(name="bus", parameter="stop"):
    return {"type": "function", "function": function(name, parameter)}


def says(content="", **more):
    return {"role": "assistant", "content": content, **more}


def calls(arguments, name="bus", **more):
    return says(tool_calls=[more | {"type": "function", "function": {"name": name, "arguments": arguments}}])


def result(content="9:05", **more):
    return {"role": "tool", "content": content, **more}


ASK, STOP = chat("Q")[0], {"stop": "Mill"}
STEPS = [calls(STOP), result(), says("At five past.")]
EXTRAS = {"tools": [tool()], "chat_template_kwargs": {"enable_thinking": False}}

SPELLINGS = {
    "openai": (
        {
            "messages": [
                ASK | {"name": "Ann"},
                calls('{"stop":"Mill"}', id="c1") | {"content": None, "refusal": None},
                result(tool_call_id="c1", name="bus"),
            ],
            "tools": [tool()],
        },
        [ASK, calls('{"stop":"Mill"}', id="c1"), result(tool_call_id="c1", name="bus")],
    ),
    "openai's functions": (
        {
            "messages": [
                ASK,
                {"role": "assistant", "function_call": {"name": "bus", "arguments": "{}"}},
                {"role": "function", "name": "bus", "content": {"next": "9:05"}},
            ],
            "functions": [function("bus", "stop")],
        },
        [ASK, calls("{}"), result('{"next": "9:05"}', name="bus")],
    ),
    "sharegpt": (
        {
            "conversations": [
                {"from": "human", "value": "Q"},
                {"from": "gpt", "value": "Wait."},
                {
                    "from": "function_call",
                    "value": "<think>Hm</think>" + json.dumps({"name": "bus", "arguments": STOP}),
                },
                {"from": "observation", "value": "9:05"},
            ],
            "tools": json.dumps([function("bus", "stop")]),
        },
        [ASK, calls(STOP) | {"content": "Wait.", "reasoning_content": "Hm"}, result()],
    ),
    "anthropic": (
        {
            "system": [{"type": "text", "text": "S"}],
            "messages": [
                ASK,
                says(
                    [
                        {"type": "thinking", "thinking": "Hm", "signature": "x"},
                        {"type": "tool_use", "id": "c1", "name": "bus", "input": STOP},
                    ]
                ),
                {
                    "role": "user",
                    "content": [
                        {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "9:05"}]},
                        {"type": "text", "value": "Q"},
                    ],
                },
            ],
            "tools": [{"input_schema" if k == "parameters" else k: v for k, v in function("bus", "stop").items()}],
        },
        [*chat("Q", system="S"), calls(STOP, id="c1") | {"reasoning_content": "Hm"}, result(tool_call_id="c1"), ASK],
    ),
    "gemini": (
        {
            "messages": [
                {"role": "user", "parts": [{"text": "Q"}]},
                {"role": "model", "parts": [{"functionCall": {"name": "bus", "args": STOP}}]},
                {"role": "user", "parts": [{"functionResponse": {"name": "bus", "response": {"at": 9}}}]},
            ],
            "tools": [tool()],
        },
        [ASK, calls(STOP), result('{"at": 9}', name="bus")],
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_becomes_the_one_that_templates_take(tmp_path, name):
    record, prompt = SPELLINGS[name]
    assert stored_rows(ingest(tmp_path, [record]), meta=True) == [{"prompt": prompt, "tools": [tool()]}]


@pytest.mark.parametrize("key", ["reasoning_content", "reasoning", "thinking"])
def test_replies_that_differ_only_in_their_reasoning_are_a_pair(tmp_path, key):
    dataset = ingest(tmp_path, [pair("Q", [says("No.", **{key: "7 x 13"})], says("No.", **{key: ""}))])
    assert stored_rows(dataset) == [pair("Q", [says("No.", reasoning_content="7 x 13")], "No.")]
    assert dataset.report.rows_with.model_dump() == {"good_replies": 1, "tools": 0, "tool_calls": 0, "reasoning": 1}


def test_a_judges_reasoning_beside_a_reply_is_not_the_models(tmp_path):
    replies = [{"text": "A", "score": 2, "reasoning": "Right"}, {"text": "B", "score": 1, "reasoning": "Wrong"}]
    assert stored_rows(ingest(tmp_path, [{"prompt": "Q", "replies": replies}])) == [pair()]


AGENT = pair([ASK], STEPS, "B")
SHAPES = {
    "pairs": ([AGENT | EXTRAS], AGENT),
    "whole trajectories": ([{"chosen": [ASK, *STEPS], "rejected": chat("Q", "B")} | EXTRAS], AGENT),
    "openai": (
        [{"input": {"messages": [ASK]} | EXTRAS, "preferred_output": STEPS, "non_preferred_output": [says("B")]}],
        AGENT,
    ),
    "winner": ([{"prompt": [ASK], "reply_a": "B", "reply_b": STEPS, "winner": "b"} | EXTRAS], AGENT),
    "ranked": ([{"prompt": [ASK], "replies": [STEPS, [says("B")]]} | EXTRAS], AGENT),
    "ranked rows": (
        [{"prompt": [ASK], "response": reply, "rank": rank} | EXTRAS for rank, reply in enumerate([STEPS, "B"])]
        + [{"prompt": [ASK], "response": "With no tools", "rank": 2}],
        AGENT,
    ),
    "labels": ([labelled([ASK], STEPS) | EXTRAS], labelled([ASK], STEPS)),
    "prompts": ([{"prompt": [ASK]} | EXTRAS], {"prompt": [ASK]}),
}


@pytest.mark.parametrize("name", SHAPES)
def test_each_shape_keeps_tools_options_and_every_step(tmp_path, name):
    records, expected = SHAPES[name]
    dataset = ingest(tmp_path, records)
    assert stored_rows(dataset, meta=True) == [expected | EXTRAS]
    assert (dataset.report.rows_with.tools, dataset.report.extra_columns) == (1, [])
    assert ingest(tmp_path, dataset.rows_file.read_bytes()).digest == dataset.digest


def test_trajectories_must_part_at_a_turn_of_the_assistants(tmp_path):
    records = [
        {"chosen": [ASK, *STEPS], "rejected": [ASK, *STEPS[:2], says("Never.")]},
        {"chosen": [ASK, *STEPS], "rejected": [ASK, STEPS[0], result("Error"), says("Never.")]},
        {"chosen": [ASK, *STEPS], "rejected": [ASK, *STEPS[:2]]},
    ]
    dataset = ingest(tmp_path, records)
    assert stored_rows(dataset) == [pair([ASK, *STEPS[:2]], "At five past.", "Never.")]
    assert skipped_lines(dataset) == {"different_prompts": [2], "no_reply": [3]}


def test_tools_tell_rows_apart_and_the_ids_of_calls_do_not(tmp_path):
    records = [
        pair(),
        pair() | {"tools": [tool()]},
        pair("Q", "B", "A") | {"tools": [tool("tram")]},
        pair("Q", "B", "A") | {"tools": [tool()]},
        pair("Q", [calls(STOP, id="c1")], [calls(json.dumps(STOP), id="c2")]),
        pair("Q", [calls(STOP, id="c1")]),
        pair("Q", [calls(STOP, id="c2")]),
    ]
    report = ingest(tmp_path, records).report
    assert (report.contradictory.lines, report.identical.lines, report.duplicates.lines) == ([4], [5], [7])


def test_unpairing_keeps_tools_and_judges_a_reply_under_them(tmp_path):
    labels = unpair(ingest(tmp_path, [pair("Q", STEPS, "B") | EXTRAS, pair("Q", "B", STEPS)]), tmp_path / "labels")
    with_tools = [labelled("Q", STEPS) | EXTRAS, labelled("Q", "B", False) | EXTRAS]
    assert stored_rows(labels) == [*with_tools, labelled("Q", "B"), labelled("Q", STEPS, False)]


def test_a_column_that_defines_no_tools_stays_under_meta(tmp_path):
    dataset = ingest(tmp_path, [pair() | {"tools": value} for value in ([], None, "", ["saw"])])
    assert [(row.tools, row.meta["tools"]) for row in dataset] == [
        (None, []),
        (None, None),
        (None, ""),
        (None, ["saw"]),
    ]
    assert "will not see 'tools'" in dataset.report.notes[0]


def test_columns_names_the_tools_or_keeps_them_from_the_model(tmp_path):
    assert ingest(tmp_path, [pair() | {"api": [tool()]}], columns="tools=api")[0].tools == [tool()]
    assert ingest(tmp_path, [pair() | {"tools": [tool()]}], columns="tools=")[0].tools is None


def test_broken_tools_calls_and_options_are_counted(tmp_path):
    records = [
        pair(),
        pair() | {"tools": '[{"name": "bus"'},
        pair("Q", [{"from": "function_call", "value": "bus(Mill)"}]),
        pair() | {"chat_template_kwargs": {"eos_token": "x"}},
    ]
    assert skipped_lines(ingest(tmp_path, records)) == {"invalid_tool": [2, 3], "invalid_template_options": [4]}


def test_a_null_that_was_written_in_json_is_kept(tmp_path):
    optional = tool()
    optional["function"]["parameters"]["properties"]["stop"]["default"] = None
    row = labelled("Q", [calls({"stop": None})]) | {"tools": [optional]}
    assert stored_rows(ingest(tmp_path, [row])) == [row]


MIXED = [
    labelled([ASK, *STEPS[:2]], [calls({"stop": "Quay"})]) | {"tools": [tool()]},
    labelled([ASK], [calls({"city": "Oslo"}, "sky")]) | {"tools": [tool("sky", "city")]},
]


@pytest.mark.parametrize("options", [{}, {"on_mixed_types": "use_json"}])
def test_a_data_set_of_the_datasets_library_is_read_as_it_was_made(tmp_path, options):
    data = pytest.importorskip("datasets").Dataset.from_list(MIXED, **options)
    data.to_parquet(saved := io.BytesIO())
    assert stored_rows(ingest(tmp_path, saved.getvalue(), "rows.parquet")) == MIXED
    with open_data(data) as (name, file):
        assert stored_rows(ingest(tmp_path, file.read(), name)) == MIXED


def test_weights_are_not_passed_over_in_silence(tmp_path):
    log = [ASK, says("Bad", weight=0), ASK, says("Good", weight=1)]
    (note,) = ingest(tmp_path, [{"messages": chat("Q", "A")}, {"messages": log}, {"messages": log}]).report.notes
    assert note.startswith("2 message(s) have `weight: 0`") and "line 2" in note


def test_what_is_scored_keeps_every_field():
    steps = [Message(**turn) for turn in (calls(STOP, id="c1"), result(tool_call_id="c1", name="bus"), says("A"))]
    prompt, spelt = [Message(**ASK), *steps[:2]], steps[1].model_copy(update={"role": "function"})
    assert read_pair([*prompt[:2], spelt], steps) == (prompt, steps)
    assert read_pair("Q", [Message(role="gpt", content="A")]) == ("Q", "A")
    assert read_pair("\n\nHuman: Q\n\nAssistant:", steps) == (prompt[:1], steps)
    assert as_written(prompt[:1], [steps], {"prompt_format": "transcript"}) == (prompt[:1], [steps])


TEXT = st.text('ab {}[]",\\\né', max_size=6).map("x{}".format)
NAMES = st.sampled_from(["stop", "city", "day"])
CALLS = st.builds(calls, st.dictionaries(NAMES, TEXT, min_size=1), NAMES)
ANSWERS = st.builds(says, TEXT) | st.builds(says, TEXT, reasoning_content=TEXT)
BETWEEN = st.tuples(CALLS, st.builds(result, TEXT, name=NAMES)) | st.tuples(ANSWERS, TEXT.map(lambda t: chat(t)[0]))
REPLIES = st.builds(lambda steps, last: [*sum(steps, ()), last], st.lists(BETWEEN, max_size=2), ANSWERS | CALLS)
TOOLS = st.lists(st.builds(tool, NAMES, NAMES), min_size=1, max_size=2)


def as_table(rows):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
    writer.writeheader()
    writer.writerows({name: json.dumps(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def as_parquet(rows):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), saved := io.BytesIO())
    return saved.getvalue()


WRITERS = {"rows.jsonl": json_lines, "rows.json": json.dumps, "rows.csv": as_table, "rows.parquet": as_parquet}
quick = settings(max_examples=20, derandomize=True, deadline=None, database=None)


def stored(reply):
    return reply[0]["content"] if len(reply) == 1 and len(reply[0]) == 2 else reply


@pytest.mark.parametrize("name", WRITERS)
@quick
@given(st.lists(st.tuples(REPLIES, REPLIES, TOOLS), min_size=1, max_size=3), st.booleans())
def test_a_pair_of_trajectories_survives_any_format(tmp_path_factory, name, drawn, whole):
    records, expected = [], []
    for chosen, rejected, tools in drawn:
        rejected = [rejected[0] | {"content": "Worse"}, *rejected[1:]]
        sides = {"chosen": [ASK, *chosen], "rejected": [ASK, *rejected]} if whole else pair([ASK], chosen, rejected)
        records.append(sides | {"tools": tools})
        expected.append(pair([ASK], stored(chosen), stored(rejected)) | {"tools": tools})
    assert stored_rows(ingest(tmp_path_factory.mktemp("rows"), WRITERS[name](records), name)) == expected


@pytest.mark.parametrize("name", WRITERS)
@quick
@given(st.lists(st.tuples(REPLIES, TOOLS), min_size=1, max_size=3))
def test_a_log_is_its_prompt_and_its_good_reply(tmp_path_factory, name, drawn):
    records = [{"messages": [ASK, *turns], "tools": tools} for turns, tools in drawn]
    for row, record in zip(ingest(tmp_path_factory.mktemp("rows"), WRITERS[name](records), name), records, strict=True):
        reply = good_reply(row)
        last = [says(reply)] if isinstance(reply, str) else [turn.model_dump() for turn in reply]
        assert {"messages": [*(turn.model_dump() for turn in row.prompt), *last], "tools": row.tools} == record
