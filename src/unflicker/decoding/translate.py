"""Text translation with any engine. A text may be empty or contain several sentences."""

import math
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from unflicker.common.iterables import to_text_iterable
from unflicker.decoding.omissions import count_prefix_tokens, find_omission, is_hallucination
from unflicker.decoding.options import DecodingOptions
from unflicker.decoding.protocol import Request, Result, Translator
from unflicker.models.source_normalizer import has_words
from unflicker.models.vocabulary import Tokens, Vocabulary
from unflicker.text.numbers import convert_numbers_to_digits

# An engine bounds its read-ahead in requests, which does not bound the jobs that have none, such as
# blank lines. This limit is far above Marian's read-ahead, because each search starts a process.
MAX_PENDING_JOBS = 1 << 16
_MAX_OMISSION_BATCH_SIZE = 4096  # Translations that wait behind one with an omission.


class TranslatedSegment(NamedTuple):
    source: Tokens
    result: Result
    is_truncated: bool = False


class Translation(NamedTuple):
    text: str
    # Empty for a source without words. A source that was split has several.
    segments: Sequence[TranslatedSegment]
    source: str = ""
    capped: bool = False  # The output reached the maximum length and may be truncated.

    def _get_feature(self, name: str) -> list[float]:
        hypotheses = (segment.result.hypotheses[0] for segment in self.segments)
        return [value for hypothesis in hypotheses for value in hypothesis.get_feature(name)]

    @property
    def log_probs(self) -> list[float]:
        return self._get_feature("log_prob")

    @property
    def entropies(self) -> list[float]:
        return self._get_feature("entropy")

    def get_n_best(self, vocabulary: Vocabulary) -> list[tuple[str, float]]:
        """Return (text, score) pairs, best first. Segments are joined rank by rank."""
        ranks = zip(*(segment.result.hypotheses for segment in self.segments), strict=False)
        return [
            (
                vocabulary.decode_segments(self.source, (hypothesis.tokens for hypothesis in rank)),
                sum(hypothesis.score for hypothesis in rank) / len(rank),
            )
            for rank in ranks
        ] or [(self.text, 0.0)]


class TranslationJob(NamedTuple):
    """A source text with a request or a cached translation for each of its segments."""

    text: str
    segments: Sequence[TranslatedSegment | Request]

    @property
    def requests(self) -> list[Request]:
        return [part for part in self.segments if isinstance(part, Request)]


def compute_max_output_length(
    vocabulary: Vocabulary, source: Tokens, options: DecodingOptions
) -> int:
    """Return the limit in tokens. The source end token and the target tag count toward it."""
    return math.ceil(options.max_length_factor * (len(source) + 1)) - len(vocabulary.target_tag)


def compute_search_length_limit(
    vocabulary: Vocabulary, request: Request, options: DecodingOptions
) -> int:
    """Return the maximum output length, raised to leave room after the forced prefix."""
    limit = max(1, compute_max_output_length(vocabulary, request.source, options))
    limit = max(limit, request.forced_prefix_length + min(limit, len(request.source) + 1))
    return min(limit, request.max_output_length or limit)


def _join_segments(
    vocabulary: Vocabulary, source: str, segments: Sequence[TranslatedSegment]
) -> Translation:
    outputs = [segment.result.hypotheses[0].tokens for segment in segments]
    is_truncated = any(segment.is_truncated for segment in segments)
    return Translation(vocabulary.decode_segments(source, outputs), segments, source, is_truncated)


def run_translation_jobs(
    translator: Translator, jobs: Iterable[TranslationJob], options: DecodingOptions
) -> Iterator[Translation]:
    """Yield one translation per job, in order, with at most MAX_PENDING_JOBS jobs read ahead."""
    vocabulary, remaining_jobs = translator.vocabulary, iter(jobs)
    # The engine may fill this queue from another thread, so `itertools.tee` cannot replace it.
    pending_jobs: deque[TranslationJob] = deque()

    def generate_requests(first_job: TranslationJob) -> Iterator[Request]:
        yield from first_job.requests
        while len(pending_jobs) < MAX_PENDING_JOBS and (job := next(remaining_jobs, None)):
            pending_jobs.append(job)
            yield from job.requests

    def create_segment(source: Tokens, result: Result) -> TranslatedSegment:
        max_length = compute_max_output_length(vocabulary, source, options)
        return TranslatedSegment(source, result, len(result.hypotheses[0].tokens) >= max_length)

    def finish_oldest_job(results: Iterator[Result]) -> Translation:
        job = pending_jobs.popleft()
        segments = [
            create_segment(part.source, next(results)) if isinstance(part, Request) else part
            for part in job.segments
        ]
        return _join_segments(vocabulary, job.text, segments)

    # A search starts at the first request, and reads all remaining jobs unless it hits the limit.
    for job in remaining_jobs:
        pending_jobs.append(job)
        results = translator.search(generate_requests(job), options) if job.requests else iter(())
        for result in results:
            while not pending_jobs[0].requests:
                yield finish_oldest_job(results)
            yield finish_oldest_job(chain([result], results))
        while pending_jobs:
            yield finish_oldest_job(results)


def _split_at_omission(
    vocabulary: Vocabulary, segment: TranslatedSegment, append_only: bool
) -> list[TranslatedSegment | Request]:
    """Return `segment` without the source span that it omits, and a request for that span."""
    source, best = segment.source, segment.result.hypotheses[0]
    span = None if segment.is_truncated else find_omission(vocabulary, source, best)
    if span is None or best.attention is None:
        return [segment]
    best = best._replace(attention=np.delete(best.attention, span, axis=1))
    remainder = TranslatedSegment(source[: span.start] + source[span.stop :], Result([best]))
    prefix = source[: count_prefix_tokens(vocabulary, source)]
    request = Request(prefix + source[span], needs_attention=True)
    is_leading = span.start == len(prefix)
    return [request, remainder] if is_leading and not append_only else [remainder, request]


def build_omission_job(
    vocabulary: Vocabulary, translation: Translation, append_only: bool = False
) -> TranslationJob | None:
    """Return a job that adds what `translation` omits, or None if it is complete.

    The job's translation may have further omissions, each shorter than the segment that it is in.
    With `append_only`, it starts with the tokens of `translation`.
    """
    parts = [
        part
        for segment in translation.segments
        for part in _split_at_omission(vocabulary, segment, append_only)
    ]
    is_complete = len(parts) == len(translation.segments)
    return None if is_complete else TranslationJob(translation.source, parts)


def run_omission_jobs(
    translator: Translator, jobs: Collection[TranslationJob], options: DecodingOptions
) -> Iterator[Translation]:
    """Run the `jobs` of `build_omission_job`, and discard each span that was translated badly."""
    for job, translation in zip(jobs, run_translation_jobs(translator, jobs, options), strict=True):
        segments = [
            segment
            for part, segment in zip(job.segments, translation.segments, strict=True)
            if not isinstance(part, Request)
            or not (segment.is_truncated or is_hallucination(segment.result.hypotheses[0]))
        ]
        yield _join_segments(translator.vocabulary, job.text, segments)


def _complete_translations(
    translator: Translator,
    batch: Sequence[Translation | TranslationJob],
    options: DecodingOptions,
) -> Iterator[Translation]:
    """Yield `batch`, with each omission job replaced by its complete translation."""
    jobs = [item for item in batch if isinstance(item, TranslationJob)]
    results = [
        build_omission_job(translator.vocabulary, translation) or translation
        for translation in run_omission_jobs(translator, jobs, options)
    ]
    completed = _complete_translations(translator, results, options)
    for item in batch:
        yield next(completed) if isinstance(item, TranslationJob) else item


def _run_guarded_jobs(
    translator: Translator, jobs: Iterable[TranslationJob], options: DecodingOptions
) -> Iterator[Translation]:
    """Extend `run_translation_jobs` to translate the omissions of each batch together."""
    read_count = 0

    def count_jobs() -> Iterator[TranslationJob]:
        nonlocal read_count
        for job in jobs:
            read_count += 1
            yield job

    batch: list[Translation | TranslationJob] = []
    for count, translation in enumerate(run_translation_jobs(translator, count_jobs(), options), 1):
        job = build_omission_job(translator.vocabulary, translation)
        if not (job or batch):
            yield translation
            continue
        batch.append(job or translation)
        # If `count` equals `read_count`, the next translation has to wait for more input.
        if count == read_count or len(batch) == _MAX_OMISSION_BATCH_SIZE:
            yield from _complete_translations(translator, batch, options)
            batch = []


def translate_texts(
    translator: Translator,
    texts: str | Iterable[str],
    options: DecodingOptions,
    needs_features: bool = False,
    by_sentence: bool = True,
    *,
    needs_attention: bool = False,
    guards: bool = False,
) -> Iterator[Translation]:
    """Yield one translation per text, in order.

    Models are trained on single sentences, so `by_sentence` translates each sentence separately,
    and copies a text without words to the output. `guards` writes compound numbers in digits first,
    and adds a segment for each span that the model omits. Without it, the output is the model's.
    """
    vocabulary = translator.vocabulary
    # Each hypothesis of an n-best list omits other words, so no one segment completes them all.
    adds_omissions = guards and options.n_best == 1
    needs_attention = needs_attention or adds_omissions

    def build_job(text: str) -> TranslationJob:
        if by_sentence and not has_words(text):
            return TranslationJob(text, [])
        source = convert_numbers_to_digits(text, vocabulary.normalizer.language) if guards else text
        requests = [
            Request(tokens, needs_features=needs_features, needs_attention=needs_attention)
            for tokens in vocabulary.encode_segments(source, by_sentence)
        ]
        return TranslationJob(text, requests)

    run_jobs = _run_guarded_jobs if adds_omissions else run_translation_jobs
    for translation in run_jobs(translator, map(build_job, to_text_iterable(texts)), options):
        is_copied = not translation.segments and not has_words(translation.source)
        yield translation._replace(text=translation.source) if is_copied else translation
