from itertools import pairwise

import pysubs2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unflicker.formats.subtitles import EventWriter, create_subtitle_writer, format_subtitles
from unflicker.formats.traces.trace import Update
from unflicker.text.line_breaking import measure_width


def test_event_writer_resends_later_sentences_and_completes_closed_ones():
    writer = EventWriter()
    first, second = Update(0, "", "", True, "Eins."), Update(1, "", "", False, "Zwei")
    assert list(writer.format_updates([first, second], 0)) == ["100 110 Eins.", "200 201 Zwei"]
    assert list(writer.format_updates([first], 0)) == ["100 110 Eins.", "200 201 Zwei"]
    assert list(writer.format_updates([], 1)) == ["100 200 Eins."]


@pytest.mark.parametrize("format_name", ["vtt", "srt"])
def test_cues_are_wrapped_ordered_and_escaped(format_name):
    texts = ["Ein recht langer Satz, " * 9, "<b>fett</b> --> 1 & 2", "", "Ja."]
    updates = [
        Update(index, "", text.strip(), True, word_arrival_times=[index, index + 1])
        for index, text in enumerate(texts)
    ]
    output = "\n".join(format_subtitles(([update] for update in updates), format_name))
    cues = pysubs2.SSAFile.from_string(output, format_name)
    assert len(cues) == 5
    assert all(cue.plaintext.endswith("Satz,") for cue in cues[:3])
    for lines in (cue.plaintext.split("\n") for cue in cues):
        assert len(lines) <= 2
        assert max(map(len, lines)) <= 44
    assert all(cue.duration >= 1000 for cue in cues)
    assert all(previous.end <= current.start for previous, current in pairwise(cues))
    assert "<b>" not in output
    assert output.count("-->") == 5


def build_cues(updates, offset=0, language=None):
    lines = format_subtitles(([update] for update in updates), "srt", offset, language)
    return pysubs2.SSAFile.from_string("\n".join(lines), "srt")


def test_cues_follow_audio_timestamps_regardless_of_text_length():
    text = "Das ist sehr viel mehr Text, als man in zwei Sekunden lesen kann."
    updates = [
        Update(index, "", text, True, time=2 * index + 9, start=2 * index, end=2 * index + 2)
        for index in range(50)
    ]
    assert [(cue.start, cue.end) for cue in build_cues(updates)][::49] == [
        (0, 2000),
        (98000, 101251),  # Only the last cue has silence after it.
    ]
    assert [cue.start for cue in build_cues(updates[:4], offset=-3)] == [0, 1000, 3000]


def test_unspaced_text_is_split_at_clauses_without_loss():
    text = "これは長い文です、" * 30
    cues = build_cues([Update(0, "", text, True)])
    assert "".join(cue.plaintext.replace("\n", "") for cue in cues) == text
    assert all(cue.plaintext.endswith("、") for cue in cues)


def build_updates(*sentences):
    """Return final updates for `sentences`, each `(start_seconds, end_seconds, text)`."""
    return [
        Update(index, "", text, True, time=end, start=start, end=end)
        for index, (start, end, text) in enumerate(sentences)
    ]


def schedule_cues(*sentences):
    return [(cue.start, cue.end, cue.plaintext) for cue in build_cues(build_updates(*sentences))]


FORTY_CHARACTERS = "Der Zug nach Ulm hat heute kein Abteil 1"


def test_cue_extends_into_silence_until_it_is_readable():
    assert schedule_cues((3, 4.2, FORTY_CHARACTERS), (9, 10.5, "Danke.")) == [
        (3000, 5001, FORTY_CHARACTERS),
        (9000, 10500, "Danke."),
    ]


def test_negative_timestamp_keeps_its_cue():
    assert schedule_cues((-5, -4, "Hallo.")) == [(0, 1000, "Hallo.")]


def test_sentence_with_earlier_timestamps_does_not_shorten_previous_cue():
    cues = schedule_cues((5, 6.5, FORTY_CHARACTERS), (1, 3, "Nachtrag."))
    assert [cue[:2] for cue in cues] == [(5000, 6500), (6500, 7500)]


def test_cue_delays_next_one_only_if_that_catches_up():
    first = 0, 1.5, FORTY_CHARACTERS
    assert [cue[:2] for cue in schedule_cues(first, (1.5, 5, "Schade."))] == [
        (0, 2001),
        (2001, 5000),
    ]
    fast_speech = [(1.5 * index, 1.5 * index + 1.5, FORTY_CHARACTERS) for index in range(20)]
    assert [cue[0] for cue in schedule_cues(*fast_speech)][:18] == list(range(0, 27000, 1500))


@pytest.mark.parametrize("has_audio_times", [True, False])
@pytest.mark.parametrize("reply_count", [9, 12])
def test_quick_replies_share_cues_and_do_not_delay_later_speech(reply_count, has_audio_times):
    replies = [(0.4 * index, 0.4 * index + 0.3, f"Ja {index}!") for index in range(reply_count)]
    last_start = 0.4 * reply_count
    updates = build_updates(*replies, (last_start, last_start + 2, "Dann fahren wir morgen."))
    if not has_audio_times:
        for update in updates:
            update.word_arrival_times, update.start, update.end = (
                [update.start, update.end],
                None,
                None,
            )
    cues = build_cues(updates)
    assert cues[0].plaintext == "Ja 0! Ja 1! Ja 2!"
    assert (cues[-1].start, cues[-1].plaintext) == (round(1000 * last_start), updates[-1].output)


def test_speakers_in_shared_cue_get_dialogue_dashes():
    updates = build_updates(
        (0, 0.3, "Fertig?"), (0.4, 0.6, "Ja."), (0.7, 1, "Los."), (5, 7, "Gut.")
    )
    for index in (1, 3):
        updates[index].new_speaker = True
    assert [cue.plaintext for cue in build_cues(updates)] == ["- Fertig? - Ja. Los.", "Gut."]


def test_latest_correction_replaces_its_sentence():
    updates = build_updates(
        (0, 2, "Es ist 5."), (3, 5, "Danke."), (0, 2, "Es ist 15."), (0, 2, "Es ist 50.")
    )
    updates[2].corrects, updates[3].corrects = 0, 2
    cues = [(cue.start, cue.plaintext) for cue in build_cues(updates)]
    assert cues == [(0, "Es ist 50."), (3000, "Danke.")]


def test_correction_without_audio_times_keeps_both_sentences():
    updates = (
        Update(0, "", "Raum 1.", True, time=1),
        Update(1, "", "Raum 2.", True, time=9, corrects=0),
    )
    assert [cue.plaintext for cue in build_cues(updates)] == ["Raum 1.", "Raum 2."]


def test_pasted_sentences_get_their_own_cues_and_reading_time():
    cues = build_cues([Update(index, "", FORTY_CHARACTERS, True, time=0) for index in range(3)])
    assert [(cue.start, cue.end) for cue in cues] == [(0, 2001), (2001, 4002), (4002, 6003)]


def test_writer_buffers_only_cue_that_needs_silence():
    slow, fast = build_updates((0, 3, FORTY_CHARACTERS), (4, 5, FORTY_CHARACTERS))
    writer = create_subtitle_writer("srt")
    assert FORTY_CHARACTERS in writer.format_updates([slow], 1)
    assert list(writer.format_updates([fast], 2)) == []
    assert list(writer.finish()) == ["2", "00:00:04,000 --> 00:00:06,001", FORTY_CHARACTERS, ""]


WORD = st.sampled_from(
    ["a", "Wort,", "Ende.", "E-Mail", "x" * 50, "東京", "ภาษาไทย", "e\u0301" * 30]
)
SECONDS = st.integers(0, 60).map(lambda tenths: tenths / 10)


@given(st.lists(st.tuples(SECONDS, SECONDS, st.lists(WORD, max_size=25).map(" ".join)), max_size=8))
def test_cues_keep_all_text_within_size_and_duration_limits(sentences):
    cues = schedule_cues(
        *(
            (index + start, index + start + duration, text)
            for index, (start, duration, text) in enumerate(sentences)
        )
    )
    assert "".join("".join(cue[2] for cue in cues).split()) == "".join(
        text.replace(" ", "") for *_, text in sentences
    )
    assert all(previous[1] <= current[0] for previous, current in pairwise(cues))
    for start, end, text in cues:
        assert 1000 <= end - start <= 7000
        assert 0 < len(text.splitlines()) <= 2
        assert max(map(measure_width, text.splitlines())) <= 42


def list_lines(text, language=None):
    cues = build_cues(build_updates((0, 9, text)), language=language)
    return [line for cue in cues for line in cue.plaintext.splitlines()]


@pytest.mark.parametrize(
    "phrases",
    [
        "来週の|会議では|新しい|図書館の|「ちょっと|変わった」|設計について|市長が|詳しく|説明する|予定です。",
        "我们|明天|上午|在|图书馆|讨论|新|项目|的|预算|以及|学校|和|医院|之间|的|交通|问题。",
        "내일 |오전에 |도서관에서 |새로운 |프로젝트의 |예산과 |일정을 |논의하겠습니다.",
        "นักเรียน|ทุกคน|ต้อง|เดินทาง|ไป|โรงเรียน|ด้วย|รถไฟ|เพราะ|ถนน|ใน|เมือง|มี|ปัญหา|ตลอด|สัปดาห์",
    ],
    ids=["japanese", "chinese", "korean", "thai"],
)
def test_lines_are_measured_in_columns_and_end_between_words(phrases):
    lines = list_lines(phrases.replace("|", ""))
    assert len(lines) > 1
    assert max(map(measure_width, lines)) <= 42
    if not phrases.startswith("นัก"):
        assert max(len(line.replace(" ", "")) for line in lines) <= 21
    valid_prefixes = {
        "".join(phrases.replace(" ", "").split("|")[:count]) for count in range(len(phrases))
    }
    assert {
        "".join(lines[: index + 1]).replace(" ", "") for index in range(len(lines))
    } <= valid_prefixes


@pytest.mark.parametrize(
    ("text", "language", "mark"),
    [
        ("Python هي لغة سهلة.", None, "\u200f"),
        ("Visual Studio Code جديد!", "ar", "\u200f"),
        ("سلام heißt Frieden.", "German", "\u200e"),
        ("Nur Latein.", "ar", ""),
    ],
)
def test_bidirectional_line_is_enclosed_in_marks_of_base_direction(text, language, mark):
    assert list_lines(text, language) == [mark + text + mark]
