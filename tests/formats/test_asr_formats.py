import json
import os
import pickle
from pathlib import Path

import pytest

from support.asr_events import get_utterances
from support.paths import SHARED_DIRECTORY, requires_shared_data, write_text_lines
from unflicker.common.errors import InputError
from unflicker.formats.asr.event import AsrFormat
from unflicker.formats.asr.reader import LineParser, read_asr_events

REDRAW = "\x1b[2K\r" + " " * 20 + "\x1b[2K\r"


def create_deepgram_result(text, start, end, **flags):
    channel = {"alternatives": [{"transcript": text}]}
    return {"type": "Results", "channel": channel, "start": start, "duration": end - start, **flags}


def create_assemblyai_turn(order, text, *words, end=False, formatted=False):
    timed_words = [
        {"text": word, "start": 1200 + 900 * n, "end": 2000 + 900 * n, "word_is_final": end}
        for n, word in enumerate(words)
    ]
    flags = {"end_of_turn": end, "turn_is_formatted": formatted}
    return {"type": "Turn", "turn_order": order, "transcript": text, "words": timed_words, **flags}


def create_openai_event(item_id, **content):
    event_type = "delta" if "delta" in content else "completed"
    event_type = f"conversation.item.input_audio_transcription.{event_type}"
    return {"type": event_type, "item_id": item_id, **content}


def create_livekit_message(*texts, partial="", start="0:00:01.20", end="0:00:02.90"):
    lines = [{"speaker": 1 if t else -2, "text": t, "start": start, "end": end} for t in texts]
    return {"status": "active_transcription", "lines": lines, "buffer_transcription": partial}


# Each log transcribes "I'm here.", followed by "Good day" from 1.2 to 2.9 seconds.
LOGS = {
    "jsonl": [
        {"text": "I'm", "confidence": 0.4},
        "",
        {"text": "I'm here.", "is_final": True},
        {"text": "Good day", "start": 1.2, "end": 2.9},
    ],
    "plain": ["I", "I'm hear", "I'm here.", "Good", "Good day", ""],
    "vosk": [
        {"partial": ""},
        "{",
        '  "partial": "I\'m {"',
        "}",
        {"alternatives": [{"text": "I'm here.", "confidence": 9}]},
        {"text": ""},
        {"text": "Good day", "result": [{"start": 1.2, "end": 2}, {"start": 2, "end": 2.9}]},
    ],
    "sherpa-onnx": [
        {"text": "I'm", "segment": 0},
        {"text": "I'm here.", "segment": 0},
        {"text": "Good day", "segment": 1, "start_time": 1, "timestamps": [0.2, 1.9]},
        "Done!",
    ],
    "whisper-streaming": ["1500 0 500  I'm he", "2500 500 900 re.", "3000 1200 2900  Good day"],
    "simulstreaming": [
        {"text": " I'm he", "is_final": False, "emission_time": 1},
        {"text": "re.", "is_final": False, "emission_time": 2},
        {"is_final": True, "emission_time": 2.5},
        {"text": " Good day", "start": 1.2, "end": 2.9, "is_final": True, "emission_time": 3},
    ],
    "whisper-cpp": [
        "[Start speaking]",
        f"{REDRAW} I'm{REDRAW} I'm here.",
        f"{REDRAW} [BLANK_AUDIO]",
        f"{REDRAW} God{REDRAW} Good day",
    ],
    "whisperlivekit": [
        {"type": "config"},
        create_livekit_message(partial="I'm hear"),
        create_livekit_message(" I'm he", end="0:00:00"),
        create_livekit_message(" I'm here.", "", end="0:00:01"),
        create_livekit_message(" I'm here.", None, partial=" God", end="0:00:01"),
        create_livekit_message(" I'm here.", None, " Good day"),
        {"type": "ready_to_stop"},
    ],
    "online-text-flow": [
        "0 900 I 'm...",
        "0 2000 I 'm here. God",
        "0 1200 I 'm here.",
        "1200 2900 Good day",
    ],
    "mt-wrapper": [
        "1.5 0 2000 I 'm here. <br><br> God... ",
        "2.5 0 1200 I 'm here. ",
        "2.6 1200 2900 Good day ",
    ],
    "ostt": ["P 0 90 I'm", "C 0 120 I'm here.", "C 120 290 Good day"],
    "deepgram": [
        {"type": "SpeechStarted", "channel": [0, 1]},
        create_deepgram_result("I'm hear", 0, 0.5),
        create_deepgram_result("I'm", 0, 0.5, is_final=True),
        create_deepgram_result("here.", 0.5, 1.2, is_final=True),
        {"type": "UtteranceEnd", "channel": [0, 1], "last_word_end": 1},
        create_deepgram_result("Good day", 1.2, 2.9, is_final=True, speech_final=True),
    ],
    "assemblyai": [
        {"type": "Begin", "id": "1"},
        create_assemblyai_turn(0, "", "i'm"),
        create_assemblyai_turn(0, "I'm here.", end=True, formatted=True),
        create_assemblyai_turn(1, "good day", "good", "day", end=True),
        create_assemblyai_turn(1, "Good day", "Good", "day", end=True, formatted=True),
    ],
    "openai": [
        {"type": "session.created"},
        {"type": "input_audio_buffer.committed", "item_id": "a"},
        {"type": "input_audio_buffer.speech_started", "item_id": "b", "audio_start_ms": 1200},
        {"type": "input_audio_buffer.speech_stopped", "item_id": "b", "audio_end_ms": 2900},
        create_openai_event("b", delta="Good"),
        create_openai_event("a", delta="I'm"),
        create_openai_event("b", transcript="Good day"),
        create_openai_event("a", transcript="I'm here."),
    ],
}


@pytest.fixture
def parse_log(tmp_path):
    def parse_lines(format_name, *lines, log_message=pytest.fail):
        texts = [line if isinstance(line, str) else json.dumps(line) for line in lines]
        return read_asr_events(
            write_text_lines(tmp_path / "log", *texts),
            AsrFormat(format_name),
            log_message=log_message,
        )

    return parse_lines


@pytest.mark.parametrize("format_name", AsrFormat)
def test_all_formats_parse_to_same_utterances(parse_log, format_name):
    events = list(parse_log(format_name, *LOGS[format_name]))
    has_no_endpoints = format_name in ("whisper-streaming", "online-text-flow", "mt-wrapper")
    expected = ["I'm here. Good day"] if has_no_endpoints else ["I'm here.", "Good day"]
    assert get_utterances(events) == expected
    if format_name not in ("plain", "whisper-cpp"):
        last = next(event for event in reversed(events) if event.text)
        assert (last.start, last.end) == pytest.approx((1.2, 2.9))


@pytest.mark.parametrize("format_name", sorted(LOGS.keys() - {"plain"}))
def test_stray_lines_are_skipped_with_warning(parse_log, format_name):
    warnings = []
    lines = [
        line for valid_line in LOGS[format_name] for line in ("Loading {the model...", valid_line)
    ]
    utterances = get_utterances(parse_log(format_name, *lines, log_message=warnings.append))
    assert " ".join(utterances) == "I'm here. Good day"
    assert "log, line 1: " in warnings[0]


@pytest.mark.parametrize("format_name", sorted(LOGS.keys() - {"plain"}))
def test_wrong_format_is_rejected_with_line_number(parse_log, format_name):
    # The line layouts of these formats are indistinguishable.
    timed_formats = {"whisper-streaming", "simulstreaming", "online-text-flow", "mt-wrapper"}
    ambiguous_formats = {
        "whisper-streaming": timed_formats,
        "simulstreaming": timed_formats,
        "mt-wrapper": {"whisper-streaming"},
    }
    for other_format in LOGS.keys() - ambiguous_formats.get(format_name, set()) - {format_name}:
        with pytest.raises(InputError, match=r"log, line \d"):
            list(parse_log(format_name, *LOGS[other_format], log_message=print))


@pytest.mark.parametrize(
    ("format_name", "message_type"),
    [
        *(("assemblyai", name) for name in ("Heartbeat", "Silence", "SpeakerRevision", "Warning")),
        ("assemblyai", "LLMGatewayResponse"),
        ("deepgram", "ConfigureSuccess"),
        ("whisperlivekit", "vocabulary"),
    ],
)
def test_service_notice_is_ignored(parse_log, format_name, message_type):
    lines = [line for result in LOGS[format_name] for line in (result, {"type": message_type})]
    assert get_utterances(parse_log(format_name, *lines)) == ["I'm here.", "Good day"]


def test_clitic_joins_last_word_of_previous_span(parse_log):
    events = parse_log("online-text-flow", "0 900 We can", "900 2000 't stay")
    assert get_utterances(events) == ["We can't stay"]


def test_corrupt_result_raises_after_remaining_lines_are_parsed(parse_log):
    events, warnings = [], []
    lines = [{"text": "One.", "final": True}, '{"text": "Tw', {"text": "Three.", "final": True}]
    with pytest.raises(InputError, match=r"line 2: .* Its words are missing"):
        events.extend(parse_log("jsonl", *lines, log_message=warnings.append))
    assert get_utterances(events) == ["One.", "Three."]
    assert len(warnings) == 1


def test_truncated_json_object_is_rejected(parse_log):
    with pytest.raises(InputError, match=r"line 2: .* never closed"):
        list(parse_log("vosk", {"text": "one"}, "{", '  "text": "two"'))


@pytest.mark.parametrize(
    ("key", "hint"), [("isFinal", "Remove it"), ("emission_time", "--format simulstreaming")]
)
def test_unknown_key_is_rejected_with_hint(parse_log, key, hint):
    with pytest.raises(InputError, match=f"line 1: the key '{key}'.*{hint}"):
        list(parse_log("jsonl", {"text": "Hello", key: 1}))


@pytest.mark.parametrize(
    ("format_name", "lines", "expected"),
    [
        (
            "plain",
            ["the bus is late", "the shop opens at nine", "we wait", "we wait and", "we waited"],
            ["the bus is late", "the shop opens at nine", "we waited"],
        ),
        ("plain", ["eye", "ice cream", "I scream a lot"], ["I scream a lot"]),
        ("jsonl", [{"text": "\x1b[1;32mGreen\x1b[0m tea\0"}], ["Green tea"]),
        ("whisper-streaming", ["\x1b[32m0 9  A sun \x1b[0m", "9 12 flower "], ["A sunflower"]),
        ("whisper-streaming", ["0 900 1989 was", "900 1200 cold"], ["1989 was cold"]),
        ("whisper-streaming", ["0 900 雨が", "900 1200 降る"], ["雨が降る"]),
        (
            "whisper-cpp",
            [
                "### Transcription 0 START | t0 = 0 ms | t1 = 3000 ms",
                "[00:00:00.000 --> 00:00:02.000]   Come in.",
                "### Transcription 0 END",
                "### Transcription 1 START | t0 = 500 ms | t1 = 6000 ms",
                "[00:00:00.000 --> 00:00:01.600]   Come in.",
                "[00:00:01.600 --> 00:00:05.000]   Sit down.",
            ],
            ["Come in.", "Sit down."],
        ),
        (
            "whisperlivekit",
            [
                create_livekit_message("We met in May and"),
                create_livekit_message("We met", "in May and left"),
                create_livekit_message("in May and left in June"),
                {"type": "diff", "n_lines": 2, "new_lines": [{"text": "for good"}]},
            ],
            ["We met in May and left in June for good"],
        ),
        (
            "assemblyai",
            [
                create_assemblyai_turn(0, "yes", end=True),
                create_assemblyai_turn(0, "Yes.", end=True, formatted=True),
                create_assemblyai_turn(1, "", "no"),
            ],
            ["yes", "no"],
        ),
        (
            "openai",
            [create_openai_event("a", delta="lost"), create_openai_event("b", transcript="end")],
            ["lost", "end"],
        ),
        (
            "online-text-flow",
            ["0 2000 Good morning.", "2000 4000 Sit down.", "0 1000 We restarted."],
            ["Good morning. Sit down.", "We restarted."],
        ),
    ],
    ids=[
        "plain-new-sentence",
        "plain-revision",
        "jsonl-color-codes",
        "whisper-streaming-split-word",
        "whisper-streaming-leading-number",
        "whisper-streaming-unspaced",
        "whisper-cpp-overlapping-windows",
        "whisperlivekit-regrouped-lines",
        "assemblyai-formatted-turn",
        "openai-incomplete-turn",
        "online-text-flow-restart",
    ],
)
def test_each_word_appears_once_in_utterances(parse_log, format_name, lines, expected):
    assert get_utterances(parse_log(format_name, *lines)) == expected


def test_timestamps_stay_monotonic_after_asr_restart(parse_log):
    events = list(
        parse_log("online-text-flow", "0 9000 So", "50000 60000 it ends.", "0 1000 So again")
    )
    assert get_utterances(events) == ["So it ends.", "So again"]
    assert (events[-1].time, events[-1].start, events[-1].end) == (61, 60, 61)


def test_confirming_prefix_preserves_unstable_suffix(parse_log):
    assert [
        (event.text.strip(), event.unstable)
        for event in parse_log("mt-wrapper", *LOGS["mt-wrapper"])
    ] == [
        ("I'm here. God", 1),
        ("I'm here. God", 1),
        ("Good day", 0),
    ]


def test_redrawn_line_is_parsed_before_newline():
    read_fd, write_fd = os.pipe()
    events = read_asr_events(Path(f"/dev/fd/{read_fd}"), AsrFormat.WHISPER_CPP)
    for partial in ("Good", "Good day"):
        os.write(write_fd, f"{REDRAW} {partial}".encode())
        assert next(events).text.strip() == partial
    os.close(write_fd)
    os.close(read_fd)


def test_full_text_event_is_exempt_from_word_limit(parse_log):
    text = " ".join(f"word{index}" for index in range(12_000))
    assert get_utterances(parse_log("jsonl", {"text": text})) == [text]


@pytest.mark.slow
@pytest.mark.parametrize("format_name", ["whisper-streaming", "online-text-flow"])
def test_parser_memory_is_bounded(format_name):
    parser, sizes = LineParser(AsrFormat(format_name)), []
    for index in range(100, 900):
        parser("", f"{index}000 {index}900  " + " ".join(f"{c}{index}" for c in "abcdefgh"))
        if index in (500, 899):
            sizes.append(len(pickle.dumps(parser)))
    assert sizes[1] < 1.05 * sizes[0]


@requires_shared_data
def test_recorded_log_has_no_duplicate_text():
    log = SHARED_DIRECTORY / "data/streams/mt-wrapper/tst2015.en.talkid2024.wav.seg.txt"
    (text,) = get_utterances(read_asr_events(log, AsrFormat.MT_WRAPPER))
    assert text.count("walked into a hotel in Manhattan") == text.count("I'm not my father") == 1
    assert 1100 < len(text.split()) < 1400
