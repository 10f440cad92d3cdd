"""The playground, chat and the audit in a real browser, against a real reward server and tiny models."""

import json
import math
import re
import threading
import time
from functools import partial
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from prefloop.client import Client
from prefloop.client.audit import audit_caveats
from prefloop.jobs.db.tables import model_versions
from prefloop.settings import Settings
from prefloop_reward_server.app import create_app
from tests.dashboard.steps import KEYS, button, press, sign_in
from tests.support.api import running_api, spec_for
from tests.support.conversations import TOOLS, assistant, template_model, user
from tests.support.dictation import dictating
from tests.support.published import register
from tests.support.reward_server import reward_server_settings, running_app
from tests.support.servers import free_port, wait_until
from tests.support.tiny import tiny_model

pytestmark = pytest.mark.slow

TEMPERATURE = 0.05


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """`rm` reads 64 tokens, one for each byte. bot@2 started from bot@1, and `thinker` has Qwen3's template."""
    root = tmp_path_factory.mktemp("trying")
    settings, port = Settings(home=root / "home", model_dirs=[root]), free_port()
    with running_api(settings, reward_url=f"http://127.0.0.1:{port}", **KEYS) as api:
        base = tiny_model(root / "base", chat=True, max_position_embeddings=256)
        register(api.store, "rm", base, max_length=64)
        register(api.store, "bot", base, "policy")
        register(api.store, "bot", "bot@1", "policy", lora={"r": 2})
        register(api.store, "thinker", template_model(root / "qwen", "qwen3"), "policy")
        with api.store.database.write() as connection:
            connection.execute(
                model_versions.update().filter_by(name="rm").values(metrics={"temperature": TEMPERATURE})
            )
        app = create_app(reward_server_settings(settings, **KEYS))
        with running_app(app, port=port) as url, Client(api.url, url, KEYS["api_key"]) as client:
            yield SimpleNamespace(api=api, app=app, client=client)


def network(world, name):
    world.client.rank(name, "Hi", ["Hi"]) if name == "rm@1" else world.client.chat(name, "Hi", max_tokens=1)
    return next(model.network for _, model in world.app.state.scoring.pool.loaded() if model.name == name)


def visit(page, world, address):
    page.goto(f"{world.api.url}/#/{address}")
    sign_in(page, "read_key")


def say(page, text):
    page.get_by_label("Message").fill(text)
    press(page, "Send")


def test_the_playground_names_a_long_reply_cuts_it_and_uses_the_fitted_temperature(page, world):
    visit(page, world, "models/rm?tab=try")
    press(page, "Add a reply")
    typed = {"Prompt": "Hi", "Reply 2": "Hello.", "Reply 3": "Well, " * 40}
    for label, text in typed.items():
        page.get_by_label(label, exact=True).fill(text)
    press(page, "Rank")
    refusal = r"^The prompt and Reply 3 have \d+ tokens, .* at most 64. Shorten them, or tick “Cut what is too long”.$"
    expect(page.get_by_role("alert")).to_have_text(re.compile(refusal))
    page.get_by_label("Cut what is too long").check()

    page.get_by_role("link", name="Datasets").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Datasets")
    page.go_back()
    press(page, "Sign out")
    page.reload()
    sign_in(page, "read_key")
    press(page, "Rank")
    best, other = world.client.rank("rm", "Hi", [typed["Reply 2"], typed["Reply 3"]], truncate=True).results
    expect(page.locator(".ranking .stat-label")).to_have_text([f"Reply {each.index + 2}" for each in (best, other)])
    expect(page.locator(".ranking")).to_contain_text(
        f"{1 / (1 + math.exp((best.score - other.score) / TEMPERATURE)):.1%}"
    )
    expect(page.locator(".playground")).to_contain_text("One reply was cut short")
    expect(page.get_by_text("before your last edit")).to_be_hidden()
    page.get_by_label("Prompt", exact=True).fill("Bye")
    expect(page.get_by_text("before your last edit")).to_be_visible()


def test_two_versions_chat_side_by_side_and_each_reads_only_its_own_replies(page, world):
    visit(page, world, "models/bot@2?tab=try")
    page.get_by_text("System prompt, tools and sampling").click()
    page.get_by_label("Temperature").fill("0")
    page.get_by_label("Most tokens in a reply").fill("6")
    say(page, "Hi")
    expect(page.locator(".answers")).to_contain_text("Cut off")
    page.get_by_label("Side by side with").select_option(label="bot@1 · starting model")
    expect(button(page, "Ask bot@1")).to_be_visible()
    say(page, "More")
    expect(page.locator(".answers .cut", has_text="Cut off")).to_have_count(4)
    page.get_by_label("Message").fill("w" * 300)
    page.reload()

    def reply(model, messages):
        return world.client.chat(model, messages, temperature=0, max_tokens=6).choices[0].message.content

    first = {model: reply(model, "Hi") for model in ("bot@2", "bot@1")}
    second = [reply(model, [user("Hi"), assistant(text), user("More")]) for model, text in first.items()]
    expect(page.locator(".answers .quoted")).to_have_count(4)
    assert page.locator(".answers .quoted").all_text_contents() == [*first.values(), *second]
    assert page.errors == []

    press(page, "Send")
    expect(page.get_by_role("alert")).to_contain_text([re.compile("^Messages: They have .*“Take back”")] * 2)
    press(page, "Take back")
    expect(page.get_by_label("Message")).to_have_value("w" * 300)
    press(page, "New conversation")
    press(page, "Start a new one")
    expect(page.locator(".thread > li")).to_have_count(0)


def test_a_starting_model_that_is_not_published_chats_with_the_admin_key_only(page, world):
    visit(page, world, "models/bot@1?tab=try")
    expect(page.get_by_role("option", name="starting model")).to_be_disabled()
    asked = {"messages": [user("Hi")], "starting_model": True}
    reading = {"Authorization": f"Bearer {KEYS['read_key']}"}
    assert world.api.http.post("/dashboard/chat/bot@1", json=asked, headers=reading).status_code == 403
    press(page, "Sign out")
    sign_in(page, "api_key")
    page.get_by_label("Side by side with").select_option(index=1)
    page.get_by_text("System prompt, tools and sampling").click()
    page.get_by_label("Temperature").fill("0")
    page.get_by_label("Most tokens in a reply").fill("6")
    say(page, "Hi")
    expect(page.locator(".answers .cut", has_text="Cut off")).to_have_count(2)
    answers = [
        world.client.chat("bot@1", "Hi", temperature=0, max_tokens=6, starting_model=each) for each in (False, True)
    ]
    expected = [answer.choices[0].message.content for answer in answers]
    assert page.locator(".answers .quoted").all_text_contents() == expected and len(set(expected)) == 2


def test_chat_shows_reasoning_and_tool_calls_and_takes_a_result(page, world):
    policy = network(world, "thinker@1")
    visit(page, world, "models/thinker?tab=try")
    page.get_by_text("System prompt, tools and sampling").click()
    page.get_by_label("Tools").fill("{")
    say(page, "When is the bus?")
    expect(page.get_by_role("alert")).to_contain_text("not a JSON list")
    page.get_by_label("Tools").fill(json.dumps(TOOLS))
    call = '<tool_call>\n{"name": "bus_times", "arguments": {"stop": "<b>Mill</b>"}}\n</tool_call>'
    with dictating(policy, f"<think>\nLook it up.\n</think>\n\n{call}<|im_end|>"):
        press(page, "Send")
        page.get_by_label("Result of bus_times").fill("9:05")
    expect(page.locator(".aside")).to_have_text(["ReasoningLook it up.", 'Tool call bus_times{"stop": "<b>Mill</b>"}'])
    page.reload()
    with dictating(policy, "At 9:05.<|im_end|>"), page.expect_request("**/dashboard/chat/*") as sent:
        press(page, "Give the result")
        expect(page.locator(".answers")).to_contain_text("At 9:05.")
        expect(button(page, "Send")).to_be_visible()
    _, calling, result = sent.value.post_data_json["messages"]
    assert (result["content"], result["tool_call_id"]) == ("9:05", calling["tool_calls"][0]["id"])


def test_a_reply_that_is_stopped_or_fails_is_marked_and_stopping_ends_the_sampling(page, world):
    policy, measured = network(world, "thinker@1"), world.app.state.registry.get_sample_value
    slowly = policy.model.get_output_embeddings().register_forward_hook(lambda *_: time.sleep(0.05))
    visit(page, world, "models/thinker?tab=try")
    with dictating(policy, "a"), slowly:
        say(page, "Go on.")
        expect(page.locator(".answers")).to_contain_text("aa")
        press(page, "Stop")
        expect(page.locator(".answers")).to_contain_text("Stopped before its end")
        wait_until(lambda: measured("prefloop_reward_abandoned_requests_total") == 1)
    with dictating(policy, "xy") as script:
        script.append(RuntimeError())
        say(page, "Again.")
        expect(page.get_by_role("alert")).to_contain_text("failed while sampling")
    expect(page.locator(".answers").last).to_contain_text("xyStopped before its end")


def test_an_audit_stops_with_a_partial_result_and_ends_as_the_commands_does(page, world):
    rows = [{"prompt": f"Q{n}", "chosen": f"<i>Yes {n}", "rejected": f"No {n}" * (1 + n % 9)} for n in range(150)]
    dataset, scorer = world.api.upload(rows), network(world, "rm@1")
    visit(page, world, f"audit?dataset={dataset}")
    page.get_by_label("Rows to list").select_option("20")
    labels = {"method": "POST", "route": "/v1/score", "status": "200"}
    pages_scored = partial(world.app.state.registry.get_sample_value, "prefloop_http_requests_total", labels)
    before, released = pages_scored(), threading.Event()

    def hold_the_second_page(*_):
        if pages_scored() != before:
            released.wait(300)

    with scorer.model.get_input_embeddings().register_forward_pre_hook(hold_the_second_page):
        press(page, "Run the audit")
        expect(page.locator(".standing")).to_contain_text("Scored 64 of 150 rows")
        press(page, "Stop")
        released.set()
    expect(page.get_by_text("Stopped after the first 64 of 150 rows")).to_be_visible()
    page.reload()
    expect(page.get_by_label("Rows to list")).to_have_value("20")
    expect(page.get_by_text("Stopped after the first 64 of 150 rows")).to_be_visible()
    expect(page.locator(".stat-value").first).to_have_text("64")

    press(page, "Run the audit")
    expect(page.get_by_text("All 150 rows")).to_be_visible()
    page.get_by_role("link", name="rm@1").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("rm@1")
    page.go_back()
    expect(page.get_by_text("All 150 rows")).to_be_visible()
    page.reload()
    audit = world.client.audit(dataset, "rm", limit=20)
    expect(page.locator(".judged .prompt")).to_have_text([each.row.prompt for each in audit.findings])
    expect(page.locator(".notice.warning")).to_have_text(list(audit_caveats(audit)))
    assert audit.prompts_cut and audit.contradicted > 20
    with page.expect_download() as download:
        press(page, "Save as JSON")
    saved = json.loads(download.value.path().read_text())
    assert (saved["contradicted"], len(saved["findings"])) == (audit.contradicted, 20)
    assert page.errors == []


def test_an_audit_of_feedback_leads_back_to_the_row_in_its_collection(page, world):
    replies = ["Yes.", "No."]
    best, worst = (replies[each.index] for each in world.client.rank("rm", "Tea?", replies).results)
    for reply, label in [(best, False), (worst, True)]:
        world.api.http.post("/v1/feedback/app", json={"prompt": "Tea?", "completion": reply, "label": label})
    job = world.api.http.post("/v1/jobs", json=spec_for({"feedback": "app"})).raise_for_status().json()
    visit(page, world, f"audit?dataset={job['spec']['data']['train']['snapshot']}&model=gone@1")
    expect(page.locator(".notice")).to_contain_text("gone@1 cannot be used")
    page.get_by_label("Reward model").select_option("rm@1")
    press(page, "Run the audit")
    expect(page.locator(".stats")).to_contain_text(re.compile("Contradicted2.*Threshold"))
    page.get_by_role("link", name=re.compile(" 2$")).click()
    expect(page.get_by_role("heading", level=1)).to_have_text("app")
    expect(page.locator(".judged .side")).to_have_text([f"Thumbs up{worst}"])
