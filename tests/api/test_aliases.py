"""Aliases over HTTP, as the contract names them."""

import pytest

from tests.support.api import spec_for

PROD = "/v1/models/rm/aliases/prod"


def test_an_alias_is_set_read_rolled_back_and_removed(api):
    api.publish(), api.publish()
    assert api.http.get(PROD).status_code == 404
    for version in (1, 2):
        assert api.http.put(PROD, json={"version": version}).json()["version"] == version
    assert api.http.post(f"{PROD}/rollback").json()["version"] == 1
    assert [move["cause"] for move in api.http.get(PROD).json()["history"]] == ["rollback", "manual", "manual"]

    (version,) = api.http.get("/v1/models/rm@prod").json()["versions"]
    assert (version["id"], version["aliases"]) == ("rm@1", ["prod"])
    assert version["headline"] == {"name": "accuracy", "label": "Accuracy", "value": 0.75}
    assert "rm-1.tar" in api.http.get("/v1/models/rm@prod/download?stored=true").headers["Content-Disposition"]
    assert api.http.delete("/v1/models/rm@1").status_code == 409
    assert [api.http.delete(route).status_code for route in (PROD, PROD, "/v1/models/rm@1")] == [204, 404, 204]


def test_a_rollback_that_names_its_version_cannot_go_back_twice(api):
    for version in (1, 2, 3):
        api.publish()
        alias = api.http.put(PROD, json={"version": version}).json()
        assert alias["rollback_version"] == (version - 1 or None)
    assert [api.http.post(f"{PROD}/rollback", json={"version": 2}).status_code for _ in range(2)] == [200, 409]
    assert api.http.get(PROD).json()["version"] == 2


@pytest.mark.parametrize(
    ("route", "body", "status", "said"),
    [
        ("/v1/models/rm/aliases/2", {"version": 1}, 422, "starting with a letter"),
        ("/v1/models/rm@1/aliases/prod", {"version": 1}, 422, "name"),
        (PROD, {"version": True}, 422, "version"),
        (PROD, {"version": 7}, 404, "rm@7"),
    ],
)
def test_a_bad_move_is_refused(api, route, body, status, said):
    api.publish()
    answer = api.http.put(route, json=body)
    assert answer.status_code == status and said in answer.json()["error"]["message"]


def test_a_spec_names_an_alias_that_exists_or_that_an_earlier_job_will_make(api):
    def submitted(**fields):
        return api.http.post("/v1/jobs", json=spec_for(api.upload(), model={"base": "rm@prod"}, **fields))

    assert "model.base: The model rm@prod is not published" in submitted().json()["error"]["message"]
    api.publish()
    assert "model.base: rm has no alias prod" in submitted().json()["error"]["message"]
    assert "rm has no alias prod" in submitted(after=[api.submit()]).json()["error"]["message"]
    assert submitted(after=[api.submit(promote={"alias": "prod"})]).status_code == 202


def test_a_baseline_of_the_other_kind_is_refused_at_submission(api):
    api.publish("bot", "policy")
    earlier = api.submit()
    spec = {"kind": "evaluate", "model": {"base": "rm"}, "baseline": "bot", "data": {"eval": api.upload()}}
    error = api.http.post("/v1/jobs", json=spec | {"after": [earlier]}).json()["error"]
    assert error["param"] == "baseline" and "bot@1 is a policy" in error["message"]


def test_a_promotion_to_an_alias_of_the_other_kind_is_refused_at_submission(api):
    api.publish("rm", "policy")
    api.http.put(PROD, json={"version": 1})
    error = api.http.post("/v1/jobs", json=spec_for(api.upload(), promote={"alias": "prod"})).json()["error"]
    assert error["param"] == "promote.alias" and "rm@prod is a policy" in error["message"]
