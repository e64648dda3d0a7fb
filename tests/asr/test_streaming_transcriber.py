import re
from dataclasses import replace

import numpy as np
import pytest

from support.asr_events import get_utterances
from support.paths import SHARED_DIRECTORY, requires_shared_data
from support.synthetic_speech import (
    needs_espeak,
    synthesize_speech,
)
from support.transcription import (
    BASE,
    FIRST,
    SECOND,
    TINY,
    convert_espeak_pcm,
    create_pause,
    get_words,
    normalize_words,
    read_samples,
    requires_flite,
    speak_english,
    transcribe_samples,
)
from unflicker.asr import model
from unflicker.decoding.asr_protocol import SAMPLE_RATE

pytestmark = [pytest.mark.slow, requires_flite]
live_and_file = pytest.mark.parametrize("is_live", [True, False], ids=["live", "file"])

MONTHS = ["January", "February", "April", "July", "August", "September", "November", "December"]
GERMAN = "Meine Damen und Herren, wir haben heute leider keine Zeit für weitere Fragen."


@pytest.fixture(scope="module")
def talk():
    return [
        create_pause(1),
        speak_english(FIRST),
        create_pause(2),
        speak_english(SECOND),
    ]


@live_and_file
def test_each_utterance_has_the_times_of_its_speech(talk, is_live):
    events = transcribe_samples(TINY, np.concatenate(talk), is_live)
    assert get_words(events) == normalize_words([FIRST, SECOND])
    timed_events = [event for event in events if event.start is not None]
    second_start = next(event.start for event in timed_events if "Thank" in event.text)
    first_end = max(event.end for event in timed_events if event.start < second_start)
    expected = np.cumsum([len(chunk) / SAMPLE_RATE for chunk in talk])
    actual = [timed_events[0].start, first_end, second_start, timed_events[-1].end]
    assert actual == pytest.approx(expected, abs=0.45)


def test_live_audio_gives_partials_before_the_final(talk):
    first_event = transcribe_samples(TINY, np.concatenate(talk), is_live=True)[0]
    assert first_event.text.startswith(" Good")
    assert not first_event.final
    assert first_event.time < 2.5


@live_and_file
def test_speech_without_a_pause_has_each_word_once(is_live):
    text = " and ".join(
        f"we will all travel to the beautiful mountains in {month}" for month in MONTHS
    )
    samples = speak_english(text)
    assert len(samples) > 24 * SAMPLE_RATE
    transcript = " ".join(get_utterances(transcribe_samples(BASE, samples, is_live)))
    assert re.findall("|".join(MONTHS), transcript) == MONTHS


def test_words_beyond_the_token_limit_are_not_lost(monkeypatch):
    monkeypatch.setattr(model, "_MAX_TOKENS_PER_SECOND", 0.3)
    text = " and ".join(f"we will travel in {month}" for month in MONTHS)
    events = transcribe_samples(BASE, speak_english(text), is_live=False)
    assert re.findall("|".join(MONTHS), " ".join(get_utterances(events))) == MONTHS


@live_and_file
def test_a_breath_is_not_an_endpoint(is_live):
    halves = "The most important result of the", "second study is that the new method works."
    first, second = map(speak_english, halves)
    samples = np.concatenate([first, create_pause(0.4), second])
    [utterance] = get_utterances(transcribe_samples(BASE, samples, is_live))
    assert normalize_words([utterance]) == normalize_words(halves)


@live_and_file
def test_a_repeated_sentence_is_kept(is_live):
    warning = "Please leave the building now."
    samples = np.concatenate([speak_english(warning), create_pause(0.4)] * 3)
    assert get_words(transcribe_samples(BASE, samples, is_live)) == normalize_words([warning] * 3)


@live_and_file
def test_very_quiet_speech_is_transcribed(talk, is_live):
    events = transcribe_samples(TINY, np.concatenate(talk) / 1000, is_live)
    assert get_words(events) == normalize_words([FIRST, SECOND])


@live_and_file
def test_noise_gives_no_words(is_live):
    noise = np.random.default_rng(0).normal(0, 0.05, 10 * SAMPLE_RATE).astype(np.float32)
    assert transcribe_samples(TINY, noise, is_live) == []


@requires_shared_data
@live_and_file
def test_background_murmur_gives_no_words(is_live):
    events = transcribe_samples(
        BASE, read_samples(SHARED_DIRECTORY / "cases/audio/murmur.flac"), is_live
    )
    assert not [event for event in events if event.text and 4 < event.start < 14]
    assert get_words(events)[-6:] == normalize_words(["The tour begins in the garden."])


@pytest.mark.parametrize("name", ["Kathryn", "Katharine"])
def test_hotwords_decide_the_spelling_of_a_name(name):
    samples = speak_english("Please welcome Katherine to the university.")
    events = transcribe_samples(replace(TINY, hotwords=[name]), samples, is_live=False)
    assert name.lower() in get_words(events)


@pytest.fixture(scope="module")
def bilingual_talk(talk):
    czech = read_samples(SHARED_DIRECTORY / "data/speech/news-czech.opus")[: 6 * SAMPLE_RATE]
    return np.concatenate([*talk[:3], czech, *talk[2:]])


@requires_shared_data
@live_and_file
def test_whisper_translates_another_language_for_an_english_source(bilingual_talk, is_live):
    warnings = []
    words = get_words(transcribe_samples(BASE, bilingual_talk, is_live, warnings.append))
    assert words[:7] + words[-6:] == normalize_words([FIRST, SECOND])
    assert "the" in words[7:-6]
    assert "now cs, not en, so this speech is translated into English" in warnings[0]
    assert warnings[1:] == ["the speaker has returned to the source language, en."]


@requires_shared_data
def test_a_fixed_spoken_language_is_never_changed(bilingual_talk):
    config = replace(BASE, spoken_language="English")
    words = get_words(transcribe_samples(config, bilingual_talk, is_live=True, warn=pytest.fail))
    assert words[:7] == normalize_words([FIRST])


@requires_shared_data
@live_and_file
def test_an_accent_is_not_a_change_of_language(is_live):
    samples = read_samples(SHARED_DIRECTORY / "data/speech/meeting.opus")[: 60 * SAMPLE_RATE]
    assert "meeting" in get_words(transcribe_samples(BASE, samples, is_live, warn=pytest.fail))


@needs_espeak
@live_and_file
def test_another_language_is_transcribed_for_other_sources(is_live):
    german = convert_espeak_pcm(synthesize_speech(GERMAN, "de"))
    samples = np.concatenate([german, create_pause(2), speak_english(f"{FIRST} {SECOND}")])
    warnings, config = [], replace(BASE, source_language="de")
    words = get_words(transcribe_samples(config, samples, is_live, warnings.append))
    assert words[:4] == ["meine", "damen", "und", "herren"]
    assert words[-13:] == normalize_words([FIRST, SECOND])
    assert "now en, not de, so this speech is shown as transcribed" in warnings[0]
