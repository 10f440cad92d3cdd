"""Under FSDP, no rank holds more than its own half."""

import shutil
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.support import rank_memory
from tests.support.datasets import store_rows
from tests.support.ranks import run_on_ranks
from tests.support.tiny import tiny_model
from tests.support.training import attempt

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="needs Linux")]

# A rank's own part of each, in units of the whole model in float32.
WEIGHTS, REFERENCE, GRADIENTS, MOMENTS = 0.5, 0.25, 0.5, 1.0
OWN = {
    "loading": WEIGHTS + REFERENCE,
    "training": WEIGHTS + REFERENCE + GRADIENTS + MOMENTS,
    "saving": WEIGHTS + REFERENCE + MOMENTS,
    "saving in the background": REFERENCE + 2 * (WEIGHTS + MOMENTS),
    "resuming": WEIGHTS + REFERENCE + MOMENTS,
}
# The least that would complete the weights on a rank is the other's half in bfloat16.
SLACK = 0.25


def test_neither_rank_holds_all_the_weights_while_loading_training_or_saving(settings, tmp_path, base):
    large = tiny_model(tmp_path / "large", hidden_size=512, intermediate_size=1280, num_hidden_layers=32)
    model = AutoModelForCausalLM.from_pretrained(large).to(torch.bfloat16)  # so that float32 is no mere file mapping
    model.save_pretrained(large)
    model_bytes = 4 * model.num_parameters()
    labels = store_rows(settings, [{"prompt": str(row), "completion": "ab", "label": row < 2} for row in range(4)])

    def job(folder):
        spec = {
            "kind": "kto",
            "model": {"base": str(folder), "dtype": "bfloat16"},
            "data": {"train": labels, "eval_fraction": 0},
            "train": {"batch_size": 2, "max_steps": 2, "save_every": 1},
            "resources": {"devices": 2, "strategy": "fsdp"},
        }
        return attempt(settings, spec)

    warm_up, first = job(base), job(large)
    resumed = first.next(step=2)
    run_on_ranks([warm_up, first, resumed], prepare=rank_memory.note_peaks)

    beyond = {}
    for rank in (0, 1):
        peaks = rank_memory.read_peaks(first, rank) | {"resuming": rank_memory.read_peaks(resumed, rank)["resuming"]}
        beyond |= {(phase, rank): round(peaks[phase] / model_bytes - own, 2) for phase, own in OWN.items()}
    shutil.rmtree(first.folder.path)
    assert {key: share for key, share in beyond.items() if not -0.1 < share < SLACK} == {}
