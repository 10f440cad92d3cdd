"""The pages of datasets, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.steps import KEYS, WITH_TOOLS, field, press, sign_in
from tests.support.api import running_api

pytestmark = pytest.mark.slow


def test_uploading_is_in_view_and_datasets_of_one_name_are_told_apart(page, api):
    for _ in range(16):
        api.upload()
    page.goto(f"{api.url}/#/datasets")
    expect(page.locator(".dropzone")).to_be_in_viewport(ratio=1)
    assert len(set(page.locator("a.name").all_text_contents())) == 16
    page.goto(f"{api.url}/#/new")
    options = field(page, "data.train").locator("optgroup[label=Uploaded] option")
    expect(options).to_have_count(16)
    assert len(set(options.all_text_contents())) == 16


def test_rows_show_tools_and_reasoning_and_the_read_only_key_can_only_audit(page, settings):
    with running_api(settings, **KEYS) as api:
        dataset = api.upload([WITH_TOOLS])
        page.goto(f"{api.url}/#/datasets/{dataset}")
        sign_in(page, "read_key")
        expect(page.locator(".aside.reasoning")).to_contain_text("I need the timetable.")
        expect(page.locator(".aside.call")).to_have_text('Tool call bus_times{ "stop": "Mill Lane" }')
        expect(page.locator(".dataset-rows summary")).to_have_text("1 tool: bus_times")
        expect(page.locator("main :is(button, .button)")).to_have_text(["Audit its labels"])
        expect(page.get_by_role("link", name="Audit its labels")).to_have_attribute(
            "href", f"#/audit?dataset={dataset}"
        )


def test_a_dataset_is_deleted_once_the_job_that_it_links_to_has_ended(page, api):
    job = api.submit()
    dataset = api.http.get(f"/v1/jobs/{job}").json()["spec"]["data"]["train"]
    page.goto(f"{api.url}/#/datasets/{dataset}")
    press(page, "Delete")
    press(page, "Delete the dataset")
    expect(page.locator(f"dialog .notice a[href='#/jobs/{job}']")).to_be_visible()
    api.http.post(f"/v1/jobs/{job}/cancel").raise_for_status()
    press(page, "Delete the dataset")
    expect(page.get_by_text("No datasets yet")).to_be_visible()
    page.goto(f"{api.url}/#/new?copy={job}")
    expect(field(page, "data.train").locator("option:checked")).to_contain_text("deleted")
