"""New processes that need not import torch and transformers, which takes each of them seconds.

A template process imports them once, and forks for each connection to its socket. Forks have no GPU and no hub.
"""

import atexit
import gc
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from functools import cache
from importlib import import_module
from multiprocessing.connection import Client, Connection
from pathlib import Path
from pkgutil import resolve_name

_IMPORTS = (
    *("transformers.models.llama.modeling_llama", "transformers.models.auto.tokenization_auto", "peft", "bitsandbytes"),
    *("torch.distributed.checkpoint", "torch.distributed.fsdp", "prefloop_worker.protocol"),
)
# Neither CUDA nor a pool of threads survives a fork.
_VARIABLES = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
_ENVIRONMENT = os.environ | _VARIABLES  # before any test has changed it


@cache
def template_address(number):
    """Forks of one template share its hash seed, so processes that must agree in spite of theirs take one each."""
    folder = tempfile.TemporaryDirectory(prefix="prefloop-forks-")  # a socket's path must be short
    atexit.register(folder.cleanup)
    address = str(Path(folder.name, "socket"))
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        command = [sys.executable, "-m", __name__, str(listener.fileno())]
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "pass_fds": [listener.fileno()]}
        process = subprocess.Popen(command, cwd=Path(__file__).parents[2], env=_ENVIRONMENT, **options)
    atexit.register(process.communicate)
    return address


def fork(address, function, *arguments):
    """A connection to a new process, which calls `module:function` with its own end and the arguments."""
    connection = Client(address)
    connection.send((function, arguments, os.environ | _VARIABLES))
    return connection


def _serve(listener):
    """Until its input closes, as it does however pytest ends."""
    gc.disable()
    for name in _IMPORTS:
        import_module(name)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that no fork stays a zombie
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with Connection(listener.accept()[0].detach()) as connection:
            if os.fork() == 0:
                try:
                    listener.close()
                    _call(connection)
                finally:
                    os._exit(0)  # as the trainer does: a thread of torch's can abort an interpreter that ends


def _call(connection):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    function, arguments, environment = connection.recv()
    os.environ.clear()
    os.environ.update(environment)
    resolve_name(function)(connection, *arguments)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
    os._exit(0)
