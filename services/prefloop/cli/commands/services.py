"""`prefloop up`, `doctor`, `migrate` and each service alone. They are imported by name, so the CLI needs no extra."""

import os
import signal
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from prefloop.cli.launcher import Platform, running_platform, tokens_from_env_file
from prefloop.cli.output import JsonFlag, err, out, print_fields
from prefloop.logs import configure_logging
from prefloop.settings import Settings

Home = Annotated[
    Path | None,
    typer.Option(
        help="Holds the database, datasets and models. Default: PREFLOOP_HOME, or ~/.prefloop.", file_okay=False
    ),
]
Host = Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs a key.")]
Port = Annotated[int, typer.Option(help="The API's port.", min=0, max=65535)]


def up(
    home: Home = None,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    reward_port: Annotated[int, typer.Option(help="The reward server's port.", min=0, max=65535)] = 8001,
    workers: Annotated[int, typer.Option(help="How many jobs run at once. They divide the GPUs.", min=0, max=64)] = 1,
) -> None:
    """Run the API, a worker and the reward server on this machine, until Ctrl-C."""
    _use_home(home)
    configure_logging("up", style="text")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup keeps its meaning
            signal.signal(number, signal.default_int_handler)
    launch = running_platform(host=host, port=port, reward_port=reward_port, workers=workers, quiet=False)
    with suppress(KeyboardInterrupt), launch as platform:
        try:
            _announce(platform)
            while True:
                time.sleep(3600)
        except KeyboardInterrupt:
            with suppress(OSError):  # the terminal may be gone
                err.print("Stopping. A running job saves a checkpoint first; press Ctrl-C again to skip that.")


def api(home: Home = None, host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Run the API alone."""
    _use_home(home)
    import_module("prefloop_api.__main__").run(host, port)


def worker(home: Home = None) -> None:
    """Run one worker. SIGTERM or Ctrl-C makes it save a checkpoint and queue its job again."""
    _use_home(home)
    for name, value in tokens_from_env_file().items():
        os.environ.setdefault(name, value)
    import_module("prefloop_worker.__main__").run()


def reward_server(
    home: Home = None,
    model: Annotated[
        str | None, typer.Option(help="The default model, loaded at the start: published, a hub id or any folder.")
    ] = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Beyond loopback, a key is needed.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="The port to listen on.")] = 8001,
) -> None:
    """Run the reward server. It needs no database and no broker."""
    _use_home(home)
    import_module("prefloop_reward_server.__main__").run(host, port, model)


def doctor(
    as_json: JsonFlag = False,
    only: Annotated[
        list[str] | None, typer.Option(metavar="CHECK", help="Run just this check and those that it needs. Repeatable.")
    ] = None,
    timeout: Annotated[int, typer.Option(help="The seconds that one check may take.", min=1, max=86_400)] = 300,
) -> None:
    """Try each job kind and fast path on this machine's devices, with small random models. It downloads nothing."""
    if not import_module("prefloop_worker.doctor.__main__").run(
        as_json=as_json, only=only or [], timeout_seconds=timeout
    ):
        raise typer.Exit(1)


def migrate(home: Home = None) -> None:
    """Create the database's tables, or bring them up to this release."""
    _use_home(home)
    settings = import_module("prefloop.jobs.settings").JobSettings()
    configure_logging("migrate", settings)
    import_module("prefloop.jobs.store").Store.open(settings).close()
    out.print("The database is up to date.")


def _use_home(home: Path | None) -> None:
    if home is not None:
        os.environ["PREFLOOP_HOME"] = str(home.expanduser().absolute())


def _announce(platform: Platform) -> None:
    out.print("Prefloop is ready. Ctrl-C stops it.", style="bold green")
    print_fields(
        {
            "API": platform.url,
            "API reference": f"{platform.url}/docs",
            "Reward server": platform.reward_url,
            "Home": platform.home,
            "Access": "needs a key" if Settings().api_key else "this machine only, without a key",
        }
    )
