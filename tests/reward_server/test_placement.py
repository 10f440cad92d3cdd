import pytest

from prefloop.errors import ModelError, Unavailable
from prefloop_reward_server.placement import Need, Placement, Resident, place, surplus, used_bytes

ONE = {"cuda:0": 100}
TWO = {"cuda:0": 100, "cuda:1": 100}


def model(key, size, *devices, idle=True):
    return Resident(key, devices or ("cuda:0",), {hash(key): size}, idle=idle)


def adapter(key, *devices, idle=True):
    return Resident(key, devices or ("cuda:0",), {0: 80, hash(key): 5}, base="base", idle=idle)


def test_a_model_goes_to_the_device_with_the_most_room():
    assert place(Need("new", 30), [model("a", 10)], TWO) == Placement(("cuda:1",))


def test_a_model_spans_only_as_many_devices_as_it_needs():
    placement = place(Need("new", 150), [model("a", 50)], TWO | {"cuda:2": 100})
    assert placement == Placement(("cuda:1", "cuda:2"))


def test_the_least_recently_used_idle_model_makes_way():
    residents = [model("busy", 30, idle=False), model("older", 30), model("newer", 30)]
    assert place(Need("new", 30), residents, ONE).evict == ("older",)


def test_a_model_on_another_device_is_not_evicted():
    residents = [model("elsewhere", 90, "cuda:1", idle=False), model("tiny", 1, "cuda:1"), model("here", 90)]
    assert place(Need("new", 50), residents, TWO) == Placement(("cuda:0",), ("here",))


def test_an_adapter_joins_its_base_and_the_base_counts_once():
    assert place(Need("new", 5, 80, "base"), [adapter("a", "cuda:1")], TWO) == Placement(("cuda:1",))
    assert used_bytes("cuda:0", [adapter("a"), adapter("b")]) == 90


def test_freeing_a_base_takes_all_of_its_adapters():
    assert place(Need("new", 50), [adapter("a"), adapter("b")], ONE).evict == ("a", "b")
    with pytest.raises(Unavailable):
        place(Need("new", 50), [adapter("a"), adapter("b", idle=False)], ONE)


def test_a_model_that_could_never_fit_is_not_worth_a_retry():
    with pytest.raises(ModelError, match="PREFLOOP_REWARD_MEMORY_LIMIT"):
        place(Need("huge", 201), [], TWO)


def test_an_estimate_that_was_too_low_is_made_good_after_loading():
    residents = [model("a", 30), model("b", 30), model("new", 60, idle=False)]
    assert surplus(residents, ONE, max_models=10) == ("a",)
    assert surplus(residents, {"cuda:0": 1000}, max_models=1) == ("a", "b")
