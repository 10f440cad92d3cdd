"""Uploading a file, and saying how it is to be read, in a real browser."""

import os

import pytest
from playwright.sync_api import expect

from tests.dashboard.steps import Held, choose, field, press, submit

pytestmark = pytest.mark.slow

RATINGS = "prompt,completion,label\nHi,Hello,5\nHi,Go away,1\nSo?,Well,4\nSo?,Hm,3\n"
THUMBS = "prompt,completion,label\nHi,Hello,1\nHi,Go away,0\n"
PAIRS = "prompt,chosen,rejected\nHi,Hello,Go away\n"


def pick(page, **parts):
    for column, part in parts.items():
        page.get_by_label(f"Part of {column}", exact=True).select_option(part)


def datasets(api):
    return api.http.get("/v1/datasets").json()["data"]


def test_labels_are_picked_from_their_values_and_do_not_reach_the_next_file_of_that_name(page, api):
    page.goto(f"{api.url}/#/new")
    choose(page, "<i>.csv", RATINGS)
    expect(page.get_by_label("Label 1")).to_have_value("")  # beside a 5 it is not "true"
    for value, meaning in {"5": "Up", "4": "Up", "1": "Down", "3": "Leave out"}.items():
        page.get_by_label(f"Label {value}").select_option(label=meaning)
    expect(page.get_by_label("Leave out the rows with a blank")).to_be_checked()
    press(page, "Read the file again")
    expect(page.locator("td .tag")).to_have_text(["Up", "Down", "Up"])
    choose(page, "<i>.csv", THUMBS)
    expect(page.locator("td .tag")).to_have_text(["Up", "Down"])
    assert submit(page, api)["spec"]["data"]["train"] == datasets(api)[0]["id"]


def test_a_table_with_no_header_is_mended_by_picking_parts_and_winners(page, api):
    page.goto(f"{api.url}/#/datasets")
    choose(page, "votes.csv", "Tea?,Assam,Mud,x\nJam?,Mud,Plum,y\nPie?,Pork,Veal,z\n")
    expect(page.get_by_role("alert")).to_contain_text("Pick each column's part")
    page.get_by_text("Reading options").click()
    page.get_by_label("header").select_option("false")
    pick(page, **{"1": "prompt", "2": "reply_b", "3": "reply_b", "4": "winner"})
    expect(page.get_by_label("Part of 2")).to_have_value("")
    pick(page, **{"2": "reply_a"})
    for meaning, value in {"The first reply won": "x", "The second reply won": "y", "A tie": "z"}.items():
        page.get_by_label(meaning).select_option(value)
    press(page, "Read the file again")
    expect(page.get_by_role("heading", level=1)).to_have_text("votes.csv")
    expect(page.locator("td .quoted")).to_have_text(["Tea?", "Assam", "Mud", "Jam?", "Plum", "Mud"])


def test_a_doubtful_reading_is_replaced_or_kept_and_its_file_can_be_chosen_again(page, api, tmp_path):
    (file := tmp_path / "doubt.csv").write_text('prompt,x,y\nHi,"{""text"": ""Hello you""}",Go away\n')
    page.goto(f"{api.url}/#/datasets")
    page.locator("input[type=file]").set_input_files(file)
    expect(page.locator(".notice.info")).to_contain_text("pick its part")
    press(page, "Pick columns and options…")
    page.get_by_label("Show the fields inside").check()
    pick(page, **{"x.text": "chosen", "y": "rejected"})
    press(page, "Read again, and delete the first")
    expect(page.locator(".dataset-rows .quoted")).to_have_text(["Hi", "Hello you", "Go away"])
    assert [each["kind"] for each in datasets(api)] == ["pairs"]

    page.reload()
    with page.expect_file_chooser() as chooser:
        press(page, "Pick columns and options…")
    chooser.value.set_files(file)
    pick(page, y="completion")
    press(page, "Read again, and keep both")
    expect(page.locator(".stat-label").first).to_have_text("Prompts")
    assert [each["kind"] for each in datasets(api)] == ["prompts", "pairs"]
    assert page.errors == []


def test_a_file_that_was_mended_on_disk_is_asked_for_again_and_keeps_its_picks(page, api, tmp_path):
    (file := tmp_path / "odd.csv").write_text("q,x,y\nHi,Helo,Go away\n")
    page.goto(f"{api.url}/#/datasets")
    page.locator("input[type=file]").set_input_files(file)
    pick(page, q="prompt", x="chosen", y="rejected")
    file.write_text("q,x,y\nHi,Hello,Go away\n")
    os.utime(file, (1, 1))
    press(page, "Read the file again")
    expect(page.get_by_role("alert")).to_contain_text("changed or moved since you chose it")
    with page.expect_file_chooser() as chooser:
        press(page, "Choose the file again")
    chooser.value.set_files(file)
    expect(page.get_by_label("Part of x")).to_have_value("chosen")
    press(page, "Read the file again")
    expect(page.locator(".dataset-rows .quoted")).to_have_text(["Hi", "Hello", "Go away"])


def test_picks_outlast_back_and_a_reload_and_return_to_their_own_file_only(page, api, tmp_path):
    own, twin = tmp_path / "a" / "stars.csv", tmp_path / "b" / "stars.csv"
    for file, content in {own: RATINGS, twin: RATINGS.replace("Hello", "Hullo")}.items():
        file.parent.mkdir()
        file.write_text(content)
        os.utime(file, (1, 1))
    page.goto(f"{api.url}/#/datasets")
    chooser = page.locator("input[type=file]")
    chooser.set_input_files(own)
    for value, meaning in {"5": "Up", "1": "Down", "3": "Leave out"}.items():
        page.get_by_label(f"Label {value}").select_option(label=meaning)
    page.get_by_role("link", name="Models").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Models")
    page.go_back()
    expect(page.get_by_label("Label 5")).to_have_value("desirable")

    for file, meaning in {twin: "", own: "desirable"}.items():
        page.reload()
        chooser.set_input_files(file)
        expect(page.get_by_label("Label 5")).to_have_value(meaning)
    press(page, "Read the file again")
    expect(page.locator(".dataset-rows td .tag")).to_have_text(["Up", "Down"])


def test_files_dropped_together_or_chosen_during_an_upload_are_each_accounted_for(page, api):
    page.goto(f"{api.url}/#/datasets")
    held = Held(page, "**/v1/datasets")
    dropped = page.evaluate_handle(
        """(files) => {
            const transfer = new DataTransfer();
            for (const [name, text] of Object.entries(files)) transfer.items.add(new File([text], name));
            return transfer;
        }""",
        {"first.csv": PAIRS, "second.csv": RATINGS},
    )
    page.locator(".dropzone").dispatch_event("drop", {"dataTransfer": dropped})
    held.wait()
    choose(page, "third.csv", THUMBS)
    held.release()
    expect(page.locator(".upload")).to_contain_text(["with 1 pair", "looks like a rating", "with 2 labels"])
    expect(page.locator("a.name")).to_have_text(["third.csv", "first.csv"])


def test_an_upload_that_stands_still_ends_and_one_can_be_cancelled(page, api):
    page.clock.install()
    page.goto(f"{api.url}/#/datasets")
    held = Held(page, "**/v1/datasets")
    choose(page, "slow.csv", PAIRS)
    held.wait()
    page.clock.fast_forward(31_000)
    expect(page.get_by_role("alert")).to_contain_text("stood still for 30 seconds")
    press(page, "Try again")
    press(page, "Cancel")
    expect(page.locator(".upload")).to_contain_text("Cancelled.")
    assert datasets(api) == []


def test_no_job_is_submitted_during_an_upload_and_a_late_upload_does_not_replace_a_newer_choice(page, api):
    first, second = api.upload(), api.upload()
    page.goto(f"{api.url}/#/new?dataset={first}")
    held = Held(page, "**/v1/datasets")
    choose(page, "late.csv", PAIRS)
    press(page, "Submit")
    expect(page.locator("aside .notice")).to_contain_text("late.csv is still on its way")
    field(page, "data.train").select_option(second)
    held.wait()
    held.release()
    expect(page.locator(".upload")).to_contain_text("Uploaded as late.csv")
    expect(field(page, "data.train")).to_have_count(1)
    assert submit(page, api)["spec"]["data"]["train"] == second


def test_what_one_files_labels_mean_does_not_reach_another_that_is_chosen_in_its_place(page, api):
    page.goto(f"{api.url}/#/datasets")
    choose(page, "ratings.csv", RATINGS)
    for value, meaning in {"5": "Up", "1": "Down", "3": "Leave out"}.items():
        page.get_by_label(f"Label {value}").select_option(label=meaning)
    with page.expect_file_chooser() as chooser:
        press(page, "Choose the file again")
    chooser.value.set_files({"name": "thumbs.csv", "mimeType": "text/csv", "buffer": THUMBS.encode()})
    expect(page.get_by_label("Label 0")).to_be_visible()
    press(page, "Read the file again")
    expect(page.locator(".dataset-rows td .tag")).to_have_text(["Up", "Down"])


def test_an_upload_joins_only_the_mix_for_which_it_was_chosen(page, api):
    page.goto(f"{api.url}/#/new?dataset={api.upload()}")
    press(page, "Mix in another source")
    choose(page, "wanted.csv", PAIRS)
    expect(field(page, "data.train.mix.1").locator(":checked")).to_contain_text("wanted.csv")
    page.get_by_role("link", name="Datasets").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Datasets")
    held = Held(page, "**/v1/datasets")
    choose(page, "other.csv", PAIRS)
    held.wait()
    page.go_back()
    expect(field(page, "name")).to_be_visible()
    held.release()
    expect(page.locator(".upload")).to_contain_text("Uploaded as other.csv")
    assert len(submit(page, api)["spec"]["data"]["train"]["mix"]) == 2
