"""Drops the pairs that a model should not be trained on, and counts them by reason."""

import json
import signal
import sqlite3
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice, repeat
from pathlib import Path
from typing import Any

from unflicker.common.iterables import batched, sample_reservoir
from unflicker.formats.corpus.parallel import Corpus, Pair
from unflicker.pipelines.corpus.filters import PairFilter
from unflicker.pipelines.corpus.held_out import HeldOutIndex, read_pairs_with_documents
from unflicker.text.tokenization import is_sentence_terminal

_MAX_EXAMPLES_PER_REASON = 3
_MAX_EXAMPLE_CHARACTERS = 200
_SAMPLE_PAIRS = 1000
_BATCH_PAIRS = 2000
# A smaller corpus takes less time to filter than worker processes take to start.
_MIN_PAIRS_FOR_WORKERS = 100_000
# With more workers, the single process that reads and writes is the bottleneck.
_MAX_WORKERS = 4
# Idle workers exit, so that a killed run leaves no orphan process.
_WORKER_IDLE_TIMEOUT_SECONDS = 30
# Short sentences such as "Thank you." are frequent in speech, so some duplicates are kept.
_MAX_SHORT_SENTENCE_BYTES = 20
_MAX_SHORT_SENTENCE_COPIES = 20

# The pairs of a batch, followed by the result of `PairFilter.filter_pairs`.
_FilteredBatch = tuple[list[Pair], dict[int, Pair], dict[int, str]]


class _DuplicateDetector:
    """Counts the hashes of pairs in a temporary database, so that memory use is bounded."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA cache_size = -65536;"  # The cache is 64 MB.
            "CREATE TABLE seen (hash INTEGER PRIMARY KEY, copies INTEGER)"
        )

    def mark_duplicates(self, pairs: list[Pair]) -> Iterator[bool]:
        """Add `pairs`, and yield for each whether it exceeds its allowed number of copies."""
        hashes = list(map(hash, pairs))
        parameters = [json.dumps(hashes)]
        query = "SELECT * FROM seen WHERE hash IN (SELECT value FROM json_each(?))"
        counts = dict(self._database.execute(query, parameters))
        self._database.execute(
            "INSERT INTO seen SELECT value, 1 FROM json_each(?) WHERE true "
            "ON CONFLICT (hash) DO UPDATE SET copies = copies + 1",
            parameters,
        )
        for key, (source, _) in zip(hashes, pairs, strict=True):
            counts[key] = count = counts.get(key, 0) + 1
            yield count > _MAX_SHORT_SENTENCE_COPIES or (
                count > 1 and not _is_short_sentence(source)
            )

    def close(self) -> None:
        self._database.close()


def _is_short_sentence(text: str) -> bool:
    return len(text.encode()) <= _MAX_SHORT_SENTENCE_BYTES and (
        text.endswith(")") or is_sentence_terminal(text[-1:])
    )


def _filter_batches(
    pairs: Iterable[Pair], pair_filter: PairFilter, worker_count: int
) -> Iterator[_FilteredBatch]:
    """Yield the batches of `pairs` in order, reading ahead two batches per worker."""
    batches = batched(pairs, _BATCH_PAIRS)
    if worker_count == 1:
        yield from ((batch, *pair_filter.filter_pairs(batch)) for batch in batches)
        return
    # Unlike multiprocessing, loky neither forks a threaded process nor reruns the user's script.
    from loky import ProcessPoolExecutor

    with ProcessPoolExecutor(
        worker_count,
        timeout=_WORKER_IDLE_TIMEOUT_SECONDS,
        initializer=signal.signal,
        initargs=(signal.SIGINT, signal.SIG_IGN),
        env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    ) as pool:
        submissions = ((batch, pool.submit(pair_filter.filter_pairs, batch)) for batch in batches)
        pending = deque(islice(submissions, 2 * worker_count))
        while pending:
            batch, future = pending.popleft()
            pending.extend(islice(submissions, 1))
            repaired_pairs, drop_reasons = future.result()
            yield batch, repaired_pairs, drop_reasons


class Cleaner:
    """Drops empty and held-out pairs. With `use_filters`, also repairs text and drops noise."""

    def __init__(self, held_out: HeldOutIndex, use_filters: bool = True, threads: int = 1) -> None:
        self._held_out = held_out
        self._use_filters = use_filters
        self._worker_count = min(threads, _MAX_WORKERS)
        self._examples: dict[str, list[list[str]]] = defaultdict(list)
        self.drop_counts: Counter[str] = Counter()
        self.repaired_count = 0

    @property
    def metrics(self) -> dict[str, Any]:
        return {
            "dropped": self.drop_counts,
            "dropped_examples": dict(self._examples),
            "repaired": self.repaired_count,
        }

    def clean_corpora(self, corpora: Sequence[tuple[Corpus, Path | None]]) -> Iterator[Pair]:
        """Yield the usable pairs of `corpora`, each with an optional file of document names.

        With that file, a document that overlaps held-out data is dropped entirely.
        """
        with closing(_DuplicateDetector()) as detector:
            for corpus, documents_path in corpora:
                pairs = self._remove_held_out(corpus, documents_path)
                if not self._use_filters:
                    yield from pairs
                    continue
                # The sample spans the whole corpus, whose start may be unrepresentative.
                sample = dict(
                    sample_reservoir(enumerate(corpus.read_pairs()), _SAMPLE_PAIRS, seed=1)
                )
                pair_filter = PairFilter.from_sample(list(sample.values()), corpus.has_target)
                is_large = max(sample, default=0) >= _MIN_PAIRS_FOR_WORKERS
                for batch in _filter_batches(
                    pairs, pair_filter, self._worker_count if is_large else 1
                ):
                    yield from self._remove_noise(batch, detector)

    def _record_drop(self, pair: Pair, reason: str) -> None:
        self.drop_counts[reason] += 1
        if len(examples := self._examples[reason]) < _MAX_EXAMPLES_PER_REASON:
            example = [text[:_MAX_EXAMPLE_CHARACTERS] for text in pair]
            if example not in examples:
                examples.append(example)

    def _remove_held_out(self, corpus: Corpus, documents_path: Path | None) -> Iterator[Pair]:
        contaminated = self._held_out.find_contaminated_documents(corpus, documents_path)
        for pair, document_name in (
            read_pairs_with_documents(corpus, documents_path)
            if documents_path
            else zip(corpus.read_pairs(), repeat(""))
        ):
            if not all(pair):
                self._record_drop(pair, "empty side")
            elif reason := self._held_out.get_drop_reason(*pair):
                self._record_drop(pair, reason)
            elif document_name in contaminated:
                self._record_drop(pair, "its document overlaps held-out data")
            else:
                yield pair

    def _remove_noise(self, batch: _FilteredBatch, detector: _DuplicateDetector) -> Iterator[Pair]:
        pairs, repaired_pairs, drop_reasons = batch
        for index, pair in repaired_pairs.items():
            pairs[index] = pair
            # A repaired pair can match a held-out sentence that the original did not.
            if reason := self._held_out.get_drop_reason(*pair):
                drop_reasons[index] = reason
        for index, is_duplicate in enumerate(detector.mark_duplicates(pairs)):
            if index in drop_reasons or is_duplicate:
                self._record_drop(pairs[index], drop_reasons.get(index, "repeat"))
            else:
                self.repaired_count += index in repaired_pairs
                yield pairs[index]


def describe_drop_counts(drop_counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in drop_counts.most_common()) or "none"
