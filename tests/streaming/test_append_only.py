from dataclasses import replace
from itertools import pairwise

import pytest

from support.scripted import ScriptedTranslator
from unflicker.formats.asr.event import AsrEvent
from unflicker.streaming.captioner import Captioner
from unflicker.streaming.hypothesis_buffer import SourceSegment
from unflicker.streaming.policies.config import NAMED_POLICIES, PAPER, STEADY
from unflicker.streaming.policies.rules import AlignAttRule, FixedMaskRule, WaitKRule
from unflicker.streaming.simulator import simulate_log, simulate_sentences
from unflicker.text.tokenization import Unit, detect_unit

EAGER = replace(STEADY, display=FixedMaskRule(0))


def simulate_displays(script, source, policy=EAGER, **options):
    [sentence] = simulate_sentences(ScriptedTranslator(script, **options), [source], policy)
    return [update.display for update in sentence]


@pytest.mark.parametrize(
    ("second_output", "expected"),
    [
        ("Das Haus, ja", "Das Haus ja"),
        ("Das Hauses Dach", "Das Haus Dach"),
        ("Das Hausdach brennt", "Das Haus dach brennt"),
        ("Das Haus42", "Das Haus 42"),
    ],
    ids=["punctuation", "inflection", "compound", "digits"],
)
def test_committed_word_gains_no_suffix(second_output, expected):
    assert simulate_displays({"a": "Das Haus", "a b": second_output}.get, "a b") == [
        "Das Haus",
        expected,
    ]


def test_full_stop_after_partial_sentence_is_not_committed():
    script = {"a": "Ein Mann.", "a b": "Ein Mann liest."}.get
    assert simulate_displays(script, "a b") == ["Ein", "Ein Mann liest."]


def test_committed_words_are_forced_in_next_search():
    translator = ScriptedTranslator()
    list(simulate_sentences(translator, ["a longer one"], EAGER))
    assert [request.forced_prefix_length for request in translator.requests] == [0, 1, 3]


def test_source_over_maximum_length_is_translated_in_chunks():
    source = " ".join(f"w{index}" for index in range(12))
    texts = simulate_displays(str.upper, source, STEADY, max_segment_words=5)
    assert all(after.startswith(before) for before, after in pairwise(texts))
    assert texts[-1] == source.upper()


def test_wait_k_writes_word_t_after_reading_k_plus_t_minus_one():
    policy = replace(NAMED_POLICIES["wait-k"], display=WaitKRule(3))
    displays = simulate_displays(lambda source: "A B C D E F G", "a b c d e f", policy)
    assert [len(text.split()) for text in displays] == [0, 0, 1, 2, 3, 7]


def test_local_agreement_commits_common_prefix_of_consecutive_outputs():
    script = {"a": "A B", "a b": "A C D", "a b c": "A C E", "a b c d": "X Y Z"}.get
    policy = NAMED_POLICIES["local-agreement"]
    assert simulate_displays(script, "a b c d", policy) == ["", "A", "A C", "A C Z"]


def test_alignatt_stops_at_first_word_attending_to_last_frames():
    policy = replace(NAMED_POLICIES["alignatt"], display=AlignAttRule(2))
    assert simulate_displays(str.upper, "a b c d e", policy) == ["", "", "A", "A B", "A B C D E"]


@pytest.mark.parametrize(("name", "layer"), [("alignatt", 4), ("steady", 0)])
def test_only_alignatt_requests_specific_attention_layer(name, layer):
    translator = ScriptedTranslator()
    list(simulate_sentences(translator, ["a b c"], NAMED_POLICIES[name]))
    assert {request.attention_layer for request in translator.requests} == {layer}


def simulate_final_sources(*log, policy=STEADY):
    return [s[-1].source for s in simulate_log(ScriptedTranslator(), log, policy)]


def create_final(text, time, **fields):
    return AsrEvent(text, True, time, **fields)


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (
            [create_final("She put it on", 2), create_final("the shelf.", 3)],
            ["She put it on the shelf."],
        ),
        (
            [create_final("She put it on", 2), create_final("the shelf.", 9)],
            ["She put it on", "the shelf."],
        ),
        (
            [create_final("she put it on", 2), create_final("he left", 3)],
            ["she put it on", "he left"],
        ),
        ([create_final("She left", 2), create_final("He stayed", 3)], ["She left", "He stayed"]),
        ([create_final("Hi. We go to", 2), create_final("Rome.", 3)], ["Hi.", "We go to Rome."]),
        (
            [
                create_final("She left", 2, start=0, end=1),
                create_final("and he too.", 3, start=4.5, end=5),
            ],
            ["She left", "and he too."],
        ),
    ],
    ids=["continued", "silence", "unpunctuated", "capitalized", "after-sentence-end", "audio-gap"],
)
def test_mid_sentence_final_joins_next_event_unless_silence_follows(log, expected):
    assert simulate_final_sources(*log) == expected


def test_silence_after_sentence_end_commits_without_final_event():
    log = [AsrEvent("She left.", time=1), AsrEvent("She left. He", time=30)]
    first, second = simulate_log(ScriptedTranslator(), log, STEADY)
    assert first[-1].display == "SHE LEFT."
    assert first[-1].time == 3
    assert second[-1].source == "He"


@pytest.mark.parametrize(
    ("hypothesis", "expected"),
    [
        ("nobody knows why", ["We met at noon.", "It was very warm", "nobody knows why"]),
        ("at noon. It was very warm too", ["We met at noon.", "It was very warm too"]),
        ("So we met at noon, it was very hot", ["We met at noon.", "it was very hot"]),
    ],
    ids=["replaced", "truncated", "rewritten"],
)
def test_segmentation_handles_replaced_truncated_and_rewritten_hypotheses(hypothesis, expected):
    assert (
        simulate_final_sources(AsrEvent("We met at noon. It was very warm"), AsrEvent(hypothesis))
        == expected
    )


@pytest.mark.slow
@pytest.mark.parametrize("policy", [STEADY, PAPER], ids=["steady", "paper"])
def test_buffers_are_bounded_without_final_events(policy):
    captioner, text, displays = Captioner(ScriptedTranslator(), policy), "", {}
    for index in range(2200):
        text += f" Sentence {index} has five words."
        response = captioner.update(text, final=index == 2199)
        displays[response.id] = response.display
        assert len(captioner._segmenter._buffer._unfiltered) <= 200
        assert len(response.display) < 3000
    assert " ".join(displays.values()) == text.upper().strip()


@pytest.mark.parametrize("policy", [STEADY, PAPER], ids=["steady", "paper"])
def test_non_speech_tags_and_repetitions_are_filtered(policy):
    log = create_final("[BLANK_AUDIO]", 1), create_final("We go" + " go" * 12 + ".", 9)
    [source] = simulate_final_sources(*log, policy=policy)
    assert source.count("go") <= 2


def test_response_source_includes_withheld_words():
    assert Captioner(ScriptedTranslator()).update("We met. It was").source == "We met. It was"


def test_sentences_get_interpolated_audio_timestamps():
    log = [AsrEvent("We met. It was warm.", True, 70, start=60, end=65)]
    sentences = simulate_log(ScriptedTranslator(), log, STEADY)
    assert [(s[-1].start, s[-1].end) for s in sentences] == [(60, 62), (62, 65)]


@pytest.mark.parametrize(
    ("source", "unit", "expected"),
    [("東京都の大学 is", Unit.WORDS, "A B"), ("iPad 是", Unit.CHARS, "A B C D E")],
    ids=["words", "chars"],
)
def test_source_in_mixed_scripts_is_counted_in_unit_of_stream(source, unit, expected):
    assert detect_unit([source]) != unit
    policy = replace(NAMED_POLICIES["wait-k"], display=WaitKRule(1))
    states = [SourceSegment(source, unit=unit)]
    assert simulate_displays(lambda source: "A B C D E F G H I J", states, policy) == [expected]
