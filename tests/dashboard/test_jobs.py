"""Jobs in a real browser. The test moves them along in place of a worker."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.api import PAIRS, Run, spec_for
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


def test_ticks_outlast_going_back_and_a_comparison_says_what_it_leaves_out(page, api):
    data = [
        api.upload(),
        api.http.post("/v1/datasets", files={"file": ("other.jsonl", json.dumps(PAIRS[0]))}).json()["id"],
    ]
    ids = []
    for place in range(18):
        ids.append(api.http.post("/v1/jobs", json=spec_for(data[place % 2], name=f"n{place}")).json()["id"])
        if place < 12:
            Run(api.store).train(2)
    api.http.post(f"/v1/jobs/{ids[12]}/cancel")
    page.goto(api.url)
    for place in (0, 1):
        page.get_by_label(f"Compare n{place} {ids[place][-6:]}").check()
    page.get_by_role("link", name="Compare 2").click()
    expect(page.locator("tr", has_text="data.train").locator("a")).to_have_text(["rows.jsonl", "other.jsonl"])
    page.go_back()
    expect(page.locator(".tick :checked")).to_have_count(2)
    page.get_by_role("button", name="Clear the ticks").click()
    expect(page.locator(".tick :checked")).to_have_count(0)

    api.http.delete(f"/v1/jobs/{ids[12]}").raise_for_status()
    page.goto(f"{api.url}/#/compare?metric=eval/auc&job={'&job='.join(ids)}")
    expect(page.locator(".legend li")).to_have_count(12)
    told = ["has been deleted", "A chart holds 16 jobs", "None of these jobs has eval/auc", "leaves out n13"]
    expect(page.locator(".notice")).to_contain_text(told)
    expect(page.locator(".chip")).to_have_count(18)
    page.get_by_role("button", name="Remove n0").click()
    expect(page.locator(".notice")).to_have_count(3)
    expect(page.locator(".notice").last).to_contain_text("n17")


def test_the_progress_line_has_the_reward_where_a_job_has_one(page, api):
    api.start().train(4)
    api.start(kind="grpo", rewards=[{"rule": "json"}]).train(2, reward=0.75)
    page.goto(api.url)
    expect(page.locator("td.progress")).to_contain_text(["Step 2 of 4 · reward 0.750", "Step 4 of 8 · loss 0.250"])
