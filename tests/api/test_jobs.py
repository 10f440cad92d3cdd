import json

from tests.support.api import Run


def messages(lines):
    """Server-Sent Events, each as a dict of its fields."""
    fields = {}
    for line in lines:
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
        elif fields:
            yield fields
            fields = {}


def test_jobs_are_filtered_cancelled_resumed_and_deleted(api):
    job, other = api.submit(train={"max_steps": 10}), api.submit(name="other")
    path = f"/v1/jobs/{job}"
    assert api.http.delete(path).status_code == 409
    assert api.http.post(f"{path}/resume").status_code == 409
    assert api.http.post(f"{path}/cancel").json()["status"] == "cancelled"
    assert [one["id"] for one in api.http.get("/v1/jobs?status=queued").json()["data"]] == [other]
    assert api.http.get("/v1/jobs?status=lost").json()["error"]["param"] == "status"
    assert api.http.post(f"{path}/resume", json={"max_steps": 5}).json()["error"]["param"] == "max_steps"
    resumed = api.http.post(f"{path}/resume", json={"max_steps": 20}).json()
    assert (resumed["status"], resumed["spec"]["train"]["max_steps"]) == ("queued", 20)
    api.http.post(f"{path}/cancel")
    assert api.http.delete(path).status_code == 204
    assert api.http.get(path).json()["error"]["code"] == "job_not_found"


def test_a_stream_gives_events_as_they_come_and_resumes_without_gap_or_repeat(api):
    run = api.start()
    path, accept = f"/v1/jobs/{run.job_id}/events", {"Accept": "text/event-stream"}
    with api.http.stream("GET", path, headers=accept) as response:
        stream = messages(response.iter_lines())
        assert [next(stream)["id"], next(stream)["id"], next(stream)["event"]] == ["1", "2", "job"]
        run.event("two\n\nevent: end")
        live = next(stream)
    assert json.loads(live["data"])["message"] == "two\n\nevent: end"
    for index in range(205):
        run.event(str(index))
    run.fail("It broke.")
    rest = list(messages(api.http.get(path, headers=accept | {"Last-Event-ID": live["id"]}).iter_lines()))
    assert [int(message["id"]) for message in rest[:-2]] == list(range(4, 210))
    assert rest[-1] == {"event": "end", "data": '{"status": "failed"}'}
    assert api.http.get(path, params={"after": 208}).json()["data"][0]["code"] == "failed"
    assert api.http.get("/v1/jobs/job_0/events", headers=accept).status_code == 404


def test_a_curve_is_thinned_with_its_ends_kept(api):
    run = api.start()
    run.train(1001)
    path = f"/v1/jobs/{run.job_id}/metrics"
    [curve] = api.http.get(path, params={"name": "train/loss", "max_points": 3}).json()["data"]
    assert (curve["steps"], curve["values"], curve["points"]) == ([1, 501, 1001], [1, 1 / 501, 1 / 1001], 1001)
    assert [len(curve["steps"]) for curve in api.http.get(f"{path}?max_points=0").json()["data"]] == [1001, 1001]


def test_the_log_spans_attempts_and_reads_from_any_byte(api):
    first = api.start()
    first.log(b"one\n")
    first.fail("It broke.")
    api.http.post(f"/v1/jobs/{first.job_id}/resume")
    Run(api.store).log(b"two\n")
    path, whole = f"/v1/jobs/{first.job_id}/logs", "--- attempt 1 ---\none\n--- attempt 2 ---\ntwo\n"
    for offset in (0, 5, 19, 22, 30, 42, 44, 1000, -4, -1000):
        response = api.http.get(path, params={"offset": offset})
        assert (response.text, response.headers["X-Next-Offset"]) == (whole[offset:], "44")


def test_an_artifact_is_served_as_an_inert_file(api):
    run = api.start()
    run.artifact("plot.png", b"\x89PNG")
    path = f"/v1/jobs/{run.job_id}/artifacts"
    assert [artifact["name"] for artifact in api.http.get(path).json()["data"]] == ["plot.png"]
    assert [len(api.http.get(f"{path}?{query}").json()["data"]) for query in ("prefix=x&prefix=pl", "prefix=x")] == [
        1,
        0,
    ]
    response = api.http.get(f"{path}/plot.png")
    assert (response.content, response.headers["Content-Type"]) == (b"\x89PNG", "image/png")
    assert response.headers["Content-Security-Policy"] == "sandbox"
    run.log(b"not an artifact")
    assert api.http.get(f"{path}/..%2Ftrainer.log").status_code == 404


def test_workers_and_gauges_show_what_runs(api):
    run = api.start()
    [worker] = api.http.get("/v1/workers").json()["data"]
    assert (worker["status"], worker["jobs"]) == ("busy", [run.job_id])
    assert 'prefloop_jobs{kind="reward_model",status="running"} 1.0' in api.http.get("/metrics").text
