"""Every failure leaves as {"error": {"code", "message", "param"}}."""

import json
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from prefloop.errors import InvalidInput, PrefloopError, Problem
from prefloop.spec.base import invalid_input

_MAX_MESSAGE_CHARACTERS = 4000


class FieldProblem(BaseModel):
    param: str | None
    message: str


class ErrorDetail(BaseModel):
    code: str
    message: str
    param: str | None
    problems: list[FieldProblem] = []


class ErrorBody(BaseModel):
    error: ErrorDetail


def error_response(error: PrefloopError) -> Response:
    return _envelope(error.status, error.code, error.message, error.param, error.problems)


def install_error_handlers(app: FastAPI) -> None:
    for kind in (PrefloopError, RequestValidationError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, handle_error)


async def handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException) and isinstance(error.__cause__, PrefloopError):
        error = error.__cause__  # FastAPI wraps whatever is raised while it reads a body
    if isinstance(error, PrefloopError):
        return error_response(error)
    if isinstance(error, RequestValidationError):
        return error_response(_invalid_request(error))
    if isinstance(error, HTTPException):
        return _http_error(request, error)
    if isinstance(error, ClientDisconnect):
        return _envelope(400, "disconnected", "The request ended before its body did.")
    return _envelope(500, "internal_error", "The server met an unexpected error. Its log has the details.")


def _invalid_request(error: RequestValidationError) -> InvalidInput:
    problems: list[Mapping[str, Any]] = []
    for problem in error.errors():
        if tuple(problem["loc"]) == ("body",) and isinstance(problem.get("input"), bytes | None):
            return InvalidInput("Send a JSON object as the body, with the header `Content-Type: application/json`.")
        problems.append({**problem, "loc": problem["loc"][1:]})  # without "body", "query" or "path"
    return invalid_input(problems)


def _http_error(request: Request, error: HTTPException) -> Response:
    route = f"{request.method} {request.scope['path'][:200]}"
    message = {
        404: f"There is no route {route}. /docs lists the routes.",
        405: f"{route} is not allowed. /docs lists each route's methods.",
    }.get(error.status_code, f"{str(error.detail).rstrip('.')}.")
    response = _envelope(error.status_code, HTTPStatus(error.status_code).name.lower(), message)
    response.headers.update(error.headers or {})
    return response


def _bounded(param: str | None, message: str) -> dict[str, Any]:
    return {"message": message[:_MAX_MESSAGE_CHARACTERS], "param": param and param[:500]}


def _envelope(
    status: int, code: str, message: str, param: str | None = None, problems: Sequence[Problem] = ()
) -> Response:
    detail = {"code": code, **_bounded(param, message)}
    if len(problems) > 1:
        detail["problems"] = [_bounded(each.param, each.message) for each in problems]
    headers = {"Retry-After": "1"} if status == 503 else None
    # json.dumps escapes to ASCII, so a message that quotes a lone surrogate can still be sent.
    return Response(json.dumps({"error": detail}), status, headers, media_type="application/json")
