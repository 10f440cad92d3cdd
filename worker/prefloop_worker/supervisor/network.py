"""How the nodes of a job find each other, and notice when they no longer can."""

import ipaddress
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psutil
from pydantic import BaseModel

from prefloop.errors import InvalidInput, Unavailable
from prefloop.jobs.store import Store
from prefloop_worker.protocol import Task
from prefloop_worker.settings import WorkerSettings


class Launch(BaseModel):
    """What node 0 tells the others."""

    task: Task
    address: str
    torchrun_port: int
    beacon_port: int
    """Takes connections for as long as node 0's worker lives and can be reached."""


@dataclass(frozen=True)
class OwnAddress:
    ip: str
    interface: str

    @property
    def family(self) -> socket.AddressFamily:
        return socket.AF_INET6 if ":" in self.ip else socket.AF_INET


@dataclass(frozen=True)
class Meeting:
    """One node's way into torchrun's rendezvous."""

    launch: Launch
    node: int
    own: OwnAddress


def own_address(store: Store, settings: WorkerSettings) -> OwnAddress:
    ip = settings.node_address or ipaddress.ip_address(_toward(store.database.engine.url.host).partition("%")[0])
    for interface, addresses in psutil.net_if_addrs().items():
        if any(each.address == str(ip) for each in addresses):
            return OwnAddress(str(ip), interface)
    raise InvalidInput(f"No network interface here has the address {ip}. Set PREFLOOP_NODE_ADDRESS to one that has.")


def _toward(host: str | None) -> str:
    if host is None:  # SQLite, or PostgreSQL's own socket: all workers are on this machine
        return "127.0.0.1"
    try:
        family, kind, _, _, target = socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(target)  # which sends nothing, and only picks the route
            return str(probe.getsockname()[0])
    except OSError as error:
        raise Unavailable(f"This worker has no route to the database ({error.strerror}).") from error


@contextmanager
def hosting(task: Task, own: OwnAddress) -> Iterator[Launch]:
    class Beacon(socketserver.TCPServer):
        address_family, request_queue_size = own.family, 128

    with Beacon((own.ip, 0), socketserver.BaseRequestHandler) as beacon:
        with socket.create_server((own.ip, 0), family=own.family) as free:
            port = free.getsockname()[1]
        threading.Thread(target=beacon.serve_forever, args=(0.05,), name="beacon", daemon=True).start()
        try:
            yield Launch(task=task, address=own.ip, torchrun_port=port, beacon_port=beacon.server_address[1])
        finally:
            beacon.shutdown()
