"""Both pages in Chromium while their server is killed and started again."""

import os
import re
import signal

import pytest
from playwright.sync_api import expect

from support.pages import (
    FINAL_SENTENCES,
    add_glossary_entry,
    get_state,
    open_operator_page,
    open_viewer_page,
    paste_text,
    pause_clock,
    post_sentences,
    type_line,
)
from support.server import start_server


@pytest.fixture
def start_killable_server(demo, tmp_path_factory):
    """Each server has its own state directory, as in a container, so only --record persists."""
    arguments = demo / "student", "--languages", "en,de", "--policy", "steady"
    return lambda *options, port=0: start_server(
        *arguments,
        *options,
        port=port,
        stop_signal=signal.SIGKILL,
        env=os.environ | {"XDG_STATE_HOME": str(tmp_path_factory.mktemp("state"))},
    )


@pytest.mark.parametrize("is_recorded", [False, True], ids=["unrecorded", "recorded"])
def test_each_sentence_of_paste_is_displayed_once(
    start_killable_server, page, viewer_page, tmp_path, is_recorded
):
    options = ("--record", tmp_path) if is_recorded else ()
    with start_killable_server(*options) as server:
        pause_clock(page)
        open_operator_page(server, page, "main")
        open_viewer_page(server, viewer_page, "main", "&language=en")
        paste_text(page, "Paul sold a car. Anna saw the old table.")
        for step_count in range(1, 7):
            page.clock.run_for(400)
            expect(page.locator("#queue progress")).to_have_attribute("value", str(step_count))
        expect(viewer_page.locator(".source").last).to_contain_text("Anna")
    type_line(page, "My father reads.")
    page.clock.run_for(400)
    expect(page.locator("#queue li")).to_have_count(2)
    with start_killable_server(*options, port=server.port):
        page.clock.resume()
        for word in ("table", "reads"):
            expect(viewer_page.locator(FINAL_SENTENCES, has_text=word)).to_have_count(1)
        words = " ".join(viewer_page.locator(".caption").all_text_contents()).split()
        expected = "Paul sold a car. Anna saw the old table. My father reads."
        assert sorted(words) == sorted(expected.split())
        note = "outlives a restart" if is_recorded else "may be partial"
        expect(page.locator("#download-note")).to_contain_text(note)


def test_pause_queue_and_glossary_outlive_restart_and_clear_works(
    start_killable_server, page, viewer_page
):
    with start_killable_server() as server:
        open_operator_page(server, page, "main")
        open_viewer_page(server, viewer_page, "main", "&language=en")
        post_sentences(server, "main", "Anna saw a book.")
        expect(viewer_page.locator(FINAL_SENTENCES)).to_have_count(1)
        add_glossary_entry(page, "Masked word", phrase="old")
        expect(page.locator("#glossary li")).to_have_count(1)
        page.click("#pause")
        expect(viewer_page.locator("#status")).to_have_text("Captions are paused.")
        type_line(page, "Anna saw the old table.")
    expect(viewer_page.locator("#status")).to_have_text("Reconnecting…")
    with (
        page.expect_response(re.compile("/glossary$")),
        start_killable_server(port=server.port) as server,
    ):
        expect(viewer_page.locator("#status")).to_have_text("Captions are paused.")
        assert get_state(server, "main")["paused"]
        expect(viewer_page.locator("#lines")).to_contain_text("book")
        page.click("#clear")
        expect(viewer_page.locator("#sentences p")).to_have_count(0)
        page.get_by_role("button", name="Resume").click()
        expect(viewer_page.locator(".caption")).to_have_text(["Anna saw the *** table."])
