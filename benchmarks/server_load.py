"""Starts a caption server on the loopback interface, and runs a load test against it.

    python benchmarks/server_load.py MODEL TEXT --rooms 20 --seconds 60
    python benchmarks/server_load.py MODEL TEXT --rooms 50 --updates 1000000

With --updates, each room sends its next word as soon as the previous one is captioned.
"""

import argparse
import asyncio
import itertools
import json
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
from websockets.asyncio.client import connect

from unflicker.formats.text_io import read_lines
from unflicker.streaming.hypothesis_buffer import SourceSegment
from unflicker.streaming.simulator import generate_prefixes

SECONDS_PER_WORD = 0.4


async def run_room(
    url: str, segments: Iterator[SourceSegment], is_paced: bool, latencies: list[float]
) -> None:
    """Measure each latency from the word's scheduled time, so that queueing delay is included."""
    async with (
        connect(f"{url}/speak", proxy=None) as speaker,
        connect(f"{url}/watch", proxy=None) as viewer,
    ):
        due_time = time.monotonic() + random.random() * SECONDS_PER_WORD
        for segment in segments:
            if is_paced:
                await asyncio.sleep(due_time - time.monotonic())
            else:
                due_time = time.monotonic()
            await speaker.send(json.dumps({"text": segment.text, "final": segment.final}))
            while True:
                sentences = json.loads(await asyncio.wait_for(viewer.recv(), 30))["sentences"]
                latest = sentences[-1] if sentences else {"source": "\n"}
                if segment.text.endswith(latest["source"]) and latest["final"] == segment.final:
                    break
            latencies.append(time.monotonic() - due_time)
            due_time += SECONDS_PER_WORD


async def run_load_test(options: argparse.Namespace, address: str, server: psutil.Process) -> None:
    sentences, latencies = [line for line in read_lines(options.text) if line], list[float]()
    updates_per_room = options.updates // options.rooms or int(options.seconds / SECONDS_PER_WORD)

    def generate_segments() -> Iterator[SourceSegment]:
        prefix_lists = (generate_prefixes(random.choice(sentences)) for _ in itertools.count())
        return itertools.islice(itertools.chain.from_iterable(prefix_lists), updates_per_room)

    rooms = asyncio.gather(
        *(
            run_room(
                f"{address}/rooms/{index}", generate_segments(), not options.updates, latencies
            )
            for index in range(options.rooms)
        )
    )
    while not (await asyncio.wait([rooms], timeout=30))[0]:
        print(f"{len(latencies):,} updates: {server.memory_info().rss / 2**20:.1f} MB", flush=True)
    rooms.result()
    median, p99 = np.percentile(latencies, [50, 99]) * 1000
    print(f"{len(latencies):,} updates: {server.memory_info().rss / 2**20:.1f} MB")
    print(f"median {median:.0f} ms, 99th percentile {p99:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("text", type=Path)
    parser.add_argument("--rooms", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--updates", type=int, default=0)
    options, server_arguments = parser.parse_known_args()
    random.seed(1)
    # This policy echoes the full source in every update, which identifies the response to a word.
    arguments = [options.model, "--policy", "paper"]
    arguments += ["--port", "0", "--max-rate", "100000", "--max-rooms", str(options.rooms)]
    command = [sys.executable, "-m", "unflicker.cli", "serve", *arguments, *server_arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            port = int(server.stderr.readline().rpartition(":")[2])
            asyncio.run(
                run_load_test(options, f"ws://127.0.0.1:{port}", psutil.Process(server.pid))
            )
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
