"""Measures the false positive rate, the recall and the speed of the filters of `clean`.

    python benchmarks/cleaning.py --corpus train.en train.de --foreign train.cs --speed 1000000

Multiple --corpus options are concatenated. --foreign is a text file in a third language.
"""

import argparse
import itertools
import os
import random
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from unflicker.common.iterables import batched
from unflicker.formats.corpus.parallel import Corpus, Pair, get_corpus_paths
from unflicker.formats.corpus.reader import read_side
from unflicker.pipelines.corpus.cleaning import Cleaner, describe_drop_counts
from unflicker.pipelines.corpus.held_out import HeldOutIndex

NOISE_FRACTION_PER_TYPE = 0.03
MARKUP_TEMPLATES = (
    "<p>{}</p>",
    '<a href="/page">{}',
    "{}<br/>",
    "<td>{}</td> | --- |",
    "[b]{}[/b]",
    "[[{}]]",
    "{} {{{{cite web}}}}",
)


def create_noise_functions(
    pairs: list[Pair], foreign: list[str], rng: random.Random
) -> dict[str, Callable[[Pair], Pair]]:
    """Return, per noise type, a function that corrupts a clean pair."""

    def apply_to_random_side(transform: Callable[[str, int], str]) -> Callable[[Pair], Pair]:
        return lambda pair: (
            (transform(pair[0], 0), pair[1])
            if rng.random() < 0.5
            else (pair[0], transform(pair[1], 1))
        )

    def append_sentences(text: str, side: int) -> str:
        extended = text
        while len(extended) < 3 * len(text):
            extended += f" {rng.choice(pairs)[side]}"
        return extended

    def replace_with_foreign(text: str, side: int) -> str:
        # Match the length, so that only the language filter can reject the pair.
        return min(rng.choices(foreign, k=20), key=lambda other: abs(len(other) - len(text)))

    return {
        "untranslated copy": lambda pair: (pair[0], pair[0]),
        "duplicate": lambda pair: pair,
        "third language": apply_to_random_side(replace_with_foreign),
        "swapped sides": lambda pair: (pair[1], pair[0]),
        "one side three times as long": apply_to_random_side(append_sentences),
        "one side truncated to a fifth": apply_to_random_side(
            lambda text, _: text[: len(text) // 5 + 1].strip()
        ),
        "markup": apply_to_random_side(lambda text, _: rng.choice(MARKUP_TEMPLATES).format(text)),
    }


def clean_pairs(pairs: list[Pair], directory: Path) -> tuple[list[Pair], Cleaner]:
    (corpus := get_corpus_paths(directory, "sample")).write_pairs(pairs)
    cleaner = Cleaner(HeldOutIndex())
    return list(cleaner.clean_corpora([(corpus, None)])), cleaner


def measure_accuracy(pairs: list[Pair], foreign: list[str], directory: Path, seed: int) -> None:
    clean, cleaner = clean_pairs(pairs, directory)
    drop_rate = 1 - len(clean) / len(pairs)
    print(
        f"removed {drop_rate:.2%} of {len(pairs):,} pairs: "
        f"{describe_drop_counts(cleaner.drop_counts)}"
    )
    rng = random.Random(seed)
    count = max(1, round(NOISE_FRACTION_PER_TYPE * len(clean)))
    injected = {
        noise_type: list(map(add_noise, rng.sample(clean, count)))
        for noise_type, add_noise in create_noise_functions(clean, foreign, rng).items()
    }
    noisy = clean + [pair for noise in injected.values() for pair in noise]
    rng.shuffle(noisy)
    retained_noise = Counter(clean_pairs(noisy, directory)[0]) - Counter(clean)
    for noise_type, noise in injected.items():
        missed_count = (Counter(noise) & retained_noise).total()
        print(f"removed {1 - missed_count / count:.1%} of {count:,} injected: {noise_type}")


def generate_distinct_pairs(pairs: list[Pair]) -> Iterator[Pair]:
    """Repeat `pairs` indefinitely, appending the iteration number to avoid duplicates."""
    for iteration in itertools.count():
        yield from ((f"{source} {iteration}", f"{target} {iteration}") for source, target in pairs)


def get_memory_megabytes() -> float:
    total = 0
    for process in [psutil.Process(), *psutil.Process().children()]:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / 1e6


def measure_speed(pairs: list[Pair], count: int, threads: int, directory: Path) -> None:
    """Time reading, the held-out overlap check, filtering and writing for `count` pairs."""
    corpus = get_corpus_paths(directory, "large")
    corpus.write_pairs(itertools.islice(generate_distinct_pairs(pairs), count))
    held_out = HeldOutIndex()
    held_out.add_pairs(pairs[:1000], "the test set")
    memory_samples = []

    def sample_memory(retained: Iterator[Pair]) -> Iterator[Pair]:
        for batch in batched(retained, 20_000):
            memory_samples.append(get_memory_megabytes())
            yield from batch

    start, start_cpu_seconds = time.perf_counter(), sum(os.times()[:4])
    cleaner = Cleaner(held_out, threads=threads)
    get_corpus_paths(directory, "clean").write_pairs(
        sample_memory(cleaner.clean_corpora([(corpus, None)]))
    )
    seconds = time.perf_counter() - start
    core_count = (sum(os.times()[:4]) - start_cpu_seconds) / seconds
    print(
        f"{count / seconds:,.0f} pairs/s over {count:,} pairs with {threads} threads, "
        f"{core_count:.2f} cores used, peak memory {max(memory_samples):,.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", nargs=2, type=Path, action="append", required=True)
    parser.add_argument("--foreign", type=Path, help="Measure accuracy, using this file for noise.")
    parser.add_argument("--speed", type=int, metavar="PAIRS", help="Measure speed on PAIRS pairs.")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if not (options.foreign or options.speed):
        parser.error("at least one of --foreign and --speed is required")
    pairs = [pair for paths in options.corpus for pair in Corpus(*paths).read_pairs() if all(pair)]
    with tempfile.TemporaryDirectory() as directory:
        if options.speed:
            measure_speed(pairs, options.speed, options.threads, Path(directory))
        if options.foreign:
            foreign = list(filter(None, read_side(options.foreign)))
            measure_accuracy(pairs, foreign, Path(directory), options.seed)


if __name__ == "__main__":
    main()
