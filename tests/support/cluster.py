"""The platform on several hosts that share no disk: network namespaces on one bridge, each with a home of its own."""

import os
import random
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest
from safetensors.numpy import load_file

from prefloop.client import Client
from tests.support.servers import NO_COMPILER, S3, Postgres, Redis, find_program, trainers_on, wait_until

KEY = "the-test-clusters-admin-key"


def _ip(*arguments):
    subprocess.run([find_program("ip"), *arguments], check=True, capture_output=True)


class Network:
    """The servers listen on the bridge's own address, `gateway`, which nothing outside this machine can reach."""

    def __init__(self, cleanup):
        if os.geteuid() != 0:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Network namespaces need root.")
        number = random.SystemRandom().randrange(512)
        self._cleanup, self._name, self._count = cleanup, f"pl{os.getpid()}", 1
        self._subnet = f"198.{18 + number // 256}.{number % 256}"  # set aside for tests of networks
        self.gateway = f"{self._subnet}.1"
        _ip("link", "add", self._name, "type", "bridge")
        cleanup.callback(_ip, "link", "delete", self._name)
        _ip("address", "add", f"{self.gateway}/24", "dev", self._name)
        _ip("link", "set", self._name, "up")

    def add_host(self):
        """Its namespace, which is also the name of its port on the bridge, and its address."""
        self._count += 1
        name, address = f"{self._name}-{self._count}", f"{self._subnet}.{self._count}"
        _ip("netns", "add", name)
        self._cleanup.callback(_ip, "netns", "delete", name)
        _ip("link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", name)
        _ip("link", "set", name, "master", self._name, "up")
        _ip("-n", name, "address", "add", f"{address}/24", "dev", "eth0")
        for interface in ("lo", "eth0"):
            _ip("-n", name, "link", "set", interface, "up")
        return name, address

    @contextmanager
    def cutting_off(self, host):
        """Its packets vanish without a word."""
        _ip("link", "set", host.namespace, "nomaster")
        try:
            yield
        finally:
            _ip("link", "set", host.namespace, "master", self._name)

    @contextmanager
    def parting(self, *hosts):
        """They reach everything but each other."""

        def isolate(state):
            for host in hosts:
                _ip("link", "set", host.namespace, "type", "bridge_slave", "isolated", state)

        isolate("on")
        try:
            yield
        finally:
            isolate("off")


class Host:
    def __init__(self, network, folder, module, environment, port=None):
        self.namespace, self.address = network.add_host()
        self.home, self.log, self.url = folder, folder.with_suffix(".log"), f"http://{self.address}:{port}"
        listening = [f"--host={self.address}", f"--port={port}"] if port else []
        self._command = [find_program("ip"), "netns", "exec", self.namespace, sys.executable, "-m", module, *listening]
        self._environment, self.process = environment, None

    def start(self):
        with self.log.open("a") as log:
            variables = self._environment | {"PREFLOOP_HOME": str(self.home)}
            # Linux shares the cores out by session, and each trainer has one of its own.
            options = {"stdout": log, "stderr": log, "cwd": self.log.parent, "start_new_session": True}
            self.process = subprocess.Popen(self._command, env=variables, **options)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def trainers(self):
        return trainers_on(self.home)

    def is_ready(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/readyz", trust_env=False).is_success
        return False


@dataclass
class Cluster:
    network: Network
    bucket: S3
    api: Host
    reward_server: Host
    workers: list[Host]
    client: Client

    def nodes_of(self, job):
        """The hosts of its newest attempt, node 0 first."""
        started = [event.data for event in self.client.events(job) if event.code == "started"][-1]
        by_pid = {host.process.pid: host for host in self.workers}
        return [by_pid.get(node["pid"]) for node in started.get("nodes", [started])]

    def trainers(self):
        return [process for host in self.workers for process in host.trainers()]

    def weights(self, model):
        """As a user downloads them."""
        with tempfile.TemporaryDirectory() as folder:
            files = self.client.download_model(model, Path(folder, "model"), stored=True).glob("*.safetensors")
            return {name: array for file in files for name, array in load_file(file).items()}


@contextmanager
def running_cluster(folder, *, workers=2, **settings):
    """`settings` become PREFLOOP_* variables."""
    with ExitStack() as stack:
        network = Network(stack)
        bucket = stack.enter_context(S3(network.gateway, awaits_writes=False))
        postgres, redis = stack.enter_context(Postgres(network.gateway)), stack.enter_context(Redis(network.gateway))
        shared = {**os.environ, **NO_COMPILER, **bucket.variables}
        reward_server = Host(network, folder / "reward-server", "prefloop_reward_server", shared, 8001)
        api = Host(network, folder / "api", "prefloop_api", shared, 8000)
        pool = [Host(network, folder / f"worker-{number}", "prefloop_worker", shared) for number in range(workers)]
        settings |= {"database_url": postgres.create_database(), "broker_url": redis.url, "api_key": KEY}
        settings |= {"storage_url": bucket.new_url(), "reward_url": reward_server.url, "log_format": "text"}
        shared |= {f"PREFLOOP_{name.upper()}": str(value) for name, value in settings.items()}
        for host in (reward_server, api, *pool):
            host.start()
            stack.callback(host.kill)
        wait_until(lambda: api.is_ready() and reward_server.is_ready(), what="the servers")
        client = stack.enter_context(Client(api.url, reward_server.url, KEY, retries=20))
        wait_until(lambda: len(client.list_workers()) == workers, what="the workers")
        yield Cluster(network, bucket, api, reward_server, pool, client)
