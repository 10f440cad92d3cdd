"""The compose file's services as processes: its own commands, environment, health checks and order.

Host names become loopback, ports become free ones, and volumes become folders.
"""

import os
import re
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from graphlib import TopologicalSorter
from pathlib import Path

import psutil

from tests.support.servers import Postgres, Redis, find_program, free_port, wait_until


class _Postgres(Postgres):
    """Set up from the variables that the official image reads, and asking for the password as it does."""

    def __init__(self, port, variables):
        super().__init__()
        self.port, self.variables = port, variables
        self.password = Path(variables["POSTGRES_PASSWORD_FILE"]).read_text().strip()

    def prepare(self):
        (self.folder / "password").write_text(self.password)
        self.folder.chmod(0o700)
        if self.user:
            subprocess.run(["chown", "-R", self.user, self.folder], check=True)
        options = ["-U", self.variables["POSTGRES_USER"], "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8"]
        as_owner = {"cwd": self.folder, "user": self.user, "check": True, "capture_output": True}
        subprocess.run([find_program("initdb"), "-D", "data", "--no-sync", *options], **as_owner)
        create = f"CREATE DATABASE {self.variables['POSTGRES_DB']}\n".encode()
        subprocess.run([find_program("postgres"), "--single", "-D", "data", "postgres"], input=create, **as_owner)


class _Redis(Redis):
    def __init__(self, port, arguments):
        super().__init__()
        self.port, self.arguments = port, arguments

    def command(self):
        return [find_program(self.arguments[0]), *self.arguments[1:], "--bind", "127.0.0.1", "--port", str(self.port)]

    def answers(self):
        return True  # the service's own health check is waited for


class ComposeStack(ExitStack):
    def __init__(self, project, folder):
        super().__init__()
        self.services, self.folder = project["services"], folder
        self.ports = {port: free_port() for port in ("5432", "6379", "8000", "8001")}
        self.url, self.reward_url = (f"http://127.0.0.1:{self.ports[port]}" for port in ("8000", "8001"))
        self.processes, self.servers = {}, {}
        (folder / "user").mkdir(parents=True)

    def up(self, *names):
        """Start these services, or all, after those that they depend on, and wait until they are healthy."""
        wanted, graph = list(names or self.services), {}
        for name in wanted:
            graph[name] = self.services[name].get("depends_on", {})
            wanted.extend(need for need in graph[name] if need not in wanted)
        for name in TopologicalSorter(graph).static_order():
            for need, terms in graph[name].items():
                if terms["condition"] == "service_healthy":
                    self._await_health(need)
                elif terms["condition"] == "service_completed_successfully":
                    assert self.processes[need].wait() == 0, self.log(need)
            self._start(name)
        for name in graph:
            if "healthcheck" in self.services[name]:
                self._await_health(name)

    def stop(self, *names):
        for name in names:
            self.processes[name].terminate()
            assert self.processes[name].wait(240) == 0, self.log(name)

    def execute(self, name, command, **options):
        arguments, environment = self._translate(name, command)
        if name == "postgres":  # in its container, a client reaches the server by its trusted socket
            arguments[0] = find_program(arguments[0])
            password = self.servers[name].password
            environment |= {"PGHOST": "127.0.0.1", "PGPORT": str(self.ports["5432"]), "PGPASSWORD": password}
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.run(arguments, env=environment, cwd=self.folder / "user", **options)

    def is_healthy(self, name):
        form, *command = self.services[name]["healthcheck"]["test"]
        return self.execute(name, ["sh", "-c", *command] if form == "CMD-SHELL" else command).returncode == 0

    def follow(self, script, folder):
        """Do what a block of `docker compose` lines in the manual does. Its files lie in `folder`."""
        for line in script.splitlines():
            command, arrow, file = (*re.split(r" ([<>]) ", line), None, None)[:3]
            verb, *words = shlex.split(command.removeprefix("docker compose "))
            while words and words[0].startswith("-"):
                words.pop(0)
            if verb in ("up", "stop"):
                getattr(self, verb)(*words)
                continue
            assert verb in ("exec", "run"), line
            with (folder / file).open("rb" if arrow == "<" else "wb") as stream:
                done = self.execute(words[0], words[1:], **{"stdin" if arrow == "<" else "stdout": stream})
            assert done.returncode == 0, done.stderr

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def _start(self, name):
        if name in self.servers or (name in self.processes and self.processes[name].poll() is None):
            return
        arguments, environment = self._translate(name, self.services[name]["command"] or [])
        if name == "postgres":
            self.servers[name] = self.enter_context(_Postgres(self.ports["5432"], environment))
        elif name == "redis":
            self.servers[name] = self.enter_context(_Redis(self.ports["6379"], arguments))
        else:
            with (self.folder / f"{name}.log").open("a") as log:
                streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                self.processes[name] = subprocess.Popen(arguments, env=environment, cwd=self.folder / "user", **streams)
            self.callback(kill_family, self.processes[name])

    def _await_health(self, name):
        def healthy():
            assert name in self.servers or self.processes[name].poll() is None, self.log(name)
            return self.is_healthy(name) or time.sleep(1)

        wait_until(healthy, what=f"{name} to be healthy")

    def _translate(self, name, command):
        service = self.services[name]
        mounts = {mount["target"]: self.folder / mount["source"] for mount in service["volumes"]}
        for folder in mounts.values():
            folder.mkdir(exist_ok=True)
        swaps = {"0.0.0.0": "127.0.0.1"} | {port: str(free) for port, free in self.ports.items()}
        for other, definition in self.services.items():
            if service["networks"].keys() & definition["networks"].keys():
                swaps |= {f"{before}{other}:": f"{before}127.0.0.1:" for before in ("//", "@")}
        swaps |= {target: str(folder) for target, folder in mounts.items()}
        # A number that is part of a name, or of a folder's path, is not a port.
        pattern = "|".join(rf"(?<![\w/.-]){key}(?![\w.])" if key.isdigit() else re.escape(key) for key in swaps)

        def swap(text):
            text = re.sub(pattern, lambda match: swaps[match[0]], text)
            assert not re.search(r"/(etc|var/\w+)/prefloop", text), f"{name} has no volume for {text}"
            assert not re.search(r"(//|@)[a-z-]+:\d", text), f"{name} shares no network with {text}"
            return text

        arguments = [swap(word) for word in command]
        variables = {key: swap(value) for key, value in service["environment"].items() if value is not None}
        variables |= {"OMP_NUM_THREADS": "1"}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        return arguments, {"PATH": path, "HOME": str(self.folder / "user"), **variables}


def kill_family(process):
    if process.poll() is None:
        for member in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.kill()
        process.wait()
