"""Requests to one vLLM server, with an eye on whether it lives and makes progress.

TRL's client does not serve: it needs vLLM in the trainer's own environment, and has one seed for all replies.
"""

import math
import re
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import httpx

from prefloop.errors import TrainingError
from prefloop_worker.protocol import VllmLaunch
from prefloop_worker.training.rollouts.vllm.process import VllmProcess

Result = TypeVar("Result")

_POLL_SECONDS = 0.1
_ASK_PROGRESS_SECONDS = 5.0
_MOST_REQUESTS = 512
_TOKENS_DONE = re.compile(r"^vllm:(?:prompt|generation)_tokens_total\S* (\S+)$", re.MULTILINE)


class Down(Exception):
    """The server died, hung or broke, and another may do better. The message completes "vLLM …"."""


class Broke(Down):
    """It answered with a 5xx, which is also how it refuses an adapter."""


@dataclass(frozen=True)
class Completion:
    ids: list[int]
    log_probs: list[float]


class VllmClient:
    def __init__(self, process: VllmProcess, launch: VllmLaunch, pulse: Callable[[], None]) -> None:
        self._process, self._launch, self._pulse = process, launch, pulse
        # No connection is kept: the server may close an idle one just as it is used again.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self._http = httpx.Client(base_url=process.url, timeout=None, limits=limits, trust_env=False)
        self._threads = ThreadPoolExecutor(_MOST_REQUESTS, "vllm")

    def close(self) -> None:
        """After the server has ended, which ends the requests in flight."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._http.close()

    def await_start(self, name: str) -> None:
        """Another program may have taken the port, so the server must know its model by `name`."""
        deadline = time.monotonic() + self._launch.start_seconds
        while True:
            self._check()
            with suppress(httpx.HTTPError, ValueError, LookupError, TypeError):
                if any(each["id"] == name for each in self._http.get("/v1/models", timeout=1).json()["data"]):
                    return
            if time.monotonic() > deadline:
                raise Down(f"did not start within {self._launch.start_seconds:g} s (PREFLOOP_VLLM_START_SECONDS)")
            time.sleep(_POLL_SECONDS)

    def load_adapter(self, name: str, folder: Path) -> None:
        self._call("/v1/load_lora_adapter", {"lora_name": name, "lora_path": str(folder)}, self._launch.start_seconds)

    def unload_adapter(self, name: str) -> None:
        self._call("/v1/unload_lora_adapter", {"lora_name": name}, self._launch.stall_seconds)

    def reload_weights(self, folder: Path) -> None:
        body = {"method": "reload_weights", "kwargs": {"weights_path": str(folder)}}
        self._call("/collective_rpc", body, self._launch.start_seconds)

    def score(self, model: str, ids: tuple[int, ...]) -> list[float]:
        """The log-prob of each token but the first. vLLM computes these without its prefix cache."""
        body = {"model": model, "prompt": ids, "max_tokens": 1, "temperature": 0, "prompt_logprobs": 0}
        answer = self._call("/v1/completions", body, self._launch.stall_seconds).json()
        places = zip(ids[1:], answer["choices"][0]["prompt_logprobs"][1:], strict=True)
        return [place[str(token)]["logprob"] for token, place in places]

    def complete(self, bodies: Mapping[int, dict[str, Any]]) -> Iterator[tuple[int, Completion]]:
        """All at once, and each as it ends."""
        wanted = {"logprobs": 0, "return_token_ids": True, "return_tokens_as_token_ids": True}
        calls = {
            self._threads.submit(self._post, "/v1/completions", body | wanted): row for row, body in bodies.items()
        }
        for call in self._as_done(list(calls), self._launch.stall_seconds):
            choice = call.result().json()["choices"][0]
            if choice["finish_reason"] not in ("stop", "length"):
                raise Down(f"gave up a reply ({choice['finish_reason']})")
            ids, log_probs = choice["token_ids"], choice["logprobs"]["token_logprobs"]
            if not ids or len(ids) != len(log_probs) or any(p is None or not math.isfinite(p) for p in log_probs):
                raise Down("gave a reply without a finite log-prob for each token")
            yield calls[call], Completion(ids, log_probs)

    def _call(self, route: str, body: dict[str, Any], patience_seconds: float) -> httpx.Response:
        return next(self._as_done([self._threads.submit(self._post, route, body)], patience_seconds)).result()

    def _post(self, route: str, body: dict[str, Any]) -> httpx.Response:
        try:
            response = self._http.post(route, json=body)
        except httpx.HTTPError as error:
            time.sleep(5 * _POLL_SECONDS)  # if it has died, that is the better account
            raise Down(f"dropped a request ({type(error).__name__})") from error
        if response.is_success:
            return response
        answer = f"answered {route} with {response.status_code} ({' '.join(response.text.split())[:400]})"
        if response.is_server_error:
            raise Broke(answer)
        raise TrainingError(
            f"vLLM {answer}. Check its version, and the flags in PREFLOOP_VLLM_COMMAND, then resume the job.",
            code="vllm_failed",
        )

    def _as_done(self, calls: list[Future[Result]], patience_seconds: float) -> Iterator[Future[Result]]:
        """A long reply is no hang, so while none ends the server's count of tokens is watched."""
        pending, tokens = set(calls), None
        moved_at = asked_at = time.monotonic()
        while pending:
            done, pending = wait(pending, _POLL_SECONDS, FIRST_COMPLETED)
            self._check()
            yield from done
            if done:
                moved_at = asked_at = time.monotonic()
            elif time.monotonic() - asked_at > min(_ASK_PROGRESS_SECONDS, patience_seconds / 4):
                now, asked_at = self._tokens_done(), time.monotonic()
                if now is not None and now != tokens:
                    tokens, moved_at = now, asked_at
                elif asked_at - moved_at > patience_seconds:
                    raise Down(f"made no progress for {patience_seconds:g} s")

    def _tokens_done(self) -> float | None:
        with suppress(httpx.HTTPError, ValueError):
            return sum(map(float, _TOKENS_DONE.findall(self._http.get("/metrics", timeout=1).text)))
        return None

    def _check(self) -> None:
        self._pulse()
        if self._process.exit_code() is not None:
            raise Down(self._process.last_words())
