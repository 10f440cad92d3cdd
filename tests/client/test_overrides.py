import pytest

from prefloop.client import Client
from prefloop.client.grid import grid_points, kept_apart
from prefloop.client.overrides import with_overrides
from prefloop.errors import SpecError
from tests.support.api import spec_for


def test_paths_reach_into_lists_and_new_sections_and_leave_the_original_alone():
    shared = {"weight": 1}
    spec = {"rewards": [shared, shared], "model": {"lora": None}}
    changed = with_overrides(spec, {"rewards.1.weight": 2, "model.lora.r": 4, "train.seed": 1})
    assert changed == {"rewards": [{"weight": 1}, {"weight": 2}], "model": {"lora": {"r": 4}}, "train": {"seed": 1}}
    assert spec == {"rewards": [{"weight": 1}] * 2, "model": {"lora": None}}


@pytest.mark.parametrize(
    ("grid", "overrides", "message"),
    [
        ({"learning_rate": [1]}, {}, "Did you mean `train.learning_rate`"),
        ({"train.lerning_rate": [1]}, {}, "Did you mean `learning_rate`"),
        ({"lora.r": [1]}, {}, "Did you mean `model.lora.r`"),
        ({"train.epochs": [1, 0]}, {}, "With train.epochs=0: train.epochs"),
        ({"train..epochs": [1]}, {}, "no path"),
        ({"name.first": [1]}, {}, "no section at `name`"),
        ({"after.1": ["job_2"]}, {"after": ["job_1"]}, "to `after.0`"),
        ({"train.seed": [1, 1]}, {}, "listed twice"),
        ({"train.seed": []}, {}, "one or more"),
        ({"train.seed": [1]}, {"train.seed": 2}, "both set and swept"),
        ({"train.seed": range(10**9), "train.epochs": [1, 2]}, {}, "2,000,000,000 points"),
        ({"train.seed": [1, 2]}, {"promote": {"alias": "prod", "when": "always"}}, "whichever job ends last"),
        ({"train.seed": [1, 2]}, {"push_to_hub.repo": "a/b"}, "overwrite each other"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_request(grid, overrides, message):
    with Client(retries=0) as client:
        client.close()  # a request would now raise another error
        with pytest.raises(SpecError, match=message):
            client.sweep(spec_for("ds_1"), grid, overrides=overrides)


def test_points_get_names_of_their_own_unless_they_need_or_have_one():
    def names(grid, **fields):
        documents = [with_overrides(spec_for("ds_1", **fields), point) for point in grid_points(grid)]
        return [each["name"] for each in kept_apart(documents, grid)]

    assert names({"train.seed": [5, 6]}) == ["rm-sweep-1", "rm-sweep-2"]
    assert names({"train.seed": [5, 6]}, promote={"alias": "prod"}) == ["rm", "rm"]
    assert names({"name": ["a", "b"]}, promote={"alias": "prod", "when": "always"}) == ["a", "b"]
    assert len(names({"train.seed": range(64)}, name="x" * 96)[-1]) == 96
