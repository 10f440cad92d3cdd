"""Jobs on the process that stands in for vLLM."""

import json
import shlex
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from prefloop_worker.protocol import VllmLaunch
from tests.support.forks import template_address
from tests.support.training import attempt


def with_vllm(spec):
    return spec | {"generation": spec["generation"] | {"engine": "vllm"}}


class StandIn:
    def __init__(self, folder, **faults):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        (folder / "template").write_text(template_address(0))
        self.words = [
            sys.executable,
            str(Path(__file__).with_name("vllm_stand_in.py")),
            "serve",
            "--stand-in",
            str(folder),
        ]
        self.command = shlex.join(self.words)
        self.plant(**faults)

    def plant(self, **faults):
        """For the servers that start from now on."""
        (self.folder / "faults.json").write_text(json.dumps(faults))

    def attempt(self, settings, spec, *, stop_after=None, **launch):
        job = attempt(settings, with_vllm(spec), stop_after=stop_after)
        job.task.vllm = VllmLaunch(**{"command": self.words, "start_seconds": 200, "stall_seconds": 200} | launch)
        return job

    def asked(self, route):
        journal = self.folder / "journal.jsonl"
        lines = journal.read_text().split("\n")[:-1] if journal.exists() else []
        return [entry for entry in map(json.loads, lines) if entry["route"] == route]

    def replies(self):
        return [each["body"] for each in self.asked("/v1/completions") if "seed" in each["body"]]

    def running(self):
        """Every live process of any of its starts."""
        found = []
        for pid in (pid for start in self.asked("start") for pid in start["pids"]):
            with suppress(psutil.Error):
                if str(self.folder) in (process := psutil.Process(pid)).cmdline():
                    found.append(process)
        return found
