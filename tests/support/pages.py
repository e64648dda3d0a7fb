"""Helpers that drive the operator page and the viewer page in Chromium."""

from urllib.parse import urlsplit

from playwright.sync_api import expect

from support.program import wait_until

TOKEN = "for-the-speaker"
AUTH_HEADERS = {"Authorization": f"Bearer {TOKEN}"}
FINAL_SENTENCES = "#sentences p.final"
_PASTE_SCRIPT = """(textarea, text) => {
  const clipboardData = new DataTransfer();
  clipboardData.setData("text", text);
  textarea.dispatchEvent(new ClipboardEvent("paste", { clipboardData, cancelable: true }));
}"""
# For each word, return whether it is entirely inside the caption viewport.
_VISIBILITY_SCRIPT = """window.getWordVisibility = () => {
  const viewport = lines.getBoundingClientRect(), range = new Range();
  return [...document.querySelectorAll("#sentences .caption")].flatMap((span) =>
    [...span.textContent.matchAll(/\\S+/g)].map((word) => {
      range.setStart(span.firstChild, word.index);
      range.setEnd(span.firstChild, word.index + word[0].length);
      const box = range.getBoundingClientRect();
      return box.top >= viewport.top && box.bottom <= viewport.bottom
        && box.right <= viewport.right;
    }));
}"""


def post_sentences(server, room, *sentences, speaker=""):
    for text in sentences:
        path, event = f"/rooms/{room}?speaker={speaker}", {"text": text, "final": True}
        assert server.request(path, event, **AUTH_HEADERS)[0] == 202


def get_state(server, room):
    return server.request(f"/rooms/{room}/state", **AUTH_HEADERS)[1]


def wait_for_sources(server, room, *expected):
    """Wait for the last of `expected`, and assert that the room has exactly these sentences."""
    wait_until(lambda: expected[-1] in server.get_sources(room, **AUTH_HEADERS), 30)
    assert server.get_sources(room, **AUTH_HEADERS) == list(expected)


def open_operator_page(server, page, room, base_url=None):
    page.goto(f"{base_url or server.url}/?room={room}#token={TOKEN}")
    expect(page.locator("#qr")).to_be_visible()


def open_viewer_page(server, page, room, settings="", base_url=None):
    key = urlsplit(server.request(f"/rooms/{room}/link", **AUTH_HEADERS)[1]["link"]).fragment
    page.add_init_script(_VISIBILITY_SCRIPT)
    page.goto(f"{base_url or server.url}/view?room={room}{settings}#{key}")


def pause_clock(page):
    """Stop the page's timers until `page.clock` runs or resumes them."""
    page.clock.install(time=0)
    page.clock.pause_at(3600)


def run_clock_until(page, condition):
    wait_until(lambda: page.clock.run_for(2000) or condition(), 60)


def type_line(page, text):
    page.locator("#text-input").fill(text)
    page.locator("#text-input").press("Enter")


def paste_text(page, text):
    page.locator("#text-input").evaluate(_PASTE_SCRIPT, text)


def add_glossary_entry(page, kind, **fields):
    page.get_by_role("radio", name=kind).check()
    for name, value in fields.items():
        page.locator(f"#glossary-form [name={name}]").fill(value)
    page.get_by_role("button", name="Add", exact=True).click()
