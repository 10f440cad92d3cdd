import pytest

from tests.support.datasets import store_rows
from tests.support.training import label_rows


@pytest.fixture
def kto_spec(settings, base):
    """A small KTO spec without evaluation. Each keyword adds to the section of its name."""
    labels = store_rows(settings, label_rows())

    def build(rows=None, **sections):
        spec = {
            "model": {"base": base},
            "data": {"train": labels if rows is None else store_rows(settings, rows), "eval_fraction": 0},
            "train": {"batch_size": 8, "learning_rate": 1e-3, "max_steps": 2},
            "generation": {"max_new_tokens": 4},
        }
        return {"kind": "kto"} | spec | {name: spec.get(name, {}) | more for name, more in sections.items()}

    return build
