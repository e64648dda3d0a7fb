"""Compares policies on ASR logs, per log and pooled over all logs.

python benchmarks/speech_policies.py MODEL --policy steady --log FILE FORMAT REFERENCE ...
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import sacrebleu

import unflicker
from unflicker.api.model import Model
from unflicker.evaluation.references import ReferenceData
from unflicker.evaluation.scorer import Scorer
from unflicker.evaluation.stalls import compute_stall_metrics
from unflicker.formats.asr.event import AsrFormat
from unflicker.formats.asr.reader import read_asr_events
from unflicker.formats.traces.trace import Sentence
from unflicker.streaming.policies.config import STEADY
from unflicker.streaming.policies.replay import get_recorded_displays
from unflicker.streaming.segmenters import create_segmenter, segment_log
from unflicker.streaming.simulator import simulate_sentences

FULL_SENTENCE_POLICY = "waiting"


def simulate_policy(model: Model, policy: str, log: str, log_format: str) -> list[Sentence]:
    if policy != FULL_SENTENCE_POLICY:
        return model.simulate(log, policy, format=log_format, scores=False).sentences
    # Segment as the steady policy does, but translate only the final state of each sentence.
    events = read_asr_events(Path(log), AsrFormat(log_format))
    sentences = segment_log(events, create_segmenter(STEADY, model.source_language))
    return list(simulate_sentences(model.translator, [states[-1:] for states in sentences], STEADY))


class LogScores(NamedTuple):
    erasure: float | None
    lag_seconds: float | None
    stall_fraction: float
    outputs: list[str]  # Resegmented to match `references`.
    references: list[str]


def score_sentences(sentences: list[Sentence], reference: str) -> LogScores:
    scorer = Scorer(sentences, ReferenceData.from_files(reference, resegment=True))
    displays = scorer.tokenize_displays(get_recorded_displays(sentences))
    scores = scorer.score_displays(displays)
    assert scorer.alignment
    return LogScores(
        scores["ne"].value,
        scores["lag_seconds"].value,
        compute_stall_metrics(scorer, displays)["frozen_share"],
        list(scorer.alignment.outputs),
        list(scorer.alignment.references),
    )


def format_quality(outputs: list[str], references: list[str]) -> str:
    metrics = sacrebleu.corpus_bleu, sacrebleu.corpus_chrf
    return " | ".join(f"{metric(outputs, [references]).score:.1f}" for metric in metrics)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--languages")
    parser.add_argument("--threads", type=int)
    parser.add_argument(
        "--policy",
        action="append",
        required=True,
        help=f"A name, a file, or {FULL_SENTENCE_POLICY} to translate only complete sentences.",
    )
    parser.add_argument("--log", action="append", required=True, nargs=3)
    options = parser.parse_args()
    model = unflicker.load(options.model, options.languages, threads=options.threads)
    print(
        "| policy | log | NE | lag (s) | stalled | BLEU | chrF "
        "| corrections | without them: lag (s) | BLEU | chrF |"
    )
    for policy in options.policy:
        outputs: list[str] = []
        references: list[str] = []
        for log, log_format, reference in options.log:
            sentences = simulate_policy(model, policy, log, log_format)
            originals = [sentence for sentence in sentences if sentence[-1].corrects is None]
            scores, uncorrected = (score_sentences(s, reference) for s in (sentences, originals))
            outputs += scores.outputs
            references += scores.references
            print(
                f"| {policy} | {Path(log).name} | {scores.erasure:g} | {scores.lag_seconds:.2f} | "
                f"{scores.stall_fraction:.1%} | "
                f"{format_quality(scores.outputs, scores.references)} | "
                f"{len(sentences) - len(originals)} | {uncorrected.lag_seconds:.2f} | "
                f"{format_quality(uncorrected.outputs, uncorrected.references)} |",
                flush=True,
            )
        print(f"| {policy} | pooled | | | | {format_quality(outputs, references)} |", flush=True)


if __name__ == "__main__":
    main()
