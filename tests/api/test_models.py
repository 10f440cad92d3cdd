import io
import tarfile

from tests.support.api import WEIGHTS


def test_any_kept_checkpoint_of_a_failed_job_can_be_published(api):
    run = api.start()
    run.checkpoint(1)
    run.checkpoint(2)
    run.fail("It broke.")
    path = f"/v1/jobs/{run.job_id}"
    assert [one["step"] for one in api.http.get(f"{path}/checkpoints").json()["data"]] == [2, 1]
    assert api.http.post(f"{path}/publish").json()["lineage"]["step"] == 2
    assert api.http.post(f"{path}/publish", json={"step": 1}).json()["id"] == "rm@2"
    assert api.http.post(f"{path}/publish", json={"step": 3}).status_code == 404
    assert [one["id"] for one in api.http.get("/v1/models").json()["data"]] == ["rm@2", "rm@1"]
    assert api.http.delete("/v1/models/rm@2").status_code == 204
    assert [one["id"] for one in api.http.get("/v1/models/rm").json()["versions"]] == ["rm@1"]


def test_a_version_downloads_as_an_archive_of_the_declared_length(api):
    response = api.http.get(f"/v1/models/{api.publish()}/download")
    assert int(response.headers["Content-Length"]) == len(response.content)
    with tarfile.open(fileobj=io.BytesIO(response.content)) as archive:
        assert archive.getnames() == ["README.md", "model.safetensors", "prefloop.json"]
        assert archive.extractfile("model.safetensors").read() == WEIGHTS


def test_a_push_is_queued_for_a_worker(api):
    api.publish()
    assert api.http.post("/v1/models/rm/push").json()["error"]["param"] == "repo"
    push = api.http.post("/v1/models/rm/push", json={"repo": "owner/rm"}).json()["hub_push"]
    assert (push["status"], push["private"]) == ("queued", True)


def test_only_a_published_reward_model_can_be_tried(api):
    api.publish("tuned", "policy")
    api.publish("rm")
    body = {"prompt": "Hi", "responses": ["a"]}
    statuses = [api.http.post(f"/v1/models/{name}/rank", json=body).status_code for name in ("gpt2", "tuned", "rm")]
    assert statuses == [404, 422, 503]  # no reward server is running
