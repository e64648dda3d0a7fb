"""Scores one trace under any number of display policies, without running a model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from unflicker.common.errors import InputError, parse_enum
from unflicker.evaluation import timing
from unflicker.evaluation.references import ReferenceData, align_segments, join_by_label
from unflicker.formats.traces.trace import Sentence
from unflicker.metrics.bootstrap import Ratio, compute_confidence_interval
from unflicker.metrics.erasure import (
    Displays,
    FloatArray,
    IntArray,
    count_erased_tokens,
    count_grown_tokens,
)
from unflicker.metrics.latency import Delays
from unflicker.metrics.quality import CorpusScore, QualityScorer
from unflicker.metrics.resegmentation import resegment_by_edit_distance
from unflicker.metrics.tokenizers import get_tokenizer
from unflicker.text.tokenization import Unit, detect_unit, mask_suffix

Scores = dict[str, Ratio]


class Scorer:
    """Computes the metrics of docs/metrics.md. By default, `unit` is detected from the outputs."""

    def __init__(
        self,
        sentences: Sequence[Sentence],
        reference_data: ReferenceData | None = None,
        unit: str | None = None,
    ) -> None:
        self.sentences = sentences
        self.reference_data = reference_data = reference_data or ReferenceData()
        outputs = (sentence[-1].output for sentence in sentences)
        self.unit = detect_unit(outputs) if unit is None else parse_enum("unit", unit, Unit)
        self.tokenize = get_tokenizer(self.unit)
        sentence_indices = np.repeat(np.arange(len(sentences)), list(map(len, sentences)))
        self._is_finished = np.array([u.final for sentence in sentences for u in sentence])
        self.word_clock = timing.compute_word_clock(sentences, sentence_indices)
        self.seconds_clock = timing.compute_seconds_clock(sentences, sentence_indices)
        # A transcript or a segment file replaces the trace's sentences as the units of latency.
        self._has_external_segments = (
            reference_data.transcript is not None or reference_data.segments is not None
        )
        if self.seconds_clock is None and self._has_external_segments:
            option = "--segments" if reference_data.segments else "--transcript"
            raise InputError(f'{option} requires a trace whose updates have a "time".')
        self.alignment = align_segments(sentences, reference_data, self.unit)

    def get_masked_texts(self, mask: int) -> Iterator[list[str]]:
        return (
            [u.output if u.final else mask_suffix(u.output, mask, self.unit) for u in sentence]
            for sentence in self.sentences
        )

    def tokenize_displays(self, texts: Iterable[Sequence[str]]) -> Displays:
        """Convert `texts`, which holds per sentence the displayed text after each update."""
        return Displays.from_tokens(list(map(self.tokenize, sentence)) for sentence in texts)

    def get_masked_displays(self, mask: int) -> Displays:
        if self.unit is Unit.MOSES and mask:  # Masking words can change the preceding tokens.
            return self.tokenize_displays(self.get_masked_texts(mask))
        return self._raw_displays.apply_mask(mask, self._is_finished)

    @cached_property
    def _raw_displays(self) -> Displays:
        return self.tokenize_displays(self.get_masked_texts(0))

    @cached_property
    def _segment_lengths(self) -> IntArray:
        """The number of output tokens in each segment over which latency is measured."""
        lengths, data = self._raw_displays.final_lengths, self.reference_data
        if not self._has_external_segments:
            return lengths
        if self.alignment and self.alignment.level == "resegmented":
            tokens = [token for s in self.sentences for token in self.tokenize(s[-1].output)]
            lines = list(map(self.tokenize, self.alignment.outputs))
            lengths = np.array(resegment_by_edit_distance(tokens, lines))
        if len(lengths) != (segment_count := len(data.segments or data.transcript or ())):
            raise InputError(
                f"the transcript has {segment_count:,} sentences, but "
                f"{data.name if self.alignment else 'the trace'} has {len(lengths):,}. "
                "Pass a reference with one line per C line of the transcript."
            )
        return lengths

    def _regroup_by_segment(self, delays: Delays) -> Delays:
        if not self._has_external_segments:
            return delays
        # An unfinished last sentence may display fewer tokens than its output has.
        token_count = len(delays.token_delays)
        ends = np.cumsum(self._segment_lengths)[:-1].clip(max=token_count)
        return replace(delays, output_lengths=np.diff(ends, prepend=0, append=token_count))

    @cached_property
    def reference_lengths(self) -> IntArray | None:
        """The token count of each reference line, if latency is measured per reference line."""
        levels = ("sentence", "resegmented") if self._has_external_segments else ("sentence",)
        if self.alignment is None or self.alignment.level not in levels:
            return None
        return np.array([len(self.tokenize(line)) for line in self.alignment.references])

    @cached_property
    def _audio_spans(self) -> timing.AudioSpans | None:
        if self.reference_data.segments is not None:
            return timing.AudioSpans.from_segments(self.reference_data.segments)
        if self.word_clock is None and not self._has_external_segments:
            return timing.AudioSpans.from_sentences(self.sentences)
        return None

    @cached_property
    def _word_times(self) -> Sequence[Sequence[float]] | None:
        """Per source sentence, the time in seconds at which each word was spoken."""
        if self.reference_data.transcript is not None:
            return [sentence.word_end_times for sentence in self.reference_data.transcript]
        if self._audio_spans is None:
            return timing.infer_word_times(self.sentences)
        return self._audio_spans.interpolate_word_times(self._segment_lengths)

    @cached_property
    def word_times_by_document(self) -> dict[object, list[float]]:
        documents = [sentence[-1].document for sentence in self.sentences]
        if self.reference_data.segments is not None and len(set(documents)) > 1:
            documents = [segment.recording for segment in self.reference_data.segments]
        elif self._has_external_segments:
            documents = documents[:1] * len(self._word_times or ())
        word_times: dict[object, list[float]] = {}
        for document, times in zip(documents, self._word_times or (), strict=False):
            word_times.setdefault(document, []).extend(times)
        return word_times

    @cached_property
    def _computation_aware_clock(self) -> FloatArray | None:
        return timing.compute_completion_times(self.sentences, self.seconds_clock)

    def compute_word_delays(
        self, displays: Displays, by_first_appearance: bool = False
    ) -> Delays | None:
        """Return finalization or first-appearance delays in source words, if those are known."""
        measure = Delays.from_first_appearance if by_first_appearance else Delays.from_finalization
        if self.reference_data.transcript is not None and self.seconds_clock is not None:
            delays = self._regroup_by_segment(measure(displays, self.seconds_clock))
            return timing.convert_to_word_delays(delays, self.reference_data.transcript)
        if self.word_clock is None or self._has_external_segments:
            return None
        return measure(displays, self.word_clock)

    def _score_latency(
        self, delays: Delays, key_suffix: str = "", yaal_cutoffs: FloatArray | None = None
    ) -> Scores:
        lengths, reference_lengths = delays.output_lengths, self.reference_lengths
        longer = lengths if reference_lengths is None else np.maximum(lengths, reference_lengths)
        latencies = {
            f"al{key_suffix}": delays.compute_al(lengths),
            f"laal{key_suffix}": delays.compute_al(longer),
            f"dal{key_suffix}": delays.compute_dal(),
            "ap": delays.compute_ap(lengths),
            f"yaal{key_suffix}": delays.compute_yaal(longer, yaal_cutoffs),
        }
        if reference_lengths is not None:
            latencies[f"al_reference{key_suffix}"] = delays.compute_al(reference_lengths)
            latencies["ap_reference"] = delays.compute_ap(reference_lengths)
        return {name: Ratio.from_values(values) for name, values in latencies.items()}

    def _score_latency_in_seconds(self, displays: Displays) -> Scores:
        scores: Scores = {}
        for name, clock in (
            ("lag_seconds", self.seconds_clock),
            ("lag_seconds_computed", self._computation_aware_clock),
        ):
            if clock is None or self._word_times is None:
                continue
            delays = self._regroup_by_segment(Delays.from_finalization(displays, clock))
            token_lags = Ratio.from_values(timing.compute_token_lags(delays, self._word_times))
            sentence_sums = (
                np.bincount(delays.sentence_indices, column, len(delays.output_lengths))
                for column in token_lags
            )
            scores[name] = Ratio(*(sums.astype(float) for sums in sentence_sums))
            if (spans := self._audio_spans) is not None and clock is self.seconds_clock:
                scores |= self._score_latency(
                    spans.to_relative_delays(delays), "_seconds", spans.remaining_seconds
                )
        return scores

    def score_displays(self, displays: Displays) -> Scores:
        """Return the erasure metrics, and every latency metric for which the trace has data."""
        erased, lengths = count_erased_tokens(displays), displays.final_lengths.astype(float)
        scores = {
            "ne": Ratio(erased, lengths),
            "ne_without_growth": Ratio(erased - count_grown_tokens(displays), lengths),
            "ne_sentence_mean": Ratio.from_values(erased / np.where(lengths > 0, lengths, np.nan)),
        }
        first_delays = self.compute_word_delays(displays, by_first_appearance=True)
        if first_delays and (delays := self.compute_word_delays(displays)):
            scores |= self._score_latency(delays)
            scores["al_first"] = Ratio.from_values(first_delays.compute_al(delays.output_lengths))
        return scores | self._score_latency_in_seconds(displays)

    def _score_quality(self, documents: Sequence[str] | None = None) -> dict[str, CorpusScore]:
        if self.alignment is None:
            return {}
        indices = range(1 + len(self.reference_data.extra_references))
        outputs, *references = (
            join_by_label(lines, documents) if documents else lines
            for lines in (self.alignment.outputs, *map(self.alignment.get_reference, indices))
        )
        scorer = QualityScorer(*references, tokenize=self.reference_data.tokenize)
        return scorer.compute_scores(outputs)

    @cached_property
    def quality_scores(self) -> dict[str, CorpusScore]:
        return self._score_quality()

    @cached_property
    def quality_summary(self) -> dict[str, Any]:
        """The BLEU and chrF keys of `evaluate --json`. They do not depend on the mask."""
        if self.alignment is None:
            return {}
        summary: dict[str, Any] = {}
        for name, score in self.quality_scores.items():
            summary |= {
                name: score.value,
                f"{name}_interval": compute_confidence_interval(score.bootstrap_samples),
                f"{name}_signature": score.signature,
            }
        if (documents := self.reference_data.documents) is not None:
            if len(documents) != len(self.alignment.rows):
                raise InputError(
                    f"there are {len(documents):,} document names, but {self.reference_data.name} "
                    f"has {len(self.alignment.rows):,} lines."
                )
            summary |= {
                f"document_{name}": score.value
                for name, score in self._score_quality(documents).items()
            }
        return summary | {"segmentation": self.alignment.level}
