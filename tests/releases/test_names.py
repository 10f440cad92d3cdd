"""Every public name of a release still exists, and takes what it took."""

from pathlib import Path

import pytest

from tests.releases.support.names import broken_promises, imports_of, parse_names, public_names
from tests.releases.support.services import connect
from tests.support.api import running_api
from tests.support.reward_server import running_reward_server

ROOT = Path(__file__).parents[2]


def test_no_public_name_is_gone(release, settings):
    frozen = parse_names(release.names.read_text(encoding="utf-8"))
    with running_api(settings) as api, running_reward_server(settings) as url, connect(url) as rewards:
        today = public_names(ROOT, api.http, rewards, imports_of(frozen))
    broken = broken_promises(frozen, today)
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize(
    ("old", "new", "kept"),
    [
        ("a", "a\nb", True),
        ("a\nb", "a", False),
        ('a: "x"', 'a: "x" | "y"', True),
        ('a: "x" | "y"', 'a: "x"', False),
        ('a: "x"', "a: string", True),
        ("a: string", 'a: "x"', False),
        ("a: integer", "a: number", True),
        ("a: number", "a: integer", False),
        ("a: keyword | position 1", "a: keyword | position 2", False),
        ("a needs: {x y}", "a needs: {x}", True),
        ("a needs: {x}", "a needs: {x} | {y z}", True),
        ("a needs: {x}", "a needs: {x y}", False),
        ("a needs: {}", "a needs: {x}", False),
    ],
)
def test_a_list_may_only_grow(old, new, kept):
    assert (broken_promises(parse_names(old), parse_names(new)) == []) == kept
