from concurrent.futures import ThreadPoolExecutor

import pytest

from prefloop.errors import Conflict, NotFound
from prefloop.jobs.queue.transitions import cancel_job
from prefloop.jobs.reconciler import reconcile
from prefloop.jobs.registry.aliases import get_alias, move_alias, remove_alias, roll_back, set_alias
from prefloop.jobs.registry.publications import publish_checkpoint
from prefloop.jobs.registry.versions import delete_model, get_model, get_version
from prefloop.storage.sources import find_published, resolve_model
from prefloop_worker.supervisor.attempt import Attempt
from tests.support.jobs import publish, start, submit


@pytest.fixture
def versions(store):
    return [publish(store, "rm") for _ in range(3)]


def served(store, name="rm@prod"):
    """What a service without the database finds."""
    return find_published(name, store.settings).name


def test_each_rollback_goes_one_further_back_and_is_recorded(store, versions):
    for version in (1, 2, 2, 3):
        set_alias(store, "rm", "prod", version, reason=f"Week {version}")
    assert served(store) == get_version(store, "rm@prod").id == "rm@3"
    assert [roll_back(store, "rm", "prod").version for _ in range(2)] == [2, 1]
    assert (served(store), served(store, "rm")) == ("rm@1", "rm@3")
    with pytest.raises(Conflict, match="had no version before 1"):
        roll_back(store, "rm", "prod")

    set_alias(store, "rm", "prod", 3)
    alias = roll_back(store, "rm", "prod", "It is rude.")
    moves = [(move.previous, move.version, move.cause) for move in reversed(alias.history)]
    assert moves[:3] == [(None, 1, "manual"), (1, 2, "manual"), (2, 3, "manual")]
    assert moves[3:] == [(3, 2, "rollback"), (2, 1, "rollback"), (1, 3, "manual"), (3, 1, "rollback")]
    assert (alias.history[0].reason, alias.history[-1].reason) == ("It is rude.", "Week 1")
    assert [version.aliases for version in get_model(store, "rm").versions] == [[], [], ["prod"]]


def test_an_aliased_version_cannot_be_deleted(store, versions):
    set_alias(store, "rm", "prod", 1)
    set_alias(store, "rm", "prod", 2)
    for reference in ("rm", "rm@2", "rm@prod"):
        with pytest.raises(Conflict, match="rm@2 is rm@prod"):
            delete_model(store, reference)
    assert len(get_model(store, "rm").versions) == 3

    delete_model(store, "rm@1")
    with pytest.raises(Conflict, match="rm@1, has been deleted"):
        roll_back(store, "rm", "prod")
    with pytest.raises(NotFound):
        set_alias(store, "rm", "prod", 1)
    remove_alias(store, "rm", "prod")
    for find in (lambda: served(store), lambda: get_alias(store, "rm", "prod")):
        with pytest.raises(NotFound, match="rm has no alias prod"):
            find()
    assert delete_model(store, "rm") == ["rm@3", "rm@2"]
    with pytest.raises(NotFound, match="rm@prod is not published"):
        resolve_model("rm@prod", store.settings)


def test_a_move_whose_maker_died_is_served_after_reconciling(store, versions):
    set_alias(store, "rm", "prod", 1)
    with store.database.write() as connection:
        move_alias(connection, "rm", "prod", 2, "manual")
    assert served(store) == "rm@1"
    with pytest.raises(Conflict, match="still being moved"):
        delete_model(store, "rm@1")
    assert Attempt(store, start(store, model={"base": "rm@prod"})).begin().spec.model.base == "rm@2"
    reconcile(store)
    assert served(store) == "rm@2"


def test_a_move_is_kept_while_the_artifact_folder_is_away(store, versions):
    away = store.layout.root.rename(store.layout.root.with_name("away"))
    with pytest.raises(Conflict, match="is recorded"):
        set_alias(store, "rm", "prod", 2)
    assert not store.layout.root.exists()
    away.rename(store.layout.root)
    reconcile(store)
    assert served(store) == "rm@2"


def test_moves_that_race_form_one_chain(store, versions):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda turn: set_alias(store, "rm", "prod", turn % 3 + 1), range(24)))
    alias = get_alias(store, "rm", "prod")
    assert [move.previous for move in alias.history] == [*(move.version for move in alias.history[1:]), None]
    assert served(store) == alias.model


def test_a_job_keeps_the_version_that_it_pinned(store, versions):
    set_alias(store, "rm", "prod", 1)
    queued = submit(store, model={"base": "rm@prod"})
    with pytest.raises(Conflict, match=queued.id):
        remove_alias(store, "rm", "prod")
    cancel_job(store, queued.id)

    lease = start(store, model={"base": "rm@prod"})
    assert Attempt(store, lease).begin().spec.model.base == "rm@1"
    set_alias(store, "rm", "prod", 2)
    assert Attempt(store, lease).begin().spec.model.base == "rm@1"
    with pytest.raises(Conflict, match=lease.job_id):
        delete_model(store, "rm@1")


def test_publishing_a_checkpoint_again_says_that_nothing_changed(store, versions):
    set_alias(store, "rm", "prod", 3)
    again = publish_checkpoint(store, versions[0].lineage.job_id)
    assert versions[0].is_new and (again.id, again.is_new, again.newest) == ("rm@1", False, "rm@3")
    assert served(store) == served(store, "rm") == "rm@3"
