"""A model's page in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from prefloop.jobs.registry.aliases import move_alias
from prefloop.jobs.registry.publications import publish_checkpoint
from prefloop.jobs.registry.versions import get_version
from prefloop.jobs.store import Store
from prefloop.spec.records import Promotion
from prefloop.storage.layout import checkpoint_model
from prefloop.storage.manifest import read_manifest
from prefloop_worker.service import WorkerService
from prefloop_worker.settings import WorkerSettings
from tests.dashboard.steps import KEYS, button, press
from tests.support import jobs
from tests.support.api import Run, running_api
from tests.support.manifests import write_manifest

pytestmark = pytest.mark.slow

PROD = "/v1/models/rm/aliases/prod"


def come_back(page):
    """A page refreshes when it comes into view, which spares the wait for its next poll."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def gain(value):
    figures = {"accuracy_gain": value, "accuracy_gain_low": value - 0.05, "accuracy_gain_high": value + 0.05}
    return figures | {"improvements": 30, "regressions": 0, "compared": 100}


def test_a_lineage_links_what_exists_and_says_what_is_deleted(page, api):
    base, run = api.publish("base"), api.start(model={"base": "base@1"})
    folder = checkpoint_model(jobs.save_checkpoint(api.store, run.lease, 1, base=base))
    write_manifest(folder, read_manifest(folder).model_copy(update={"weights": "full"}))  # an adapter holds its base
    run.end(model=None, metrics={})
    (dataset,) = publish_checkpoint(api.store, run.job_id).lineage.datasets

    page.goto(f"{api.url}/#/models/rm")
    expect(page.locator(".lineage a")).to_have_count(3)
    assert page.url.endswith("#/models/rm%401")
    for route in (f"jobs/{run.job_id}", f"datasets/{dataset}", f"models/{base}"):
        api.http.delete(f"/v1/{route}").raise_for_status()
    page.reload()
    expect(page.locator(".lineage .node", has_text="deleted")).to_have_count(3)
    expect(page.locator(".lineage a")).to_have_count(0)

    api.publish()
    come_back(page)
    expect(page.locator(".subtitle")).to_contain_text("rm@2 is newer")
    api.http.delete("/v1/models/rm@1").raise_for_status()
    come_back(page)
    expect(page.get_by_role("alert")).to_contain_text("This version has been deleted")
    expect(page.locator("main button")).to_have_count(0)


def test_a_refresh_finds_what_was_made_from_a_version_without_listing_every_model(page, api):
    base = api.publish("bot", "policy")
    page.goto(f"{api.url}/#/models/bot")
    expect(page.locator(".lineage .here")).to_be_visible()
    page.urls.clear()
    api.publish("unrelated", "policy")
    run = api.start(model={"base": base})
    jobs.save_checkpoint(api.store, run.lease, 1, base=base)
    run.end(model=publish_checkpoint(api.store, run.job_id).id, metrics={})
    come_back(page)
    expect(page.locator(".lineage .here + ul a")).to_have_text(["rm@1"])
    assert [url for url in page.urls if "/v1/models?" in url] == []
    page.get_by_role("tab", name="Chat").click()
    page.get_by_label("Side by side with").focus()
    expect(page.get_by_role("option", name="unrelated@1")).to_be_attached()


def test_an_alias_is_promoted_rolled_back_to_where_it_was_said_and_removed(page, api):
    api.publish(), api.publish(), api.publish()
    job_id = get_version(api.store, "rm@1").lineage.job_id
    with api.store.database.write() as connection:
        move_alias(connection, "rm", "prod", 1, "promotion", "No version had the alias.", job_id)
    page.goto(f"{api.url}/#/models/rm@2?tab=versions")
    press(page, "Promote")
    page.get_by_role("dialog").get_by_label("Alias").fill("prod")
    page.get_by_label("Reason").fill("<b>Passed</b> review")
    page.reload()
    press(page, "Promote")
    expect(page.get_by_role("dialog")).to_contain_text("rm@prod moves from rm@1 to rm@2")
    press(page, "Promote it")
    moves = page.get_by_role("list", name="History of prod").get_by_role("listitem")
    expect(moves).to_contain_text([re.compile("a person, from rm@1 to rm@2<b>Passed</b> review"), "No version had"])
    expect(moves.locator(f"a[href$='{job_id}']")).to_be_visible()

    press(page, "Roll back to version 1")
    api.http.put(PROD, json={"version": 3}).raise_for_status()
    page.get_by_role("dialog").get_by_role("button", name="Roll back to version 1").click()
    expect(page.get_by_role("alert")).to_contain_text("would not go to rm@1")
    press(page, "Back")
    press(page, "Roll back to version 2")
    page.get_by_label("Reason").fill("It is rude.")
    page.get_by_role("dialog").get_by_role("button", name="Roll back to version 2").click()
    expect(moves.first).to_contain_text("Rolled back by a person, from rm@3 to rm@2It is rude.")

    page.get_by_role("link", name="Models").click()
    page.get_by_role("link", name="prod → 2").click()
    page.get_by_role("tab", name="Versions").click()
    press(page, "Remove")
    press(page, "Remove the alias")
    expect(page.get_by_text("This model has none")).to_be_visible()
    assert api.http.get(PROD).status_code == 404


def test_deleting_asks_first_links_what_blocks_it_and_takes_no_more_than_it_named(page, api):
    api.publish(), api.publish(), api.publish()
    api.http.put(PROD, json={"version": 1}).raise_for_status()
    waiting = api.submit(name="later", model={"base": "rm@2"})
    page.goto(f"{api.url}/#/models/rm@3?tab=versions")
    dialog = page.get_by_role("dialog")
    press(page, "Delete rm@1")
    press(page, "Delete the version")
    expect(dialog.get_by_role("alert")).to_have_text("rm@1 is rm@prod. Move that alias first, or remove it.")
    press(page, "Back")
    press(page, "Delete rm@3")
    press(page, "Delete the version")
    expect(page.get_by_role("heading", level=1)).to_have_text("rm@2")

    api.http.delete(PROD).raise_for_status()
    press(page, "Delete the model")
    press(page, "Delete every version")
    dialog.locator(f"a[href$='{waiting}']").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("later")
    api.http.post(f"/v1/jobs/{waiting}/cancel").raise_for_status()
    page.go_back()
    press(page, "Delete the model")
    expect(dialog).to_contain_text("2 versions")
    api.publish()
    press(page, "Delete every version")
    expect(dialog.get_by_role("alert")).to_contain_text("would now delete rm@4 as well. Nothing was deleted.")
    press(page, "Back")
    press(page, "Delete the model")
    expect(dialog).to_contain_text("3 versions")
    press(page, "Delete every version")
    expect(page.get_by_text("No models yet")).to_be_visible()


def test_a_push_is_followed_to_its_failure_and_tried_again(page, api, hub, settings, monkeypatch):
    jobs.publish(api.store, "rm")
    store = Store.open(WorkerSettings(**dict(settings)))
    worker = WorkerService(store, store.settings, jobs.worker().devices)
    page.goto(f"{api.url}/#/models/rm?tab=hub")
    page.get_by_label("Repository").fill("me/model")
    page.get_by_label("Private").uncheck()
    press(page, "Push")
    expect(page.get_by_role("dialog")).to_contain_text("anyone can download it")
    for confirm, token in [("Push it", hub.READER), ("Try again", hub.WRITER)]:
        press(page, confirm)
        expect(page.get_by_text("waits for a worker")).to_be_visible()
        monkeypatch.setenv("HF_TOKEN", token)
        worker.push_models()
    store.close()
    expect(page.get_by_role("link", name="me/model (public)")).to_have_attribute("href", f"{hub.url}/me/model")
    assert hub.repositories["me/model"].files["weights"] == b"step 1" and not hub.repositories["me/model"].private


def test_a_version_lists_its_comparisons_and_its_gates_and_shows_a_report(page, api):
    api.publish(), api.publish(), api.publish()
    gate = Promotion(alias="rm@prod", moved=False, holder="rm@1", message="rm@2 is not promoted.", metrics=gain(0.01))
    api.start().end(model="rm@2", metrics={}, promotion=gate)
    for model, value in [("rm@2", 0.2), ("rm@3", 0.3)]:
        spec = {"kind": "evaluate", "model": {"base": model}, "baseline": "rm@1", "data": {"eval": api.upload()}}
        api.http.post("/v1/jobs", json=spec).raise_for_status()
        Run(api.store).end(model=None, metrics=gain(value))

    page.goto(f"{api.url}/#/models/rm@2")
    links = {"Compare with…": "#/new?compare=rm%402&baseline=rm%401", "Train from it": "#/new?base=rm%402"}
    for name, address in links.items():
        expect(page.get_by_role("link", name=name)).to_have_attribute("href", address)
    page.get_by_role("tab", name="Comparisons").click()
    rows = page.get_by_role("tabpanel").locator("tbody tr")
    expect(rows).to_contain_text(["rm@2 against rm@1", "Not promoted"])
    expect(page.locator(".report")).to_contain_text("+20.0")
    rows.last.get_by_role("button", name="Report").click()
    expect(page.locator(".report")).to_contain_text("rm@2 is not promoted")
    page.reload()
    expect(page.locator(".report")).to_contain_text("rm@2 is not promoted")
    page.goto(f"{api.url}/#/models/rm@1?tab=comparisons")
    expect(page.get_by_role("heading", level=1)).to_have_text("rm@1")
    expect(rows).to_have_count(3)
    assert page.errors == []


def test_a_long_name_pushes_no_button_off_a_phones_screen(page, api):
    name = "support_assistant_helpfulness_reward"
    for version in (1, 2):
        api.publish(name)
        api.http.put(f"/v1/models/{name}/aliases/prod", json={"version": version}).raise_for_status()
    page.set_viewport_size({"width": 390, "height": 2000})
    page.goto(f"{api.url}/#/models/{name}?tab=versions")
    expect(button(page, f"Delete {name}@1")).to_be_in_viewport(ratio=1)
    press(page, "Roll back to version 1")
    expect(button(page.get_by_role("dialog"), "Roll back to version 1")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_read_only_key_is_offered_no_change_to_a_model_or_a_collection_on_a_phone(page, settings):
    with running_api(settings, **KEYS) as api:
        api.publish(), api.publish()
        for version in (1, 2):
            api.http.put(PROD, json={"version": version}).raise_for_status()
        api.http.post("/v1/feedback/app", json={"prompt": "Hi", "completion": "w" * 300, "label": True})
        page.set_viewport_size({"width": 390, "height": 800})
        page.add_init_script("sessionStorage.setItem('prefloop.key', 'the-read-key')")
        offers = page.locator("main :is(button, .button):not([role=tab]):visible")
        for address, text, offered in [
            ("models/rm?tab=versions", "rm@prod is rm@2", ["Download", "Audit labels"]),
            ("models/rm?tab=hub", "not been pushed", ["Download", "Audit labels"]),
            ("feedback/app", "Line 1", ["Find"]),
        ]:
            page.goto(f"{api.url}/#/{address}")
            expect(page.locator("main")).to_contain_text(text)
            expect(offers).to_have_text(offered)
            assert page.evaluate("document.documentElement.scrollWidth") == 390
        for link in page.get_by_role("navigation").get_by_role("link").all():
            expect(link).to_be_in_viewport(ratio=1)
