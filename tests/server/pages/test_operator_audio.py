"""The operator page's audio input, with a silent microphone and a tab that plays a tone."""

import shutil
import signal

import numpy as np
import pytest
from playwright.sync_api import expect

from support.pages import get_state, open_operator_page
from support.program import wait_until
from support.server import start_server
from support.synthetic_speech import create_silence, write_wav

pytest.importorskip("faster_whisper", reason="needs the extra `speech`")
TONE_PAGE = """<title>Tone</title><button onclick="
  const context = new AudioContext();
  window.oscillator = new OscillatorNode(context);
  oscillator.connect(new GainNode(context, { gain: 0.3 })).connect(context.destination);
  oscillator.start();">Play</button>"""
PAUSED_HERTZ, RESUMED_HERTZ = 1500, 3000  # The tone starts at 440 Hz.


@pytest.fixture(scope="module")
def silence_path(tmp_path_factory):
    return write_wav(tmp_path_factory.mktemp("audio") / "silence.wav", create_silence(1))


@pytest.fixture(scope="module")
def server(silence_path):
    options = "--languages", "en", "--recogniser", "openai/whisper-tiny", "--threads", 1
    with start_server(*options, "--audio", silence_path, stop_signal=signal.SIGKILL) as server:
        yield server


@pytest.fixture(scope="module")
def audio_context(browser, silence_path):
    flags = [
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={silence_path}",
        "--auto-select-tab-capture-source-by-title=Tone",
    ]
    with browser.browser_type.launch(
        executable_path=shutil.which("chromium"), args=flags, ignore_default_args=["--mute-audio"]
    ) as audio_browser:
        yield audio_browser.new_context()


@pytest.fixture
def tone_page(audio_context):
    with audio_context.new_page() as tone_page:
        tone_page.set_content(TONE_PAGE)
        tone_page.click("button")
        yield tone_page


@pytest.fixture
def page(audio_context, tone_page):
    errors = []
    with audio_context.new_page() as page:
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors


def wait_for_level(page, condition):
    wait_until(lambda: condition(page.locator("#level").evaluate("meter => meter.value")), 30)


def test_denied_and_silent_inputs_are_reported_until_another_is_selected(server, page):
    open_operator_page(server, page, "main")
    expect(page.locator("#server-audio")).to_contain_text("silence.wav (ended)")
    expect(page.locator("#warnings")).to_contain_text("--audio has ended")
    page.context.grant_permissions([])
    page.get_by_role("button", name="Listen").click()
    expect(page.locator("#audio-error")).to_contain_text("permission was denied")
    page.context.grant_permissions(["microphone"])
    page.get_by_role("button", name="Listen").click()
    expect(page.locator("#audio-error")).to_be_hidden()
    page.get_by_label("Audio input").select_option(label="Fake Audio Input 1")
    expect(page.locator("#silence-warning")).to_contain_text("The input is silent")
    page.get_by_label("Audio input").select_option(label="A browser tab's audio")
    wait_for_level(page, lambda decibels: decibels > -30)
    expect(page.locator("#microphone-status")).to_have_text("Listening.")
    expect(page.locator("#silence-warning")).to_be_hidden()
    page.get_by_role("button", name="Stop listening").click()
    expect(page.locator("#microphone-status")).to_have_text("Off.")


def test_pause_while_offline_mutes_at_once_and_holds(server, proxy, page, tone_page):
    frames = []

    def record_frames(socket):
        if "/sound" in socket.url:
            socket.on("framesent", lambda frame: frames.append(frame))

    def get_sent_frequencies():
        """Return the dominant frequency of each 100 ms chunk that is not silent."""
        page.evaluate("true")  # Playwright dispatches events only during its calls.
        chunks = [np.frombuffer(frame, "<i2") for frame in frames if isinstance(frame, bytes)]
        return [10 * np.abs(np.fft.rfft(chunk)).argmax() for chunk in chunks if chunk.max() > 3000]

    def wait_for_chunks(chunk_count):
        expected_count = len(frames) + chunk_count
        wait_until(lambda: page.evaluate("true") and len(frames) >= expected_count, 30)

    page.on("websocket", record_frames)
    open_operator_page(server, page, "private", proxy.url)
    page.evaluate("import('./audio-capture.js').then((module) => module.workletLoaded)")
    proxy.set_offline(True)
    expect(page.locator("#status")).to_have_text("Reconnecting…")
    page.get_by_label("Audio input").select_option(label="A browser tab's audio")
    page.get_by_role("button", name="Listen").click()
    wait_for_level(page, lambda decibels: decibels > -15)
    page.click("#pause")
    expect(page.locator("#paused")).to_be_visible()
    wait_for_level(page, lambda decibels: decibels == -60)
    tone_page.evaluate(f"oscillator.frequency.value = {PAUSED_HERTZ}")

    proxy.set_offline(False)
    wait_until(get_sent_frequencies, 30)
    assert get_state(server, "private")["paused"]
    wait_for_chunks(5)
    tone_page.evaluate(f"oscillator.frequency.value = {RESUMED_HERTZ}")
    wait_for_chunks(5)
    assert not {PAUSED_HERTZ, RESUMED_HERTZ} & set(get_sent_frequencies())
    page.get_by_role("button", name="Resume").click()
    wait_until(lambda: RESUMED_HERTZ in get_sent_frequencies(), 30)
