"""Measures whether the probe of a tuned policy would improve `steady` on ASR logs.

python benchmarks/steady_probe.py MODEL --log FILE FORMAT REFERENCE ...

Each variant displays what `steady` does, and also the new words that are probable enough: under the
probe, or, as a control that needs no second pass, under the source itself.
"""

import argparse
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import exp
from pathlib import Path

from speech_policies import format_quality, score_sentences

import unflicker
from unflicker.api.model import Model
from unflicker.formats.asr.event import AsrFormat
from unflicker.formats.asr.reader import read_asr_events
from unflicker.streaming.policies.config import STEADY, Policy
from unflicker.streaming.policies.rules import Observation, StablePrefixRule, Words
from unflicker.streaming.simulator import simulate_log

PROBABLE_WORD_MASK = 2  # Trailing words that are never displayed for their probability.


@dataclass(frozen=True)
class ProbablePrefixRule(StablePrefixRule):
    min_probability: float = 1.0

    def get_display_length(
        self, observations: Sequence[Observation], displayed: Words
    ) -> int | None:
        latest, length = observations[-1], len(displayed)
        if scores := latest.scores:
            probabilities = scores.get("probe_probability") or list(map(exp, scores["log_prob"]))
            end = len(latest.output) - PROBABLE_WORD_MASK
            while length < end and probabilities[length] >= self.min_probability:
                length += 1
        return max(length, super().get_display_length(observations, displayed) or 0)


def generate_variants(probabilities: Sequence[float]) -> Iterator[tuple[str, Policy]]:
    yield "steady", STEADY
    for probability in probabilities:
        policy = replace(STEADY, display=ProbablePrefixRule(min_probability=probability))
        yield f"probability {probability:g}", policy
        yield f"probe probability {probability:g}", replace(policy, probe_continuation="of the")


def measure_policy(model: Model, policy: Policy, logs: Sequence[Sequence[str]]) -> str:
    """Return a table row: the lag of each log, then the pooled BLEU, chrF and CPU time."""
    outputs: list[str] = []
    references: list[str] = []
    lags, cpu_seconds, update_count = [], 0.0, 0
    for log, log_format, reference in logs:
        events = list(read_asr_events(Path(log), AsrFormat(log_format)))
        start = time.process_time()
        sentences = list(
            simulate_log(model.translator, events, policy, model.source_language, policy != STEADY)
        )
        cpu_seconds += time.process_time() - start
        update_count += sum(map(len, sentences))
        scores = score_sentences(sentences, reference)
        lags.append(f"{scores.lag_seconds:.2f}")
        outputs += scores.outputs
        references += scores.references
    quality = format_quality(outputs, references)
    return f"{', '.join(lags)} | {quality} | {1000 * cpu_seconds / update_count:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--languages")
    parser.add_argument("--log", action="append", required=True, nargs=3)
    parser.add_argument("--probabilities", type=float, nargs="+", default=[0.5])
    options = parser.parse_args()
    model = unflicker.load(options.model, options.languages, threads=1)
    print("| policy | lag (s) | BLEU | chrF | CPU ms per update |")
    for name, policy in generate_variants(options.probabilities):
        print(f"| {name} | {measure_policy(model, policy, options.log)} |", flush=True)


if __name__ == "__main__":
    main()
