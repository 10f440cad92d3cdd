"""The log-probs of stored replies. The reference's are kept in the job's cache folder for later epochs and attempts."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from prefloop.modeling.forward.micro_batches import Rows
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.limits import ROWS_IN_MEMORY
from prefloop.modeling.precision import dtype_name, upload
from prefloop.rendering.tokens import Tokens
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.pins import weights_digest
from prefloop_worker.training.core.splits import Split
from prefloop_worker.training.policy.objective import PolicyObjective

FORMAT_VERSION = 1

_DTYPE = "<f4"


class ComparedRows:
    """A split whose rows have up to two texts each, as columns. The methods take indices into the split's `rows`."""

    columns: tuple[int, ...] = (0, 1)

    def __init__(self, objective: PolicyObjective[Any], split: Split, choices: bytes = b"") -> None:
        """`choices` is whatever else decides a row's texts."""
        context, key = objective.context, _reference_key(objective, split, choices)
        self.split = split
        self.cache = ReferenceCache(context, key, len(split.rows))
        self._context = context
        self._policy = objective.network
        self._reference = objective.reference

    def text(self, index: int, column: int) -> Tokens:
        return self.split.rows[index][column]

    def policy_log_probs(self, indices: Sequence[int], columns: Sequence[int]) -> Tensor:
        """[rows, columns], without gradients and on the device."""
        return self._log_probs(self._policy, [(index, columns) for index in indices]).view(-1, len(columns))

    def reference_log_probs(self, indices: Sequence[int]) -> Tensor:
        """[rows, `self.columns`], on the device. What the cache lacks is computed now, and is not yet remembered."""
        known = self.cache.values[list(indices), : len(self.columns)]
        lacks, device = np.isnan(known), self._policy.device
        lacking = [(at, np.flatnonzero(row).tolist()) for at, row in zip(indices, lacks, strict=True) if row.any()]
        if not lacking:
            return upload(known, device)
        with self._reference.active() as network:
            return upload(known, device).put(upload(np.flatnonzero(lacks), device), self._log_probs(network, lacking))

    def remember(self, indices: Sequence[int], reference: Tensor) -> None:
        """Keep the reference's log-probs, [rows, the first columns], once they have come to the CPU."""
        self.cache.values[list(indices), : reference.shape[1]] = reference.numpy()

    def all_log_probs(self, *, untrained: bool) -> tuple[Tensor, Tensor]:
        """The policy's and the reference's for the whole split, each [rows, `self.columns`], on the CPU."""
        indices = self.split.indices.tolist()
        reference = self.reference_log_probs(indices).cpu()
        self.remember(indices, reference)
        return reference if untrained else self.policy_log_probs(indices, self.columns).cpu(), reference

    def _log_probs(self, network: Policy, wanted: Sequence[tuple[int, Sequence[int]]]) -> Tensor:
        """One row's columns after another's. Each prompt is shared by its replies."""
        values = []
        for start in range(0, len(wanted), ROWS_IN_MEMORY):
            chunk = wanted[start : start + ROWS_IN_MEMORY]
            rows = [[self.text(index, column) for column in columns] for index, columns in chunk]
            values.append(_summed_log_probs(self._context, network, rows))
        return torch.cat(values)


def _summed_log_probs(context: Context, network: Policy, rows: Rows) -> Tensor:
    def compute(batch: list[int]) -> Sequence[Tensor]:
        sums = network.reply_tokens([text for index in batch for text in rows[index]]).sums()
        return sums.split([len(rows[index]) for index in batch])

    return context.map_on_device(network, rows, compute)


def _reference_key(objective: PolicyObjective[Any], split: Split, choices: bytes) -> str:
    """Changes with the rows, the split, the vocabulary, template, limits, starting weights and precision."""
    parts = [
        FORMAT_VERSION,
        split.rows.key,
        objective.start.source.ref.model_dump(),
        weights_digest(objective.start.source, objective.context.settings),
        dtype_name(objective.network.dtype),
        objective.spec.model.quantization,
        hashlib.sha256(split.indices.tobytes() + choices).hexdigest(),
    ]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


class ReferenceCache:
    """`values` is [rows, 2]: each row's two log-probs, each NaN until it is first needed.

    It is saved with each checkpoint. A resumed job therefore computes just what an unbroken one would, in the same
    micro-batches, and agrees with it to the last bit.
    """

    def __init__(self, context: Context, key: str, rows: int) -> None:
        self._context, self._path, devices = context, context.cache / f"reference-{key}.bin", context.devices
        # Read by one rank, since all must agree on what is left to compute.
        self._saved = devices.gather(self._read() if devices.is_main else b"")[0]
        self.values = np.full((rows, 2), np.nan, _DTYPE)
        if len(self._saved) == self.values.nbytes:
            self.values[:] = np.frombuffer(self._saved, _DTYPE).reshape(rows, 2)

    def _read(self) -> bytes:
        """Any other error ends the attempt, or the next save would overwrite a file that may be sound."""
        try:
            return self._context.storage.read(self._path)
        except FileNotFoundError:
            return b""

    def save(self) -> None:
        if self._context.devices.is_main and (content := self.values.tobytes()) != self._saved:
            self._context.storage.write(self._path, content, attempt=self._context.task.attempt)
            self._saved = content
