"""A worker, which claims and translates shards until none remains."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from filelock import BaseFileLock

from unflicker.api.engine_selection import EngineConfig
from unflicker.api.loading import load
from unflicker.common.devices import is_out_of_memory
from unflicker.common.errors import InputError, UnflickerError
from unflicker.decoding.protocol import Request, Result, Translator
from unflicker.models.vocabulary import Tokens, Vocabulary
from unflicker.pipelines.distillation.settings import DistillSettings
from unflicker.pipelines.distillation.shards import Shards

_MAX_ATTEMPTS = 3
_LINES_PER_PROGRESS_REPORT = 1000


class _EncodedShard(NamedTuple):
    lines: Sequence[str]  # With interpolation, a tab and the reference follow each source.
    segments: list[list[Tokens]]
    segment_count: int


def _encode_shard(vocabulary: Vocabulary, lines: Sequence[str]) -> _EncodedShard:
    # Lines are not split into sentences: a student is trained on the output for whole lines.
    segments = vocabulary.encode_batch([line.partition("\t")[0] for line in lines])
    return _EncodedShard(lines, segments, sum(map(len, segments)))


def _decode_shard(
    vocabulary: Vocabulary, shard: _EncodedShard, results: Sequence[Result], rank: int = 0
) -> list[str]:
    """Return the translation of each line from its hypotheses of `rank`, or else its last ones."""
    outputs = [result.hypotheses[: rank + 1][-1].tokens for result in results]
    texts = iter(vocabulary.target.decode_batch(outputs))
    return [
        vocabulary.join_segments(line.partition("\t")[0], islice(texts, len(segments)))
        for line, segments in zip(shard.lines, shard.segments, strict=True)
    ]


def _select_translations(
    vocabulary: Vocabulary,
    shard: _EncodedShard,
    results: Sequence[Result],
    settings: DistillSettings,
) -> list[str]:
    if not settings.interpolate:
        return _decode_shard(vocabulary, shard, results)
    from unflicker.metrics.quality import create_sentence_scorer

    compute_similarity = create_sentence_scorer(settings.interpolate)
    ranks = [_decode_shard(vocabulary, shard, results, rank) for rank in range(settings.beam)]
    references = (line.partition("\t")[2] for line in shard.lines)
    return [
        max(candidates, key=lambda candidate: compute_similarity(candidate, reference))
        for reference, *candidates in zip(references, *ranks, strict=True)
    ]


def translate_shards(
    translator: Translator, shards: Iterable[Sequence[str]], settings: DistillSettings
) -> Iterator[list[str] | int]:
    """Yield the translations of each shard, and in between the progress within the current one.

    All shards form one search, so one Marian process serves them all. The engine reads `shards`
    ahead, possibly in another thread.
    """
    vocabulary = translator.vocabulary
    pending: deque[_EncodedShard] = deque()

    def generate_requests() -> Iterator[Request]:
        for lines in shards:
            pending.append(shard := _encode_shard(vocabulary, lines))
            yield from map(Request, chain.from_iterable(shard.segments))

    def finish_shards() -> Iterator[list[str]]:
        while pending and len(results) >= pending[0].segment_count:
            shard = pending.popleft()
            yield _select_translations(vocabulary, shard, results[: shard.segment_count], settings)
            del results[: shard.segment_count]

    results: list[Result] = []
    for result in translator.search(generate_requests(), settings.decoding_options):
        results.append(result)
        if len(results) >= pending[0].segment_count:
            yield from finish_shards()
        elif len(results) % _LINES_PER_PROGRESS_REPORT == 0:
            yield len(results)
    yield from finish_shards()  # A shard whose only line is empty has no result.


@dataclass
class Worker:
    shards: Shards
    model: Path
    engine: EngineConfig
    settings: DistillSettings
    worker_count: int  # The number of workers that share `shards`, in all jobs.

    @cached_property
    def _translator(self) -> Translator:
        return load(self.model, **vars(self.engine)).translator

    def translate_missing_shards(self) -> Iterator[int]:
        """Yield the number of lines translated since the previous value."""
        while True:  # Another worker may have released a shard since it was skipped.
            claimed: deque[tuple[int, BaseFileLock]] = deque()
            indices = self._claim_shards(claimed)
            if (first_index := next(indices, None)) is None:
                return
            try:
                yield from self._translate_claimed_shards(chain([first_index], indices), claimed)
            except InputError:
                raise
            except UnflickerError as error:
                if not claimed:
                    raise
                # The engine reads ahead, so any of these shards may have caused the error.
                self._reduce_batch_if_out_of_memory(error)
                for index, lock in list(claimed):
                    yield from self._retry_shard(index, lock)

    def _claim_shards(self, claimed: deque[tuple[int, BaseFileLock]]) -> Iterator[int]:
        """Claim lazily, so that each shard goes to the first worker that needs one."""
        missing = self.shards.list_missing()
        for position, index in enumerate(missing):
            # Reading ahead must not take the last shards from workers that would be idle.
            if claimed and len(missing) - position < self.worker_count:
                return
            if lock := self.shards.try_claim(index):
                claimed.append((index, lock))
                yield index

    def _translate_claimed_shards(
        self, indices: Iterable[int], claimed: deque[tuple[int, BaseFileLock]]
    ) -> Iterator[int]:
        shard_lines, reported_count = map(self.shards.read_source_lines, indices), 0
        for output in translate_shards(self._translator, shard_lines, self.settings):
            if isinstance(output, int):
                yield output - reported_count
                reported_count = output
                continue
            index, lock = claimed[0]
            self.shards.write_translations(index, output)
            claimed.popleft()
            lock.release()
            yield len(output) - reported_count
            reported_count = 0

    def _reduce_batch_if_out_of_memory(self, error: UnflickerError) -> None:
        if is_out_of_memory(error) and (batching := self.engine.batching):
            self.engine = replace(
                self.engine, batching=replace(batching, max_tokens=max(1, batching.max_tokens // 4))
            )
            vars(self).pop("_translator", None)

    def _retry_shard(self, index: int, lock: BaseFileLock) -> Iterator[int]:
        for attempt in range(2, _MAX_ATTEMPTS + 1):
            try:
                yield from self._translate_claimed_shards([index], deque([(index, lock)]))
                return
            except UnflickerError as error:
                if attempt == _MAX_ATTEMPTS:
                    path = self.shards.get_source_path(index)
                    raise UnflickerError(f"shard {path} failed {attempt} times. {error}") from None
                self._reduce_batch_if_out_of_memory(error)
