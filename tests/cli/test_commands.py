import io
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from prefloop.jobs.queue.queries import list_jobs
from tests.support.api import PAIRS, Run, spec_for
from tests.support.servers import wait_until
from tests.support.tiny import tiny_model


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "pairs.json").write_text(json.dumps([*PAIRS, {"prompt": "Tie", "chosen": "a", "rejected": "a"}]))
    (tmp_path / "spec.yaml").write_text(yaml.safe_dump(spec_for("pairs.json")))
    return tmp_path / "spec.yaml"


def test_help_lists_every_command(prefloop):
    shown = prefloop("--help").out
    assert all(name in shown for name in ("up", "reward-server", "submit", "jobs", "models", "generate", "keys"))


def test_submit_prints_the_id_alone_and_says_what_was_left_out(prefloop, api, spec):
    submitted = prefloop("submit", spec)
    job_id = submitted.out.strip()
    assert "6 pairs; 1 left out" in submitted.err
    assert "No worker is running" in prefloop("jobs", "show", job_id).out
    assert "cancelled" in prefloop("jobs", "cancel", job_id).out
    assert job_id in prefloop("jobs", "list", "--status", "cancelled").out
    assert json.loads(prefloop("jobs", "resume", job_id, "--json").out)["status"] == "queued"
    assert "Cancel it first" in prefloop("jobs", "delete", job_id, "--yes").err


def test_a_job_trained_further_and_cancelled_shows_its_version_and_the_warnings_that_stand(prefloop, api):
    run = api.start(train={"max_steps": 10})
    run.train(5)
    run.event("The trainer was killed.", "warning", code="trainer_crashed")
    run.event("It did worse.", "warning", code="no_improvement")
    run.succeed()
    assert prefloop("jobs", "resume", run.job_id, "--max-steps", 30, "--strategy", "fsdp").status == 0
    prefloop("jobs", "cancel", run.job_id)
    shown = " ".join(prefloop("jobs", "show", run.job_id).out.split())
    assert all(part in shown for part in ("step 5/30", "Model rm@1", "rm@1: It did worse.", "no new version"))
    assert "killed" not in shown


def test_starting_a_job_over_is_asked_about_first(prefloop, api, monkeypatch):
    run = api.start()
    run.checkpoint(4)
    run.fail("It is damaged.")
    monkeypatch.setattr(sys, "stdin", io.StringIO("n\n"))
    assert prefloop("jobs", "resume", run.job_id, "--from-step", 0).status != 0
    assert "step 4" in prefloop("jobs", "show", run.job_id).out
    assert prefloop("jobs", "resume", run.job_id, "--from-step", 0, "--yes").status == 0
    assert "step 4" not in prefloop("jobs", "show", run.job_id).out


@pytest.mark.parametrize("succeeds", [True, False])
def test_waiting_exits_as_the_job_does(prefloop, api, spec, succeeds):
    def work():
        wait_until(lambda: list_jobs(api.store).data)
        run = Run(api.store)
        run.succeed() if succeeds else run.fail("The model is missing.")

    with ThreadPoolExecutor() as pool:
        pool.submit(work)
        waited = prefloop("submit", spec, "--wait", "--json")
    assert waited.status == (0 if succeeds else 1)
    assert json.loads(waited.out)["status"] == ("succeeded" if succeeds else "failed")
    assert ("rm@1" if succeeds else "The model is missing.") in waited.err


def test_a_dry_run_prints_rendered_rows_and_leaves_nothing(prefloop, api, spec, tmp_path):
    tiny_model(tmp_path / "base")
    spec.write_text(yaml.safe_dump(spec_for("pairs.json", model={"base": str(tmp_path / "base")})))
    assert "Question 0?A good answer, 0.</s>" in prefloop("submit", spec, "--dry-run").out
    assert prefloop("datasets", "list", "--json").out == prefloop("jobs", "list", "--json").out == "[]\n"


def test_users_text_cannot_steer_the_terminal(prefloop, api, spec):
    run = api.start()
    run.log(b"\x1b]0;title\x07[red]line\n")
    run.fail("[/bold]\x1b[2J")
    prefloop("datasets", "upload", spec.with_name("pairs.json"), "--name", "[red]x[/blue]")
    assert "[red]x[/blue]" in prefloop("datasets", "list").out
    assert "\\x1b]0;title\\x07[red]line" in prefloop("jobs", "logs", run.job_id).out
    assert "[/bold]\\x1b[2J" in prefloop("jobs", "show", run.job_id).out
    assert "[/bold]\\x1b[2J" in prefloop("jobs", "watch", run.job_id).err


def test_a_checkpoint_is_published_shown_downloaded_pushed_and_deleted(prefloop, api, tmp_path):
    run = api.start()
    run.checkpoint(3)
    assert run.job_id in prefloop("workers").out
    assert prefloop("jobs", "publish", run.job_id, "--name", "early").out == "early@1\n"
    assert "0.75" in prefloop("models", "list").out
    assert f"{run.job_id}, step 3" in prefloop("models", "show", "early").out
    prefloop("models", "download", "early", tmp_path / "copy")
    assert (tmp_path / "copy" / "prefloop.json").is_file()
    assert "owner/early: queued" in prefloop("models", "push", "early", "owner/early").out
    assert prefloop("models", "delete", "early", "--yes").status == 0
    assert prefloop("models", "list", "--json").out == "[]\n"


def test_a_failure_is_a_sentence_on_stderr(prefloop, api, tmp_path, monkeypatch):
    def failure(*arguments):
        outcome = prefloop(*arguments)
        assert (outcome.status, outcome.out) == (1, "")
        return outcome.err

    assert "no job 'job_0'" in failure("jobs", "show", "job_0")
    assert "nope.yaml cannot be read" in failure("submit", tmp_path / "nope.yaml")
    monkeypatch.setenv("PREFLOOP_URL", api.store.settings.reward_url)
    assert "cannot be reached" in failure("jobs", "list")
    monkeypatch.setenv("PREFLOOP_ALLOW_REMOTE_CODE", "perhaps")
    assert "PREFLOOP_ALLOW_REMOTE_CODE: " in failure("jobs", "list")


def test_a_missing_extra_names_the_pip_command(prefloop, monkeypatch):
    for name in [name for name in sys.modules if name.startswith(("prefloop_api", "prefloop.serving.server"))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert 'pip install ".[api]"' in prefloop("api", "--port", "0").err


def test_keys_are_generated_once_and_rotated_on_request(prefloop):
    quiet = prefloop("keys", "--quiet")
    assert "pl_" not in quiet.out + quiet.err
    first = json.loads(prefloop("keys", "--json").out)
    assert f"PREFLOOP_SCORE_KEY={first['score_key']}" in prefloop("keys").out
    assert not set(first.values()) & set(json.loads(prefloop("keys", "--rotate", "--json").out).values())
