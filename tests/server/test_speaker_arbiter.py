"""Speaker changes and reconnects neither lose nor duplicate words."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unflicker.formats.asr.event import AsrEvent
from unflicker.server.speaker_arbiter import (
    MAX_WAIT_SECONDS,
    PREEMPT_SILENCE_SECONDS,
    Speaker,
    SpeakerArbiter,
)
from unflicker.streaming.captioner import Captioner
from unflicker.streaming.sentence_decoder import caption_sentences


class ArbiterHarness:
    """A `SpeakerArbiter` with a fake clock, which feeds a captioner without a translator."""

    def __init__(self):
        self.now, self._captioner, self._sources = 0, Captioner(None), {}
        self.arbiter = SpeakerArbiter(
            self._captioner.push_event, self._captioner.end_sentence, lambda: self.now
        )

    def push_text(self, speaker, text, final=False, offset=None):
        event = AsrEvent(text, final, offset=offset or 0, is_incremental=offset is not None)
        self.arbiter.push_event(speaker, event)

    def advance_clock(self, seconds):
        self.now += seconds
        self.arbiter.dispatch_events()

    @property
    def utterances(self):
        self._sources |= {u.id: u.source for u in caption_sentences(self._captioner.take_jobs())}
        return list(self._sources.values())


def test_second_speaker_is_queued_until_sentence_ends():
    harness, first, second = ArbiterHarness(), Speaker(), Speaker()
    harness.push_text(first, "The old")
    harness.push_text(second, "The cat")
    harness.push_text(second, "The cat sat.", final=True)
    assert harness.utterances == ["The old"]
    harness.push_text(first, "The old man reads.", final=True)
    assert harness.utterances == ["The old man reads.", "The cat sat."]


@pytest.mark.parametrize(
    ("before", "after", "offset", "expected"),
    [
        pytest.param("Anna saw a", "Anna saw a book.", None, "book.", id="extended"),
        pytest.param("anna saw the", "Anna saw a book today.", None, "book today.", id="revised"),
        pytest.param("Anna saw a", "a book.", 9, "book.", id="replacing-delta"),
        pytest.param("Anna saw a", " book.", 10, "book.", id="appending-delta"),
        pytest.param(
            "Anna saw a",
            "Quite different words follow here.",
            None,
            "Quite different words follow here.",
            id="unrelated",
        ),
        pytest.param("今日は", "今日は晴れ", None, "晴れ", id="unspaced"),
    ],
)
def test_preempted_speaker_resumes_with_new_words_only(before, after, offset, expected):
    harness, speaker = ArbiterHarness(), Speaker()
    harness.push_text(speaker, before, offset=None if offset is None else 0)
    harness.push_text(Speaker(), "Hello.", final=True)
    harness.advance_clock(PREEMPT_SILENCE_SECONDS)
    harness.push_text(speaker, after, final=True, offset=offset)
    assert harness.utterances == [before, "Hello.", expected]


@pytest.mark.parametrize("offset", [None, 0], ids=["full-text", "delta"])
@pytest.mark.parametrize("is_disconnected", [True, False], ids=["disconnected", "half-open"])
def test_sentence_resent_after_reconnect_is_deduplicated(is_disconnected, offset):
    harness, old, new = ArbiterHarness(), Speaker(), Speaker()
    harness.push_text(old, "Anna saw a", offset=offset)
    if is_disconnected:
        harness.arbiter.disconnect_speaker(old)
    harness.push_text(new, "Anna saw a book", offset=offset)
    harness.arbiter.disconnect_speaker(old)
    harness.push_text(new, "Anna saw a book today.", True, offset)
    assert harness.utterances == ["Anna saw a", "book today."]


def test_idle_disconnect_is_ignored_and_shared_first_word_is_not_a_reconnect():
    harness, speaker, idle = ArbiterHarness(), Speaker(), Speaker()
    harness.push_text(speaker, "Anna")
    harness.push_text(idle, "")
    harness.arbiter.disconnect_speaker(idle)
    harness.advance_clock(MAX_WAIT_SECONDS)
    harness.push_text(speaker, "Anna saw")
    harness.arbiter.disconnect_speaker(speaker)
    harness.push_text(Speaker(), "Anna got a book.", final=True)
    assert harness.utterances == ["Anna saw", "Anna got a book."]


@given(
    st.lists(
        st.tuples(st.sampled_from("abc"), st.booleans(), st.sampled_from([0, 1, 4])), max_size=60
    )
)
def test_interleaved_speakers_forward_each_word_once_in_order(steps):
    harness, speakers = ArbiterHarness(), {name: Speaker() for name in "abc"}
    expected_words, open_words = ({name: [] for name in speakers} for _ in range(2))
    for index, (name, final, seconds) in enumerate(steps):
        word = f"{name}{index}"
        expected_words[name].append(word)
        open_words[name].append(word)
        if name == "c":  # This speaker sends deltas, and the others send full hypotheses.
            offset = len(" ".join(open_words[name][:-1]))
            harness.push_text(speakers[name], " " * bool(offset) + word, final, offset)
        else:
            harness.push_text(speakers[name], " ".join(open_words[name]), final)
        if final:
            open_words[name] = []
        harness.advance_clock(seconds)
    harness.arbiter.flush()
    words = " ".join(harness.utterances).split()
    assert {name: [word for word in words if word[0] == name] for name in "abc"} == expected_words
