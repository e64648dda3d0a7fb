import threading
from itertools import pairwise

import pytest

from support.scripted import ScriptedTranslator
from unflicker.bias_decoder.translator import NativeTranslator
from unflicker.common.errors import InputError
from unflicker.decoding.options import DecodingOptions
from unflicker.decoding.translate import translate_texts
from unflicker.formats.asr.event import AsrEvent
from unflicker.formats.asr.parser import IncrementalTranscript
from unflicker.streaming.captioner import Captioner
from unflicker.streaming.event_reader import BufferedEventReader, stream_responses, stream_updates
from unflicker.streaming.policies.config import Policy
from unflicker.streaming.policies.rules import FixedMaskRule, NonRetractingMaskRule
from unflicker.streaming.segmenters import RevisableSegmenter, segment_log
from unflicker.streaming.sentence_decoder import caption_sentences
from unflicker.streaming.simulator import generate_prefixes, simulate_sentences

FULL_BIAS = Policy(beta=1, bias_mask=0)


@pytest.fixture(scope="module")
def translator(teacher):
    return NativeTranslator(teacher)


@pytest.fixture
def scripted_translator():
    return ScriptedTranslator()


@pytest.fixture(scope="module")
def sources(pairs):
    return [source for source, _ in pairs[:30]]


def test_simulation_matches_live_captioner(translator, sources):
    policy, sources = Policy(bias_mask=1, display=FixedMaskRule(1)), [*sources, "", "Anna"]
    captioner = Captioner(translator, policy)
    live = [
        [captioner.update(s.text, s.final) for s in generate_prefixes(source)] for source in sources
    ]
    assert list(simulate_sentences(translator, sources, policy)) == live


def test_unbiased_updates_match_offline_translation(translator, sources):
    updates = [
        u for sentence in simulate_sentences(translator, sources, Policy(beta=0)) for u in sentence
    ]
    offline = translate_texts(translator, [update.source for update in updates], DecodingOptions())
    assert [update.output for update in updates] == [translation.text for translation in offline]


def test_bias_mask_excludes_trailing_tokens_from_bias(translator, sources):
    def simulate_outputs(policy):
        return [[u.output for u in s] for s in simulate_sentences(translator, sources, policy)]

    forced = simulate_outputs(FULL_BIAS)
    assert all(after.startswith(before) for s in forced for before, after in pairwise(s))
    assert (
        simulate_outputs(Policy(beta=1, bias_mask=100))
        == simulate_outputs(Policy(beta=0))
        != forced
    )


def test_shown_beta_of_one_forces_only_displayed_words(translator, sources):
    trace = list(
        simulate_sentences(
            translator, sources, Policy(beta=0, shown_beta=1, display=NonRetractingMaskRule(2))
        )
    )
    steps = [step for sentence in trace for step in pairwise(sentence)]
    assert all(after.output.startswith(before.display) for before, after in steps)
    assert not all(after.output.startswith(before.output) for before, after in steps)


def test_repeated_and_empty_hypotheses_leave_output_unchanged(scripted_translator):
    captioner = Captioner(scripted_translator, Policy(bias_mask=0))
    texts = ["Anna saw", "Anna saw the car", " Anna  saw the car", ""]
    _, *outputs = (captioner.update(text).output for text in texts)
    assert {*outputs, captioner.update("", final=True).output} == {outputs[0]}
    assert captioner.update("", final=True).display == ""


@pytest.mark.parametrize(
    "policy",
    [FULL_BIAS, Policy(shown_beta=1, display=NonRetractingMaskRule(0))],
    ids=["beta", "shown_beta"],
)
def test_asr_correction_reaches_final_caption_despite_full_bias(translator, policy):
    captioner = Captioner(translator, policy)
    captioner.update("My father")
    before = captioner.update("My father sold a book in the garden").display
    after = captioner.update("My father sold the old table in the garden.", final=True).display
    assert "Buch" in before
    assert "Buch" not in after
    assert "Tisch" in after
    assert after.split()[:2] == before.split()[:2]


def test_only_changed_sentences_are_retranslated(scripted_translator):
    captioner = Captioner(scripted_translator, Policy(display=FixedMaskRule(9)))

    def push_text(text):
        captioner.push_event(AsrEvent(text))
        return [(u.id, u.final, bool(u.display)) for u in caption_sentences(captioner.take_jobs())]

    assert push_text("Anna saw a book. My father") == [(0, True, True), (1, False, False)]
    assert push_text("Anna saw a book. My father sold") == [(1, False, False)]
    assert push_text("Anna got a book. My father sold") == [(0, True, True)]
    assert push_text("Anna got a book when my father sold") == [(0, False, False), (1, True, False)]


def test_unpunctuated_speech_is_segmented_by_length():
    segmenter, transcript = RevisableSegmenter(), IncrementalTranscript()
    for index in range(1000):
        segmenter.push_event(transcript.extend(f" w{index}"))
        changed = segmenter.take_segments()
    assert [len(segment.text.split()) for segment in changed.values()] == [40]
    assert segmenter.first_open_sentence_id == 14
    assert list(changed) == [16]


def test_unspaced_text_is_segmented():
    assert [s[-1].text for s in segment_log([AsrEvent("你好。我很好")])] == ["你好。", "我很好"]
    text = "".join(chr(0x4E00 + index) for index in range(6000))
    assert max(len(s[-1].text) for s in segment_log([AsrEvent(text)])) < 400


def test_unspaced_source_grows_by_character_with_bias(scripted_translator):
    [sentence] = simulate_sentences(scripted_translator, ["猫が眠る。"], Policy(bias_mask=0))
    assert [update.source for update in sentence] == [
        "猫",
        "猫が",
        "猫が眠",
        "猫が眠る",
        "猫が眠る。",
    ]
    first_request, *later_requests = scripted_translator.requests
    assert not first_request.bias_tokens
    assert len(later_requests) == 4
    assert all(request.bias_tokens for request in later_requests)


def test_every_segmented_sentence_ends_with_final_state():
    log = [AsrEvent("Hi. I", time=1), AsrEvent("Hi, I", time=2), AsrEvent("Hi, I came. So", time=3)]
    assert [[state[:3] for state in states] for states in segment_log(log)] == [
        [("Hi.", True, 1), ("Hi, I", False, 2), ("Hi, I came.", True, 3)],
        [("I", False, 1), ("", True, 2), ("So", False, 3), ("So", True, 3)],
    ]


def test_boundary_lookahead_delays_final_and_preserves_arrival_times():
    words = ["Hi.", "I", "came", "home"]
    log = [AsrEvent(" ".join(words[:count]), time=count) for count in range(1, 5)]
    first, second = segment_log(log, RevisableSegmenter(3))
    assert [(state.final, state.lookahead_word_count) for state in first] == [
        (False, 0),
        (False, 1),
        (False, 2),
        (True, 0),
    ]
    assert [(state.text, state.time) for state in second] == [("I came home", 4)] * 2
    assert second[-1].word_arrival_times == [2, 3, 4]


def stream_single_track(captioner, reader):
    return (updates for [updates] in stream_updates([captioner], reader))


def stream_buffered_events(stream, translator, *events):
    """Return what `stream` yields for `events` when all are buffered before the first is taken."""
    first_taken, all_read = threading.Event(), threading.Event()

    def generate_events():
        yield AsrEvent("Anna", True)
        first_taken.wait()
        yield from events
        all_read.set()

    responses = stream(Captioner(translator, Policy()), BufferedEventReader(generate_events()))
    next(responses)
    first_taken.set()
    all_read.wait()
    return list(responses)


def test_only_superseded_partial_hypotheses_are_skipped(scripted_translator):
    events = AsrEvent("My"), AsrEvent("My father", True), AsrEvent("A"), AsrEvent("A boy")
    responses = stream_buffered_events(stream_responses, scripted_translator, *events)
    assert [(u.id, u.source, u.final) for u in responses] == [
        (1, "My father", True),
        (2, "A boy", False),
    ]
    batches = stream_buffered_events(stream_single_track, scripted_translator, *events)
    assert [[(u.id, u.source, u.final) for u in batch] for batch in batches] == [
        [(1, "My father", True), (2, "A boy", False)],
        [(2, "A boy", True)],
    ]


def test_response_to_mid_sentence_final_waits_for_next_event(scripted_translator):
    reader = BufferedEventReader(
        [AsrEvent("She put it on", True, 2), AsrEvent("the shelf", True, 3)]
    )
    responses = list(stream_responses(Captioner(scripted_translator), reader))
    assert [(u.id, u.final) for u in responses] == [(0, False), (0, True)]
    assert responses[1].display == "SHE PUT IT ON THE SHELF"
    assert all(u.compute_seconds is not None for u in responses)


def test_input_error_is_raised_after_preceding_words_are_captioned(scripted_translator):
    def generate_events():
        yield AsrEvent("We met at")
        raise InputError("line 2")

    batches = []
    with pytest.raises(InputError, match="line 2"):
        batches.extend(
            stream_single_track(
                Captioner(scripted_translator), BufferedEventReader(generate_events())
            )
        )
    assert batches[-1][-1].display == "WE MET AT"
