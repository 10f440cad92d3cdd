"""Jobs in a real browser. The test moves them along in place of a worker."""

import pytest
from playwright.sync_api import expect

from tests.support.servers import wait_until

pytestmark = pytest.mark.slow


def values_at_the_left_edge(page):
    """A chart that is being drawn misses the pointer, so this may need repeating."""
    for y in (50, 60):
        page.locator(".plot .nsewdrag").hover(position={"x": 20, "y": y}, force=True)
    return page.locator(".legend b").all_text_contents()


def test_jobs_are_filtered_and_compared(page, api):
    data = {"train": api.upload()}
    for name, steps, rate in [("slow", 4, 1e-5), ("fast", 8, 1e-3)]:
        run = api.start(name=name, data=data, train={"learning_rate": rate})
        run.train(steps)
        run.succeed()
    api.submit(name="waiting")
    page.goto(api.url)
    expect(page.locator("a.name")).to_have_text(["waiting", "fast", "slow"])
    page.get_by_label("Compare slow").check()
    page.get_by_label("Status").select_option("succeeded")
    expect(page.locator("a.name")).to_have_text(["fast", "slow"])
    page.get_by_label("Search").fill("FAST")
    expect(page.locator("a.name")).to_have_text(["fast"])
    page.get_by_label("Compare fast").check()
    page.get_by_role("link", name="Compare 2").click()

    differences = page.locator(".card", has_text="Differences").locator("td")
    expect(differences).to_have_text(["name", "slow", "fast", "train.learning_rate", "0.00001", "0.001"])
    expect(page.locator(".legend b")).to_have_text(["0.250", "0.125"])
    wait_until(lambda: values_at_the_left_edge(page) == ["1", "1"], what="the first step's values")
    page.locator(".plot").press("ArrowRight")
    expect(page.locator(".legend b")).to_have_text(["0.500", "0.500"])

    page.get_by_role("button", name="light and dark").click()
    page.reload()
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    assert page.errors == []
