"""Training further and resuming, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.support.api import Run

pytestmark = pytest.mark.slow


def test_an_early_stopped_job_is_trained_further_and_keeps_showing_its_version(page, api):
    run = api.start(train={"max_steps": 10})
    run.train(5)
    run.event("It did worse.", "warning", code="no_improvement")
    run.succeed()
    page.goto(f"{api.url}/#/jobs/{run.job_id}")
    expect(page.locator(".notice")).to_have_text(["rm@1: It did worse."])
    page.get_by_role("button", name="Train further").click()
    expect(page.get_by_label("Steps in all")).to_have_value("10")
    page.get_by_role("button", name="Queue the job").click()
    expect(page.locator(".status")).to_have_text("Queued")

    api.http.post(f"/v1/jobs/{run.job_id}/cancel")
    expect(page.locator(".notice")).to_contain_text(["rm@1: It did worse.", "no new version"])
    expect(page.locator(".subtitle")).to_contain_text("published rm@1")
    page.get_by_role("button", name="Resume").click()
    page.get_by_label("Steps in all").fill("30")
    page.get_by_role("button", name="Queue the job").click()
    expect(page.locator(".standing")).to_contain_text("Step 5 of 30")

    Run(api.store).succeed()
    expect(page.locator(".subtitle")).to_contain_text("published rm@2")
    expect(page.locator(".notice")).to_have_count(0)
    assert page.errors == []


def test_a_job_with_a_damaged_checkpoint_starts_over_only_if_that_is_chosen(page, api):
    run = api.start()
    run.checkpoint(4)
    for choice, kept in [("The newest checkpoint", [4]), ("The start, deleting every checkpoint", [])]:
        run.fail("It is damaged.", code="bad_checkpoint")
        page.goto("about:blank")
        page.goto(f"{api.url}/#/jobs/{run.job_id}")
        page.get_by_role("button", name="Resume").click()
        page.get_by_label("Go on from").select_option(label=choice)
        page.get_by_role("button", name="Queue the job").click()
        expect(page.locator(".status")).to_have_text("Queued")
        assert [each["step"] for each in api.http.get(f"/v1/jobs/{run.job_id}/checkpoints").json()["data"]] == kept
        run = Run(api.store)
    assert page.errors == []
