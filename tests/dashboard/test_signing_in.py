"""Keys in a real browser."""

import tarfile

import pytest
from playwright.sync_api import expect

from tests.dashboard.steps import KEYS, sign_in
from tests.support.api import WEIGHTS, running_api

pytestmark = pytest.mark.slow


def test_a_read_only_key_signs_in_downloads_and_is_offered_no_change(page, settings):
    with running_api(settings, **KEYS) as api:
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
