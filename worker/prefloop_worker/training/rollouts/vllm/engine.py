"""The vLLM engine. All ranks help to write each version of the weights, and the main one alone speaks to vLLM."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from prefloop.errors import TrainingError
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.sampling.requests import Sample, Seed
from prefloop.modeling.sampling.stopping import find_end
from prefloop.rendering.tokens import Tokens
from prefloop.spec.train import GenerationSpec
from prefloop.storage.model_source import ADAPTER_CONFIG_FILE, CONFIG_FILE, ModelSource
from prefloop.storage.sources import weights_source
from prefloop_worker.protocol import VllmLaunch
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.policy.reference import Reference, reply_log_probs
from prefloop_worker.training.policy.replies import Chunks
from prefloop_worker.training.rollouts.vllm.client import Completion, Down, VllmClient
from prefloop_worker.training.rollouts.vllm.export import (
    architecture,
    lora_config,
    write_adapter,
    write_model,
    write_tokenizer,
)
from prefloop_worker.training.rollouts.vllm.probes import Reading, Readings, probe_texts
from prefloop_worker.training.rollouts.vllm.server import ADAPTER_RANKS, AdaptersUnsupported, VllmServer, Weights

_REPLIES_PER_CHUNK = 64


class VllmEngine:
    exact = False

    def __init__(self, context: Context, start: ModelSource, policy: Policy, generation: GenerationSpec) -> None:
        if (launch := context.task.vllm) is None:
            raise TrainingError(
                "generation.engine: This worker has no vLLM. Set PREFLOOP_VLLM_COMMAND there, or use `local`.",
                param="generation.engine",
                code="vllm_failed",
            )
        self._context, self._generation, self._renderer = context, generation, policy.renderer
        self._start, self._root = start, weights_source(start, context.settings)
        self._folder = context.folder.vllm
        self._server = VllmServer(context, launch, policy, self._folder / "tokenizer")
        self._adapters, self._on_cpu = _fits_as_adapter(policy, launch), not launch.gpus
        self._probes, self._readings = probe_texts(policy.renderer), Readings()
        self._weights: Weights | None = None
        self._expected: dict[str, tuple[str, list[Tensor]]] = {}
        """For the weights that vLLM should have, by their label: their name there, and the probes' log-probs."""

    def update(self, weights: Policy, version: int) -> None:
        name = f"step-{version}"
        if self._weights and self._weights.name == name:
            return
        try:
            self._update(weights, name, f"the weights of step {version}")
        except AdaptersUnsupported:
            self.close()
            self._adapters = False
            self.update(weights, version)

    def sample(self, prompts: Sequence[Tokens], seeds: Sequence[Seed]) -> Chunks:
        if not self._context.devices.is_main:
            return
        assert self._weights is not None, "Call `update` first."
        # Neighbours share a prefix, which vLLM then finds in its cache.
        rows = sorted(range(len(prompts)), key=lambda row: prompts[row].ids)
        left = {row: self._request(self._weights, prompts[row], seeds[row]) for row in rows}
        samples: dict[int, Sample] = {}
        # Chunks of fixed rows: a reward model's rounding must not depend on which replies came first.
        chunks = [rows[start : start + _REPLIES_PER_CHUNK] for start in range(0, len(rows), _REPLIES_PER_CHUNK)]
        for attempt in self._server.retrying():
            with attempt:
                client = self._server.client(self._weights)
                if attempt.retry_state.attempt_number > 1:
                    self._prove(client)
                for row, sample in self._replies(client, prompts, left):
                    samples[row] = sample
                    while chunks and all(each in samples for each in chunks[0]):
                        yield {each: samples[each] for each in chunks.pop(0)}

    def close(self) -> None:
        self._server.stop()
        self._weights = None
        if self._context.devices.is_main:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _update(self, policy: Policy, name: str, label: str) -> None:
        context, before = self._context, self._weights
        weights = self._write(policy, name)
        expected = {label: (self._server.model_name(weights), reply_log_probs(context, policy, self._probes))}
        if weights.adapter and not before:  # so that a first adapter which has no effect shows, too
            bare = Reference(policy, adapter_off=True).log_probs(context, self._probes)
            expected = {"no adapter": (self._server.base_name, bare)} | expected
        if not all(text.isfinite().all() for _, log_probs in expected.values() for text in log_probs):
            raise TrainingError(f"With {label}, the policy's log-probs are not finite. Lower `train.learning_rate`.")
        self._expected = expected
        with context.devices.failing_together():
            if context.devices.is_main:
                self._server.retrying()(lambda: self._prove(self._server.client(weights)))
                if before:
                    shutil.rmtree(before.adapter or before.model)
        self._weights = weights

    def _write(self, policy: Policy, name: str) -> Weights:
        context, folder = self._context, self._folder / name
        if context.devices.is_main and not self._weights:
            write_tokenizer(policy, self._root.folder, self._folder / "tokenizer")
        if not self._adapters:
            # On a CPU vLLM multiplies with a packed copy of a tied head, which it renews only if the files name it.
            write_model(context, policy, self._root.folder, folder, merged=True, tied_twice=self._on_cpu)
            return Weights(name, folder)
        base = self._root.folder if self._starts_from_root(policy) else self._folder / "base"
        if base != self._root.folder and not self._weights:
            write_model(context, policy, self._root.folder, base, merged=False)
        write_adapter(context, policy, folder)
        return Weights(name, base, folder)

    def _starts_from_root(self, policy: Policy) -> bool:
        """Whether the frozen weights are the very ones in the root's files, under the same names."""
        config = self._root.json(CONFIG_FILE)
        rows = (config.get("text_config") or config).get("vocab_size")
        grown = rows is not None and rows != policy.model.config.get_text_config().vocab_size
        adapted = self._start.is_adapter or (self._root.folder / ADAPTER_CONFIG_FILE).exists()
        # Of a model that also reads images, the trainer may have loaded the language model alone.
        renamed = architecture(policy) not in (config.get("architectures") or ())
        quantised = getattr(policy.model, "quantization_method", None) == "bitsandbytes"
        return not (adapted or grown or renamed or quantised)

    def _prove(self, client: VllmClient) -> None:
        for label, (model, log_probs) in self._expected.items():
            first, again = ([client.score(model, text.ids) for text in self._probes] for _ in range(2))
            self._readings.add(Reading(label, log_probs, first, again))

    def _request(self, weights: Weights, prompt: Tokens, seed: Seed) -> dict[str, Any]:
        return {
            "model": self._server.model_name(weights),
            "cache_salt": weights.name,  # reloading weights leaves the old ones' prefixes in vLLM's cache
            "prompt": prompt.ids,
            "seed": int(np.random.default_rng(seed).integers(2**63)),
            "max_tokens": self._generation.max_new_tokens,
            "temperature": self._generation.temperature,
            **{"top_p": 1.0, "top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0},
            "ignore_eos": True,  # the renderer alone says what ends a reply
            "stop_token_ids": sorted(self._renderer.stop_ids),
            "stop": self._generation.stop,
            "skip_special_tokens": False,
            "spaces_between_special_tokens": False,
        }

    def _replies(
        self, client: VllmClient, prompts: Sequence[Tokens], left: dict[int, dict[str, Any]]
    ) -> Iterator[tuple[int, Sample]]:
        """Takes each from `left` as it is done."""
        while left:
            for row, completion in client.complete(dict(left)):
                if sample := self._as_sample(prompts[row], completion):
                    del left[row]
                    yield row, sample
                elif left[row]["stop"]:  # vLLM decodes in its own way, and saw a stop string that is not there
                    left[row]["stop"] = []
                else:
                    raise Down("ended a reply before its stop token or its limit")

    def _as_sample(self, prompt: Tokens, completion: Completion) -> Sample | None:
        """Its values are 0, and its entropy is -log p, which is right on average. None for an unended reply."""
        limit = self._generation.max_new_tokens
        end = find_end(self._renderer, prompt.ids, completion.ids[:limit], self._generation.stop)
        length = end.length if end else limit
        if len(completion.ids) < length:
            return None
        text = replace(prompt, ids=(*prompt.ids, *completion.ids[:length]), reply_start=len(prompt.ids))
        log_probs, zeros = torch.tensor(completion.log_probs[:length]), torch.zeros(length)
        return Sample(text, end is not None, log_probs, -log_probs, zeros, end.stop if end else None)


def _fits_as_adapter(policy: Policy, launch: VllmLaunch) -> bool:
    """vLLM's adapters cannot replace an embedding's rows, and its GPU kernels for them have no float32."""
    if policy.adapter is None or policy.renderer.trained_token_ids or (launch.gpus and policy.dtype == torch.float32):
        return False
    return lora_config(policy).r <= ADAPTER_RANKS[-1]
