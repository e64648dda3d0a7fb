"""Run captioners over a test set or an ASR log, without real-time delays."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import Any

from unflicker.common.iterables import batched, to_text_iterable
from unflicker.common.progress import Progress
from unflicker.decoding.options import Precision
from unflicker.decoding.protocol import Translator
from unflicker.formats.asr.event import AsrEvent
from unflicker.formats.text_io import normalize_text
from unflicker.formats.traces.trace import Sentence
from unflicker.streaming.captioner import Captioner
from unflicker.streaming.hypothesis_buffer import SourceSegment
from unflicker.streaming.policies.config import Policy
from unflicker.streaming.segmenters import create_segmenter, segment_log
from unflicker.streaming.sentence_decoder import SentenceCaptioner, caption_sentences
from unflicker.text.tokenization import Unit, count_units, detect_unit, take_prefix

# A sentence that is fed word by word, or its successive states in an ASR log.
SimulationSource = str | Sequence[SourceSegment]

# A biased update depends on the previous one, so a batch holds one update of many sentences.
_BATCH_SENTENCES = 1024


def generate_prefixes(sentence: str, unit: Unit | None = None) -> list[SourceSegment]:
    """Return the prefixes of `sentence` in `unit`, which is by default detected from it."""
    text = normalize_text(sentence)
    unit = unit or detect_unit([text])
    prefixes = (take_prefix(text, count, unit) for count in range(1, count_units(text, unit)))
    return [*(SourceSegment(p, unit=unit) for p in prefixes), SourceSegment(text, True, unit=unit)]


def detect_corpus_unit(sources: Iterable[SimulationSource]) -> Unit:
    return detect_unit(s for s in islice(sources, _BATCH_SENTENCES) if isinstance(s, str))


def get_source_states(source: SimulationSource, unit: Unit) -> Sequence[SourceSegment]:
    return generate_prefixes(source, unit) if isinstance(source, str) else source


def _count_updates(sources: Iterable[SimulationSource], unit: Unit) -> int:
    return sum(count_units(s, unit) or 1 if isinstance(s, str) else len(s) for s in sources)


def simulate_sentences(
    translator: Translator,
    sources: str | Iterable[SimulationSource],
    policy: Policy,
    keep_scores: bool = False,
    progress: Progress | None = None,
    on_update: Callable[[SentenceCaptioner], None] = lambda captioner: None,
) -> Iterator[Sentence]:
    """Yield the updates of each sentence. Call `on_update` with its captioner after each update."""
    sources, progress, update_count = to_text_iterable(sources), progress or Progress(), 0
    unit = total = None
    for source_batch in batched(enumerate(sources), _BATCH_SENTENCES):
        if unit is None:
            unit = detect_corpus_unit(source for _, source in source_batch)
            total = _count_updates(sources, unit) if isinstance(sources, Sequence) else None
        batch = [(i, get_source_states(source, unit)) for i, source in source_batch]
        sentences: dict[int, Sentence] = {sentence_id: [] for sentence_id, _ in batch}
        active = [(SentenceCaptioner(translator, policy, i, keep_scores), s) for i, s in batch]
        for step in range(max(len(states) for _, states in batch)):
            active = [(captioner, states) for captioner, states in active if step < len(states)]
            jobs = [(captioner, states[step]) for captioner, states in active]
            for (captioner, _), update in zip(jobs, caption_sentences(jobs), strict=True):
                sentences[update.id].append(update)
                on_update(captioner)
            progress.update(update_count := update_count + len(jobs), total, unit="updates")
        yield from sentences.values()


def simulate_log(
    translator: Translator,
    log: Sequence[AsrEvent],
    policy: Policy,
    language: str | None = None,
    keep_scores: bool = False,
    progress: Progress | None = None,
) -> Iterator[Sentence]:
    """Yield the updates of each sentence that a live captioner would produce from `log`."""
    if not policy.append_only:  # Segmentation is independent of the captions, which allows batches.
        sources = segment_log(log, create_segmenter(policy, language))
        return simulate_sentences(translator, sources, policy, keep_scores, progress)
    captioner = Captioner(translator, policy, language, keep_scores)
    updates = captioner.caption_log(
        (progress or Progress()).track_items(log, len(log), update_interval=10)
    )
    return (list(sentence) for _, sentence in groupby(updates, lambda update: update.id))


def build_trace_header(model_name: str, precision: Precision, policy: Policy) -> dict[str, Any]:
    return {"model": model_name, "precision": precision.value, **policy.to_summary()}
