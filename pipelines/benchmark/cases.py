"""The workloads of a benchmark, the sampling of their sentences, and their timing."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, product

from unflicker.common.iterables import batched
from unflicker.decoding.options import DEFAULT_BEAM, DecodingOptions, Precision
from unflicker.decoding.protocol import Translator
from unflicker.decoding.translate import translate_texts
from unflicker.streaming.hypothesis_buffer import SourceSegment
from unflicker.streaming.policies.config import STEADY, Policy
from unflicker.streaming.sentence_decoder import SentenceCaptioner, caption_sentences
from unflicker.streaming.simulator import generate_prefixes, simulate_sentences

KINDS = ("live", "steady", "streams", "simulate", "bulk")
DEFAULT_KINDS = ("live", "bulk")
STREAM_COUNT = 16  # The number of concurrent streams of the kind "streams".


@dataclass(frozen=True)
class Case:
    """A workload. The field names are keys of `bench --json`."""

    kind: str
    beam: int = DEFAULT_BEAM
    precision: Precision = Precision.INT8
    threads: int = 1
    beta: float = 0.0

    @property
    def is_one_stream(self) -> bool:
        return self.kind in ("live", "steady")

    def __str__(self) -> str:
        bias = "" if self.kind in ("bulk", "steady") else f", beta {self.beta:g}"
        threads = f"{self.threads} thread{'s' * (self.threads > 1)}"
        return f"{self.kind}{bias}, beam {self.beam}, {self.precision.value}, {threads}"


def list_cases(
    kinds: Sequence[str],
    beams: Sequence[int],
    precisions: Sequence[Precision],
    thread_counts: Sequence[int],
    include_unbiased: bool,
) -> list[Case]:
    """Return a case for every combination of the arguments."""
    betas = (0.25, 0.0) if include_unbiased else (0.25,)
    return [
        Case(kind, beam, precision, thread_count, beta)
        for thread_count, precision, kind, beam in product(
            sorted(set(thread_counts)), precisions, kinds, beams
        )
        for beta in ((0.0,) if kind in ("bulk", "steady") else betas)
    ]


@dataclass
class Timing:
    seconds: float = 0
    translations: list[str] = field(default_factory=list)  # The final one of each sentence.
    update_count: int = 0
    source_tokens: int = 0  # Both token counts are summed over updates, and include end tokens.
    output_tokens: int = 0
    latencies: list[float] = field(default_factory=list)  # The seconds of each live update.

    def __add__(self, other: "Timing") -> "Timing":
        return Timing(**{name: value + getattr(other, name) for name, value in vars(self).items()})


def _caption_streams(
    translator: Translator,
    sources: Sequence[str],
    policy: Policy,
    stream_count: int,
    timing: Timing,
) -> Iterator[tuple[str, str]]:
    """Yield the source and output of each update, and record its latency in `timing`.

    Each stream captions one sentence at a time, and the updates of all streams form one batch.
    """
    pending = deque(enumerate(sources))
    active: list[tuple[SentenceCaptioner, Iterator[SourceSegment]]] = []
    timing.translations = [""] * len(sources)
    while pending or active:
        while pending and len(active) < stream_count:
            sentence_id, source = pending.popleft()
            captioner = SentenceCaptioner(translator, policy, sentence_id)
            active.append((captioner, iter(generate_prefixes(source))))
        start_time = time.perf_counter()
        updates = caption_sentences([(captioner, next(prefixes)) for captioner, prefixes in active])
        timing.latencies += [time.perf_counter() - start_time] * len(updates)
        for update in updates:
            timing.translations[update.id] = update.output
            yield update.source, update.output
        active = [
            stream for stream, update in zip(active, updates, strict=True) if not update.final
        ]


def time_case(translator: Translator, case: Case, sources: Sequence[str], prune: bool) -> Timing:
    timing = Timing()
    policy = Policy(case.beam, beta=case.beta, bias_mask=0, prune=prune, guards=False)
    if case.kind == "steady":
        policy = replace(STEADY, beam=case.beam, prune=prune, guards=False)
    start_time = time.perf_counter()
    if case.kind == "bulk":
        translations = translate_texts(translator, sources, DecodingOptions(case.beam, prune=prune))
        timing.translations = [translation.text for translation in translations]
        pairs = list(zip(sources, timing.translations, strict=True))
    elif case.kind == "simulate":
        sentences = list(simulate_sentences(translator, sources, policy))
        timing.translations = [sentence[-1].output for sentence in sentences]
        pairs = [(update.source, update.output) for sentence in sentences for update in sentence]
    else:
        pairs = list(
            _caption_streams(
                translator, sources, policy, 1 if case.is_one_stream else STREAM_COUNT, timing
            )
        )
    timing.seconds, timing.update_count = time.perf_counter() - start_time, len(pairs)
    vocabulary = translator.vocabulary
    timing.source_tokens = sum(len(vocabulary.source.encode(source)) + 1 for source, _ in pairs)
    timing.output_tokens = sum(len(vocabulary.target.encode(output)) + 1 for _, output in pairs)
    return timing


# With fewer sentences, the speedup has high variance, or a baseline's batches are not full.
MIN_SENTENCE_COUNTS = {"live": 12, "steady": 12, "streams": 96, "simulate": 192, "bulk": 512}


class SentenceSampler:
    """Samples the sentences of each round, so that a short benchmark predicts a long one.

    The speedup depends on sentence length, so the sample is stratified by length. A baseline that
    batches sorts its input by length, and a larger input needs less padding. Each round therefore
    gets whole batches of the sorted sample, which are the batches that one large call would form.
    """

    def __init__(self, sources: Sequence[str]) -> None:
        self._sources = sources
        # Duplicates are excluded, because an engine decodes them only once.
        indices = {source: index for index, source in enumerate(sources)}.values()
        self._sorted_indices = sorted(indices, key=lambda index: len(sources[index]))

    def select_typical(self, count: int) -> list[str]:
        """Return the `count` sentences around the mean length."""
        lengths = [len(self._sources[index]) for index in self._sorted_indices]
        mean_length = sum(lengths) / len(lengths)
        middle = sum(length < mean_length for length in lengths)
        start = max(0, min(middle - count // 2, len(lengths) - count))
        return [self._sources[index] for index in self._sorted_indices[start : start + count]]

    def _select_stratified(self, count: int, offset: float = 0.5) -> list[int]:
        stride = len(self._sorted_indices) / count
        return [self._sorted_indices[int((stratum + offset) * stride)] for stratum in range(count)]

    def select_rounds(self, count: int, round_count: int, batch_size: int) -> list[list[int]]:
        """Return the sentence indices of each round. They repeat only if the input is too small."""
        distinct_count, round_size = len(self._sorted_indices), count // round_count
        if count > distinct_count and round_size >= min(distinct_count, 8 * batch_size):
            offsets = ((index + 0.5) / round_count for index in range(round_count))
            return [
                self._select_stratified(min(round_size, distinct_count), offset)
                for offset in offsets
            ]
        rounds: list[list[int]] = [[] for _ in range(round_count)]
        batches = batched(self._select_stratified(min(count, distinct_count)), batch_size)
        # Alternating the direction of the round robin balances the sentence lengths.
        for batch, round_indices in zip(batches, cycle([*rounds, *reversed(rounds)])):
            round_indices.extend(batch)
        return [indices for indices in rounds if indices]
