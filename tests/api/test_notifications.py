"""Outside URLs are only ever checked here. The one job that ends names the test's own receiver."""

import json

import pytest

from prefloop.errors import InvalidInput
from prefloop.jobs.settings import JobSettings
from tests.support.api import running_api, spec_for
from tests.support.receiver import SECRET, Receiver
from tests.support.servers import wait_until

GUID = "0a1b2c3d-0000-4000-8000-0123456789ab"
CHAT_URLS = [
    "https://slack.example/services/T00000000/B00000000/channelkeyXXXXXXXXXXXXXX",
    f"https://teams.example/webhookb2/{GUID}@{GUID}/IncomingWebhook/channelkey/{GUID}/V2abc-_1",
    "https://flows.example:443/workflows/1/triggers/manual/paths/invoke?sp=%2Ftriggers%2Fmanual%2Frun&sig=channelkey",
    "https://discord.example/api/webhooks/123456789012345678/channelkey-aB_3/slack",
]
ALLOWED = [
    "https://slack.example/services/T00000000",
    "https://teams.example/",
    CHAT_URLS[2],
    "https://discord.example/api/webhooks/",
]
OTHER_URLS = [
    "https://slack.example/services/T000000001/channelkey",
    "https://slack.example/services/T00000000/../T1/channelkey",
    "https://slack.example/services/T00000000/%2e%2e/T1/channelkey",
    "https://slack.example/services/T00000000/..\\T1/channelkey",
    "https://teams.example.other.example/channelkey",
    "https://teams.example@other.example/channelkey",
    "https://teams.example:8443/channelkey",
    "https://teams.example:port/channelkey",
    "http://teams.example/channelkey",
    "https://xn--/channelkey",
    "https://[/channelkey",
    "https://teams.example/channelkey\0",
    "https://teams.example/channelkey\ud800",
    f"https://teams.example/channelkey?secret={SECRET}",
    f"{CHAT_URLS[2]}2",
]


def test_only_allowed_urls_are_taken_and_no_error_repeats_one(settings):
    with running_api(settings, allowed_notify_urls=ALLOWED, notify_secret=SECRET) as api:
        dataset = api.upload()
        for url in CHAT_URLS:
            assert api.http.post("/v1/jobs", json=spec_for(dataset, notify={"url": url})).status_code == 202, url
        for url in OTHER_URLS:
            response = api.http.post("/v1/jobs", content=json.dumps(spec_for(dataset, notify={"url": url})))
            assert (response.status_code, response.json()["error"]["param"]) == (422, "notify.url"), url
            assert "channelkey" not in response.text, url


def test_a_refusal_says_what_the_operator_must_set(settings):
    with running_api(settings, allowed_notify_urls=ALLOWED) as api:
        for url, remedy in ((OTHER_URLS[0], "PREFLOOP_ALLOWED_NOTIFY_URLS"), (CHAT_URLS[0], "openssl rand")):
            response = api.http.post("/v1/jobs", json=spec_for(api.upload(), notify={"url": url}))
            assert response.status_code == 422 and remedy in response.json()["error"]["message"]


def test_the_api_sends_without_a_worker(settings):
    with (
        Receiver() as receiver,
        running_api(settings, allowed_notify_urls=[receiver.url], notify_secret=SECRET) as api,
    ):
        api.http.post(f"/v1/jobs/{api.submit(notify={'url': receiver.url})}/cancel").raise_for_status()
        wait_until(lambda: receiver.types() == ["job.cancelled"])


def test_the_read_only_key_sees_only_the_host_of_a_url_wherever_a_spec_is_shown(settings):
    keys = {"api_key": "the-admin-key", "read_key": "the-read-key"}
    with (
        Receiver() as receiver,
        running_api(settings, allowed_notify_urls=[receiver.url], notify_secret=SECRET, **keys) as api,
    ):
        host = "/".join(receiver.url.split("/")[:3])
        job_id = api.submit(notify={"url": f"{receiver.url}/channelkey?sig=channelkey"})
        api.http.post(f"/v1/jobs/{job_id}/cancel").raise_for_status()
        reading, streaming = {"Authorization": "Bearer the-read-key"}, {"Accept": "text/event-stream"}
        for route in ("/v1/jobs", f"/v1/jobs/{job_id}", f"/v1/jobs/{job_id}/events", f"/dashboard/specs/{job_id}"):
            seen = api.http.get(route, headers=reading | streaming).text
            assert f'"{host}/[redacted]"' in seen and "channelkey" not in seen, route
            assert "channelkey?sig=channelkey" in api.http.get(route, headers=streaming).text, route


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("notify_secret", "whsec_hunter2"),
        ("notify_secret", "hunter2" * 6),
        ("allowed_notify_urls", "chat.example/hunter2"),
        ("allowed_notify_urls", "https://*.example/hunter2"),
    ],
)
def test_a_bad_setting_is_named_and_not_shown(tmp_path, setting, value):
    with pytest.raises(InvalidInput, match=f"PREFLOOP_{setting.upper()}") as caught:
        JobSettings(home=tmp_path, **{setting: value})
    assert "hunter2" not in caught.value.message
