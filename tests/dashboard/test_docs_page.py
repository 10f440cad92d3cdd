"""Each server's /docs in a real browser."""

import pytest
from playwright.sync_api import expect

from prefloop_api.app import create_app as create_api
from prefloop_api.settings import ApiSettings
from prefloop_reward_server.app import create_app as create_reward_server
from tests.support.browser import new_page
from tests.support.databases import with_migrated_database
from tests.support.reward_server import reward_server_settings, running_app

pytestmark = pytest.mark.slow

KEY = "the-admin-key"
PREFIX = "/tools/prefloop"
SERVERS = {
    "Prefloop": lambda settings: create_api(with_migrated_database(ApiSettings(**dict(settings) | {"api_key": KEY}))),
    "Prefloop reward server": lambda settings: create_reward_server(reward_server_settings(settings, api_key=KEY)),
}


def behind_a_prefix(app):
    """As a proxy would serve it, which tells it nothing."""

    async def proxied(scope, receive, send):
        if scope["type"] == "http":
            scope = scope | {"path": scope["path"].removeprefix(PREFIX)}
        await app(scope, receive, send)

    return proxied


@pytest.mark.parametrize("title", SERVERS)
def test_the_reference_asks_only_its_own_server_with_a_key_and_behind_a_prefix(browser, settings, title):
    with (
        running_app(behind_a_prefix(SERVERS[title](settings))) as url,
        browser.new_context(http_credentials={"username": "anyone", "password": KEY}) as context,
    ):
        page, asked, errors = new_page(context), [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
        page.route(lambda address: not address.startswith(url), lambda route: route.abort())
        page.goto(f"{url}{PREFIX}/docs")
        expect(page.locator(".info .title")).to_contain_text(f"{title} 0.")
        expect(page.locator(".info .title")).to_contain_text("OAS 3.1")
        page.locator(".opblock-get", has=page.locator("[data-path='/v1/models']")).click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text('"has_more"')
        assert [address for address in asked if not address.startswith((f"{url}{PREFIX}/", "data:"))] == []
        assert errors == []
