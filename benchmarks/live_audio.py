"""Plays recordings to `unflicker serve` in real time, and reports its memory and CPU use.

    python benchmarks/live_audio.py google-t5/t5-small --languages en,de --minutes 60 \\
        --recordings talk.opus meeting.opus

The recordings repeat until the time is up. Other options are passed to `unflicker serve`, which
listens on the loopback interface. `unflicker bench --audio` measures lag and accuracy.
"""

import argparse
import re
import struct
import subprocess
import sys
import time
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from threading import Thread
from typing import IO

import httpx2
import numpy as np
import psutil

from unflicker.decoding.asr_protocol import SAMPLE_RATE
from unflicker.pipelines.benchmark.audio_systems import read_samples

SAMPLE_BYTES = 2
CHUNKS_PER_SECOND = 20
REPORT_INTERVAL_SECONDS = 600
ENDLESS_WAV_HEADER = struct.pack(
    "<4sI8sIHHIIHH4sI",
    *(b"RIFF", 2**32 - 1, b"WAVEfmt ", 16, 1, 1, SAMPLE_RATE, SAMPLE_BYTES * SAMPLE_RATE),
    *(SAMPLE_BYTES, 16, b"data", 2**32 - 1),
)


def play_recordings(paths: Sequence[Path], seconds: float, pipe: IO[bytes]) -> None:
    samples = np.concatenate([read_samples(path) for path in paths])
    pcm = (samples.clip(-1, 1) * np.iinfo(np.int16).max).astype("<i2")
    step, start_time = SAMPLE_RATE // CHUNKS_PER_SECOND, time.monotonic()
    starts = islice(cycle(range(0, len(pcm), step)), round(seconds * CHUNKS_PER_SECOND))
    pipe.write(ENDLESS_WAV_HEADER)
    for count, start in enumerate(starts, 1):
        time.sleep(max(0, start_time + count / CHUNKS_PER_SECOND - time.monotonic()))
        pipe.write(pcm[start : start + step].tobytes())
        pipe.flush()


def read_server_url(stderr: IO[bytes]) -> str:
    for line in stderr:
        if match := re.match(rb"Listening on (http://\S+)", line):
            return match[1].decode()
        sys.stderr.buffer.write(line)
    sys.exit("unflicker serve exited before it was listening.")


def report_usage(server: psutil.Process, url: str, player: Thread) -> None:
    start_time, start_cpu_seconds = time.monotonic(), sum(server.cpu_times()[:2])
    while player.is_alive():
        player.join(REPORT_INTERVAL_SECONDS)
        seconds = time.monotonic() - start_time
        cpu_seconds = sum(server.cpu_times()[:2]) - start_cpu_seconds
        response = httpx2.get(f"{url}/rooms/main/captions.srt", trust_env=False)
        print(
            f"{seconds / 60:.0f} min: {server.memory_info().rss / 2**20:.0f} MB, "
            f"{cpu_seconds / seconds:.0%} of a core, "
            f"{response.raise_for_status().text.count(' --> ')} cues",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("--recordings", nargs="+", type=Path, required=True, metavar="FILE")
    parser.add_argument("--minutes", type=float, default=60)
    arguments, serve_options = parser.parse_known_args()
    command = [sys.executable, "-m", "unflicker.cli", "serve", arguments.model, *serve_options]
    with subprocess.Popen(
        [*command, "--audio", "-", "--port", "0"], stdin=subprocess.PIPE, stderr=subprocess.PIPE
    ) as server:
        assert server.stderr
        try:
            playback = arguments.recordings, 60 * arguments.minutes, server.stdin
            player = Thread(target=play_recordings, args=playback, daemon=True)
            player.start()
            url = read_server_url(server.stderr)
            Thread(target=sys.stderr.buffer.writelines, args=[server.stderr], daemon=True).start()
            report_usage(psutil.Process(server.pid), url, player)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
