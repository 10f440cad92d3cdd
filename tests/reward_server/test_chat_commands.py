"""`prefloop chat` and `prefloop generate --file`, against a real server."""

import csv
import io
import json
import os
import pty
import signal
import subprocess
import sys

import pytest
from pytest import approx

from prefloop.cli.main import main
from prefloop.terminal import plain
from tests.support.conversations import TOOLS, assistant, user
from tests.support.datasets import json_lines
from tests.support.dictation import dictating
from tests.support.servers import wait_until

GREEDY = ("--temperature", "0", "--max-new-tokens", "8")


@pytest.fixture
def run(chat_server, tmp_path, monkeypatch, capsys):
    """Gives a command's exit status, stdout and stderr."""
    monkeypatch.setenv("PREFLOOP_REWARD_URL", chat_server.url)
    monkeypatch.setenv("PREFLOOP_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)

    def run(*arguments, stdin=""):
        monkeypatch.setattr(
            "sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode(errors="surrogateescape")), encoding="utf-8")
        )
        with pytest.raises(SystemExit) as ended:
            main(arguments)
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def generate(run, tmp_path):
    def generate(content, *flags, name="prompts.jsonl", model="bot"):
        text = content if isinstance(content, str) else json_lines(content)
        (tmp_path / name).write_text(text, encoding="utf-8")
        status, out, err = run("generate", model, "--file", name, *flags)
        return status, [json.loads(line) for line in out.split("\n") if line], err

    return generate


def greedy(server, messages):
    answer = server.answer("/v1/chat/completions", model="bot", messages=messages, temperature=0, max_tokens=8)
    return answer["choices"][0]["message"]["content"]


def test_each_piped_line_continues_the_conversation(run, chat_server):
    opening = [{"role": "system", "content": "S"}, user("Hi")]
    first = greedy(chat_server, opening)
    second = greedy(chat_server, [*opening, assistant(first), user("More")])
    assert second != greedy(chat_server, [opening[0], user("More")])
    status, out, _ = run("chat", "bot", "--system", "S", *GREEDY, stdin="Hi\r\n\nMore")
    assert (status, out) == (0, plain(f"{first}\n{second}\n"))


def test_a_reply_cannot_drive_the_terminal_and_its_reasoning_goes_to_stderr(run, chat_server):
    with dictating(chat_server.policy("thinker").network, "<think>\x1b[2JHm</think>[red]\x1b]0;x\x07\rok<|im_end|>"):
        status, out, err = run("chat", "thinker", stdin="Hi")
    assert (status, out, err.strip()) == (0, "[red]\\x1b]0;x\\x07\\rok\n", "\\x1b[2JHm")


def test_a_piped_chat_ends_at_its_first_error(run):
    status, _, err = run("chat", "bot", stdin="a" * 300 + "\nHi\n")
    assert status == 1 and "takes 256" in err
    assert "Line 1 is not UTF-8" in run("chat", "bot", stdin="caf\udce9")[2]
    assert all("No policy is published" in run("chat", name)[2] for name in ("nobody", "acme/on-the-hub"))


@pytest.mark.slow
def test_at_a_terminal_ctrl_c_stops_a_reply_and_ctrl_d_leaves_all_without_torch(run, chat_server, hold, tmp_path):
    program = (
        "import sys; sys.modules.update(torch=None, transformers=None); from prefloop.cli.main import main; main()"
    )
    command = [sys.executable, "-c", program]
    batch = subprocess.run([*command, "generate", "bot", "--file", "-", *GREEDY], input=b"Hi\n", capture_output=True)
    assert json.loads(batch.stdout)["response"] == greedy(chat_server, [user("Hi")]), batch.stderr

    gate, (keyboard, terminal) = hold(chat_server.policy("bot")), pty.openpty()
    chat = subprocess.Popen(
        [*command, "chat", "bot", *GREEDY],
        stdin=terminal,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it as ignored
    )
    try:
        os.write(keyboard, b"Stop this\n")
        assert gate.reached.wait(240)
        chat.send_signal(signal.SIGINT)
        wait_until(lambda: chat_server.metric("chat_waiting_replies") == 0)
        gate.open()
        os.write(keyboard, b"a" * 300 + b"\nMore\n/clear\nMore\n\x04")
        out, err = chat.communicate(timeout=240)
    finally:
        chat.kill()
        os.close(keyboard)
        os.close(terminal)
    reply = run("chat", "bot", *GREEDY, stdin="More")[1]
    assert (chat.returncode, out.decode()) == (0, "\n\n" + reply * 2) and b"takes 256" in err


def test_replies_keep_the_files_order_and_columns_and_a_seed_repeats_them(generate):
    rows = [{"id": n, "prompt": "Same" if n < 2 else "a" * (40 - n)} for n in range(40)]
    status, out, err = generate(rows, "-n", "3", "--max-new-tokens", "4")
    assert status == 0 and "120 replies to 40 of 40 rows with bot@2" in err
    assert [(row["id"], row["prompt"], row["row"], row["sample"]) for row in out] == [
        (row["id"], row["prompt"], row["id"] + 1, sample) for row in rows for sample in (1, 2, 3)
    ]
    assert len({row["response"] for row in out[:6]}) == 6
    assert generate(rows[:4], "-n", "3", "--max-new-tokens", "4")[1] == out[:12]
    assert generate(rows[:4], "-n", "3", "--max-new-tokens", "4", "--seed", "1")[1] != out[:12]


SYSTEM = {"role": "system", "content": "S"}
TALK = [user("Hi"), assistant("Hello"), user("Q")]


@pytest.mark.parametrize(
    ("content", "name", "flags", "messages"),
    [
        ("Q\n", "prompts.txt", (), [user("Q")]),
        ("Nr;Frage\r\n1;Q\r\n", "prompts.csv", ("--columns", "prompt=Frage", "--system", "S"), [SYSTEM, user("Q")]),
        ([{"instruction": "Q", "input": "C", "output": "old"}], "p.jsonl", (), [user("Q\n\nC")]),
        ([{"system": "S", "question": "Q", "completion": "old", "label": True}], "p.jsonl", (), [SYSTEM, user("Q")]),
        ([{"prompt": "Q", "history": [["Hi", "Hello"]], "response": "old"}], "p.jsonl", (), TALK),
        ([{"messages": [*TALK, assistant("old")]}], "p.jsonl", (), TALK),
        ([{"chosen": [*TALK, assistant("a")], "rejected": [*TALK, assistant("b")]}], "p.jsonl", (), TALK),
        ([{"prompt": "\n\nHuman: Hi\n\nAssistant: Hello\n\nHuman: Q\n\nAssistant:"}], "p.jsonl", (), TALK),
    ],
)
def test_any_shape_of_row_gives_its_prompt_and_an_output_that_scores_the_new_reply(
    generate, run, chat_server, content, name, flags, messages
):
    reply = greedy(chat_server, messages)
    status, (row,), _ = generate(content, *GREEDY, *flags, name=name)
    assert (status, row["response"]) == (0, reply)
    _, scored, _ = run("score", "rm", "-", "--input-format", "jsonl", stdin=json.dumps(row))
    assert [json.loads(scored)["score"]] == approx(chat_server.scores("rm", [{"prompt": messages, "response": reply}]))


def test_a_row_without_a_reply_is_written_with_the_reason_and_counted(generate):
    rows = [{"prompt": "a" * 300}, {"note": "x"}, {"prompt": "Q", "tools": TOOLS}, {"prompt": "Q"}]
    status, out, err = generate(json_lines(rows) + "{broken\n", *GREEDY)
    assert status == 1 and "4 of 5 rows have no reply" in err
    assert [row.get("error", "")[:7] for row in out] == ["Line 1:", "Line 2:", "Line 3:", "", "Line 5:"]
    assert "takes 256" in out[0]["error"] and out[3]["response"]


def test_best_of_writes_scores_and_a_wrong_option_leaves_an_earlier_output_alone(generate, chat_server, tmp_path):
    flags = ("--max-new-tokens", "4", "--best-of", "3", "-o", "out.csv")
    with dictating(chat_server.policy("bot").network, "="):
        assert generate([{"prompt": "Q"}], *flags, "--reward", "rm")[0] == 0
    written = (tmp_path / "out.csv").read_text()
    (row,) = csv.DictReader(io.StringIO(written))
    assert row["response"] == "'===="
    assert [float(row["score"])] == approx(chat_server.scores("rm", [{"prompt": "Q", "response": "===="}]), abs=1e-5)

    for wrong, words in [(("bot",), "is a policy"), (("rm", "--max-new-tokens", "999"), "takes 256")]:
        status, _, err = generate([{"prompt": "Q"}], *flags, "--reward", *wrong)
        assert status == 1 and words in err and (tmp_path / "out.csv").read_text() == written


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "either a PROMPT or --file"),
        (("Hi", "-n", "2"), "-n needs --file"),
        (("Hi", "--top-p", "0"), "needs --file"),
    ],
)
def test_flags_that_would_be_ignored_are_refused(run, arguments, words):
    status, _, err = run("generate", "bot", *arguments)
    assert status == 1 and words in err
