"""Measures the effect of the guards on quality and on CPU time, in translation and in captions.

python benchmarks/guards.py MODEL --languages en,de --test-set SOURCE REFERENCE ...

Captions are simulated word by word, one update at a time as in a live session. Each update runs
with and without guards in alternating order, so that other load affects both times equally.
"""

import argparse
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sacrebleu import corpus_bleu, corpus_chrf

import unflicker
from unflicker.decoding.options import DecodingOptions
from unflicker.decoding.protocol import Translator
from unflicker.decoding.translate import translate_texts
from unflicker.evaluation.scorer import Scorer
from unflicker.formats.text_io import read_lines
from unflicker.formats.traces.trace import Sentence
from unflicker.streaming.policies.config import Policy, read_policy
from unflicker.streaming.policies.replay import get_recorded_displays
from unflicker.streaming.sentence_decoder import SentenceCaptioner, caption_sentences
from unflicker.streaming.simulator import generate_prefixes

TRANSLATE_MODE = "translate"


class Measurement(NamedTuple):
    outputs: list[str]
    cpu_seconds: list[float]  # Per sentence in translation, and per update in captions.
    updates: list[Sentence]  # Of each sentence. Empty in translation.


def measure_translation(translator: Translator, sources: Sequence[str]) -> list[Measurement]:
    """Return the measurements without and with guards."""
    measurements = [Measurement([], [], []), Measurement([], [], [])]
    for index, source in enumerate(sources):
        for guards in (True, False) if index % 2 else (False, True):
            start_time = time.process_time()
            [translation] = translate_texts(translator, source, DecodingOptions(), guards=guards)
            measurements[guards].cpu_seconds.append(time.process_time() - start_time)
            measurements[guards].outputs.append(translation.text)
    return measurements


def measure_captions(
    translator: Translator, sources: Sequence[str], policy: Policy
) -> list[Measurement]:
    """Return the measurements without and with guards."""
    measurements = [Measurement([], [], []), Measurement([], [], [])]
    for source in sources:
        captioners = [
            SentenceCaptioner(translator, replace(policy, guards=guards), 0)
            for guards in (False, True)
        ]
        for measurement in measurements:
            measurement.updates.append([])
        for index, segment in enumerate(generate_prefixes(source)):
            for guards in (True, False) if index % 2 else (False, True):
                start_time = time.process_time()
                [update] = caption_sentences([(captioners[guards], segment)])
                measurements[guards].cpu_seconds.append(time.process_time() - start_time)
                measurements[guards].updates[-1].append(update)
        for measurement in measurements:
            measurement.outputs.append(measurement.updates[-1][-1].display or "")
    return measurements


def compute_average_lagging(sentences: list[Sentence]) -> float:
    scorer = Scorer(sentences)
    displays = scorer.tokenize_displays(get_recorded_displays(sentences))
    return scorer.score_displays(displays)["al"].value


def format_comparison(off: Measurement, on: Measurement, references: list[str]) -> str:
    scores = [
        " -> ".join(f"{metric(m.outputs, [references]).score:.2f}" for m in (off, on))
        for metric in (corpus_bleu, corpus_chrf)
    ]
    changed_count = sum(a != b for a, b in zip(off.outputs, on.outputs, strict=True))
    off_ms, on_ms = (1000 * sum(m.cpu_seconds) / len(m.cpu_seconds) for m in (off, on))
    cpu_time = f"{off_ms:.2f} -> {on_ms:.2f} ({on_ms / off_ms - 1:+.1%})"
    lag = " -> ".join(f"{compute_average_lagging(m.updates):.2f}" for m in (off, on) if m.updates)
    return " | ".join([f"{changed_count} of {len(references)}", *scores, lag, cpu_time])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--languages")
    parser.add_argument("--test-set", action="append", required=True, nargs=2, type=Path)
    parser.add_argument("--sentences", type=int, default=300, help="Evenly spaced in each set.")
    parser.add_argument("--min-words", type=int, default=1, help="Skip shorter sources.")
    parser.add_argument(
        "--mode", action="append", help=f"{TRANSLATE_MODE}, or a policy. Default: it and steady."
    )
    parser.add_argument("--show-changes", action="store_true")
    options = parser.parse_args()
    translator = unflicker.load(options.model, options.languages, threads=1).translator
    list(translate_texts(translator, "Warm up.", DecodingOptions()))
    print("| test set | mode | changed | BLEU | chrF | AL | CPU ms per sentence or update |")
    for source_path, reference_path in options.test_set:
        pairs = list(zip(read_lines(source_path), read_lines(reference_path), strict=True))
        pairs = [pair for pair in pairs if len(pair[0].split()) >= options.min_words]
        pairs = pairs[:: max(1, len(pairs) // options.sentences)][: options.sentences]
        sources, references = map(list, zip(*pairs, strict=True))
        for mode in options.mode or (TRANSLATE_MODE, "steady"):
            off, on = (
                measure_translation(translator, sources)
                if mode == TRANSLATE_MODE
                else measure_captions(translator, sources, read_policy(mode))
            )
            comparison = format_comparison(off, on, references)
            print(f"| {source_path.name} | {mode} | {comparison} |", flush=True)
            for source, before, after in zip(sources, off.outputs, on.outputs, strict=True):
                if options.show_changes and before != after:
                    print(f"  source: {source}\n     off: {before}\n      on: {after}", flush=True)


if __name__ == "__main__":
    main()
