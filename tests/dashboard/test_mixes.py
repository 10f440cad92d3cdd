"""A mix in a real browser."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.api import running_api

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
        page.get_by_role("tab", name="Data").click()
        for place in range(3):
            expect(page.get_by_text(f"data.train.mix.{place}", exact=True)).to_be_visible()

        page.goto(f"{api.url}/#/new?copy={run.job_id}")
        page.get_by_label("learning_rate").fill("0.001")
        page.locator("#dataset").select_option(third)
        page.get_by_role("button", name="Submit").click()
        page.wait_for_url(re.compile("#/jobs/job_"))
        old, new = (api.http.get(f"/v1/jobs/{job}").json()["spec"] for job in (run.job_id, page.url.rpartition("/")[2]))
        assert new["data"]["train"]["mix"] == [*old["data"]["train"]["mix"], third]
        assert page.errors == []
