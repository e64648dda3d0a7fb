"""The operator page in Chromium, against a server with private rooms."""

import gzip
import re

from playwright.sync_api import expect

from support.pages import (
    AUTH_HEADERS,
    FINAL_SENTENCES,
    TOKEN,
    add_glossary_entry,
    get_state,
    open_operator_page,
    open_viewer_page,
    paste_text,
    pause_clock,
    post_sentences,
    type_line,
    wait_for_sources,
)
from support.paths import write_text_lines
from support.program import wait_until

MARKUP = "<img src=x onerror=alert(1)>"


def test_wrong_token_is_reported_and_no_token_is_displayed(server, page):
    page.goto(f"{server.url}/?room=login")
    expect(page.get_by_label("Token")).to_be_focused()
    expect(page.locator("#login-error")).to_be_hidden()
    type_line(page, "Anna saw a book.")
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.locator("#login-error")).to_have_text("The server rejected that token.")
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("#steady")).to_contain_text("Buch")
    expect(page.locator("#login")).to_be_hidden()
    assert page.url == f"{server.url}/?room=login"
    assert TOKEN not in page.content()

    page.goto(f"{page.url}#token=expired")
    expect(page.locator("#login-error")).to_be_visible()
    page.goto(f"{page.url}#token={TOKEN}")
    expect(page.locator("#login")).to_be_hidden()
    page.reload()
    expect(page.locator("#qr")).to_be_visible()
    assert page.url == f"{server.url}/?room=login"


def test_text_typed_during_pause_is_visible_and_can_be_withdrawn(server, page):
    open_operator_page(server, page, "withdraw")
    page.click("#pause")
    paste_text(page, "Paul reads.")
    for text in (MARKUP, "Anna saw a book."):
        type_line(page, text)
    expect(page.locator("#queue span")).to_have_text(["Paul reads.", MARKUP, "Anna saw a book."])
    for text in ("Paul reads.", MARKUP):
        page.get_by_role("button", name=f"Withdraw {text}").click()
    expect(page.locator("#text-input")).to_be_focused()
    assert not server.get_sources("withdraw", **AUTH_HEADERS)
    page.get_by_role("button", name="Resume").click()
    wait_for_sources(server, "withdraw", "Anna saw a book.")
    expect(page.locator("#queue-section")).to_be_hidden()


def test_changing_room_with_queued_text_asks_first(server, page):
    open_operator_page(server, page, "lobby")
    page.click("#pause")
    type_line(page, "Paul reads.")
    questions = []
    page.once("dialog", lambda dialog: (questions.append(dialog.message), dialog.dismiss()))
    page.fill("#room", "hall")
    page.keyboard.press("Enter")
    expect(page.locator("#room")).to_have_value("lobby")
    assert "Queued text will be discarded" in questions[0]
    expect(page.locator("#queue")).to_contain_text("Paul reads.")

    page.once("dialog", lambda dialog: dialog.accept())
    page.fill("#room", "hall")
    page.keyboard.press("Enter")
    expect(page).to_have_title("hall: unflicker")
    page.select_option("#language", "en")
    link_pattern = r"^https://captions.example/view\?room=hall&language=en#key=[\w-]{24}$"
    expect(page.locator("#viewer")).to_have_attribute("href", re.compile(link_pattern))
    expect(page.locator("#overlay")).to_have_attribute("href", re.compile("=en&overlay=&size=48"))
    type_line(page, "Anna saw a book.")
    wait_for_sources(server, "hall", "Anna saw a book.")


def test_pasted_and_typed_text_are_separated_and_deleted_text_is_not_sent(server, page):
    pause_clock(page)
    open_operator_page(server, page, "paste")
    page.get_by_label("Compare with raw").check()
    page.locator("#text-input").press_sequentially("No ")
    page.locator("#text-input").clear()
    paste_text(page, "Anna saw\r\na book.")
    paste_text(page, "Dr. Paul\nreads.")
    expect(page.locator("#queue li")).to_have_count(2)
    page.clock.run_for(400)
    expect(page.locator("#source")).to_contain_text("Anna")
    type_line(page, "My father sold a car.")
    expected = ["Anna saw a book.", "Dr. Paul reads.", "My father sold a car."]
    page.clock.resume()
    wait_until(lambda: sorted(server.get_sources("paste", **AUTH_HEADERS)) == expected, 30)
    for panel in ("#raw", "#steady"):
        expect(page.locator(f"{panel} .text")).to_contain_text("Buch")
        expect(page.locator(f"{panel} .metrics")).to_contain_text("flicker")
    page.get_by_label("Compare with raw").uncheck()
    expect(page.locator("#raw")).to_be_hidden()


def test_invalid_log_is_reported_and_valid_log_plays_as_plain_text(server, page, tmp_path):
    log_path = write_text_lines(
        tmp_path / "a.log", "100.0 0 90 Anna saw... ", f"9100.0 0 290 Anna saw {MARKUP} "
    )
    (gzip_path := tmp_path / "a.log.gz").write_bytes(gzip.compress(log_path.read_bytes()))
    pause_clock(page)
    open_operator_page(server, page, "log")
    page.get_by_text("Replay an ASR log").click()
    for asr_format, path, expected_error in [
        ("jsonl", log_path, ": a.log, line 1: .*It parses as .*mt-wrapper"),
        ("plain", gzip_path, ": a.log.gz, line 1: .*It parses as .*mt-wrapper"),
        ("jsonl", write_text_lines(tmp_path / "empty"), ": empty contains no words"),
    ]:
        page.select_option("#format", asr_format)
        page.set_input_files("#log", path)
        expect(page.locator("#log-error")).to_have_text(re.compile(expected_error))
    page.select_option("#format", "mt-wrapper")
    page.set_input_files("#log", gzip_path)
    expect(page.locator("#queue span")).to_have_text("a.log.gz")
    page.clock.run_for(100)
    expect(page.locator("#queue progress")).to_have_attribute("value", "1")
    expect(page.locator("#log-error")).to_be_hidden()
    page.clock.run_for(9000)
    page.clock.resume()
    expect(page.locator("#source")).to_contain_text(MARKUP)
    assert page.locator("img:not(#qr)").count() == 0


def test_operator_page_pauses_clears_and_downloads(server, page, viewer_page):
    open_operator_page(server, page, "talk")
    open_viewer_page(server, viewer_page, "talk")
    post_sentences(server, "talk", "Anna saw a book.")
    expect(viewer_page.locator("#lines")).to_contain_text("Buch")
    page.click("#pause")
    expect(page.locator("#paused")).to_be_visible()
    expect(viewer_page.locator("#status")).to_have_text("Captions are paused.")
    post_sentences(server, "talk", "This is off the record.")
    page.click("#clear")
    for screen in (viewer_page, page):
        expect(screen.locator("#sentences p")).to_have_count(0)
    type_line(page, "Anna saw the old table.")
    page.get_by_role("button", name="Resume").click()
    expect(viewer_page.locator(FINAL_SENTENCES)).to_have_text([re.compile("Tisch")])
    expect(viewer_page.locator("#status")).to_be_hidden()
    expect(page.locator("#download-note")).to_contain_text("may be partial: it starts at")
    for button, file_name, pattern in [
        ("SRT", "talk.de.srt", r"(?s)1\n00:\d\d:\d\d,.*Buch.*Tisch.*"),
        ("WebVTT", "talk.de.vtt", r"(?s)WEBVTT\n.*Buch.*Tisch.*"),
        ("Transcript", "talk.de.txt", r".*Buch.*\s+.*Tisch.*\n"),
    ]:
        with page.expect_download() as download:
            page.get_by_role("button", name=button).click()
        assert download.value.suggested_filename == file_name
        assert re.fullmatch(pattern, download.value.path().read_text())


def test_resume_by_another_operator_is_followed(server, page):
    open_operator_page(server, page, "shared")
    with page.expect_response("**/pause?*"):
        page.click("#pause")
    server.request("/rooms/shared/resume", "", **AUTH_HEADERS)
    expect(page.locator("#pause")).to_have_text("Pause")
    assert not get_state(server, "shared")["paused"]


def test_sink_failure_and_recovery_are_displayed(server, sink, page):
    open_operator_page(server, page, "main")
    badge = page.locator("#sinks .badge")
    expect(badge).to_have_text("Nothing sent yet")
    sink.is_live = False
    post_sentences(server, "main", "Anna saw a book.")
    expect(badge).to_have_text("Failing")
    expect(page.locator("#warnings")).to_have_text("teams (de) is not receiving captions.")
    sink.is_live = True
    post_sentences(server, "main", "Anna saw the old table.")
    expect(badge).to_have_text("Sending")
    expect(page.locator("#sinks small")).to_have_text(re.compile(r"^Words: [1-9]\d* sent"))
    expect(page.locator("#warnings")).to_be_hidden()
    assert "SECRET" not in page.content()


def test_glossary_entries_apply_and_can_be_removed(server, page):
    open_operator_page(server, page, "glossary")
    page.select_option("#language", "en")
    add_glossary_entry(page, "Correction", phrase="cook", replacement=MARKUP)
    expect(page.locator("#glossary li")).to_contain_text([f"cook → {MARKUP}"])
    page.get_by_role("button", name="Remove cook").click()
    expect(page.locator("#glossary li")).to_have_count(0)
    add_glossary_entry(page, "Correction", phrase=" ")
    expect(page.locator("#glossary-error")).to_contain_text("Not added: ")
    add_glossary_entry(page, "Correction", phrase="Hannah", replacement="Anna")
    expect(page.locator("#glossary li")).to_have_count(1)
    add_glossary_entry(page, "Masked word", phrase="old")
    expect(page.locator("#glossary li")).to_have_count(2)
    expect(page.locator("#glossary-error")).to_be_hidden()
    type_line(page, "Hannah saw the old cook.")
    expect(page.locator("#steady .caption")).to_have_text("Anna saw the *** cook.")
    page.reload()
    expect(page.locator("#glossary li")).to_contain_text(["Hannah → Anna", "old → ***"])


def test_error_messages_clear_on_recovery(server, proxy, page):
    open_operator_page(server, page, "recovery", proxy.url)
    page.get_by_role("button", name="SRT").click()
    expect(page.locator("#download-error")).to_contain_text("no final sentence yet")
    type_line(page, "long " * 14_000)
    expect(page.locator("#text-error")).to_contain_text("exceeds the limit")
    expect(page.locator("#text-input")).to_have_value(re.compile("^long long"))
    type_line(page, "Anna saw a book.")
    expect(page.get_by_role("alert")).to_have_count(0)

    proxy.set_offline(True)
    page.get_by_role("button", name="SRT").click()
    add_glossary_entry(page, "Masked word", phrase="old")
    page.click("#clear")
    expect(page.get_by_role("alert")).to_contain_text(["unreachable"] * 2)
    expect(page.locator("#status")).to_have_text("Reconnecting…")
    expect(page.locator("#warnings")).to_contain_text("Not yet received by the server: Clear.")
    proxy.set_offline(False)
    expect(page.locator("#status")).to_have_text("Connected")
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.locator("#warnings")).to_be_hidden()


def test_controls_have_names_and_fit_phone_screen(server, page):
    page.set_viewport_size({"width": 320, "height": 640})
    for open_page in (open_operator_page, open_viewer_page):
        open_page(server, page, "main")
        expect(page.locator("#language option")).to_have_count(3)
        page.evaluate("document.querySelectorAll('details').forEach((item) => item.open = true)")
        controls = re.findall(
            r"- '?(button|combobox|textbox|spinbutton|radio|checkbox|meter|link|img)\b(.*)",
            page.locator("body").aria_snapshot(),
        )
        assert len(controls) >= 4
        assert not [role for role, description in controls if not description.startswith(' "')]
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
