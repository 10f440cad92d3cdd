"""A function that goes wrong gives a clear error, and leaves nothing behind."""

import json
import subprocess
import sys
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path

import pytest

from prefloop.errors import PrefloopError, Unavailable
from tests.support.rewards import connected, python, reply, score, scored, start_scoring
from tests.support.servers import has_ended, wait_until

FAULTY = """import ctypes, os, re, subprocess, sys, time
def f(completions, **columns):
    for text in completions:
        if text == "bad":
            print("about to fail")
            {fault}
    return [1] * len(completions)
"""
EAT = "x = b'x' * 300_000_000; import time; time.sleep(60)"
REPLIES = [replace(reply(text), place=f"line {1 + place // 2}") for place, text in enumerate(["a", "b", "c", "bad"])]

# It starts a daemon, which leaves both its session and its parent.
LINGERING = """
import json, os, pathlib, subprocess, time
def f(completions, report):
    script = "sleep 600 > /dev/null & echo $!"
    daemon = int(subprocess.run(["sh", "-c", script], stdout=subprocess.PIPE, start_new_session=True).stdout)
    pathlib.Path("part").write_text(json.dumps([os.getcwd(), os.getppid(), os.getpid(), daemon]))
    os.symlink(os.path.abspath("part"), report)
    if completions == ["hang"]:
        time.sleep(600)
    return [1]
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux lets a process adopt daemons.")


@pytest.mark.parametrize(
    ("fault", "limits", "told", "has_line"),
    [
        ("columns['gold']", {}, "raised KeyError", True),
        ("sys.exit(3)", {}, "called sys.exit(3)", True),
        ("os._exit(0)", {}, "exited with status 0", False),
        ("ctypes.string_at(0)", {}, "Segmentation fault", True),
        ("re.match('(a+)+$', 'a' * 99 + '!')", {"timeout_seconds": 1.5}, "rewards.0.timeout_seconds", True),
        (EAT, {"memory_mb": 128}, "used over 128 MB", True),
        (f'subprocess.run([sys.executable, "-c", "{EAT}"])', {"memory_mb": 128}, "rewards.0.memory_mb", True),
        ("while True: print('about to fail' * 9999)", {}, "printed over 64 MB", True),
    ],
    ids=["raise", "exit", "_exit", "segfault", "hang", "memory", "a child's memory", "flood"],
)
def test_the_error_says_what_happened_where_and_on_which_reply(fault, limits, told, has_line):
    with connected(python(FAULTY.format(fault=fault), **limits)) as reward:
        with pytest.raises(PrefloopError) as caught:
            score(reward, REPLIES)
        assert score(reward, REPLIES[:2]).scores == [1, 1]
    message = caught.value.message
    assert told in message
    assert "on line 2, with the reply 'bad'" in message
    assert "about to fail" in message.partition("The last that it printed:")[2]
    assert (f'File "reward_source.py", line 6, in f\n    {fault}' in message) == has_line
    assert "calling.py" not in message
    assert len(message) < 4000


def test_a_function_that_needs_whole_groups_is_traced_to_the_group():
    source = """
def f(completions):
    pairs = list(zip(completions[::2], completions[1::2], strict=True))
    assert ("c", "bad") not in pairs
    return [1] * len(completions)
"""
    with pytest.raises(PrefloopError, match=r"raised AssertionError\. This was on 2 replies, to line 2\."):
        scored(python(source), REPLIES)


def test_one_process_that_fails_stops_another_that_hangs():
    source = """
import time
def f(completions):
    time.sleep(9999 if "a" in completions else 0)
    return [1 / (text != "bad") for text in completions]
"""
    with pytest.raises(PrefloopError, match="raised ZeroDivisionError"):
        scored(python(source, processes=2, timeout_seconds=9999), REPLIES)


def test_a_module_that_hangs_is_given_up_on():
    with pytest.raises(PrefloopError, match=r"Loading `f` did not finish within 0\.5 seconds"):
        scored(python("def f(): pass\nwhile True: pass", timeout_seconds=0.5), REPLIES)


def traces(report):
    """A function that lists what is left of `LINGERING`."""
    wait_until(report.exists)
    folder, *ids = json.loads(report.read_text())

    assert not any(map(has_ended, ids))
    return lambda: [*filterfalse(has_ended, ids), *filter(Path.exists, [Path(folder)])]


@linux_only
@pytest.mark.parametrize("ending", ["close", "close in a call", "abandon"])
def test_nothing_is_left_after(ending, tmp_path):
    with connected(python(LINGERING, options={"report": str(tmp_path / "report")})) as reward:
        call = start_scoring(reward, [reply("fine" if ending == "close" else "hang")])
        left = traces(tmp_path / "report")
        if ending == "close":
            call.future.result()
        call.abandon() if ending == "abandon" else reward.close()
        assert ending == "close" or isinstance(call.future.exception(), Unavailable)
        assert left() == []


@linux_only
def test_nothing_outlives_a_caller_that_is_killed(tmp_path):
    spec = python(LINGERING, options={"report": str(tmp_path / "report")})
    program = f"from tests.support.rewards import reply, scored; scored({spec!r}, [reply('hang')])"
    with subprocess.Popen([sys.executable, "-c", program], cwd=Path(__file__).parents[2]) as caller:
        try:
            left = traces(tmp_path / "report")
        finally:
            caller.kill()
    wait_until(lambda: not left())


@pytest.mark.parametrize(
    ("body", "prompt", "told"),
    [
        ("[len(each[0]['content']) for each in completions]", "Q", "a completion is a string where"),
        ("[len(each.strip()) for each in completions]", [{"role": "user", "content": "Q"}], "a list with one message"),
        ("lambda completions: [1]", "Q", "returned a function. Make that at the top level"),
    ],
)
def test_the_usual_slips_with_a_function_from_elsewhere_are_explained(body, prompt, told):
    with pytest.raises(PrefloopError, match=told):
        scored(python(f"def f(completions): return {body}"), [reply("a", prompt)])
