"""Rooms on a scripted translator: retries, eviction, the audio clock and viewer history."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.rooms import RoomHarness, create_rooms
from unflicker.common.errors import InputError
from unflicker.formats.asr.event import AsrEvent
from unflicker.server import caption_track, limits, speaker_arbiter
from unflicker.server.caption_track import Viewer
from unflicker.server.limits import HttpError
from unflicker.server.live_metrics import RunningMetrics
from unflicker.server.room_glossary import GlossaryEntry
from unflicker.server.speaker_arbiter import Speaker
from unflicker.streaming.policies.config import STEADY, Policy


def get_displays(rooms, room_name, viewer=None):
    message = json.loads(rooms.build_message(room_name, "xx", viewer))
    return [sentence["display"] for sentence in message["sentences"]]


def run_scenario(rooms, scenario):
    async def main():
        async with asyncio.timeout(60), rooms.run_background_tasks():
            await scenario()
            await rooms.shutdown()

    with ThreadPoolExecutor() as pool:  # Playwright leaves an event loop running in this thread.
        pool.submit(asyncio.run, main()).result()


async def wait_until(condition):
    while not condition():
        await asyncio.sleep(0.001)


@pytest.mark.parametrize("policy", [STEADY, Policy()], ids=["steady", "paper"])
def test_failed_batch_is_retried_without_blocking_other_rooms(policy, tmp_path):
    failing_words = {"Bad"}

    def translate(text):
        if failing_words & set(text.split()):
            raise RuntimeError("the engine has failed")
        return text.upper()

    async def scenario():
        for room_name, text in [("a", "Bad luck. Then more."), ("b", "All is well.")]:
            rooms.admit_message(room_name).push_event(Speaker(), AsrEvent(text, True))
        await wait_until(lambda: get_displays(rooms, "b") == ["ALL IS WELL."])
        assert "translation has failed" in rooms.get_room("a").warnings[0]
        failing_words.clear()

    run_scenario(rooms := create_rooms(tmp_path, translate, policy), scenario)
    assert get_displays(rooms, "a") == ["BAD LUCK.", "THEN MORE."]
    assert rooms.get_room("a").warnings == []


@pytest.mark.parametrize("policy", [STEADY, Policy()], ids=["steady", "paper"])
def test_sentence_that_always_fails_is_skipped_and_reported(policy, tmp_path, monkeypatch):
    monkeypatch.setattr(caption_track, "_MIN_RETRY_DELAY_SECONDS", 0)

    def translate(text):
        if "Bad" in text:
            raise RuntimeError("the engine has failed")
        return text.upper()

    async def scenario():
        rooms.admit_message("a").push_event(
            Speaker(), AsrEvent("Hello. Bad luck. Then more.", True)
        )

    run_scenario(rooms := create_rooms(tmp_path, translate, policy), scenario)
    assert get_displays(rooms, "a") == ["HELLO.", "Bad luck.", "THEN MORE."]
    [warning] = rooms.get_room("a").warnings
    assert "could not be translated" in warning


def test_scoring_error_stops_neither_captions_nor_other_rooms(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(RunningMetrics, "add_updates", lambda *_: 1 / 0)

    async def scenario():
        with rooms.subscribe_viewer("a", "xx", Viewer(True, False)):
            for room_name in ("a", "b"):
                rooms.admit_message(room_name).push_event(Speaker(), AsrEvent("Hello.", True))
                await wait_until(lambda name=room_name: get_displays(rooms, name) == ["HELLO."])

    run_scenario(rooms := create_rooms(tmp_path), scenario)
    assert "ZeroDivisionError" in caplog.text


def test_evicted_room_is_restored_from_recording(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ROOM_IDLE_TIMEOUT_SECONDS", 0)

    async def scenario():
        rooms.admit_message("a").push_event(Speaker(), AsrEvent("Hello.", True))
        await wait_until(lambda: rooms.get_room("a").is_evictable)
        rooms.admit_message("b")
        assert get_displays(rooms, "a") == []
        assert rooms.get_room("a").tracks["xx"].sentences[0].display == "HELLO."

    run_scenario(rooms := create_rooms(tmp_path, is_recording=True, max_rooms=1), scenario)


def test_room_is_evicted_only_after_pending_captions_are_sent(monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "ROOM_IDLE_TIMEOUT_SECONDS", 0)

    async def scenario():
        room = rooms.admit_message("a")
        room.push_event(speaker := Speaker(), AsrEvent("Anna saw"))
        await wait_until(lambda: not room.is_busy)
        with pytest.raises(HttpError, match="limit of 1 rooms"):
            rooms.admit_message("b")
        monkeypatch.setattr(speaker_arbiter, "SENTENCE_TIMEOUT_SECONDS", 0)
        await wait_until(lambda: room.is_evictable)
        assert get_displays(rooms, "a") == ["ANNA SAW"]
        rooms.admit_message("b")
        rooms.admit_message("a").push_event(speaker, AsrEvent("Anna saw a book.", True))

    run_scenario(rooms := create_rooms(tmp_path, max_rooms=1), scenario)
    assert get_displays(rooms, "a") == ["ANNA SAW A BOOK."]  # The hypothesis was evicted too.


@pytest.mark.parametrize("has_prior_text", [False, True], ids=["audio-first", "text-first"])
def test_audio_resets_room_clock_only_as_first_input(has_prior_text, tmp_path):
    room = create_rooms(tmp_path).open_room("a")
    time.sleep(0.01)  # Simulates loading the ASR model.
    if has_prior_text:
        room.push_event(Speaker(), AsrEvent("Welcome.", True))
    assert (room.start_audio_clock() > 0) == has_prior_text
    time.sleep(0.01)
    assert room.start_audio_clock() > 0


def test_history_viewer_receives_each_sentence_of_burst_once(tmp_path):
    sentences = [f"Number {index} is next." for index in range(30)]

    async def scenario():
        rooms.admit_message("a").push_event(Speaker(), AsrEvent(" ".join(sentences), True))

    run_scenario(rooms := create_rooms(tmp_path), scenario)
    viewer = Viewer(include_metrics=False, include_history=True)
    expected = list(map(str.upper, sentences))
    assert get_displays(rooms, "a") == expected[-8:]
    assert get_displays(rooms, "a", viewer) == expected
    assert get_displays(rooms, "a", viewer) == []
    rooms.get_room("a").clear_captions()
    assert get_displays(rooms, "a") == []


def test_change_of_speaker_label_or_connection_starts_new_line(harness):
    for text, label in [("Any questions?", "A"), ("I have one.", "B"), ("It is short.", "B")]:
        harness.room.push_event(harness.speaker, AsrEvent(text, True, speaker=label))
    harness.push_text("Go ahead.", speaker=Speaker())
    for label in ("xx", "en"):
        new_lines = [s["new_speaker"] for s in harness.get_message(label)["sentences"]]
        assert new_lines[1:] == [True, False, True]


def test_glossary_edits_apply_from_then_on_to_every_track(tmp_path, monkeypatch):
    harness = RoomHarness(tmp_path, monkeypatch, translate=str)
    correction = GlossaryEntry("correction", "cube control", "kubectl")
    harness.push_text("Run cube control.")
    harness.room.edit_glossary(correction)
    harness.room.edit_glossary(GlossaryEntry("term", "Lufthansa", "LH", language="xx"))
    harness.push_text("Run cube control at Lufthansa.")
    harness.room.edit_glossary(GlossaryEntry("correction", "Cube control"), is_removal=True)
    harness.push_text("Stop cube control.")
    assert harness.get_screen() == "Run cube control. Run kubectl at Lufthansa. Stop cube control."
    assert "Run kubectl at LH." in harness.get_screen("xx")
    assert "Lufthansa" in harness.room.hotwords
    assert not harness.rooms.open_room("other").hotwords


def test_mask_applies_within_open_sentence(harness):
    harness.push_text("He said", final=False)
    harness.room.edit_glossary(GlossaryEntry("mask", "darn"))
    harness.push_text("He said darn twice.")
    assert "darn" not in f"{harness.get_message('en')}{harness.get_message('xx')}".lower()
    assert harness.get_screen() == "He said *** twice."


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (GlossaryEntry("mask", "?!"), "letter or a digit"),
        (GlossaryEntry("term", "x" * 300), "limit"),
        (GlossaryEntry("term", "SQL", language="fr"), "unknown language"),
    ],
)
def test_invalid_glossary_entry_changes_nothing(harness, entry, message):
    with pytest.raises(InputError, match=message):
        harness.room.edit_glossary(entry)
    assert harness.room.state.glossary_entries == []
