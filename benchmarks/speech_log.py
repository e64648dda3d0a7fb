"""Writes the ASR log that live transcription of a talk would give, and prints its cost.

    python benchmarks/speech_log.py talk.ogg -o talk.jsonl --recogniser tiny
    python benchmarks/speech_log.py talk.en -o talk.jsonl --voice en_GB-cori-high.onnx --noise 10

With --voice, piper first synthesizes the text, which has one sentence per line. The audio and each
sentence's times are saved beside the log. The clock advances by the CPU time of one thread, so a
busy machine gives about the same log as an idle one.
"""

import argparse
import json
import os
import resource
import subprocess
import tempfile
import time
import wave
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from unflicker.asr.config import AsrConfig
from unflicker.asr.spectrogram import Samples
from unflicker.asr.streaming_transcriber import StreamingTranscriber
from unflicker.common.atomic_write import write_lines
from unflicker.common.devices import Devices
from unflicker.decoding.asr_protocol import SAMPLE_RATE
from unflicker.formats.asr.event import AsrEvent, Word
from unflicker.pipelines.benchmark.audio_systems import read_samples

MIN_CHUNK_SECONDS = 0.125


def synthesize_speech(
    text_path: Path, voice: Path, piper: str, snr_db: float | None, output: Path
) -> None:
    """Join the lines with pauses of 0.2 to 1.1 s. With `snr_db`, add pink noise."""
    lines, rng = text_path.read_text().splitlines(), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as directory:
        command = [
            piper,
            f"--model={voice}",
            f"--input-file={text_path}",
            f"--output-dir={directory}",
        ]
        environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
        subprocess.run(command, check=True, stderr=subprocess.DEVNULL, env=environment)
        sentences = [read_samples(path) for path in sorted(Path(directory).iterdir())]
    parts, times, now = [], [], 0.0
    for line, sentence in zip(lines, sentences, strict=True):
        pause = np.zeros(round(rng.uniform(0.2, 1.1) * SAMPLE_RATE))
        parts += [pause, sentence]
        start = now + len(pause) / SAMPLE_RATE
        now = start + len(sentence) / SAMPLE_RATE
        times.append(f"{start:.2f}\t{now:.2f}\t{line}")
    audio = np.concatenate([*parts, np.zeros(SAMPLE_RATE)])
    if snr_db is not None:
        spectrum = np.fft.rfft(rng.normal(size=len(audio)))
        hertz = np.fft.rfftfreq(len(audio), 1 / SAMPLE_RATE)
        noise = np.fft.irfft(spectrum / np.sqrt(np.maximum(hertz, 100)), len(audio))
        audio += noise / noise.std() * audio.std() / 10 ** (snr_db / 20)
    write_lines(output.with_suffix(".times.tsv"), times)
    with wave.open(str(output), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((audio / np.abs(audio).max() * 30_000).astype("<i2").tobytes())


def transcribe_live(audio: Samples, transcriber: StreamingTranscriber) -> Iterator[AsrEvent]:
    """Whenever `transcriber` is idle, pass it the audio up to the simulated time."""
    start, now = 0, 0.0
    while start < len(audio):
        now = max(now, start / SAMPLE_RATE + MIN_CHUNK_SECONDS)
        end, cpu_start = round(now * SAMPLE_RATE), time.process_time()
        events = list(transcriber.transcribe_chunk(audio[start:end]))
        for event in [*events, *(transcriber.flush() if end >= len(audio) else ())]:
            event.time = round(now + time.process_time() - cpu_start, 2)
            yield event
        start, now = end, now + time.process_time() - cpu_start


def format_json_lines(events: Iterable[AsrEvent]) -> Iterator[str]:
    """Each line holds the whole hypothesis since the last final, with its word times."""
    words: list[Word] = []
    for event in events:
        while len("".join(word.text for word in words)) > event.offset:
            words.pop()
        words += event.words
        line = {
            "text": "".join(word.text for word in words).strip(),
            "final": event.final,
            "time": event.time,
            "words": [{"word": w.text.strip(), "start": w.start, "end": w.end} for w in words],
        }
        yield json.dumps(line, ensure_ascii=False)
        if event.final:
            words = []


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("talk", type=Path, help="An audio file, or a text file with --voice.")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--recogniser", default="tiny")
    parser.add_argument("--language", default="en")
    parser.add_argument("--voice", type=Path, help="The .onnx file of a piper voice.")
    parser.add_argument("--piper", default="piper", help="The piper executable.")
    parser.add_argument("--noise", type=float, help="The signal-to-noise ratio in dB.")
    options = parser.parse_args()
    if options.noise is not None and not options.voice:
        parser.error("--noise requires --voice.")

    path = options.output.with_suffix(".wav") if options.voice else options.talk
    if options.voice:
        synthesize_speech(options.talk, options.voice, options.piper, options.noise, path)
    audio, language = read_samples(path), options.language
    config = AsrConfig(options.recogniser, Devices.parse("cpu", 1), language, language)
    transcriber = config.create_transcriber(print)
    cpu_start = time.process_time()
    events = list(transcribe_live(audio, transcriber))
    load = (time.process_time() - cpu_start) * SAMPLE_RATE / len(audio)
    write_lines(options.output, format_json_lines(events))
    delay = np.mean(
        [(event.time or 0) - event.end for event in events if event.final and event.end]
    )
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{len(audio) / SAMPLE_RATE:.0f} s of audio took {load:.0%} of a core and {megabytes:.0f} "
        f"MB. The mean delay of a final after its last word was {delay:.1f} s."
    )


if __name__ == "__main__":
    main()
