"""What a page does when the server falls silent, or when what it shows is deleted or no longer holds."""

import re

import pytest
from playwright.sync_api import expect

from tests.dashboard.steps import Held, press
from tests.support.api import Run

pytestmark = pytest.mark.slow

ANSWERS = re.compile(r"/(v1/|readyz|dashboard/(?!static))")


class Freeze:
    """Holds each of the API's answers, as a stopped process would."""

    def __init__(self, page):
        self.page, self.held, self.is_over = page, [], False
        page.route(ANSWERS, lambda route: route.continue_() if self.is_over else self.held.append(route))

    def outlast(self):
        """Let the page's clock run until its banner is up."""
        while not self.page.locator("#offline").text_content():
            self.page.clock.run_for(4000)

    def thaw(self):
        self.is_over = True
        for route in self.held:
            route.continue_()
        expect(self.page.locator("#offline")).to_be_empty()


def test_a_frozen_server_raises_the_banner_at_first_load_and_later_and_its_return_lowers_it(page, api):
    run = api.start(name="watched")
    page.clock.install()
    freeze = Freeze(page)
    page.goto(f"{api.url}/#/jobs/{run.job_id}")
    freeze.outlast()
    expect(page.locator("#offline")).to_contain_text("The server is not answering.")
    freeze.thaw()
    expect(page.locator("h1")).to_have_text("watched")

    freeze = Freeze(page)
    freeze.outlast()
    expect(page.locator("#offline")).to_contain_text("may be out of date")
    run.train(3)
    freeze.thaw()
    expect(page.locator(".standing")).to_contain_text("Step 3 of 6")


def test_a_job_that_is_deleted_while_open_says_so_and_keeps_no_controls(page, api):
    run = api.start(name="doomed")
    run.fail("It broke.")
    page.clock.install()
    page.goto(f"{api.url}/#/jobs/{run.job_id}")
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_role("dialog")).to_be_visible()
    api.http.delete(f"/v1/jobs/{run.job_id}").raise_for_status()
    page.clock.run_for(10_000)
    expect(page.get_by_role("alert")).to_contain_text("This job has been deleted")
    expect(page.locator("main button, dialog")).to_have_count(0)
    expect(page.locator("#offline")).to_be_empty()
    page.reload()
    expect(page.locator("main")).to_contain_text("This job has been deleted, or the address is wrong.")


def test_a_failed_dependency_is_linked_by_name_until_it_is_deleted_and_its_error_goes_when_it_is_mended(page, api):
    first = api.start(name="first")
    second = api.submit(name="second", after=[first.job_id])
    first.fail("It broke.")
    page.clock.install()
    page.goto(f"{api.url}/#/jobs/{second}")
    for place in (".notice.error", ".subtitle"):
        link = page.locator(place).get_by_role("link", name=f"first {first.job_id[-6:]}")
        expect(link).to_have_attribute("href", f"#/jobs/{first.job_id}")

    api.http.post(f"/v1/jobs/{first.job_id}/resume").raise_for_status()
    page.clock.run_for(10_000)
    expect(page.locator(".notice")).to_have_text([re.compile("so it can be resumed")])
    assert page.errors == []

    Run(api.store).fail("It broke again.")
    api.http.delete(f"/v1/jobs/{first.job_id}").raise_for_status()
    page.clock.run_for(10_000)
    expect(page.locator(".subtitle")).to_contain_text(f"{first.job_id} (deleted)")
    expect(page.locator(f"a[href*='{first.job_id}']")).to_have_count(0)


def test_names_in_a_message_are_links_where_they_exist_and_stay_text_for_raters(page, api):
    dataset, kept, gone = api.upload(), api.publish("rm"), api.publish("old")
    api.http.put("/v1/models/rm/aliases/prod", json={"version": 1}).raise_for_status()
    api.http.delete(f"/v1/models/{gone}").raise_for_status()
    message = f"{dataset} has `{kept}`, not {gone}; pass@1 of hub/rm@1 is for `prefloop x {kept}` and rm@prod."
    run = api.start()
    run.event(message, "warning")
    page.goto(f"{api.url}/#/jobs/{run.job_id}")
    expect(page.locator(".notice a")).to_have_text(["rows.jsonl", "rm@1", "rm@prod"])
    expect(page.locator(".notice .deleted")).to_have_text(["old@1 (deleted)"])
    assert page.errors == []

    page.goto(f"{api.url}/rate")
    draw = "async (text) => (await import('./dashboard/static/parts/basics.js')).notice('info', text).outerHTML"
    assert page.evaluate(draw, f"{dataset} {kept}") == f'<p class="notice info">{dataset} {kept}</p>'


def test_a_wait_for_a_reward_goes_with_its_attempt(page, api):
    run = api.start()
    run.event("Waiting for the reward `a`.", "warning", code="reward_waiting", reward="a")
    page.goto(f"{api.url}/#/jobs/{run.job_id}")
    expect(page.locator(".notice")).to_have_text(["Waiting for the reward a."])
    run.event("The worker was lost.", "warning", code="worker_lost")
    expect(page.locator(".notice")).to_have_text(["The worker was lost."])


def test_a_slow_deletion_tells_of_its_refusal_and_takes_nobody_from_another_page(page, api):
    run = api.start(name="first")
    run.succeed()
    waiting = api.submit(after=[run.job_id])
    page.goto(f"{api.url}/#/jobs/{run.job_id}")
    press(page, "Delete")
    held = Held(page, f"**/v1/jobs/{run.job_id}", "DELETE")
    press(page, "Delete the job")
    held.wait()
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_have_count(0)
    held.release()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_be_visible()

    api.http.post(f"/v1/jobs/{waiting}/cancel").raise_for_status()
    held = Held(page, f"**/v1/jobs/{run.job_id}", "DELETE")
    press(page, "Delete the job")
    held.wait()
    page.goto(f"{api.url}/#/models")
    with page.expect_request_finished(lambda request: request.method == "DELETE"):
        held.release()
    page.get_by_role("link", name="first", exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text("first@1")


def test_a_page_that_is_leaving_takes_no_more_input(page, api):
    first, second = api.submit(name="first"), api.submit(name="second")
    page.goto(f"{api.url}/#/jobs/{first}")
    cancel = page.get_by_role("button", name="Cancel").bounding_box()
    held = Held(page, f"**/v1/jobs/{second}", "GET")
    page.goto(f"{api.url}/#/jobs/{second}")
    held.wait()
    page.mouse.click(cancel["x"] + 5, cancel["y"] + 5)
    held.release()
    expect(page.get_by_role("heading", level=1)).to_have_text("second")
    expect(page.locator("dialog")).to_have_count(0)
