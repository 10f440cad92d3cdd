"""A real browser against a real API, whose jobs the test moves along in place of a worker."""

import re
import tarfile

import pytest
from playwright.sync_api import expect

from tests.support.api import WEIGHTS, running_api
from tests.support.servers import wait_until
from tests.support.tiny import tiny_model

pytestmark = pytest.mark.slow


@pytest.fixture
def api(settings):
    with running_api(settings) as api:
        yield api


def sign_in(page, key):
    page.get_by_label("Key").fill(key)
    page.get_by_role("button", name="Sign in").click()


def submit(page, api):
    page.get_by_role("button", name="Submit").click()
    page.wait_for_url(re.compile("#/jobs/job_"))
    return api.http.get(f"/v1/jobs/{page.url.rpartition('/')[2]}").json()


def values_at_the_left_edge(page):
    """A chart that is being drawn misses the pointer, so this may need repeating."""
    for y in (50, 60):
        page.locator(".plot .nsewdrag").hover(position={"x": 20, "y": y}, force=True)
    return page.locator(".legend b").all_text_contents()


def test_a_read_only_key_signs_in_downloads_and_is_offered_no_change(page, settings):
    with running_api(settings, api_key="the-admin-key", read_key="the-read-key") as api:
        api.publish()
        page.goto(f"{api.url}/#/jobs/{api.start().job_id}")
        for wrong in ("wrong", "鍵"):
            sign_in(page, wrong)
            expect(page.get_by_role("alert")).to_contain_text("not the admin key")
        sign_in(page, "the-read-key")
        expect(page.locator(".page-head .actions > *")).to_have_text(["Compare"])
        expect(page.get_by_role("link", name="New job")).to_have_count(0)

        page.goto(f"{api.url}/#/models/rm")
        page.reload()
        with page.expect_download() as download:
            page.get_by_role("button", name="Download").click()
        with tarfile.open(download.value.path()) as archive:
            assert archive.extractfile("model.safetensors").read() == WEIGHTS
        assert download.value.suggested_filename == "rm-1.tar"

        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Key")).to_be_visible()
        assert page.evaluate("() => sessionStorage.length + localStorage.length") == 0
        assert page.errors == []
        assert not any("the-read-key" in url for url in [*page.urls, download.value.url])


def test_errors_appear_beside_their_fields_and_yaml_fills_the_form(page, api):
    dataset = api.upload()
    page.goto(f"{api.url}/#/new?dataset={dataset}")
    page.get_by_label("learning_rate").fill("7")
    page.get_by_label("batch_size").fill("many")
    page.get_by_role("button", name="Submit").click()
    expect(page.locator("[data-field='train.learning_rate'] .problem")).to_contain_text("less than or equal to 1")
    expect(page.locator("[data-field='train.batch_size'] .problem")).to_contain_text("integer")
    expect(page.get_by_label("batch_size")).to_be_focused()

    page.get_by_label("Spec as YAML").fill(f"kind: kto\nmodel: {{base: a/b}}\ndata: {{train: {dataset}}}\nname: 'no'")
    page.keyboard.press("Tab")
    expect(page.get_by_label("base", exact=True)).to_have_value("a/b")
    page.get_by_role("checkbox", name="lora").check()
    page.get_by_label("learning_rate").fill("1e-8")
    spec = submit(page, api)["spec"]
    assert (spec["kind"], spec["name"], spec["train"]["learning_rate"]) == ("kto", "no", 1e-8)
    assert spec["model"]["lora"]["r"] == 8


def test_check_marks_a_wrong_label_and_lists_what_it_could_not_check(page, api, tmp_path):
    tiny_model(tmp_path / "lm")
    tiny_model(tmp_path / "mood", labels=["NEG", "POS"])
    data = f"data: {{train: {api.upload()}, eval: {{hub: owner/data}}}}"
    page.goto(f"{api.url}/#/new")
    page.get_by_label("Spec as YAML").fill(
        f"kind: kto\nmodel: {{base: lm}}\n{data}\njudge: {{model: mood, label: pos}}"
    )
    page.keyboard.press("Tab")
    expect(page.get_by_label("base", exact=True)).to_have_value("lm")
    page.get_by_role("button", name="Check", exact=True).click()
    expect(page.locator("[data-field='judge.label'] .problem")).to_contain_text("Did you mean POS?")
    page.locator("[data-field='judge.label'] input").fill("POS")
    page.get_by_role("button", name="Check", exact=True).click()
    expect(page.locator("aside .notice.info")).to_contain_text(["Not checked: data.eval.", "It fits a card of 8 GB"])
    expect(page.locator("aside section.stack", has_text="Memory on each device")).to_contain_text("Reference")
    expect(page.locator("aside .notice.good")).to_contain_text("No fault was found.")


def test_a_refused_file_is_read_again_with_options(page, api):
    page.goto(f"{api.url}/#/datasets")
    content = b"prompt,completion,label\nHi,Hello,5\nHi,Go away,2\nSo?,Well,4\n"
    page.locator("input[type=file]").set_input_files({"name": "<i>.csv", "mimeType": "text/csv", "buffer": content})
    expect(page.get_by_role("alert")).to_contain_text("desirable")
    page.get_by_label("desirable", exact=True).fill("4,5")
    page.get_by_label("undesirable").fill("2")
    page.get_by_role("button", name="Read the file again").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("<i>.csv")
    expect(page.locator("td .tag")).to_have_text(["Up", "Down", "Up"])


def test_one_files_options_do_not_reach_the_next(page, api):
    def choose(name, content):
        page.locator("input[type=file]").set_input_files({"name": name, "mimeType": "text/csv", "buffer": content})

    page.goto(f"{api.url}/#/datasets")
    page.get_by_text("Reading options").click()
    page.locator("[name=header]").select_option("false")
    page.locator("[name=lists]").select_option("rivals")
    choose("first.csv", b"Hi,Hello\nSo?,Well\n")
    expect(page.get_by_role("alert")).to_contain_text("The first row is")
    page.get_by_label("desirable", exact=True).fill("5")
    choose("second.csv", b"prompt,completion,label\nHi,Hello,5\nHi,Go away,no\n")
    expect(page.get_by_role("heading", level=1)).to_have_text("second.csv")
    expect(page.locator("td .tag")).to_have_text(["Up", "Down"])


def test_a_failed_job_is_resumed_and_copied_unchanged(page, api):
    rewards = [{"rule": "regex", "pattern": '^a: "b"\n#\x85\u2028\x7f😀'}, {"rule": "length", "target_length": 5}]
    run = api.start(kind="ppo", rewards=rewards, train={"adam_betas": [0.8, 0.9], "max_grad_norm": None})
    run.train(5)
    run.event("Mind <b>this</b>.", "warning")
    run.fail("It broke.")
    page.goto(f"{api.url}/#/jobs/{run.job_id}")
    expect(page.locator(".notice")).to_have_text(["It broke.", "Mind <b>this</b>."])
    page.get_by_role("button", name="Resume").click()
    page.get_by_label("Steps in all").fill("30")
    page.keyboard.press("Enter")
    expect(page.locator(".status")).to_have_text("Queued")
    page.get_by_role("link", name="Copy as new job").click()
    copy = submit(page, api)
    assert copy["id"] != run.job_id and copy["spec"]["train"]["max_steps"] == 30
    assert copy["spec"] == api.http.get(f"/v1/jobs/{run.job_id}").json()["spec"]
    assert page.errors == []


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
