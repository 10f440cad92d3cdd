"""Rating in a real browser, against a real API whose rounds the test answers in place of a reward server."""

import re

import pytest
from playwright.sync_api import expect

from prefloop.jobs.rounds.lifecycle import close_round, open_round
from prefloop.jobs.rounds.results import get_round
from prefloop.spec.rows import Message
from tests.dashboard.steps import KEYS, MARKUP, lose_the_answer, sign_in
from tests.support.api import running_api
from tests.support.browser import new_page
from tests.support.rounds import answer, collected, publish_models, ready_round, request_for

pytestmark = pytest.mark.slow

RATE_KEY = "the-rate-key"
ARABIC = "مرحبا، كيف يمكنني مساعدتك؟"


@pytest.fixture
def api(settings):
    with running_api(settings, rate_key=RATE_KEY, **KEYS) as api:
        publish_models(api.store)
        yield api


def link_to(api, round_id):
    return api.url + api.http.post(f"/v1/rounds/{round_id}/link").json()["path"]


def settled(page, voted):
    """The two replies, once the page takes a vote on them."""
    expect(page.get_by_role("status")).to_contain_text(f"{voted} of")
    expect(page.get_by_role("button", name="Skip")).to_be_enabled()
    return page.locator(".reply > .quoted").all_text_contents()


def key_for(replies, start):
    return "ArrowLeft" if replies[0].startswith(start) else "ArrowRight"


def test_an_admin_opens_a_round_a_colleague_votes_by_keyboard_and_a_reader_sees_the_result(page, api):
    dataset = api.upload()
    page.goto(f"{api.url}/#/rounds")
    sign_in(page, "api_key")
    for label, value in {"Model": "bot@2", "Baseline": "bot@2", "Prompts": dataset, "Reward model": "rm@1"}.items():
        page.get_by_label(label, exact=True).select_option(value)
    page.get_by_label("Collection").fill("votes")
    page.get_by_role("button", name="Open the round").click()
    expect(page.locator("[data-field=baseline] .problem")).to_contain_text("Name another version")
    page.get_by_label("Baseline").select_option("bot@1")
    page.get_by_role("button", name="Open the round").click()
    expect(page.locator(".standing")).to_contain_text(re.compile("Sampled 0 of 6 prompts.*cannot be reached"))
    round_url, link = page.url, page.get_by_label("Link for raters").input_value()
    page.get_by_role("button", name="Sign out").click()
    page.errors.clear()

    page.goto(link)
    expect(page.get_by_text("The replies are being written")).to_be_visible()
    answer(api.store, round_url.rpartition("/")[2], {5: ("Same", "Same")}, {n: n + 1 for n in range(5)})
    first = settled(page, 0)
    page.keyboard.down(key_for(first, "old"))
    second = settled(page, 1)
    page.keyboard.down(key_for(first, "old"))  # it is still held, so this is a repeat
    page.keyboard.up(key_for(first, "old"))
    page.keyboard.press("Control+ArrowLeft")
    page.reload()
    assert settled(page, 1) == second and [row.chosen for row in collected(api.store)] == ["old 0"]
    page.keyboard.press("u")
    assert settled(page, 0) == first and collected(api.store) == []
    for voted, choice in enumerate(["new", "new", "old", "t", "s"]):
        replies = settled(page, voted)
        page.keyboard.press(key_for(replies, choice) if len(choice) > 1 else choice)
    expect(page.get_by_text("That was the last pair")).to_be_visible()
    assert [row.chosen for row in collected(api.store)] == ["new 0", "new 1", "old 2"]
    assert not any(RATE_KEY in url.partition("#")[0] for url in page.urls)

    page.goto(round_url)
    sign_in(page, "read_key")
    expect(page.locator(".stat-value")).to_have_text(["62.5%", "66.7%", "4", "1"])
    expect(page.locator(".stat").first).to_contain_text(re.compile("Win rate of bot@2.*95% interval"))
    expect(page.locator(".notice")).to_contain_text("not of a random sample")
    expect(page.locator("main button, main input")).to_have_count(0)
    assert page.errors == []


def test_the_form_of_a_round_survives_back_a_reload_and_signing_in_again(page, api):
    dataset = api.upload()
    page.goto(f"{api.url}/#/rounds")
    sign_in(page, "api_key")
    page.get_by_text("Sampling").click()
    typed = {"Collection": "votes", "Seed": "7"}
    chosen = {"Model": "bot@2", "Baseline": "bot@1", "Prompts": dataset, "Reward model": "rm@1"}
    for label, value in typed.items():
        page.get_by_label(label).fill(value)
    for label, value in chosen.items():
        page.get_by_label(label, exact=True).select_option(value)
    page.get_by_role("link", name="Models").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Models")
    page.go_back()
    page.get_by_role("button", name="Sign out").click()
    api.http.delete("/v1/models/rm").raise_for_status()
    page.reload()
    sign_in(page, "api_key")
    for label, value in (typed | chosen).items():
        expect(page.get_by_label(label, exact=True)).to_have_value(value)
    expect(page.get_by_label("Reward model").locator(":checked")).to_have_text("rm@1 (deleted)")

    page.get_by_label("Reward model").select_option("")
    page.get_by_role("button", name="Open the round").click()
    expect(page.get_by_role("link", name="votes")).to_have_attribute("href", "#/feedback/votes")
    page.go_back()
    expect(page.get_by_label("Collection")).to_have_value("")


def test_a_failed_request_loses_no_vote_and_doubles_none(page, api):
    round_id = ready_round(api.store, 4).id
    page.goto(link_to(api, round_id))
    retry = page.get_by_role("button", name="Try again").click
    for voted, (fault, mend) in enumerate([(lose_the_answer, retry), (lambda route: route.abort(), page.reload)]):
        replies = settled(page, voted)
        page.route("**/votes/*", fault, times=1)
        page.keyboard.press(key_for(replies, "new"))
        expect(page.get_by_role("alert")).to_contain_text("not saved yet")
        page.keyboard.press("t")
        mend()
    settled(page, 2)
    assert len(collected(api.store)) == get_round(api.store, round_id).votes.model == 2

    close_round(api.store, round_id)
    page.keyboard.press("t")
    expect(page.locator(".notice")).to_contain_text("not counted")
    expect(page.get_by_text("This round is closed")).to_be_visible()
    page.goto(f"{api.url}/rate#round={round_id}&key=wrong")
    expect(page.get_by_role("alert")).to_contain_text("Ask for a new link")


def test_a_phone_shows_any_text_and_votes_by_touch_on_a_server_without_keys(browser, settings):
    phone = {"viewport": {"width": 375, "height": 667}, "is_mobile": True, "has_touch": True}
    with running_api(settings) as api, browser.new_context(**phone) as context:
        publish_models(api.store)
        turns = zip(("system", "user", "assistant", "user"), ("Be kind.", MARKUP, "Yes?", ARABIC), strict=True)
        prompts = [[{"role": role, "content": content} for role, content in turns], [{"role": "user", "content": "Hi"}]]
        round_id = open_round(api.store, request_for(api.store, prompts, reward_model="rm")).id
        thoughtful = Message(role="assistant", content=MARKUP + "w" * 20_000, reasoning_content="Let me think.")
        answer(api.store, round_id, {0: (thoughtful, ARABIC)}, {0: 1, 1: 2})

        page = new_page(context)
        page.goto(link_to(api, round_id))
        replies = settled(page, 0)
        expect(page.locator(".asked .quoted")).to_have_text(["Be kind.", MARKUP, "Yes?", ARABIC])
        assert sorted(replies) == [thoughtful.content, ARABIC] and page.locator("#injected").count() == 0
        expect(page.locator(".reply .quoted", has_text=ARABIC)).to_have_css("direction", "rtl")
        page.get_by_text("Reasoning").tap()
        expect(page.get_by_text("Let me think.")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        for button in page.locator(".controls button").all():
            expect(button).to_be_in_viewport(ratio=1)
            assert button.bounding_box()["height"] >= 44

        page.get_by_role("button", name="Bottom" if replies[0] == ARABIC else "Top").tap()
        settled(page, 1)
        assert [row.chosen for row in collected(api.store)] == [[thoughtful]]
        page.get_by_role("button", name="Undo").tap()
        assert settled(page, 0) == replies

        page.goto(f"{api.url}/#/rounds/{round_id}")
        page.get_by_role("button", name="Close").tap()
        expect(page.locator(".status")).to_have_text("Closed")
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        page.get_by_role("button", name="Delete").tap()
        page.get_by_role("button", name="Delete the round").tap()
        expect(page.get_by_text("No rounds yet")).to_be_visible()
