from prefloop.jobs.queue.metrics import append_metrics, get_metrics, rewind_metrics
from tests.support.jobs import submit


def append(store, job_id, steps):
    with store.database.write() as connection:
        append_metrics(connection, job_id, steps)


def curves(store, job_id, **options):
    return {
        each.name: dict(zip(each.steps, each.values, strict=True)) for each in get_metrics(store, job_id, **options)
    }


def test_thinning_keeps_the_ends_and_spares_short_curves(store):
    job_id = submit(store).id
    append(store, job_id, [(step, {"train/loss": step / 2}) for step in range(0, 2001, 2)])
    append(store, job_id, [(step, {"eval/accuracy": 0.5}) for step in (0, 7, 2000)])
    assert curves(store, job_id, max_points=5) == {
        "eval/accuracy": {0: 0.5, 7: 0.5, 2000: 0.5},
        "train/loss": {0: 0, 500: 250, 1000: 500, 1500: 750, 2000: 1000},
    }
    (whole,) = get_metrics(store, job_id, names=["train/loss"], max_points=None)
    assert len(whole.steps) == whole.points == 1001


def test_a_rewound_curve_has_each_step_once(store):
    job_id = submit(store).id
    append(store, job_id, [(1, {"a": 1}), (2, {"a": 1}), (3, {"a": 1, "late": 1})])
    with store.database.write() as connection:
        rewind_metrics(connection, job_id, 2)
    append(store, job_id, [(2, {"a": 2}), (3, {"a": 2}), (4, {"a": float("nan")}), (5, {"a": 2})])
    assert curves(store, job_id) == {"a": {1: 1, 2: 1, 3: 2, 5: 2}}
    assert curves(store, job_id, max_points=2) == {"a": {1: 1, 5: 2}}
    with store.database.write() as connection:
        rewind_metrics(connection, job_id, None)
    assert curves(store, job_id) == {}


def test_a_name_from_the_data_is_stored_whatever_it_holds(store):
    job_id = submit(store).id
    name = "eval/accuracy/\0" + "".join(map(chr, range(0x4E00, 0x5E00)))
    for step in (1, 2):
        append(store, job_id, [(step, {name: 0.5})])
    assert list(curves(store, job_id).values()) == [{1: 0.5, 2: 0.5}]
