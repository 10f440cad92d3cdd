"""The main rank's vLLM: keeping one running with the newest weights, through its deaths and hangs."""

import re
import time
from dataclasses import dataclass
from pathlib import Path

from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt

from prefloop.errors import TrainingError, Unavailable
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.precision import dtype_name
from prefloop_worker.protocol import VllmLaunch
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.rollouts.vllm.client import Broke, Down, VllmClient
from prefloop_worker.training.rollouts.vllm.export import lora_config
from prefloop_worker.training.rollouts.vllm.process import VllmProcess

ADAPTER_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
"""Those that vLLM can make room for."""
_RESTARTS = 3
# Its port was taken, or its engine died without a word. Any other error in a first start would come again.
_BAD_LUCK = re.compile("already in use|initialization failed")


class AdaptersUnsupported(TrainingError):
    """vLLM runs this family of models, but not with this adapter."""


@dataclass(frozen=True)
class Weights:
    name: str
    """Never used twice, as `model` and `adapter` are never written twice."""
    model: Path
    adapter: Path | None = None


class VllmServer:
    def __init__(self, context: Context, launch: VllmLaunch, policy: Policy, tokenizer: Path) -> None:
        self._context, self._launch, self._policy, self._tokenizer = context, launch, policy, tokenizer
        self.base_name = f"{context.task.job_id}-{context.task.attempt}"
        self._running: tuple[VllmProcess, VllmClient] | None = None
        self._loaded: Weights | None = None
        self._has_started = self._has_adapted = False

    def model_name(self, weights: Weights) -> str:
        return weights.name if weights.adapter else self.base_name

    def retrying(self) -> Retrying:
        """Its attempts each get a new server from `client`. After the last, the job saves a checkpoint and waits."""

        def after_fault(state: RetryCallState) -> None:
            self.stop()
            fault = state.outcome and state.outcome.exception()
            if state.attempt_number > _RESTARTS:
                message = f"vLLM {fault}, after {_RESTARTS} restarts in one step. The job's log has its output."
                raise Unavailable(message, code="vllm_unavailable")
            self._context.report.warn("vllm_restarted", f"vLLM {fault}. It is started again, and the step goes on.")

        return Retrying(retry=retry_if_exception_type(Down), stop=stop_after_attempt(_RESTARTS + 1), after=after_fault)

    def client(self, weights: Weights) -> VllmClient:
        """Of a server that has `weights`."""
        client = self._running[1] if self._running else self._start(weights)
        if self._loaded != weights:
            if weights.adapter is None:
                client.reload_weights(weights.model)
            else:
                self._load_adapter(client, weights.name, weights.adapter)
                if self._loaded:
                    client.unload_adapter(self._loaded.name)
            self._loaded = weights
        return client

    def stop(self) -> None:
        running, self._running, self._loaded = self._running, None, None
        if running:
            running[0].end()
            running[1].close()

    def _load_adapter(self, client: VllmClient, name: str, folder: Path) -> None:
        try:
            client.load_adapter(name, folder)
        except Broke as fault:
            if self._has_adapted:
                raise
            raise AdaptersUnsupported(f"vLLM {fault}.", code="vllm_failed") from fault
        self._has_adapted = True

    def _start(self, weights: Weights) -> VllmClient:
        context, launch, started = self._context, self._launch, time.monotonic()
        process = VllmProcess(launch, weights.model, self._flags(weights), adapters=weights.adapter is not None)
        client = VllmClient(process, launch, context.pulse)
        self._running = process, client
        where = f"{len(launch.gpus)} × cuda" if launch.gpus else "the CPU"
        context.report.info("vllm_starting", f"Starting vLLM on {where}.", pid=process.pid)
        try:
            client.await_start(self.base_name)
        except Down as fault:
            if self._has_started or (process.exit_code() or 0) <= 0 or _BAD_LUCK.search(str(fault)):
                raise
            self.stop()
            refusal = AdaptersUnsupported if weights.adapter and "not support LoRA" in str(fault) else TrainingError
            raise refusal(
                f"vLLM {fault} as it started. The job's log has its output. Mend the cause and resume the job, or "
                "submit it with `generation.engine: local`.",
                code="vllm_failed",
            ) from fault
        self._has_started, self._loaded = True, None if weights.adapter else weights
        seconds, what = time.monotonic() - started, "adapter" if weights.adapter else "full"
        message = f"vLLM is ready after {seconds:.0f} s, and gets the {what} weights before each rollout."
        context.report.info("vllm_started", message, pid=process.pid, weights=what, seconds=seconds)
        return client

    def _flags(self, weights: Weights) -> list[str]:
        policy = self._policy
        values = {
            "--served-model-name": self.base_name,
            "--tokenizer": self._tokenizer,
            "--dtype": dtype_name(policy.dtype),
            "--max-model-len": policy.renderer.max_length,
            "--tensor-parallel-size": len(self._launch.gpus) or 1,
            "--logprobs-mode": "processed_logprobs",  # after the temperature
            "--generation-config": "vllm",  # and not the model's own top-p or penalties
        }
        switches = ["--disable-uvicorn-access-log"]
        if weights.adapter:
            rank = lora_config(policy).r
            values["--max-lora-rank"] = next(each for each in ADAPTER_RANKS if each >= rank)
            switches.append("--enable-lora")
        if policy.foundation and policy.foundation.root.trust_remote_code:
            switches.append("--trust-remote-code")
        return [*(str(word) for pair in values.items() for word in pair), *switches]
