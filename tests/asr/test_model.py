import json
from dataclasses import replace

import numpy as np
import pytest

from support.paths import write_text_lines
from support.transcription import (
    FIRST,
    SECOND,
    TINY,
    get_words,
    normalize_words,
    requires_flite,
    speak_english,
    transcribe_samples,
)
from unflicker.asr.model import Task
from unflicker.asr.spectrogram import SpectrogramStream, normalize_frames
from unflicker.asr.utterances import Utterance
from unflicker.asr.vad import VoiceActivityDetector
from unflicker.asr.windows import Window
from unflicker.common.errors import InputError
from unflicker.models import whisper_checkpoint
from unflicker.models.whisper_checkpoint import find_whisper_model
from unflicker.wrappers.whisper.converter import get_converted_directory

pytestmark = [pytest.mark.slow, requires_flite]


@pytest.fixture(scope="module")
def samples():
    return speak_english(f"{FIRST} {SECOND}")


@pytest.fixture(scope="module")
def ctranslate2_config():
    return replace(TINY, model=get_converted_directory(find_whisper_model("tiny")))


def test_the_incremental_spectrogram_equals_faster_whispers(samples):
    from faster_whisper.feature_extractor import FeatureExtractor

    stream = SpectrogramStream(80)
    frames = np.concatenate([stream.compute_frames(chunk) for chunk in np.array_split(samples, 37)])
    # The first two frames differ: their windows are padded with zeros, and not by reflection.
    expected = FeatureExtractor()(samples).T[2 : len(frames)]
    assert normalize_frames(frames, len(frames))[2:] == pytest.approx(expected, abs=1e-3)


def test_the_vad_does_not_depend_on_chunk_sizes(samples):
    detector = VoiceActivityDetector()
    chunked = [
        p for chunk in np.array_split(samples, 301) for p in detector.compute_probabilities(chunk)
    ]
    assert chunked == pytest.approx(
        VoiceActivityDetector().compute_probabilities(samples), abs=1e-4
    )
    assert np.median(chunked) > 0.8


def test_both_engines_give_the_same_words_times_and_language(samples, ctranslate2_config):
    frames = SpectrogramStream(80).compute_frames(samples)
    window, transcripts = Window([Utterance(0, len(frames) / 100, 0, frames)]), []
    for config in (TINY, ctranslate2_config):
        model = config.load_model()
        [transcript] = model.transcribe_windows([window], Task("en"))
        [continued] = model.transcribe_windows(
            [window._replace(forced_words=transcript.words[:4])], Task("en")
        )
        assert [word.text for word in continued.words] == [
            word.text for word in transcript.words[4:]
        ]
        assert transcript.likeliest_language == "en"
        transcripts.append(transcript.words)
    native, converted = transcripts
    assert normalize_words(word.text for word in native) == normalize_words([FIRST, SECOND])
    assert normalize_words(word.text for word in converted) == normalize_words([FIRST, SECOND])
    assert [word.end for word in native] == pytest.approx([word.end for word in converted], abs=0.2)


@pytest.mark.parametrize("engine", ["native", "ctranslate2"])
def test_alignment_heads_in_missing_layers_are_ignored(samples, tmp_path, engine):
    for path in find_whisper_model("tiny").iterdir():
        if path.name not in ("generation_config.json", "preprocessor_config.json"):
            (tmp_path / path.name).symlink_to(path)
    generation = json.loads((find_whisper_model("tiny") / "generation_config.json").read_text())
    (tmp_path / "generation_config.json").write_text(
        json.dumps(generation | {"alignment_heads": [[2, 2], [30, 1]]})
    )
    directory = tmp_path if engine == "native" else get_converted_directory(tmp_path)
    events = transcribe_samples(replace(TINY, model=directory), samples, is_live=False)
    assert get_words(events) == normalize_words([FIRST, SECOND])


@pytest.mark.parametrize("language", ["English", "eng_Latn", "en-US"])
def test_a_language_may_be_a_name_or_any_code(language):
    assert TINY.load_model().get_language_code(language) == "en"


@pytest.mark.parametrize("language", ["tlh", "yue"])
def test_a_language_without_a_token_is_rejected(language):
    with pytest.raises(InputError, match=f"does not support the language '{language}'"):
        replace(TINY, spoken_language=language).load_model()


@pytest.mark.parametrize(
    ("size", "expected"),
    [("large", "large-v3"), ("turbo", "large-v3-turbo"), ("small.en", "small.en")],
)
def test_a_size_means_what_it_does_in_faster_whisper(monkeypatch, size, expected):
    def fail_download(name, *_):
        raise InputError(name)

    monkeypatch.setattr(whisper_checkpoint, "find_model_directory", fail_download)
    with pytest.raises(InputError, match=f"^openai/whisper-{expected}$"):
        find_whisper_model(size)


@pytest.mark.parametrize(
    ("model_type", "message"), [("t5", "not a Whisper model"), ("whisper", "not a complete")]
)
def test_a_directory_without_a_whisper_model_is_rejected(tmp_path, model_type, message):
    write_text_lines(tmp_path / "config.json", json.dumps({"model_type": model_type}))
    with pytest.raises(InputError, match=message):
        replace(TINY, model=tmp_path).load_model()
