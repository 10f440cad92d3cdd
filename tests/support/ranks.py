"""Running attempts on several CPU processes, which find each other as under torchrun."""

import faulthandler
import os
import signal
import traceback
from contextlib import ExitStack, suppress
from dataclasses import replace
from multiprocessing.connection import wait

from torch.distributed import TCPStore

from tests.support.forks import fork, template_address


def run_on_ranks(attempts, ranks=2, prepare=None, *, as_nodes=False):
    """Run `training.attempt(...)`s in order, and fill in their reports. Each rank first calls `prepare`.

    With `as_nodes`, each rank is a node, and all but the first have homes of their own.
    """
    store = TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": store.port, "TORCHELASTIC_USE_AGENT_STORE": True}
    shared |= {"WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": 1 if as_nodes else ranks, "TORCHELASTIC_RESTART_COUNT": 0}
    logs = [attempts[0].settings.home.parent / f"rank-{rank}.log" for rank in range(ranks)]
    with ExitStack() as stack:
        running = {}
        for rank, address in enumerate([template_address(rank) for rank in range(ranks)]):
            variables = shared | {"RANK": rank, "LOCAL_RANK": 0 if as_nodes else rank}
            connection = stack.enter_context(fork(address, f"{__name__}:_run_rank", variables, logs[rank]))
            stack.callback(_end, connection.recv())
            running[connection] = rank
        for connection, rank in running.items():
            connection.send(([_on_node(each, rank * as_nodes) for each in attempts], prepare))
        while running:
            ready = wait(running, timeout=500)
            assert ready, "The ranks hang."
            rank = running.pop(ready[0])
            try:
                reports = ready[0].recv()
            except EOFError:
                raise AssertionError(f"Rank {rank} failed:\n{logs[rank].read_text()[-8000:]}") from None
            for each, own in zip(attempts, reports, strict=True):
                each.reports = own or each.reports
    return attempts


def _on_node(attempt, node):
    home = attempt.settings.home.with_name(f"node-{node}")
    return replace(attempt, settings=attempt.settings.model_copy(update={"home": home})) if node else attempt


def _end(pid):
    """With all that it started."""
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)


def _run_rank(connection, variables, log):
    os.setsid()
    connection.send(os.getpid())
    with log.open("w") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    faulthandler.enable()
    os.environ.update({name: str(value) for name, value in variables.items()})
    if hasattr(os, "SCHED_BATCH"):  # or gloo's thread, once woken, spins on a lock of the thread that it displaced
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    try:
        attempts, prepare = connection.recv()
        if prepare:
            prepare()
        connection.send([each.run().reports for each in attempts])
        connection.poll(None)  # no rank leaves while another still needs it
    except BaseException:
        traceback.print_exc()
