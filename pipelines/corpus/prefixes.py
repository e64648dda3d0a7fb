"""Generates prefix pairs, which train a model to translate incomplete sentences."""

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, tee

from unflicker.formats.corpus.parallel import Pair
from unflicker.text.tokenization import Unit, count_units, detect_pair_units, take_prefix
from unflicker.wrappers.fast_align import Aligner

_UNIT_SAMPLE_PAIRS = 1000


def count_supported_target_words(links: Sequence[int | None], source_length: int) -> int:
    """Return the length of the longest target prefix that the source prefix supports.

    `links` has the aligned source index of each target word. The target prefix has only links
    below `source_length`, and ends with an aligned word.
    """
    word_count = 0
    for target_index, source_index in enumerate(links):
        if source_index is not None:
            if source_index >= source_length:
                break
            word_count = target_index + 1
    return word_count


def _take_fraction(text: str, fraction: float, unit: Unit) -> str:
    return take_prefix(text, round(fraction * count_units(text, unit)) or 1, unit)


def _truncate_pair(
    pair: Pair, fraction: float, links: Sequence[int | None] | None, units: Sequence[Unit]
) -> Pair | None:
    source = _take_fraction(pair[0], fraction, units[0])
    if links is None:
        return source, _take_fraction(pair[1], fraction, units[1])
    if source == pair[0]:
        return pair
    word_count = count_supported_target_words(links, count_units(source, units[0]))
    return (source, take_prefix(pair[1], word_count, units[1])) if word_count else None


def generate_prefix_pairs(
    pairs: Iterable[Pair], probability: float, seed: int, aligner: Aligner | None = None
) -> Iterator[tuple[Pair, Pair | None]]:
    """Yield each pair with a prefix pair, which is None with 1 - `probability`.

    The source is truncated to a random fraction. The target is truncated to the same fraction, or
    with `aligner` before its first word that is aligned to a removed source word. If no target word
    remains, the prefix pair is None.
    """
    rng = random.Random(seed)
    sample = list(islice(pairs := iter(pairs), _UNIT_SAMPLE_PAIRS))
    units = aligner.units if aligner else detect_pair_units(sample)
    pairs = chain(sample, pairs)
    if aligner:
        pairs, pairs_to_align = tee(pairs)
        alignments = aligner.align(pairs_to_align)
    for pair in pairs:
        fraction, links = rng.random(), next(alignments) if aligner else None
        is_selected = rng.random() < probability
        yield pair, _truncate_pair(pair, fraction, links, units) if is_selected else None
