"""Audio input to the server, from --audio and from Chromium's fake microphone."""

import shutil

import pytest
from playwright.sync_api import expect

from support.program import wait_until
from support.server import start_server
from support.synthetic_speech import create_silence, needs_espeak, synthesize_speech, write_wav

pytest.importorskip("faster_whisper", reason="needs the extra `speech`")
pytestmark = [pytest.mark.slow, needs_espeak]
ASR_OPTIONS = "--languages", "en,de", "--recogniser", "openai/whisper-tiny", "--threads", 1


def test_audio_file_and_browser_microphone_are_captioned(teacher, browser, tmp_path):
    audio_path = write_wav(
        tmp_path / "talk.wav",
        create_silence(5),
        synthesize_speech("Thank you very much for coming."),
    )
    microphone_path = write_wav(
        tmp_path / "microphone.wav",
        create_silence(1),
        synthesize_speech("Good morning, everyone."),
        create_silence(1),
    )
    flags = [
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={microphone_path}%noloop",
    ]
    with (
        start_server(teacher, *ASR_OPTIONS, "--audio", audio_path) as server,
        browser.browser_type.launch(
            executable_path=shutil.which("chromium"), args=flags
        ) as microphone_browser,
    ):
        page, requested_urls = microphone_browser.new_page(), []
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(f"{server.url}/?room=page")
        page.click("#microphone")
        expect(page.locator("#source")).to_contain_text("morning", ignore_case=True)
        page.get_by_role("button", name="Stop listening").click()
        expect(page.locator("#steady .text")).not_to_be_empty()
        assert all(url.startswith(server.url) for url in requested_urls)

        wait_until(lambda: server.request("/rooms/main/state")[1]["problems"])
        audio_state = server.request("/rooms/main/state")[1]["audio"]
        assert audio_state["name"] == str(audio_path)
        wait_until(lambda: "thank you very much" in " ".join(server.get_sources("main")).lower())
        with server.connect("/rooms/page/sound?rate=5") as socket:
            assert "sample rate" in socket.recv(30)
        subtitles = page.request.get(f"{server.url}/rooms/main/captions.srt").text()
        first_cue_seconds = float(subtitles.split()[1][6:].replace(",", "."))
        assert first_cue_seconds == pytest.approx(5, abs=0.3)


def test_only_audio_from_outside_pause_is_captioned_without_translator():
    def send_speech(text):
        pcm = synthesize_speech(text) + create_silence(2)
        for start in range(0, len(pcm), 32_000):
            socket.send(pcm[start : start + 32_000])
        socket.ping().wait(30)

    with start_server("--languages", "en", *ASR_OPTIONS[2:]) as server:
        server.request("/rooms/main/pause", "")
        with server.connect("/rooms/main/sound?rate=22050") as socket:
            socket.recv(60)
            # This audio was recorded long before the pause, and is transcribed during it.
            socket.send('{"buffered_seconds": 300}')
            send_speech("Thank you very much for coming.")
        with server.connect("/rooms/main/sound?rate=22050") as socket:
            socket.recv(60)
            send_speech("The weather is wonderful today.")
        wait_until(lambda: "thank you" in " ".join(server.get_sources("main")).lower())
        server.request("/rooms/main/resume", "")
        with server.connect("/rooms/main/sound?rate=22050") as socket:
            socket.recv(60)
            send_speech("Good morning, everyone.")
        wait_until(lambda: "morning" in " ".join(server.get_sources("main")).lower())
        assert "weather" not in " ".join(server.get_sources("main")).lower()


def test_operator_is_warned_only_while_transcription_is_behind():
    def get_problems():
        return " ".join(server.request("/rooms/main/state")[1]["problems"])

    pcm = (synthesize_speech("Thank you for coming.") + create_silence(1)) * 10
    with (
        start_server("--languages", "en", *ASR_OPTIONS[2:]) as server,
        server.connect("/rooms/main/sound?rate=22050") as socket,
    ):
        socket.recv(60)
        socket.send('{"buffered_seconds": 30}')
        for start in range(0, len(pcm), 32_000):
            socket.send(pcm[start : start + 32_000])
        wait_until(lambda: "behind the speaker" in get_problems())
        wait_until(lambda: not get_problems(), timeout_seconds=50)  # Notices last for 60 s.


def test_server_exits_cleanly_during_transcription(teacher, tmp_path):
    audio_path = write_wav(
        tmp_path / "talk.wav",
        *[synthesize_speech("Thank you for coming."), create_silence(1)] * 300,
    )
    with start_server(teacher, *ASR_OPTIONS, "--audio", audio_path) as server:
        wait_until(lambda: server.get_sources("main"))
    assert server.process.returncode == 0
    assert server.stderr.count("\n") == 3  # Only the startup message.
