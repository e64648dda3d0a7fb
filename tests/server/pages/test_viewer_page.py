"""The viewer page and the overlay in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from support.pages import (
    AUTH_HEADERS,
    FINAL_SENTENCES,
    TOKEN,
    open_viewer_page,
    pause_clock,
    post_sentences,
    run_clock_until,
)
from support.program import wait_until

PHONE_VIEWPORT = {"width": 360, "height": 640}


def get_word_visibility(page):
    return page.evaluate("getWordVisibility()")


@pytest.mark.parametrize(
    ("settings", "sentence_count"), [("", 24), ("&overlay", 6)], ids=["page", "overlay"]
)
def test_each_word_of_burst_is_visible_for_1_second(server, page, pairs, settings, sentence_count):
    room, sentences = f"burst{sentence_count}", [source for source, _ in pairs[1:sentence_count]]
    page.set_viewport_size(PHONE_VIEWPORT)
    pause_clock(page)
    open_viewer_page(server, page, room, f"{settings}&hold=60")
    post_sentences(server, room, "Anna saw.")
    expect(page.locator(FINAL_SENTENCES)).to_have_count(1)
    post_sentences(server, room, " ".join(sentences))
    expect(page.locator(FINAL_SENTENCES)).to_have_count(sentence_count)
    assert not all(get_word_visibility(page))
    page.evaluate("""() => {
      window.visibleSeconds = getWordVisibility().map(() => 0);
      setInterval(() => getWordVisibility().forEach((isVisible, index) => {
        visibleSeconds[index] += isVisible / 4;
      }), 250);
    }""")
    run_clock_until(page, lambda: page.evaluate("visibleSeconds.at(-1) >= 1"))
    assert min(page.evaluate("visibleSeconds")) >= 1


def test_viewer_page_shows_placeholder_history_and_saved_size(server, page, pairs):
    page.set_viewport_size(PHONE_VIEWPORT)
    open_viewer_page(server, page, "late")
    expect(page.locator("#waiting")).to_contain_text("Waiting for captions in the room late")
    expect(page.locator("#waiting")).to_be_visible()
    post_sentences(server, "late", *(source for source, _ in pairs[:30]))
    expect(page.locator(FINAL_SENTENCES)).to_have_count(30)
    expect(page.locator("#waiting")).to_be_hidden()
    page.click("#larger")
    page.reload()
    expect(page.locator("#lines")).to_have_css("font-size", "26px")
    expect(page.locator(FINAL_SENTENCES)).to_have_count(30)
    expect(page.get_by_role("log").locator("p")).to_have_count(20)
    word_visibility = get_word_visibility(page)
    assert not word_visibility[0]
    assert word_visibility[-1]
    assert sum(word_visibility) > 30

    page.evaluate("lines.scrollTop = 0")
    expect(page.locator("#latest")).to_be_visible()
    post_sentences(server, "late", "Anna saw a book.")
    expect(page.locator(FINAL_SENTENCES)).to_have_count(31)
    assert get_word_visibility(page)[0]
    page.click("#latest")
    assert get_word_visibility(page)[-1]


@pytest.mark.parametrize("cause", ["burst", "scrolling"])
def test_reading_position_survives_rotation_and_resizing(server, page, pairs, cause):
    page.set_viewport_size(PHONE_VIEWPORT)
    pause_clock(page)
    open_viewer_page(server, page, cause)
    expect(page.locator("#waiting")).to_be_visible()
    post_sentences(server, cause, " ".join(source for source, _ in pairs[:60]))
    expect(page.locator(FINAL_SENTENCES)).to_have_count(60)
    if cause == "scrolling":
        page.evaluate("lines.scrollTop = 600")
    run_clock_until(page, lambda: get_word_visibility(page).index(True) > 20)
    word_index = get_word_visibility(page).index(True)
    for change_layout in [
        lambda: page.set_viewport_size({"width": 640, "height": 360}),
        lambda: page.click("#larger"),
        lambda: page.click("#show-source"),
        lambda: page.set_viewport_size(PHONE_VIEWPORT),
        lambda: page.click("#smaller"),
    ]:
        change_layout()
        wait_until(lambda: get_word_visibility(page)[word_index], 30)
        page.clock.run_for(100)
        assert get_word_visibility(page)[word_index]
        assert not get_word_visibility(page)[-1]


def test_viewer_page_lists_languages_by_own_name_and_shows_source(server, page):
    open_viewer_page(server, page, "languages")
    expect(page.locator("#language option")).to_have_text(["Deutsch", "العربية", "English"])
    post_sentences(server, "languages", "Anna saw a book.")
    caption, source = page.locator("#sentences .caption"), page.locator("#sentences .source")
    expect(caption).to_contain_text("Buch")
    expect(page.locator("#sentences")).to_have_attribute("lang", "de")
    expect(source).to_be_hidden()
    page.get_by_role("button", name="Original").click()
    page.select_option("#language", "ar")
    page.reload()
    expect(source).to_be_visible()
    expect(source).to_have_text("Anna saw a book.")
    assert source.bounding_box()["y"] > caption.bounding_box()["y"]
    expect(caption).to_have_css("direction", "rtl")  # Although it starts with a Latin name.
    expect(source).to_have_css("direction", "ltr")
    page.select_option("#language", "en")
    expect(caption).to_have_text("Anna saw a book.")
    expect(source).to_be_hidden()
    expect(page.locator("#show-source")).to_be_hidden()


def test_overlay_starts_new_line_only_at_change_of_speaker(server, page):
    open_viewer_page(server, page, "speakers", "&overlay&language=en&size=20&lines=4&hold=600")
    post_sentences(server, "speakers", "Hello.", speaker="host")
    expect(page.locator(FINAL_SENTENCES)).to_have_count(1)
    post_sentences(server, "speakers", "Welcome.", speaker="host")
    post_sentences(server, "speakers", "Thanks.", speaker="guest")
    expect(page.locator(FINAL_SENTENCES)).to_have_count(3)
    first, second, third = (span.bounding_box()["y"] for span in page.locator(".caption").all())
    assert first == second < third


def test_overlay_applies_settings_and_clears_when_idle(server, page):
    pause_clock(page)
    open_viewer_page(server, page, "idle", "&overlay&size=30&colour=yellow&place=top&lines=many")
    expect(page.locator("#status")).to_contain_text('lines is "many"')
    post_sentences(server, "idle", "Anna saw a book.")
    lines = page.locator("#lines")
    expect(page.locator(FINAL_SENTENCES)).to_contain_text("Buch")
    expect(lines).to_have_css("font-size", "30px")
    expect(lines).to_have_css("color", "rgb(255, 255, 0)")
    assert lines.bounding_box()["y"] < 100
    page.clock.run_for(2000)
    assert "Buch" in lines.inner_text()
    page.clock.run_for(5000)
    assert not lines.inner_text()
    post_sentences(server, "idle", "Anna saw the old table.")
    expect(lines).to_contain_text("Tisch")
    assert "Buch" not in lines.inner_text()


def test_overlay_is_transparent_after_reload_in_silence_and_while_offline(server, proxy, page):
    def get_idle_seconds():
        return server.request("/rooms/silence", **AUTH_HEADERS)[1]["idle_seconds"] or 0

    post_sentences(server, "silence", "Anna saw a book.")
    page.set_viewport_size(PHONE_VIEWPORT)
    blank_screenshot = page.screenshot(omit_background=True)
    pause_clock(page)
    wait_until(lambda: get_idle_seconds() > 1)
    with page.expect_websocket() as websocket:
        open_viewer_page(server, page, "silence", "&overlay&hold=1", proxy.url)
    expect(page.get_by_role("log")).to_contain_text("Buch")  # The history has arrived.
    assert page.screenshot(omit_background=True) == blank_screenshot
    proxy.set_offline(True)
    wait_until(lambda: page.evaluate("true") and websocket.value.is_closed(), 30)
    page.clock.run_for(3000)
    assert page.screenshot(omit_background=True) == blank_screenshot
    proxy.set_offline(False)
    page.clock.resume()
    page.goto(page.url.replace("hold=1", "hold=600"))
    expect(page.locator("#lines")).to_contain_text("Buch")
    assert page.screenshot(omit_background=True) != blank_screenshot


def test_viewer_page_reconnects_when_connection_dies_without_closing(server, proxy, page):
    pause_clock(page)
    open_viewer_page(server, page, "stalled", base_url=proxy.url)
    post_sentences(server, "stalled", "Anna saw a book.")
    expect(page.locator(FINAL_SENTENCES)).to_have_count(1)
    proxy.stall_connections()
    post_sentences(server, "stalled", "Anna saw the old table.")
    page.clock.run_for(12_000)
    expect(page.locator("#status")).to_have_text("Reconnecting…")
    page.clock.resume()
    expect(page.locator(FINAL_SENTENCES)).to_have_text([re.compile("Buch"), re.compile("Tisch")])
    expect(page.locator("#status")).to_be_hidden()


def test_viewer_page_retries_failed_startup_and_displays_errors(server, page):
    page.route("**/health", lambda route: route.abort(), times=1)
    open_viewer_page(server, page, "lost", "&language=fr")
    expect(page.locator("#status")).to_contain_text("unknown language; expected one of de, ar")
    page.select_option("#language", "de")
    expect(page.locator("#waiting")).to_be_visible()
    expect(page.locator("#status")).to_be_hidden()
    page.goto(f"{server.url}/view?room=lost&overlay")
    expect(page.locator("#status")).to_contain_text("private; ask the speaker for its link")
    page.goto(f"{server.url}/view?room=no.such#token={TOKEN}")
    expect(page.locator("#status")).to_contain_text("a room name must be")
    assert TOKEN not in page.url
