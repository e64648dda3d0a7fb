"""Times live updates through `unflicker stream`, with the native engine and with CTranslate2.

    python benchmarks/stream_updates.py google-t5/t5-small tst2015.en --languages en,de

Each sentence is sent word by word, and each line waits for its response, so that no update is
skipped. The engines take turns on the same sentences. Other options are passed to `stream`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

from unflicker.common.iterables import sample_reservoir
from unflicker.formats.text_io import read_lines
from unflicker.pipelines.benchmark.engine_process import format_variables, list_ctranslate2_backends
from unflicker.streaming.simulator import generate_prefixes

TRIAL_SENTENCE = "This sentence selects the faster backend."


def time_updates(process: subprocess.Popen[str], sentence: str) -> Iterator[float]:
    assert process.stdin
    assert process.stdout
    for segment in generate_prefixes(sentence):
        start_time = time.perf_counter()
        line = json.dumps({"text": segment.text, "final": segment.final})
        print(line, file=process.stdin, flush=True)
        if not process.stdout.readline():
            sys.exit("unflicker stream exited before its response.")
        yield time.perf_counter() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("text", type=Path)
    parser.add_argument("--sentences", type=int, default=30)
    arguments, stream_options = parser.parse_known_args()
    command = [sys.executable, "-m", "unflicker.cli", "stream", arguments.model, "--threads", "1"]
    with ExitStack() as stack:

        def start_engine(engine: str, variables: Mapping[str, str]) -> subprocess.Popen[str]:
            process = subprocess.Popen(
                [*command, "--engine", engine, *stream_options],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | variables,
                text=True,
            )
            list(time_updates(stack.enter_context(process), "Hello."))  # This waits for the model.
            return process

        backends = {
            f"ctranslate2 with {format_variables(variables)}": start_engine(
                "ctranslate2", variables
            )
            for variables in list_ctranslate2_backends({})
        }
        best = min(backends, key=lambda name: sum(time_updates(backends[name], TRIAL_SENTENCE)))
        processes = {"native": start_engine("native", {}), best: backends[best]}
        durations: dict[str, list[float]] = {name: [] for name in processes}
        for sentence in sample_reservoir(read_lines(arguments.text), arguments.sentences, seed=1):
            for name, process in processes.items():
                durations[name] += time_updates(process, sentence)
    for name, seconds in durations.items():
        print(
            f"{name}: {len(seconds)} updates, mean {1000 * statistics.fmean(seconds):.1f} ms, "
            f"median {1000 * statistics.median(seconds):.1f} ms, "
            f"{sum(seconds) / sum(durations['native']):.2f} times the native engine's time"
        )


if __name__ == "__main__":
    main()
