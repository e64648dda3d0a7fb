"""Pause and Clear apply to the time at which words were spoken, not to when they arrive."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.mock_sinks import start_mock_http_sink
from support.rooms import RoomHarness
from unflicker.formats.asr.event import AsrEvent, Word
from unflicker.server.monitored_source import MonitoredSource
from unflicker.server.speaker_arbiter import Speaker
from unflicker.wrappers.sinks.sender import start_senders


def set_paused_at(harness, now, is_paused, since_seconds=0):
    harness.advance_clock(now)
    harness.room.set_paused(is_paused, since_seconds)


def push_timed_text(harness, now, text, start, end, **fields):
    harness.advance_clock(now)
    harness.push_text(text, start=start, end=end, **fields)


@pytest.mark.parametrize("audio_start", [0, 700], ids=["new-clock", "running-clock"])
def test_late_words_before_pause_are_captioned_and_late_private_words_are_not(harness, audio_start):
    def push_sentence(now, text, start, end):
        push_timed_text(harness, now, text, audio_start + start, audio_start + end)

    push_sentence(2.5, "Good morning.", 0, 2)
    set_paused_at(harness, 10, True)
    push_sentence(12, "We take a break.", 6, 9)
    assert harness.get_screen("xx") == "GOOD MORNING. WE TAKE A BREAK."
    set_paused_at(harness, 20, False)
    push_sentence(24, "My password is swordfish.", 17, 19.9)
    push_sentence(27, "Welcome back.", 23, 25)
    assert harness.get_screen() == "Good morning. We take a break. Welcome back."
    assert "swordfish" not in harness.read_files().lower()


def test_emission_time_gives_exact_boundaries(harness):
    set_paused_at(harness, 4, True)
    push_timed_text(harness, 7, "That is all.", 102, 103.9, time=107)
    set_paused_at(harness, 10, False)
    push_timed_text(harness, 13, "Private remark.", 109, 109.9, time=113)
    push_timed_text(harness, 14, "Next topic.", 110.1, 111, time=114)
    assert harness.get_screen() == "That is all. Next topic."


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    latencies=st.lists(st.floats(0.1, 4), min_size=40, max_size=40),
    pause_start=st.integers(4, 14),
    pause_seconds=st.integers(1, 10),
    utterance_words=st.sampled_from([1, 3, 7, 40]),
)
def test_words_spoken_in_pause_are_never_captioned_at_any_latency(
    tmp_path_factory, latencies, pause_start, pause_seconds, utterance_words
):
    """Word `i` is spoken in second `i`, and each event repeats its utterance so far."""
    words = [Word(f" w{chr(97 + i // 26)}{chr(97 + i % 26)}x", i, i + 1) for i in range(40)]
    actions, arrival = [(pause_start, True), (pause_start + pause_seconds, False)], 0
    for count, latency in enumerate([0.1, *latencies[1:]], 1):
        utterance = words[(count - 1) // utterance_words * utterance_words : count]
        text, final = "".join(word.text for word in utterance), count % utterance_words == 0
        arrival = max(arrival, count + latency)
        actions.append((arrival, AsrEvent(text.strip(), final).with_words(utterance)))
    with pytest.MonkeyPatch.context() as monkeypatch:
        harness = RoomHarness(tmp_path_factory.mktemp("state"), monkeypatch)
        for now, action in sorted(actions, key=lambda pair: pair[0]):
            harness.advance_clock(now)
            if isinstance(action, bool):
                harness.room.set_paused(action)
            else:
                harness.room.push_event(harness.speaker, action)
        harness.room.arbiter.flush()
        harness.translate_backlog()
    expected = [w.text.strip() for w in words if not 0 <= w.start - pause_start < pause_seconds]
    assert harness.get_transcript().split() == expected
    assert harness.get_transcript("xx").lower().split() == expected


def test_untimed_hypothesis_stays_muted_until_asr_has_caught_up(harness):
    harness.push_text("We begin", final=False)
    set_paused_at(harness, 1, True)
    harness.push_text("We begin off the", final=False)
    harness.push_text("Typed.", speaker=Speaker(is_prerecorded=True))
    assert harness.get_screen() == "We begin"
    set_paused_at(harness, 10, False)
    harness.advance_clock(11)
    harness.push_text("We begin off the record", final=False)
    harness.advance_clock(15)
    harness.push_text("We begin off the record and go on.")
    assert harness.get_screen() == "We begin Typed. and go on."


def test_untimed_utterance_after_resume_is_captioned_at_once(harness):
    set_paused_at(harness, 1, True)
    harness.push_text("Private remark.")
    set_paused_at(harness, 2, False)
    harness.push_text("Welcome", final=False)
    harness.push_text("Welcome back.")
    assert harness.get_screen() == "Welcome back."


def test_untimed_partial_in_pause_keeps_earlier_timed_words(harness):
    push_timed_text(harness, 2, "We begin now", 0, 1.9, final=False)
    set_paused_at(harness, 3, True)
    harness.push_text("We begin now secretly", final=False)
    assert harness.get_screen() == "We begin now"


def test_audio_is_silenced_by_recording_time(harness):
    """The first ten seconds were buffered, and a delayed request pauses from the seventh."""

    def generate_chunks():
        for second in range(14):
            harness.now = 100 + max(0, second - 9)
            if second == 12:
                harness.room.set_paused(False, since_seconds=1)
            yield np.ones(16_000, np.float32)

    class Source(SimpleNamespace):
        __iter__ = staticmethod(generate_chunks)

    set_paused_at(harness, 100, True, since_seconds=3.5)
    source = MonitoredSource(Source(name="test", is_file=False), harness.room.pause_history)
    source.buffered_seconds, source.started_at = 10, 90
    assert [int(samples.max()) for samples in source] == [1] * 6 + [0] * 6 + [1] * 2


def test_audio_is_dated_by_arrival_when_reading_thread_lags(harness):
    class Source(SimpleNamespace):
        __iter__ = staticmethod(lambda: iter([np.ones(16_000, np.float32)] * 5))

    source = MonitoredSource(Source(name="test", is_file=False), harness.room.pause_history)
    source.buffered_seconds, source.started_at = 2, -2
    source.record_arrival(2)
    for now in (1, 2, 3):
        harness.now = now
        source.record_arrival(2 + now)
        set_paused_at(harness, now + 0.5, is_paused=now == 2)
    harness.now = 60
    assert [int(samples.max()) for samples in source] == [1, 1, 1, 1, 0]
    assert source.get_origin(1.5) == source.get_origin(4) == -2


def test_delayed_pause_mutes_audio_that_was_already_received(harness):
    set_paused_at(harness, 10, True, since_seconds=3)
    harness.advance_clock(11)
    for text, start, end in [("Thank you.", 5, 6.5), ("Private remark.", 7.5, 9.5)]:
        harness.room.push_event(harness.speaker, AsrEvent(text, True, start=start, end=end), 0.0)
    assert harness.get_screen() == "Thank you."


def test_clear_hides_words_that_await_translation(harness):
    harness.push_text("We start now. My password", final=False, translate=False)
    harness.room.set_paused(True)
    harness.room.clear_captions()
    harness.room.set_paused(False)
    harness.push_text("Welcome.", speaker=Speaker())
    assert harness.get_screen("xx") == "WELCOME."
    assert harness.get_screen("en") == "Welcome."
    assert harness.get_transcript("xx") == "WE START NOW. MY PASSWORD WELCOME."


def test_clear_hides_words_that_await_transcription_from_viewers_and_sinks(harness):
    sent = []
    sink = SimpleNamespace(push_updates=sent.extend, discard_queued_text=sent.clear)
    harness.room.attach_senders({"xx": [sink]})
    push_timed_text(harness, 2.1, "Good morning.", 0, 2)
    set_paused_at(harness, 10, True)
    harness.advance_clock(10.5)
    harness.room.clear_captions()
    push_timed_text(harness, 12, "The code is", 7, 9, final=False)
    push_timed_text(harness, 13, "The code is red. Oops, sorry", 7, 13, final=False)
    harness.advance_clock(19)
    assert harness.get_screen("xx") == harness.get_screen("en") == ""
    set_paused_at(harness, 20, False)
    push_timed_text(harness, 24, "Welcome back.", 22, 23.9)
    assert harness.get_screen("xx") == "WELCOME BACK."
    assert [update.display for update in sent] == ["WELCOME BACK."]
    assert "The code is" in harness.get_transcript()


def test_timeout_does_not_reveal_cleared_words(harness):
    push_timed_text(harness, 2.1, "Good morning.", 0, 2)
    harness.advance_clock(10)
    harness.room.clear_captions()
    push_timed_text(harness, 11, "The code follows. Red fox", 6, 9, final=False)
    harness.advance_clock(30)
    assert harness.get_message("xx")["sentences"] == harness.get_message("en")["sentences"] == []
    assert harness.get_transcript().endswith("Red fox")


@pytest.mark.parametrize("is_incremental", [False, True], ids=["full-text", "delta"])
@pytest.mark.parametrize("has_partial", [False, True], ids=["final-only", "after-partial"])
def test_clear_splits_event_that_spans_it(harness, has_partial, is_incremental):
    def push_words(text, final):
        words = [Word(f" {word}", index, index + 1) for index, word in enumerate(text.split())]
        event = AsrEvent(text, final, is_incremental=is_incremental).with_words(words)
        harness.room.push_event(harness.speaker, event, audio_origin=0.0)
        harness.translate_backlog()

    harness.advance_clock(4)
    if has_partial:
        push_words("The code", final=False)
    harness.room.clear_captions()
    harness.advance_clock(9)
    push_words("The code is red. Thank you all.", final=True)
    assert harness.get_screen("xx") == "THANK YOU ALL."
    assert harness.get_transcript() == "The code is red. Thank you all."


def test_clear_in_mid_sentence_ends_line_of_sink(harness):
    with start_mock_http_sink() as zoom:
        senders = start_senders([f"zoom={zoom.url}"], {"xx": None})
        harness.room.attach_senders(senders)
        for count in range(1, 9):
            harness.now += 1
            harness.push_text(" ".join(f"w{letter}" for letter in "abcdefgh"[:count]), final=False)
        displayed = harness.get_screen("xx")
        assert senders["xx"][0].flush(30)
        harness.room.clear_captions()
        harness.push_text("Welcome.", speaker=Speaker())
        assert senders["xx"][0].flush(30)
    assert "".join(zoom.messages).splitlines() == [displayed, "WELCOME."]


def test_correction_of_cleared_sentence_stays_hidden(harness):
    harness.push_text("The code is 15. We", final=False)
    harness.room.clear_captions()
    harness.advance_clock(1)
    harness.push_text("The code is 50. We stop. Good night.")
    assert "50" in harness.get_transcript()
    assert "50" not in harness.get_screen() + harness.get_screen("xx")
    assert harness.get_screen().endswith("Good night.")
