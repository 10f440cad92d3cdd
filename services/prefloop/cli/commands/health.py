"""`prefloop health`, for containers' probes. It runs every few seconds, so each check imports only what it needs."""

import json
import socket
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from typing import TYPE_CHECKING, Annotated

import typer

from prefloop.errors import Unavailable

if TYPE_CHECKING:
    from prefloop.jobs.settings import JobSettings

_ANSWER_SECONDS = 8  # under the ten that a probe gets, so that the cause is printed

Port = Annotated[int, typer.Option(help="The port that it listens on.", min=1, max=65535)]

app = typer.Typer(help="Check a service on this machine: exit 0, or 1 with the cause.", no_args_is_help=True)


@app.command()
def api(port: Port = 8000) -> None:
    """Healthy if the API's /readyz answers on loopback."""
    _ask_server("The API", port)


@app.command()
def reward_server(port: Port = 8001) -> None:
    """Healthy if the reward server's /readyz answers on loopback."""
    _ask_server("The reward server", port)


@app.command()
def worker() -> None:
    """Healthy if a worker with this machine's host name has reported to the database within one lease."""
    from prefloop.jobs.settings import JobSettings

    settings, host = JobSettings(), socket.gethostname()
    silence = _silence_seconds(settings, host)
    if silence is None:
        raise Unavailable(
            f"No worker on {host} has reported to the database. If one is running, give this command its "
            "PREFLOOP_DATABASE_URL or PREFLOOP_HOME."
        )
    if silence > settings.lease_seconds:
        raise Unavailable(
            f"The worker on {host} last reported {silence:.0f} s ago, and a lease is {settings.lease_seconds:g} s. "
            "Read its log."
        )
    print(f"The worker on {host} is healthy.")


def _silence_seconds(settings: "JobSettings", host: str) -> float | None:
    """Asks the database itself: a `Store` would load Celery and Alembic, and a probe must migrate nothing."""
    from sqlalchemy import func, inspect, select

    from prefloop.jobs.db.database import Database, Now
    from prefloop.jobs.db.tables import workers

    if settings.database_url is None and not settings.database_file.exists():
        return None  # connecting would create it
    database = Database(settings)
    try:
        with database.read() as connection:
            if not inspect(connection).has_table(workers.name):
                return None
            return connection.scalar(select(Now() - func.max(workers.c.seen_at)).where(workers.c.host == host))
    finally:
        database.engine.dispose()


def _ask_server(name: str, port: int) -> None:
    # Unlike httpx, http.client loads at once, and follows neither a proxy variable nor a redirect.
    try:
        with closing(HTTPConnection("127.0.0.1", port, timeout=_ANSWER_SECONDS)) as connection:
            connection.request("GET", "/readyz")
            response = connection.getresponse()
            body = response.read(4096)
    except (OSError, HTTPException) as error:
        cause = (error.strerror or error) if isinstance(error, OSError) else "what it sent is not HTTP"
        raise Unavailable(
            f"{name} does not answer on 127.0.0.1:{port} ({cause}). Read its log, or give its port with --port."
        ) from error
    if response.status != 200:
        raise Unavailable(f"{name} is not ready. {_stated_cause(body) or f'Port {port} answered {response.status}.'}")
    print(f"{name} is healthy.")


def _stated_cause(body: bytes) -> str | None:
    try:
        return str(json.loads(body)["error"]["message"])
    except (ValueError, LookupError, TypeError):
        return None
