import subprocess
import sys

import psutil
import pytest

from prefloop.errors import InvalidInput, ModelError
from prefloop.rendering.templates.sandbox import plain_chat, run_template
from prefloop.spec.rows import Message
from tests.support.servers import has_ended, wait_until

CHAT = [plain_chat([("user", "Q")], True)]
ECHO = "{{ messages[0].content }}"


def template_processes(parent):
    return [child for child in parent.children() if any("sandbox_process" in part for part in child.cmdline())]


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ strftime_now.__globals__.keys() }}", "unsafe"),
        ("{% include 'pyproject.toml' %}", "cannot include"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "too long"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{{ 'a' * 1000000 }}", "far more than"),
        pytest.param(
            "{{ messages[0].content * 2000000000 }}",
            "too much memory",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory limit"),
        ),
    ],
)
def test_a_runaway_template_is_stopped_and_the_next_one_runs(template, cause):
    with pytest.raises(InvalidInput, match=cause):
        run_template(template, {}, CHAT)
    assert run_template(ECHO, {}, CHAT) == ["Q"]


def test_a_template_that_refuses_a_conversation_names_the_cause(make_renderer):
    template = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}{{ messages }}"
    with pytest.raises(InvalidInput, match="failed: No system role"):
        make_renderer(spec={"template": template}).encode([Message(role="system", content="S")], ["A"])


@pytest.mark.parametrize(("template", "cause"), [("\n{% for %}", "line 2"), ("{{ prompt }}", "leaves out")])
def test_a_faulty_template_is_refused_when_the_model_loads(make_renderer, template, cause):
    with pytest.raises(ModelError, match=cause):
        make_renderer(spec={"template": template})


def test_a_killed_template_process_is_replaced():
    run_template(ECHO, {}, CHAT)
    children = template_processes(psutil.Process())
    assert children
    for child in children:
        child.kill()
    assert run_template(ECHO, {}, CHAT) == ["Q"]


def test_the_template_process_ends_with_a_killed_parent():
    script = f"from {run_template.__module__} import *; print(run_template('', {{}}, {CHAT}), flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        (child,) = template_processes(psutil.Process(parent.pid))
        parent.kill()
    wait_until(lambda: has_ended(child.pid), what="the template process to end")
