"""What becomes a sentence when an ASR system rewrites, pauses, reconnects or changes speaker."""

import json
import math
from dataclasses import replace

import pytest

from support.scripted import ScriptedTranslator
from unflicker.formats.asr.event import AsrEvent, AsrFormat, Word
from unflicker.formats.asr.parser import IncrementalTranscript
from unflicker.formats.asr.reader import LineParser
from unflicker.formats.glossary import Glossary
from unflicker.streaming.captioner import Captioner
from unflicker.streaming.event_reader import BufferedEventReader, stream_updates
from unflicker.streaming.policies.config import PAPER, STEADY
from unflicker.streaming.policies.rules import FixedMaskRule
from unflicker.streaming.sentence_decoder import caption_sentences
from unflicker.streaming.terminology import CompiledGlossary

EAGER = replace(STEADY, display=FixedMaskRule(0))
both_policies = pytest.mark.parametrize("policy", [STEADY, PAPER], ids=["steady", "paper"])


def caption_log(*events, policy=STEADY, language="en", **options):
    """Return the last update of each sentence that has words."""
    captioner = Captioner(ScriptedTranslator(), policy, language, **options)
    updates = {update.id: update for update in captioner.caption_log(events)}
    return [update for _, update in sorted(updates.items()) if update.source]


def get_sources(*events, **options):
    return [update.source for update in caption_log(*events, **options)]


def generate_partials(text, **fields):
    words = text.split()
    for count in range(1, len(words) + 1):
        yield AsrEvent(" ".join(words[:count]), time=0.3 * count, **fields)


def parse_lines(format_name, *lines):
    parser = LineParser(AsrFormat(format_name))
    texts = (line if isinstance(line, str) else json.dumps(line) for line in lines)
    return [event for text in texts for event in parser("line", text)]


def create_timed_event(text, start, final=False, **fields):
    """Return an event whose words last one second each, and which arrives at their end."""
    words = [Word(word, start + i, start + i + 1) for i, word in enumerate(text.split())]
    return AsrEvent(text, final, words[-1].end, **fields).with_words(words)


def push_events(captioner, *events):
    for event in events:
        captioner.push_event(event)
    return caption_sentences(captioner.take_jobs())


@pytest.mark.parametrize(
    ("partial", "final"),
    [
        ("The bridge is.", "The bridge isn't open today."),
        ("You may swim here.", "You may not swim here."),
        ("Boil it for fifteen minutes.", "Boil it for 50 minutes."),
        ("Turn to the light.", "Turn to the right."),
        ("The shop closes it.", "The shop closes at noon."),
    ],
)
def test_rewritten_sentence_is_appended_whole(partial, final):
    first, second = caption_log(AsrEvent(partial, time=1), AsrEvent(final, True, 5))
    assert (first.display, first.corrects) == (partial.upper(), None)
    assert (second.source, second.corrects) == (final, first.id)


def test_final_that_removes_a_boundary_repeats_the_sentence_whole():
    partial = AsrEvent("Please wait by the door. Well, until we call you.", time=1)
    final = AsrEvent("Please wait by the door until we call you.", True, 2)
    assert [(update.source, update.corrects) for update in caption_log(partial, final)] == [
        ("Please wait by the door.", None),
        (final.text, 0),
    ]


@pytest.mark.parametrize(
    ("partial", "continued", "expected"),
    [
        (
            "We fight against hunger.",
            "We fight against hunger against war.",
            ("against war.", None),
        ),
        ("We fight.", "We fight against war.", ("We fight against war.", 0)),
        ("We fight for it.", "We fight for its future.", ("We fight for its future.", 0)),
    ],
    ids=["new-phrase", "short-sentence", "new-last-word"],
)
def test_continuation_after_timeout_repeats_only_an_incomplete_sentence(
    partial, continued, expected
):
    log = AsrEvent(partial, time=1), AsrEvent(continued, time=9)
    _, second = push_events(Captioner(ScriptedTranslator(), language="en"), *log)
    assert (f"{second.source}.", second.corrects) == expected


def test_replaced_character_at_boundary_stays_in_its_sentence():
    log = [
        AsrEvent("我们明天去找他。然后回家", time=1),
        AsrEvent("我们明天去找她。然后回家吃饭", time=2),
    ]
    sources = [u.source for u in caption_log(*log, language="zh") if u.corrects is None]
    assert sources == ["我们明天去找他。", "然后回家吃饭"]


def test_final_with_only_a_tag_deletes_nothing():
    assert get_sources(AsrEvent("We drove to"), AsrEvent("[BLANK_AUDIO]", True)) == ["We drove to"]


def test_correction_of_earlier_sentence_follows_the_open_sentence():
    partials = generate_partials("The lift is working. Please use the stairs at")
    final = AsrEvent("The lift is not working. Please use the stairs at the back.", True, 3)
    assert [(update.display, update.corrects) for update in caption_log(*partials, final)] == [
        ("THE LIFT IS WORKING.", None),
        ("PLEASE USE THE STAIRS AT THE BACK.", None),
        ("THE LIFT IS NOT WORKING.", 0),
    ]


def test_committed_number_is_corrected_after_its_sentence():
    partials = generate_partials("Take 15 drops with some water")
    final = AsrEvent("Take 50 drops with some water daily.", True, 2)
    assert [update.display for update in caption_log(*partials, final, policy=EAGER)] == [
        "TAKE 15 DROPS WITH SOME WATER DAILY.",
        "TAKE 50 DROPS WITH SOME WATER DAILY.",
    ]


@pytest.mark.parametrize(
    ("partial", "rewritten"),
    [
        ("It weighs forty two kilos.", "It weighs 42 kg."),
        ("It ran from nineteen ninety one to two thousand and six.", "It ran from 1991 to 2006."),
        ("Ring eight eight two four one seven.", "Ring 882-417."),
        ("The 90s in Rome were loud.", "The 90's and Rome were loud."),
        ("We need a data base.", "We need a database."),
        ("I'd seen that film.", "I've seen that film."),
        ("That was in the 19, hundreds.", "That was in the 19 hundreds."),
    ],
)
def test_change_of_notation_neither_repeats_nor_swallows_words(partial, rewritten):
    log = AsrEvent(partial, time=1), AsrEvent(f"{rewritten} Not many know that.", True, 5)
    assert get_sources(*log) == [partial, "Not many know that."]


def test_dictated_number_is_displayed_once_after_rewrite_in_digits():
    partials = generate_partials("please ring eight eight two four one seven nine")
    log = [*partials, AsrEvent("Please ring 882-4179.", True, 3)]
    assert [update.display for update in caption_log(*log)] == ["PLEASE RING 882-4179."]
    *_, update = Captioner(None, language="en").caption_log(log)
    assert (update.id, update.display) == (0, "please ring 882-4179.")


def test_growing_number_is_displayed_once_without_translator():
    text = "We sold over 26 million tickets in twenty twenty three alone"
    *_, update = Captioner(None, language="en").caption_log(generate_partials(text))
    assert (update.id, update.display) == (0, text)


SIMILAR_SENTENCES = [
    "Team one plays on the left.",
    "Team two plays on the right.",
    "Team three plays tomorrow.",
    "Team four plays tomorrow.",
    "Team four rests tomorrow.",
]


def test_similar_sentences_without_finals_are_all_captioned():
    log = [AsrEvent(text, time=4 * index) for index, text in enumerate(SIMILAR_SENTENCES)]
    assert get_sources(*log) == SIMILAR_SENTENCES
    assert get_sources(*parse_lines("plain", *SIMILAR_SENTENCES)) == SIMILAR_SENTENCES


def test_plain_partial_with_full_stop_is_rewritten():
    events = parse_lines("plain", "The pool opens it.", "The pool opens at ten.")
    assert get_sources(*events) == ["The pool opens at ten."]


@both_policies
def test_audio_times_tell_rewrite_from_new_speech(policy):
    first = AsrEvent("Ice cream for more.", time=12, start=10, end=11.5)
    rewrite = AsrEvent("I asked him four mornings ago.", time=15.5, start=10, end=15)
    assert get_sources(first, rewrite, policy=policy) == [rewrite.text]
    repeat = replace(first, time=14, start=12, end=13.5)
    assert get_sources(first, repeat, policy=policy) == [first.text] * 2


@both_policies
def test_sliding_window_neither_loses_nor_repeats_words(policy):
    log = create_timed_event("we drove to the", 0), create_timed_event("to the coast today", 2)
    assert get_sources(*log, policy=policy) == ["we drove to the coast today"]


@both_policies
def test_repeated_sentences_are_all_captioned(policy):
    assert (
        get_sources(*generate_partials("Let them in. " * 5), policy=policy) == ["Let them in."] * 5
    )


def test_tag_split_over_events_is_never_displayed():
    events = parse_lines("whisper-streaming", "0 9  Hi [BLANK", "9 12 _AUDIO]", "12 15  all")
    updates = Captioner(ScriptedTranslator(), EAGER).caption_log(events)
    assert [update.display for update in updates] == ["HI", "HI ALL", "HI ALL"]


def test_endless_repetition_is_captioned_once_in_bounded_memory():
    captioner, transcript = Captioner(ScriptedTranslator()), IncrementalTranscript()
    events = [transcript.extend(" la" * 50) for _ in range(60)]
    *_, update = captioner.caption_log([*events, transcript.extend(" we resume")])
    assert update.display == "LA WE RESUME"
    for event in events:
        captioner.push_event(event)
        assert len(captioner._segmenter._buffer._unfiltered) <= 200


def test_full_stop_in_unconfirmed_partial_has_no_deadline():
    captioner = Captioner(ScriptedTranslator())
    captioner.push_event(replace(IncrementalTranscript().extend("", "The pool opens it."), time=1))
    assert captioner.next_deadline is None


def test_deadline_closes_sentence_when_clock_reaches_it():
    captioner = Captioner(ScriptedTranslator())
    push_events(captioner, AsrEvent("She left.", time=1))
    assert captioner.next_deadline == 3
    captioner.advance_clock(2.9)
    assert not captioner.backlog
    captioner.advance_clock(3)
    assert [(u.display, u.final) for u in push_events(captioner)] == [("SHE LEFT.", True)]
    assert captioner.next_deadline is None


def test_deadline_in_open_sentence_commits_its_stable_words():
    captioner = Captioner(ScriptedTranslator())
    [first] = push_events(captioner, AsrEvent("We drove along the coast to", time=1))
    captioner.advance_clock(3)
    [second] = push_events(captioner)
    assert (first.display, second.display, second.final) == ("", "WE DROVE ALONG", False)
    assert captioner.next_deadline is None


def test_deadline_confirms_boundary_that_one_word_follows():
    captioner = Captioner(ScriptedTranslator())
    push_events(captioner, AsrEvent("She left. Then", time=1))
    captioner.advance_clock(3)
    assert [(u.source, u.final) for u in push_events(captioner)] == [
        ("She left.", True),
        ("Then", False),
    ]


def test_committed_number_that_gains_a_scale_word_is_not_corrected():
    partials = generate_partials("so it costs two billion dollars a year")
    log = [replace(e, text=e.text.capitalize()) if i > 3 else e for i, e in enumerate(partials)]
    assert get_sources(*log, policy=EAGER) == ["So it costs two billion dollars a year"]


def test_final_that_ends_with_number_closes_sentence_at_once():
    [update] = push_events(
        Captioner(ScriptedTranslator(), language="en"), AsrEvent("She is 47.", True)
    )
    assert update.final


def test_timeout_adapts_to_slow_asr():
    texts = ["We.", "We drove.", "We drove to.", "We drove to the.", "We drove to the coast."]
    log = [AsrEvent(text, time=4 * index) for index, text in enumerate(texts)]
    assert get_sources(*log) == ["We.", "We drove to the coast."]


def test_long_next_clause_is_not_silence():
    first = create_timed_event("If it rains", 0, final=True)
    second = create_timed_event("we will stay at home.", 3, final=True)
    assert get_sources(first, second) == ["If it rains we will stay at home."]


@both_policies
@pytest.mark.parametrize(
    ("text", "gap", "sentence_count"),
    [
        ("come in sit", 0.8, 1),
        ("come in sit", 2, 2),
        ("Come in now.", 2, 1),
        ("Come in now.", 4, 2),
    ],
)
def test_long_gap_between_word_times_ends_sentence(text, gap, sentence_count, policy):
    words = [Word("come", 0, 1), Word("in", 1, 2), Word("sit", 2 + gap, 3 + gap)]
    event = AsrEvent(text, True).with_words(words)
    assert len(get_sources(event, policy=policy)) == sentence_count


def test_filler_is_not_a_gap():
    words = [Word("Bring", 0, 1), Word("um", 1, 3), Word("tea.", 3, 4)]
    assert get_sources(AsrEvent("Bring um tea.", True).with_words(words)) == ["Bring tea."]


@both_policies
@pytest.mark.parametrize(
    ("clause_lengths", "expected_lengths"),
    [([41, 3], [44]), ([44, 9], [44, 9]), ([20, 25, 20], [45, 20]), ([64], [64]), ([70], [60, 10])],
)
def test_long_sentence_is_cut_between_clauses(clause_lengths, expected_lengths, policy):
    clauses = (
        " ".join(f"w{n}x{i}" for i in range(length)) for n, length in enumerate(clause_lengths)
    )
    sources = get_sources(*generate_partials(" because ".join(clauses)), policy=policy)
    assert [source.count("x") for source in sources] == expected_lengths


def test_speaker_change_ends_sentence_and_is_marked():
    words = [
        {"word": word, "start": index, "end": index + 1, "speaker": speaker}
        for index, (word, speaker) in enumerate([("are", 0), ("you", 0), ("yes", 1)])
    ]
    lines = {"text": "are you yes", "words": words, "final": True}, {"text": "Fine.", "speaker": 1}
    assert [
        (u.source, u.speaker, u.new_speaker) for u in caption_log(*parse_lines("jsonl", *lines))
    ] == [
        ("are you", "0", None),
        ("yes", "1", True),
        ("Fine.", "1", None),
    ]


@pytest.mark.parametrize(
    "metadata",
    [
        {"words": ["Good", "day."]},
        {"words": 2},
        {"speaker": {}},
        {"language": "auto"},
        {"lang": ""},
    ],
)
def test_unusable_metadata_is_ignored(metadata):
    [update] = caption_log(*parse_lines("jsonl", {"text": "Good day.", **metadata}))
    assert update.display == "GOOD DAY."


def test_other_language_is_displayed_untranslated():
    log = [
        AsrEvent("Good day.", True, language="en-GB"),
        AsrEvent("Wir beginnen um acht.", True, language="German"),
    ]
    assert [(update.display, update.language) for update in caption_log(*log)] == [
        ("GOOD DAY.", None),
        ("Wir beginnen um acht.", "de"),
    ]


@pytest.mark.parametrize(
    ("resent", "expected"),
    [
        ("They are bound to stay for good.", ("for good.", None, None)),
        ("They are bound to leave for good.", ("They are bound to leave for good.", 0, None)),
        ("Nobody asked me.", ("Nobody asked me.", None, True)),
    ],
    ids=["extended", "reversed", "unrelated"],
)
def test_reconnect_repeats_only_a_changed_sentence(resent, expected):
    log = AsrEvent("They are bound to stay", connection=1), AsrEvent(resent, True, connection=2)
    _, second = caption_log(*log)
    assert (second.source, second.corrects, second.new_speaker) == expected


@both_policies
def test_words_spoken_in_muted_span_are_never_captioned(policy):
    log = [
        create_timed_event("we pause my password", 0, muted_spans=[(2, math.inf)]),
        create_timed_event(
            "We pause, my passcode is pear. Welcome back.", 0, True, muted_spans=[(2, 6)]
        ),
    ]
    assert get_sources(*log, policy=policy) == ["we pause", "Welcome back."]


@both_policies
def test_rewrite_does_not_reveal_words_that_arrived_muted(policy):
    log = [
        AsrEvent("We pause here.", time=1),
        AsrEvent("We pause here. My code is 1234", time=9, muted_spans=[(5, 10)]),
        AsrEvent("We pause here, and my code is 1235. Welcome back.", True, 12),
    ]
    assert get_sources(*log, policy=policy)[-1] == "Welcome back."
    assert "code" not in " ".join(get_sources(*log, policy=policy))


@both_policies
def test_recording_translates_only_whole_sentences(policy):
    translator = ScriptedTranslator()
    log = [
        create_timed_event("It is. And so we go", 0),
        replace(create_timed_event("It isn't. And so we go home.", 0, final=True), time=60),
    ]
    updates = Captioner(translator, policy, is_recording=True).caption_log(log)
    assert [(u.display, u.final) for u in updates] == [
        ("IT ISN'T.", True),
        ("AND SO WE GO HOME.", True),
    ]
    assert len(translator.requests) == 2


def test_captioner_without_translator_commits_agreed_words():
    log = map(
        AsrEvent, ["the whether", "the weather is", "the weather is fine", "the weather is fine."]
    )
    assert [update.display for update in Captioner(None).caption_log(log)] == [
        "",
        "the",
        "the weather is",
        "the weather is fine.",
    ]


def test_new_glossary_applies_from_next_sentence():
    captioner = Captioner(None)
    push_events(captioner, AsrEvent("Ask jon"), AsrEvent("Ask jon about"))
    push_events(captioner, AsrEvent("Ask jon about it"))
    captioner.glossary = CompiledGlossary(Glossary(corrections={"jon": "John"}), None, None)
    updates = push_events(captioner, AsrEvent("Ask jon about it. Thank jon.", True))
    assert [update.display for update in updates] == ["Ask jon about it.", "Thank John."]


def test_skipped_sentence_keeps_its_display_and_continues_untranslated():
    captioner = Captioner(ScriptedTranslator(), EAGER, "en")
    push_events(captioner, AsrEvent("We met"))
    captioner.push_event(AsrEvent("We met at"))
    assert [update.display for update in captioner.skip_jobs(captioner.take_jobs())] == ["WE MET"]
    updates = push_events(captioner, AsrEvent("We met at noon. It rained.", True))
    assert [(update.display, update.language) for update in updates] == [
        ("WE MET We met at noon.", "en"),
        ("IT RAINED.", None),
    ]


def test_boundary_is_not_placed_among_words_that_are_being_translated():
    captioner = Captioner(ScriptedTranslator(), EAGER)
    captioner.push_event(AsrEvent("We met it was warm"))
    jobs = captioner.take_jobs()
    captioner.push_event(AsrEvent("We met. It was warm outside.", True))
    caption_sentences(jobs)
    assert [update.display for update in push_events(captioner)] == ["WE MET IT WAS WARM OUTSIDE."]


def test_one_event_stream_feeds_several_captioners():
    reader = BufferedEventReader([AsrEvent("We met.", True), AsrEvent("It rained")])
    batches = list(stream_updates([Captioner(None), Captioner(ScriptedTranslator())], reader))
    assert [
        [update.display for updates in track for update in updates if update.final]
        for track in zip(*batches, strict=True)
    ] == [["We met.", "It rained"], ["WE MET.", "IT RAINED"]]
