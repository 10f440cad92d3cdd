"""Sampling the pairs of new rounds, in the background."""

from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import FastAPI


@contextmanager
def preparing_rounds(app: FastAPI) -> Iterator[None]:
    yield
