"""Log lines that name their job, and text with the secrets taken out."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, Literal
from urllib.parse import unquote

from pydantic import Field, SecretStr
from pythonjsonlogger.core import RESERVED_ATTRS
from pythonjsonlogger.json import JsonFormatter

from prefloop.settings import Settings
from prefloop.terminal import plain

LogFormat = Literal["json", "text"]

REDACTED = "[redacted]"

_SECRET_VARIABLE = re.compile(r"(TOKEN|_KEY|PASSWORD|SECRET)$")
_URL_PASSWORD = re.compile(r"(://[^/\s:@]{0,200}:)([^/\s]{1,500})(?=@)")
_TOKEN = re.compile(r"\bhf_[A-Za-z0-9]{30,}|(?<=Bearer )[\w.~+/=-]{16,}")
# Replacing a shorter value would mangle ordinary words, and so give it away.
_SHORTEST_SECRET = 8

_secrets: set[str] = set()
_job_id: ContextVar[str | None] = ContextVar("job_id", default=None)


class LogSettings(Settings):
    log_format: LogFormat = Field("json", description="One JSON object a line, or text for a terminal.")
    log_level: Literal["debug", "info", "warning", "error"] = Field("info", description="The least level to log.")


def configure_logging(service: str, settings: Settings | None = None, *, style: LogFormat | None = None) -> None:
    """Send this process's logs to stderr, without the secrets in `settings` and in the environment."""
    options = LogSettings()
    register_secrets(settings or options)
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter((_JsonFormatter if (style or options.log_format) == "json" else _TextFormatter)(service))
    logging.basicConfig(level=options.log_level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
    for chatty in ("alembic", "celery", "httpx", "httpx2", "kombu"):
        logging.getLogger(chatty).setLevel(max(logging.WARNING, logging.root.level))


@contextmanager
def job_context(job_id: str) -> Iterator[None]:
    """Lines that this thread logs within the block carry the job's id."""
    token = _job_id.set(job_id)
    try:
        yield
    finally:
        _job_id.reset(token)


def register_secrets(settings: Settings) -> None:
    global _secrets
    values = [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
    values += settings.keys_by_url().values()
    for _, value in settings:
        if isinstance(value, SecretStr):
            text = value.get_secret_value()
            if "://" not in text:
                values.append(text)
            elif (match := _URL_PASSWORD.search(text)) and text.count(match[2]) == 1:
                values += [match[2], unquote(match[2])]  # unless it is also the user's or the database's name
    _secrets = _secrets | {value for value in values if len(value) >= _SHORTEST_SECRET}


def redact(text: str) -> str:
    """The text without secrets, and without lone surrogates, which could not be served."""
    text = text.encode(errors="replace").decode()
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, REDACTED)
    return _TOKEN.sub(REDACTED, _URL_PASSWORD.sub(rf"\1{REDACTED}", text))


def redact_document(value: Any) -> Any:
    """A copy of JSON-like data with each string redacted."""
    if isinstance(value, dict):
        return {key: redact_document(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_document(item) for item in value]
    return redact(value) if isinstance(value, str) else value


class _JsonFormatter(JsonFormatter):
    def __init__(self, service: str) -> None:
        super().__init__(
            ["time", "level", "service", "name", "message"],
            rename_fields={"name": "logger", "exc_info": "exception"},
            static_fields={"service": service},
            reserved_attrs=[*RESERVED_ATTRS, "color_message", "data"],
            json_default=lambda value: redact(str(value)),
        )

    def add_fields(self, log_data: dict[str, Any], record: logging.LogRecord, message_dict: dict[str, Any]) -> None:
        super().add_fields(log_data, record, message_dict)
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        log_data.update(time=time, level=record.levelname.lower(), message=record.getMessage())
        if job_id := _job_id.get():
            log_data.setdefault("job_id", job_id)
        log_data.update(redact_document(log_data))


class _TextFormatter(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__(f"%(asctime)s %(level)-7s {service}: %(message)s%(job)s", "%H:%M:%S")

    def format(self, record: logging.LogRecord) -> str:
        job_id = getattr(record, "job_id", _job_id.get())
        added = {"level": record.levelname.lower(), "job": f" job_id={job_id}" if job_id else ""}
        # Messages quote users' text, which must not steer the terminal.
        return plain(redact(super().format(logging.makeLogRecord(vars(record) | added))))
