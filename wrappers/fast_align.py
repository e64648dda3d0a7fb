"""Word alignment with fast_align (Dyer et al., 2013), in sil-thot's implementation."""

import re
from collections.abc import Iterable, Iterator, Sequence

from unflicker.common import extras
from unflicker.common.iterables import batched
from unflicker.formats.corpus.parallel import Pair
from unflicker.text.tokenization import detect_pair_units, split_source_units

_EM_ITERATION_COUNT = 5
_BATCH_SIZE = 4096
_EDGE_PUNCTUATION_PATTERN = re.compile(r"^\W+|\W+$")
_MAX_SENTENCE_WORDS = 200  # Longer pairs cost quadratic time and stay unaligned.


def _can_align(source: list[str], target: list[str]) -> bool:
    return 0 < len(source) <= _MAX_SENTENCE_WORDS and 0 < len(target) <= _MAX_SENTENCE_WORDS


class Aligner:
    """Aligns the `units` of a corpus, which are words or characters on each side."""

    def __init__(self, training_pairs: Sequence[Pair]) -> None:
        extras.TRAIN.require()
        from thot.alignment import FastAlignModel

        self.units = detect_pair_units(training_pairs)
        self._model = FastAlignModel()
        self._model.variational_bayes = True
        for source, target in map(self._tokenize, training_pairs):
            if _can_align(source, target):
                self._model.add_sentence_pair(source, target)
        self._model.start_training()
        for _ in range(_EM_ITERATION_COUNT):
            self._model.train()
        self._model.end_training()

    def _tokenize(self, pair: Pair) -> list[list[str]]:
        """Return one normalized word for each unit of either side."""
        return [
            [_EDGE_PUNCTUATION_PATTERN.sub("", word).lower() or word for word in words]
            for words in map(split_source_units, pair, self.units)
        ]

    def align(self, pairs: Iterable[Pair]) -> Iterator[list[int | None]]:
        """Yield for each pair the source index of each target word, or None if it is unaligned."""
        for batch in batched(pairs, _BATCH_SIZE):
            tokenized = list(map(self._tokenize, batch))
            alignable = [pair for pair in tokenized if _can_align(*pair)]
            alignments = iter(
                self._model.get_best_alignments(
                    [source for source, _ in alignable], [target for _, target in alignable]
                )
            )
            for source, target in tokenized:
                links = (
                    next(alignments)[1].to_list()
                    if _can_align(source, target)
                    else [0] * len(target)
                )
                yield [link - 1 if link else None for link in links]
