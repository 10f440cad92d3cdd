"""Feedback."""

from fastapi import APIRouter

from prefloop.serving.access import Role

router = APIRouter(prefix="/v1", tags=["feedback"])


def required_role(method: str, path: str) -> Role | None:
    return None
