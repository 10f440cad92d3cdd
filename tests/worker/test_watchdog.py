import json
import os
import re
import select
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from prefloop_worker.protocol import Task
from prefloop_worker.watchdog import HEARTBEAT
from tests.support.jobs import spec
from tests.support.servers import has_ended, wait_until


@pytest.mark.slow
@pytest.mark.parametrize("supervisor", ["dead", "frozen"])
def test_a_trainer_stuck_in_native_code_ends_with_its_supervisor(tmp_path, supervisor):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/socket")
        listener.listen()
        patience_seconds = "10000" if supervisor == "dead" else "3"
        command = [
            sys.executable,
            Path(__file__).with_name("scripted_trainer.py"),
            f"{folder}/socket",
            patience_seconds,
        ]
        line = Task(job_id="job_1", attempt=1, spec=spec(name="stuck")).model_dump_json().encode() + b"\n"
        trainer = subprocess.Popen(command, env=os.environ | {"PREFLOOP_HOME": str(tmp_path)})
        with listener.accept()[0] as connection:
            connection.sendall(line)
            received = b""
            while not (pids := re.search(rb'"pids": (\[.*?\])', received)):
                if select.select([connection], [], [], 0.1)[0]:
                    received += connection.recv(4096)
                if received:
                    connection.sendall(HEARTBEAT)
            if supervisor == "dead":
                connection.close()
            assert trainer.wait(240) == -9
    wait_until(lambda: all(map(has_ended, json.loads(pids[1]))), what="the trainer's helper to end")
