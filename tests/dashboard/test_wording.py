"""The patterns by which the pages reword the server's messages, held to those messages."""

import ast
import json
import re
from pathlib import Path

import pytest

import prefloop
import prefloop_api
import prefloop_worker
from prefloop.data.intake import ingest_file
from prefloop.errors import DataError
from prefloop.spec.intake import IntakeOptions

pytestmark = pytest.mark.slow

REWORD = """async ([module, texts]) => {
    const idle = [];
    for (const [from, to] of (await import(`/dashboard/static/${module}`)).REWORDINGS) {
        if (!texts.some((text) => text.search(from) >= 0)) idle.push(from.source);
        texts = texts.map((text) => text.replace(from, to));
    }
    return [texts, idle];
}"""


def reword(page, api, module, texts):
    """Each of the module's patterns must find something to reword."""
    page.goto(f"{api.url}/rate")
    reworded, idle = page.evaluate(REWORD, [module, texts])
    assert idle == []
    return reworded


def written_texts(file, number):
    """Its strings. A blank in one is filled with the string of that name, if the file has one, or with `number`."""
    nodes = list(ast.walk(ast.parse(file.read_text())))
    named = {ast.unparse(node.targets[0]): node.value for node in nodes if isinstance(node, ast.Assign)}

    def text(node, depth=0):
        if isinstance(node, ast.FormattedValue):
            value = named.get(ast.unparse(node.value))
            return text(value, 1) if isinstance(value, ast.JoinedStr) and not depth else number
        return "".join(text(each, depth) for each in node.values) if isinstance(node, ast.JoinedStr) else node.value

    parts = {id(part) for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
    texts = [text(node) for node in nodes if isinstance(node, ast.JoinedStr | ast.Constant) and id(node) not in parts]
    return [each for each in texts if isinstance(each, str) and each.endswith(".")]


def test_the_commands_that_a_message_names_become_the_pages_controls(page, api):
    library, *servers = (Path(package.__file__).parent for package in (prefloop, prefloop_api, prefloop_worker))
    command = re.compile(r"`prefloop (jobs|feedback|models (?!export))|--from-step|--step|in a command|See GET")
    files = [file for folder in (library / "jobs", library / "storage", *servers) for file in folder.rglob("*.py")]
    files = [file for file in files if command.search(file.read_text())]
    texts = [text for file in files for number in "07" for text in written_texts(file, number)]
    assert [text for text in reword(page, api, "wording.js", texts) if command.search(text)] == []


def lines(*rows):
    return "".join(json.dumps({"prompt": "Which one?"} | row) + "\n" for row in rows)


ADVISED = [
    ("a.csv", "a,b,c\n1,2,3\n", {}),
    ("a.csv", "prompt,completion,label\nHi,Hello,5\nHi,Go away,1\nSo?,Well,4\nSo?,Hm,3\n", {}),
    ("a.csv", "prompt,completion,label\nHi,Hello,maybe\n", {}),
    ("a.csv", "prompt,response_a,response_b\nHi,Hello,Go\n", {}),
    ("a.csv", "prompt,x\nHi,Hello you\n", {}),
    ("a.csv", "prompt,completion,stars\nHi,Hello you,3\n", {}),
    ("a.csv", 'x,chosen,rejected\n"{""post"": ""Hi you""}",Hello,Go\n', {}),
    ("a.csv", "prompt,context,chosen,rejected\nHi,Some words,Hi you,Hi go\n", {}),
    ("a.csv", "prompt,a,b,pick\nHi,Hello,Go,B\n", {"columns": "chosen=a,rejected=b"}),
    ("a.jsonl", lines({"completions": ["a", "b"], "labels": [True, False]}), {}),
    ("a.jsonl", lines({"replies": ["a", "b"]}), {}),
    ("a.jsonl", lines({"replies": ["a", "b"], "votes": [1, 2]}), {}),
    ("a.jsonl", lines({"replies": ["a", "b"], "best_reply_position": 1}), {}),
    ("a.jsonl", lines({"replies": ["a", "b"], "scores": [1, 2], "votes": [2, 1]}), {}),
    ("a.jsonl", lines({"replies": ["a", "b", "c"], "ranking": [1, 2, 0]}), {}),
    ("a.jsonl", lines({"response_1": "a", "response_2": "b", "preference_strength": -2}), {}),
    ("a.csv", "prompt,response_a,response_b,winner\nHi,Hello,Go,1\nSo?,Well,Hm,0\n", {}),
    ("a.csv", "prompt,chosen,chosen,rejected\nHi,Hello,Hey,Go\n", {}),
]


def test_the_intakes_advice_is_given_in_the_pickers_words(page, api, tmp_path):
    advice = []
    for place, (name, content, options) in enumerate(ADVISED):
        (file := tmp_path / name).write_text(content)
        try:
            advice.append(" ".join(ingest_file(file, tmp_path / str(place), IntakeOptions(**options)).report.notes))
        except DataError as error:
            advice.append(error.message)
    hints = [option["description"] for option in api.http.get("/dashboard/reading").json()["options"].values()]
    reworded = reword(page, api, "uploading/words.js", [*advice, *hints])
    typed = re.compile(r"`columns`|\w=|--\w|\bmap\b")
    assert all(before != after for before, after in zip(advice, reworded, strict=False))
    assert [text for text in reworded if typed.search(text)] == []
    assert "reversed: pick `reply_a` for 'a', pick `reply_b` for 'b', pick `winner` for 'pick'." in reworded[8]
