"""Synthetic speech for tests, from espeak-ng."""

import shutil
import subprocess
import wave

import pytest

needs_espeak = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")
ESPEAK_SAMPLE_RATE = 22_050
_WAV_HEADER_BYTES = 44


def synthesize_speech(text, voice="en-us"):
    """Return `text` as 16-bit samples, without trailing silence."""
    command = ["espeak-ng", "-v", voice, "-s", "140", "-z", "--stdout", text]
    return subprocess.run(command, capture_output=True, check=True).stdout[_WAV_HEADER_BYTES:]


def create_silence(seconds):
    return bytes(2 * round(seconds * ESPEAK_SAMPLE_RATE))


def write_wav(path, *pcm_chunks, channel_count=1, sample_rate=ESPEAK_SAMPLE_RATE):
    with wave.open(str(path), "wb") as file:
        file.setparams((channel_count, 2, sample_rate, 0, "NONE", ""))
        file.writeframes(b"".join(pcm_chunks))
    return path
