"""Captions of synthetic speech, through Python and the CLI."""

import re
import threading
import time
from itertools import chain, repeat

import numpy as np
import pysubs2
import pytest

import unflicker
from support.paths import REPOSITORY_ROOT, write_text_lines
from support.program import run_cli, wait_until
from support.synthetic_speech import write_wav
from support.transcription import (
    create_pause,
    normalize_words,
    requires_flite,
    speak_english,
    to_pcm,
)
from unflicker.decoding.asr_protocol import SAMPLE_RATE

pytestmark = [pytest.mark.slow, requires_flite]

SENTENCES = ["My father bought the old table on Saturday.", "The teacher saw a book."]


@pytest.fixture(scope="module")
def model(teacher):
    return unflicker.load(teacher, "en,de", threads=1)


@pytest.fixture(scope="module")
def samples():
    first, second = map(speak_english, SENTENCES)
    return np.concatenate([create_pause(1), first, create_pause(3), second])


@pytest.fixture
def audio_path(samples, tmp_path):
    return write_wav(tmp_path / "talk.mp4", to_pcm(samples), sample_rate=SAMPLE_RATE)


def test_recording_has_one_whole_translation_per_sentence(model, samples, audio_path):
    for audio in (audio_path, samples):
        first, second = updates = list(model.caption_audio(audio, "tiny"))
        sources = [update.source for update in updates]
        assert normalize_words(sources) == normalize_words(SENTENCES)
        assert [(update.final, update.display) for update in updates] == [
            (True, translation.text) for translation in model.translate(sources)
        ]
        assert first.start == pytest.approx(1, abs=0.5)
        assert second.start - first.end == pytest.approx(3, abs=1)


def test_closing_iterator_stops_transcription_of_endless_source(model, samples):
    def generate_chunks():
        for chunk in chain([samples], repeat(create_pause(0.1))):
            yield chunk
            time.sleep(0.1)

    initial_threads = set(threading.enumerate())
    updates = model.caption_audio(generate_chunks(), "tiny")
    assert "Tisch" in next(update for update in updates if update.final).display
    updates.close()
    wait_until(lambda: set(threading.enumerate()) <= initial_threads)


def test_cli_writes_source_and_target_subtitles(teacher, audio_path, tmp_path):
    flags = "--audio", audio_path, "--recogniser", "tiny", "--threads", 1
    run_cli("stream", teacher, "--languages", "en,de", *flags, "-o", tmp_path / "talk.vtt")
    source, target = (pysubs2.load(tmp_path / f"talk.{label}.vtt") for label in ("en", "de"))
    assert normalize_words(cue.plaintext for cue in source) == normalize_words(SENTENCES)
    assert "Tisch" in target[0].plaintext
    assert [cue.start for cue in source] == [cue.start for cue in target]
    result = run_cli("stream", "--languages", "en", *flags, "--to", "vtt")
    assert result.stdout == (tmp_path / "talk.en.vtt").read_text()


def test_manual_examples_with_media_files_run(model, audio_path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_text_lines(tmp_path / "film.srt", "1", "00:00:01,000 --> 00:00:03,000", SENTENCES[1])
    page = (REPOSITORY_ROOT / "docs/python.md").read_text().replace('"base"', '"tiny"')
    exec("".join(re.findall(r"(?s)```py\n(.*?)```", page)), {"model": model})
    summary, first_caption, _ = capsys.readouterr().out.splitlines()
    assert (summary, "Tisch" in first_caption) == ("1 1 []", True)
