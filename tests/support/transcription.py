"""Runs the streaming transcriber on samples. Importing this skips a module without the extra."""

import re
import shutil
import subprocess
import tempfile

import numpy as np
import pytest

pytest.importorskip("faster_whisper", reason="needs the extra `speech`")

from support.asr_events import get_utterances
from support.synthetic_speech import ESPEAK_SAMPLE_RATE
from unflicker.asr.audio_conversion import AudioConverter
from unflicker.asr.config import AsrConfig
from unflicker.asr.media_source import MediaSource
from unflicker.common.devices import Devices
from unflicker.decoding.asr_protocol import SAMPLE_RATE

TINY, BASE = (AsrConfig(size, Devices(), "en") for size in ("tiny", "base"))
FIRST, SECOND = "Good morning and welcome to the university.", "Thank you very much for coming."

requires_flite = pytest.mark.skipif(not shutil.which("flite"), reason="needs flite")


def speak_english(text):
    """Whisper understands this voice far more reliably than espeak-ng's."""
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        subprocess.run(["flite", "-voice", "rms", "-t", text, "-o", file.name], check=True)
        return read_samples(file.name)


def create_pause(seconds):
    return np.zeros(round(seconds * SAMPLE_RATE), np.float32)


def to_pcm(*chunks):
    return (np.concatenate(chunks) * 32767).astype("<i2").tobytes()


def normalize_words(texts):
    return re.findall(r"\w+", " ".join(texts).lower())


def get_words(events):
    return normalize_words(get_utterances(events))


def convert_espeak_pcm(*pcm_chunks):
    channels = np.frombuffer(b"".join(pcm_chunks), "<i2")[None]
    return AudioConverter().convert_channels(channels, ESPEAK_SAMPLE_RATE)


def read_samples(source, warn=pytest.fail, track=None):
    return np.concatenate(list(MediaSource(str(source), warn, track)))


def transcribe_samples(config, samples, is_live, warn=pytest.fail):
    transcriber, step = config.create_transcriber(warn), SAMPLE_RATE // 8
    events = []
    for start in range(0, len(samples), step):
        events += transcriber.transcribe_chunk(samples[start : start + step], not is_live)
    return [*events, *transcriber.flush()]
