"""The flood runs to its report. Nothing here depends on how long anything takes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.tiny import tiny_model

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).parents[2] / "benchmarks/reward_load.py"


def test_a_short_flood_reports_only_correct_scores(tmp_path):
    model = tiny_model(tmp_path / "model", labels=["score"])
    done = subprocess.run(
        [sys.executable, SCRIPT, model, "--clients=20", "--seconds=2", "--max-growth=1"],
        env=os.environ | {"PREFLOOP_HOME": str(tmp_path / "home")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    requests = json.loads(done.stdout)["requests"]
    assert requests["correct"] > 0 and "wrong" not in requests
