"""`prefloop estimate`"""

import re
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from prefloop.cli.output import JsonFlag, print_json
from prefloop.cli.reports.estimate import print_estimate
from prefloop.errors import InvalidInput
from prefloop.machine import host_memory_bytes
from prefloop.spec.estimate import GIB
from prefloop.spec.records import Device

_SIZE = re.compile(r"(\d{1,7}(?:\.\d{1,9})?) *(?:([MG])(?:I?B)?)?")


def estimate(
    spec: Annotated[Path, typer.Argument(help="A YAML or JSON file. Paths in it are relative to its folder.")],
    gpu: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Each GPU's memory, like 24GB. Default: list those that fit.")
    ] = None,
    cpu: Annotated[bool, typer.Option("--cpu", help="Estimate for this machine's CPU instead.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Say how much memory a job needs, and what would make it fit. No server and no weights are needed."""
    from prefloop.estimate import report
    from prefloop.estimate.local import local_job

    if gpu is not None and cpu:
        raise InvalidInput("Give --gpu or --cpu, not both.")
    device = None if gpu is None else _card(gpu)
    if cpu:
        device = Device(id="cpu", name="the CPU", memory_bytes=host_memory_bytes())
    with tempfile.TemporaryDirectory(prefix="prefloop-") as scratch:
        job = local_job(spec, Path(scratch))
    (print_json if as_json else print_estimate)(report.estimate(job, device))


def _card(size: str) -> Device:
    """Cards are sold in GB, and have about that many GiB."""
    match = _SIZE.fullmatch(size.strip().upper())
    memory_bytes = int(float(match[1]) * (2**20 if match[2] == "M" else GIB)) if match else 0
    if not memory_bytes:
        raise InvalidInput(f"--gpu: {size!a:.40} is not a size. Give the memory of one card, like 24GB or 23034MiB.")
    return Device(id="cuda", name="the GPU", memory_bytes=memory_bytes)
