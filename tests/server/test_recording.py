"""Rooms survive the death of the server, and their recordings survive a full disk."""

import json
import os
import resource
import signal
import time
from contextlib import contextmanager

import pytest

from support.program import run_cli, wait_until
from support.rooms import RoomHarness, create_rooms
from support.server import start_server
from unflicker.common.errors import InputError
from unflicker.formats.traces.detect import read_any_trace
from unflicker.server import caption_track
from unflicker.server.recording import MAX_DOWNTIME_SECONDS
from unflicker.server.room_glossary import GlossaryEntry
from unflicker.server.speaker_arbiter import Speaker


def read_displays(directory, label):
    [path] = directory.glob(f"a.*.{label}.jsonl")
    return [updates[-1].display for updates in read_any_trace(path).sentences]


@contextmanager
def limit_file_size(max_bytes):
    """Make writes fail as on a full disk. Python ignores SIGXFSZ."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_restart_keeps_text_clock_clear_pause_and_glossary(harness):
    harness.push_text("Sound check.")
    harness.room.clear_captions()
    harness.advance_clock(5)
    harness.push_text("Good morning.")
    harness.room.edit_glossary(GlossaryEntry("mask", "darn"))
    harness.room.set_paused(True)
    harness.advance_clock(35)
    expected_messages = harness.get_message("xx"), harness.get_message("en")
    harness.restart()
    assert (harness.get_message("xx"), harness.get_message("en")) == expected_messages
    assert harness.get_message()["idle_seconds"] == 30
    harness.push_text("Private remark.")
    harness.room.set_paused(False)
    harness.push_text("That darn cable.")
    assert read_displays(harness.directory, "xx") == [
        "SOUND CHECK.",
        "GOOD MORNING.",
        "THAT *** CABLE.",
    ]
    assert harness.room.tracks["en"].sentences[2].time == pytest.approx(35, abs=0.01)


@pytest.mark.parametrize("is_prerecorded", [False, True], ids=["live", "pasted"])
@pytest.mark.parametrize("is_translated", [False, True], ids=["backlog", "translated"])
@pytest.mark.parametrize("restart_index", range(1, 11))
def test_each_word_is_captioned_once_at_any_restart(
    harness, restart_index, is_translated, is_prerecorded
):
    words = ["Anna", "sat", "on", "it.", "Then", "we", "left.", "She", "came", "too."]
    speaker = Speaker(is_prerecorded)
    for count in range(1, len(words) + 1):
        harness.now += 0.4
        is_due = is_translated or count < restart_index - 4
        harness.push_text(" ".join(words[:count]), count == len(words), speaker, translate=is_due)
        if count == restart_index:
            harness.restart()
            speaker = Speaker(is_prerecorded)
    harness.translate_backlog()
    expected = [word.strip(".").lower() for word in words]
    for label in ("en", "xx"):
        recorded = " ".join(read_displays(harness.directory, label))
        assert recorded.replace(".", "").lower().split() == expected


def test_words_finalized_at_shutdown_are_not_repeated(harness):
    harness.push_text("Anna sat on it. Then we", final=False, unstable=1)
    harness.room.arbiter.flush()
    harness.push_text("", speaker=Speaker())
    harness.restart()
    harness.push_text("Anna sat on it. Then we left.")
    assert harness.get_screen() == "Anna sat on it. Then we left."


def test_private_words_are_not_captioned_when_resent_after_restart(harness):
    harness.push_text("We begin", final=False)
    harness.room.set_paused(True)
    harness.push_text("We begin with the swordfish code", final=False)
    harness.room.set_paused(False)
    harness.restart()
    harness.push_text("We begin with the swordfish code and continue.")
    assert harness.get_screen() == "We begin and continue."
    assert "swordfish" not in harness.read_files()


def test_different_sentence_after_restart_is_captioned_whole(harness):
    harness.push_text("going to win", final=False)
    harness.restart()
    harness.push_text("going to lose everything")
    assert harness.get_screen() == "going to win going to lose everything"


def test_restarted_asr_clock_continues_after_earlier_captions(harness):
    harness.advance_clock(62)
    harness.push_text("First part.", start=60, end=62)
    harness.advance_clock(100)
    harness.restart()
    harness.advance_clock(103)
    harness.push_text("Second part.", start=1, end=3)
    starts = [update.start for update in harness.room.tracks["xx"].sentences.values()]
    assert starts == pytest.approx([60, 101], abs=0.01)


def test_pause_alone_is_stored_without_recording(tmp_path, monkeypatch):
    harness = RoomHarness(tmp_path, monkeypatch)
    harness.push_text("Good morning.")
    harness.room.edit_glossary(GlossaryEntry("mask", "swordfish"))
    assert not list(tmp_path.iterdir())
    harness.room.set_paused(True)
    harness.restart()
    harness.push_text("Private remark.")
    assert harness.get_screen() == ""
    assert "swordfish" not in harness.read_files()
    harness.room.set_paused(False)
    assert not list(tmp_path.iterdir())


def test_long_downtime_starts_new_recording_with_same_glossary(harness):
    harness.push_text("Last week's talk.")
    harness.room.edit_glossary(GlossaryEntry("mask", "darn"))
    harness.room.state.recording_id = "20200101-000000"
    for path in harness.directory.glob("a.*"):
        path.rename(path.with_name(f"a.20200101-000000.{path.name.split('.', 2)[2]}"))
    harness.room.recorder.save_state()
    harness.now += MAX_DOWNTIME_SECONDS + 60
    harness.restart()
    harness.push_text("That darn cable.")
    assert harness.get_transcript() == "That *** cable."
    assert "Last week" in harness.read_files()


def test_recording_continues_after_full_disk(harness):
    sentences = [f"This is sentence {number} of the talk." for number in range(60)]
    with limit_file_size(6000):
        for sentence in sentences[:-1]:
            harness.push_text(sentence)
        harness.advance_clock(2)
        assert "File too large" in harness.room.warnings[0]
        partial = read_displays(harness.directory, "en")
    assert 0 < len(partial) < 59
    assert partial == sentences[: len(partial)]
    harness.advance_clock(4)
    assert harness.room.warnings == []
    harness.restart()
    harness.push_text(sentences[-1])
    assert read_displays(harness.directory, "en") == sentences
    assert not harness.room.state.has_gap


def test_death_on_full_disk_keeps_pause_and_reports_gap(harness):
    with limit_file_size(6000):
        for number in range(60):
            harness.push_text(f"This is sentence {number} of the talk.")
        harness.room.set_paused(True)
    epoch = harness.get_message()["epoch"]
    harness.restart()
    assert harness.get_message()["paused"]
    assert harness.get_message()["epoch"] != epoch
    assert harness.room.state.has_gap


def test_truncated_recording_without_state_file_is_resumed(tmp_path, monkeypatch):
    """Earlier releases wrote no state file, and left a truncated line on a full disk."""
    lines = [
        {"format": "unflicker-trace", "version": 1, "model": "student", "precision": "int8"},
        {"id": 0, "source": "Yes.", "output": "JA.", "final": True, "display": "JA.", "time": 9.0},
        {
            "id": 1,
            "source": "A b",
            "output": "EIN B",
            "final": False,
            "display": "EIN",
            "time": 9.5,
        },
    ]
    content = "".join(f"{json.dumps(line)}\n" for line in lines) + '{"id": 1, "sou'
    (tmp_path / f"a.{time.strftime('%Y%m%d-%H%M%S')}.xx.jsonl").write_text(content)
    harness = RoomHarness(tmp_path, monkeypatch, is_recording=True)
    harness.push_text("Next.")
    assert read_displays(tmp_path, "xx") == ["JA.", "EIN B", "NEXT."]
    assert harness.room.tracks["xx"].sentences[2].time > 9.5


def test_damaged_trace_is_left_unchanged_and_reported(harness):
    harness.push_text("Good morning.")
    [path] = harness.directory.glob("a.*.xx.jsonl")
    path.write_text(content := f"{path.read_text()}not JSON\n")
    harness.restart()
    harness.push_text("Next.")
    assert "line 3" in harness.room.warnings[0]
    assert harness.get_screen("xx") == "NEXT."
    assert path.read_text() == content


def test_damaged_state_file_restores_room_as_paused(harness):
    (harness.directory / ".a.state").write_text('{"epoch": ')
    harness.restart()
    assert harness.get_message()["paused"]


def test_directory_in_use_is_rejected(harness):
    with pytest.raises(InputError, match="another server"):
        create_rooms(harness.directory, is_recording=True)


def test_unwritable_directory_is_rejected_at_start():
    directory = f"{os.devnull}/talks"
    result = run_cli("serve", "--languages", "en", "--record", directory, expected_status=2)
    assert "cannot be written" in result.stderr


def test_truncated_history_is_complete_in_recording(harness, monkeypatch):
    monkeypatch.setattr(caption_track, "MAX_STORED_SENTENCES", 2)
    harness.push_text("One is here. Two is here. Three is here.")
    track = harness.room.tracks["xx"]
    assert list(track.sentences) == [1, 2]
    assert list(track.read_all_sentences()) == [0, 1, 2]


def test_download_has_whole_talk_after_sigkill(teacher, tmp_path):
    def post_sentence(number, text):
        body = [{"text": text, "final": True}]
        return server.request(f"/rooms/main/script?speaker=page&number={number}", body)[1]

    options = teacher, "--languages", "en,de", "--record", tmp_path
    with start_server(*options, stop_signal=signal.SIGKILL) as server:
        epoch = post_sentence(0, "Anna saw a book.")["epoch"]
    with start_server(*options) as server:
        assert post_sentence(0, "Anna saw a book.") == {"accepted": 0, "epoch": epoch}
        post_sentence(1, "My father sold a car.")
        wait_until(lambda: len(server.get_sources("main")) == 2)
        transcript = server.download("/rooms/main/captions.txt?language=en")
        translation = server.download("/rooms/main/captions.txt")
        assert not server.request("/rooms/main/state")[1]["download_is_partial"]
    assert " ".join(transcript.split()) == "Anna saw a book. My father sold a car."
    assert translation.count("Buch") == translation.count("Vater") == 1
