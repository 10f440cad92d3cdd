"""Steps that the browser tests share."""

import re

from playwright.sync_api import expect

from tests.support.browser import TIMEOUT_MILLISECONDS

KEYS = {"api_key": "the-admin-key", "read_key": "the-read-key"}
MARKUP = '<img src=x onerror="document.title=1"><b id="injected">bold</b>'
THUMBS = [{"prompt": f"Question {n}?", "completion": f"Answer {n}.", "label": n % 2 == 0} for n in range(4)]
CALL = {"type": "function", "function": {"name": "bus_times", "arguments": {"stop": "Mill Lane"}}}
WITH_TOOLS = {
    "prompt": "Next bus?",
    "label": True,
    "tools": [{"type": "function", "function": {"name": "bus_times", "parameters": {"type": "object"}}}],
    "completion": [
        {"role": "assistant", "content": "", "reasoning_content": "I need the timetable.", "tool_calls": [CALL]},
        {"role": "tool", "name": "bus_times", "content": "9:05"},
        {"role": "assistant", "content": "At five past nine."},
    ],
}


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def press(within, name):
    button(within, name).click()


def sign_in(page, key):
    """`key` is the name of one of `KEYS`, or what to type."""
    page.get_by_label("Key").fill(KEYS.get(key, key))
    press(page, "Sign in")


def lose_the_answer(route):
    route.fetch(timeout=TIMEOUT_MILLISECONDS)
    route.abort()


def choose(page, name, content):
    page.locator("input[type=file]").set_input_files({"name": name, "mimeType": "text/csv", "buffer": content.encode()})


def field(page, name):
    return page.locator(f"[id='field-{name}']")


def yaml(page):
    return page.get_by_label("Spec as YAML")


def write_yaml(page, text, base):
    yaml(page).fill(text)
    expect(field(page, "model.base")).to_have_value(base)


def submit(page, api):
    with page.expect_response("**/v1/jobs") as answer:
        press(page, "Submit")
    assert answer.value.ok, answer.value.text()
    page.wait_for_url(re.compile("#/jobs/job_"))
    return api.http.get(f"/v1/jobs/{page.url.rpartition('/')[2]}").json()


class Held:
    """Keeps the requests to an address waiting."""

    def __init__(self, page, address, method="POST"):
        self._page, self._method, self._routes, self._is_open = page, method, [], False
        page.route(address, self._hold)

    def _hold(self, route):
        if self._is_open or route.request.method != self._method:
            route.continue_()
        else:
            self._routes.append(route)

    def wait(self):
        while not self._routes:
            self._page.wait_for_timeout(10)

    def release(self):
        self._is_open = True
        for route in self._routes:
            route.continue_()
