import json
import os
import subprocess
import sys
from datetime import UTC, datetime

PROGRAM = """
import logging
from prefloop.jobs.settings import JobSettings
from prefloop.logs import configure_logging, job_context

configure_logging("worker", JobSettings())
with job_context("job_1"):
    try:
        raise ValueError("key-of-the-admin wandb-secret-value database-password")
    except ValueError:
        logging.getLogger("x").exception("Cannot reach redis://:pw@cache with %s.\\x1b[2J", "hf_" + "a" * 34)
"""
SECRETS = {
    "PREFLOOP_API_KEY": "key-of-the-admin",
    "WANDB_API_KEY": "wandb-secret-value",
    "PREFLOOP_DATABASE_URL": "postgresql://me:database-password@db/jobs",
}


def logged(**environment):
    command = [sys.executable, "-c", PROGRAM]
    return subprocess.run(command, env=os.environ | SECRETS | environment, capture_output=True, text=True).stderr


def test_a_log_line_is_json_with_the_job_and_without_secrets():
    entry = json.loads(logged())
    assert set(entry) == {"time", "level", "service", "logger", "message", "job_id", "exception"}
    assert datetime.fromisoformat(entry["time"]).tzinfo == UTC
    assert (entry["job_id"], entry["service"], entry["level"]) == ("job_1", "worker", "error")
    assert entry["message"].startswith("Cannot reach redis://:[redacted]@cache with [redacted].")
    assert entry["exception"].endswith("ValueError: [redacted] [redacted] [redacted]")


def test_a_text_line_cannot_steer_the_terminal():
    text = logged(PREFLOOP_LOG_FORMAT="text")
    assert "job_id=job_1" in text
    assert "\x1b" not in text
    assert "database-password" not in text
