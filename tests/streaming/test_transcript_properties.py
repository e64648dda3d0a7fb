"""Seeded tests that the captions only grow, and lose, double and reverse nothing that was said."""

from collections import Counter
from dataclasses import replace
from itertools import chain, pairwise

import pytest

import unflicker
from support.scripted import ScriptedTranslator
from support.unstable_asr import DISCONNECT, CorrectingAsr, UnstableAsr
from unflicker.streaming.captioner import Captioner
from unflicker.streaming.policies.config import PAPER, STEADY
from unflicker.streaming.policies.rules import FixedMaskRule
from unflicker.streaming.sentence_decoder import caption_sentences

EAGER = replace(STEADY, display=FixedMaskRule(0))


def caption_events(captioner, events):
    """Return the last update of each sentence, and the whole displayed text after each event."""
    sentences, texts, connection = {}, [], 0
    for event in events:
        if event is DISCONNECT:
            captioner.end_sentence()
            connection += 1
        else:
            captioner.advance_clock(event.time)
            captioner.push_event(replace(event, connection=connection))
        for update in caption_sentences(captioner.take_jobs()):
            if captioner.policy.append_only and update.id in sentences:
                assert not sentences[update.id].final
            sentences[update.id] = update
        texts.append(" ".join(u.display for _, u in sorted(sentences.items()) if u.display))
    return [update for _, update in sorted(sentences.items())], texts


def assert_append_only(texts):
    for before, after in pairwise(["", *texts]):
        assert after.startswith(before)
        if before.isascii():
            assert after.split()[: len(before.split())] == before.split()


def apply_corrections(sentences):
    """Return `sentences` with each correction in place of the sentence that it corrects."""
    original_ids, current = {}, {}
    for update in sentences:
        original_ids[update.id] = original_ids.get(update.corrects, update.id)
        current[original_ids[update.id]] = update
    return list(current.values())


def create_captioner(seed):
    translator = None if seed % 5 == 1 else ScriptedTranslator()
    language = "en" if seed % 3 else None
    return Captioner(translator, EAGER if seed % 5 == 0 else STEADY, language)


@pytest.mark.parametrize("seed", range(70))
def test_each_word_is_in_one_sentence_or_in_a_correction(seed):
    asr = UnstableAsr(seed)
    sentences, texts = caption_events(create_captioner(seed), asr)
    assert_append_only(texts)
    displayed = {asr.indices[word] for word in asr.find_words(texts[-1])}
    assert displayed == set(range(asr.word_count))
    words = asr.find_words(" ".join(s.display for s in sentences if s.corrects is None))
    indices = [asr.indices[word] for word in words]
    assert indices == sorted(indices)
    # In an unspaced script, the two spellings share no letter and so count as different words.
    assert max(Counter(indices if asr.is_spaced else words).values()) == 1


@pytest.mark.parametrize("seed", range(45))
def test_corrected_sentences_equal_the_speech(seed):
    asr = CorrectingAsr(seed)
    captioner = Captioner(None if seed % 2 else ScriptedTranslator(), STEADY, "en")
    sentences, texts = caption_events(captioner, asr)
    assert_append_only(texts)
    expected, corrected = list(chain.from_iterable(asr.sentences)), apply_corrections(sentences)
    assert asr.find_words(" ".join(update.source for update in corrected)) == expected


@pytest.mark.parametrize("seed", range(1, 30, 3))
@pytest.mark.parametrize(
    "options", [{"policy": PAPER}, {"is_recording": True}], ids=["revisable", "recording"]
)
def test_display_equals_the_speech_if_no_word_is_committed_early(seed, options):
    asr = CorrectingAsr(seed)
    sentences, _ = caption_events(Captioner(None, language="en", **options), asr)
    displayed = " ".join(update.display for update in apply_corrections(sentences))
    assert asr.find_words(displayed) == list(chain.from_iterable(asr.sentences))


@pytest.mark.parametrize(("engine", "seed"), [("native", 1), ("native", 3), ("ctranslate2", 2)])
def test_display_is_append_only_with_real_engines(random_model, engine, seed):
    captioner = unflicker.load(random_model, engine=engine, threads=1).captioner(EAGER, beam=2)
    _, texts = caption_events(captioner, UnstableAsr(seed, word_count=25))
    assert_append_only(texts)
    assert len(set(texts)) > 3
