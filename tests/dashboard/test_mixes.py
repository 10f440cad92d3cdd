"""A mix in a real browser."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.dashboard.steps import field, press, submit
from tests.support.api import PAIRS, running_api

pytestmark = pytest.mark.slow


def test_a_job_shows_each_source_and_its_copy_keeps_them(page, settings):
    with running_api(settings) as api:
        first, second, third = (api.upload() for _ in range(3))
        mix = [first, {"dataset": second, "repeat": 2}, {"hub": "owner/name"}]
        run = api.start(data={"train": {"mix": mix}})
        columns = ["prompt", "completion", "label", "score", "probability", "source_row", "source"]
        table = {"columns": columns, "rows": [["Well?", "No.", "undesirable", 2.0, 0.88, 7, "data.train.mix.1"]]}
        run.artifact("samples-eval-step-1.json", json.dumps(table).encode())
        page.goto(f"{api.url}/#/jobs/{run.job_id}")
        page.get_by_role("tab", name="Samples").click()
        expect(page.locator(".exchanges li")).to_contain_text(re.compile(r"data.train.mix.1 row 7\s*Wrong"))
        expect(page.locator(".judged .side .tag")).to_have_text(["Thumbs down", "score 2"])
        page.get_by_role("tab", name="Data").click()
        for place in range(3):
            expect(page.get_by_text(f"data.train.mix.{place}", exact=True)).to_be_visible()

        page.goto(f"{api.url}/#/new?copy={run.job_id}")
        page.get_by_label("learning_rate").fill("0.001")
        press(page, "Add a source")
        page.get_by_label("Source 4", exact=True).select_option(third)
        page.get_by_role("button", name="Submit").click()
        page.wait_for_url(re.compile("#/jobs/job_"))
        old, new = (api.http.get(f"/v1/jobs/{job}").json()["spec"] for job in (run.job_id, page.url.rpartition("/")[2]))
        assert new["data"]["train"]["mix"] == [*old["data"]["train"]["mix"], third]
        assert page.errors == []


def test_a_mix_and_its_held_out_sets_are_built_from_uploads_feedback_and_hub_data(page, api):
    first, second = api.upload(), api.upload()
    api.http.post("/v1/feedback/support", json=PAIRS[0]).raise_for_status()
    page.goto(f"{api.url}/#/new?feedback=support")
    press(page, "Mix in another source")
    field(page, "data.train.mix.1").select_option(first)
    field(page, "data.train.mix.0.repeat").fill("2")
    expect(page.get_by_text("2 rows an epoch, 25.0% of the mix")).to_be_visible()
    for place, source in ((2, second), (3, "hub")):
        press(page, "Add a source")
        field(page, f"data.train.mix.{place}").select_option(source)
    press(page, "Remove source 3")
    press(page, "Submit")
    expect(page.locator("[data-field='data.train.mix.2.hub'] .problem")).to_have_text("This is still empty.")
    field(page, "data.train.mix.2.hub").fill("owner/name")
    page.get_by_label("Held-out data").select_option(second)
    press(page, "Add an evaluation set")
    page.get_by_label("Evaluation set 2").select_option(first)
    page.get_by_label("Its name").last.fill("hard")
    page.keyboard.press("Enter")

    data = submit(page, api)["spec"]["data"]
    feedback, uploaded, hub = data["train"]["mix"]
    assert (feedback["feedback"], feedback["repeat"], uploaded, hub["hub"]) == ("support", 2, first, "owner/name")
    assert data["eval"] == {"eval": second, "hard": first}
