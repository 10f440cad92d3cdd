import pytest

from tests.support.datasets import store_rows
from tests.support.tiny import tiny_model
from tests.support.training import pair_rows


@pytest.fixture
def base(tmp_path):
    return str(tiny_model(tmp_path / "base"))


@pytest.fixture
def pairs(settings):
    return store_rows(settings, pair_rows())


@pytest.fixture
def rm_spec(base, pairs):
    """A small reward-model spec without evaluation. Each keyword adds to the section of its name."""

    def build(**sections):
        spec = {
            "model": {"base": base},
            "data": {"train": pairs, "eval_fraction": 0},
            "train": {"batch_size": 8, "learning_rate": 1e-3, "max_steps": 2},
        }
        return {"kind": "reward_model"} | spec | {name: spec.get(name, {}) | more for name, more in sections.items()}

    return build
