"""Describes how a run reads each corpus, and rejects corpora of different directions."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

from unflicker.common.errors import InputError
from unflicker.formats.corpus.parallel import Corpus, Pair
from unflicker.formats.corpus.reader import open_corpus_reader
from unflicker.text.language_id import are_swapped, detect_main_language, mark_foreign_texts
from unflicker.text.language_tags import parse_language

_SAMPLE_PAIRS = 200
# Fewer pairs suffice to detect swapped sides, but not to identify their languages.
_MIN_PAIRS_FOR_LANGUAGE_ID = 20
_MIN_WRONG_LANGUAGE_FRACTION = 0.9
_MAX_DISPLAYED_CHARACTERS = 100

_LanguagePair = tuple[str, str]


def _get_codes(labels: _LanguagePair) -> _LanguagePair:
    return parse_language(labels[0]).code, parse_language(labels[1]).code


def _format_for_terminal(text: str) -> str:
    """Truncate `text`, and replace its control characters."""
    if len(text) > _MAX_DISPLAYED_CHARACTERS:
        text = f"{text[:_MAX_DISPLAYED_CHARACTERS]}..."
    return "".join(character if character.isprintable() else "?" for character in text)


@dataclass(frozen=True)
class _CorpusSample:
    """The first pairs of a corpus, and its metadata."""

    file_description: str
    declared_languages: _LanguagePair | None  # From the file's header or markup.
    pairs: list[Pair]
    has_target: bool

    @classmethod
    def from_corpus(cls, corpus: Corpus) -> "_CorpusSample":
        paths = [corpus.source] if corpus.is_single_file else list(corpus)
        readers = [open_corpus_reader(path, corpus.read_options) for path in paths]
        description = " and ".join(
            f"{path} ({_format_for_terminal(reader.description)})"
            for path, reader in zip(paths, readers, strict=True)
        )
        pairs = list(islice(filter(all, corpus.read_pairs()), _SAMPLE_PAIRS))
        is_bilingual_file = corpus.is_single_file and readers[0].has_both_sides
        return cls(
            description,
            readers[0].languages if is_bilingual_file else None,
            pairs,
            corpus.has_target,
        )

    def get_texts(self, side: int) -> list[str]:
        return [pair[side] for pair in self.pairs]

    def detect_direction(self) -> _LanguagePair | None:
        source, target = (detect_main_language(self.get_texts(side)) for side in (0, 1))
        return (source, target) if source and target and source != target else None

    def conflicts_with(self, direction: _LanguagePair) -> bool:
        source, target = _get_codes(direction)
        if self.declared_languages:
            return _get_codes(self.declared_languages) != (source, target)
        return are_swapped(self.pairs, source, target) or (
            len(self.pairs) >= _MIN_PAIRS_FOR_LANGUAGE_ID
            and (
                self._has_wrong_language(0, source)
                or (self.has_target and self._has_wrong_language(1, target))
            )
        )

    def _has_wrong_language(self, side: int, expected_language: str) -> bool:
        texts = self.get_texts(side)
        if detect_main_language(texts) in (None, expected_language):
            return False
        foreign_count = sum(mark_foreign_texts(texts, expected_language))
        return foreign_count >= _MIN_WRONG_LANGUAGE_FRACTION * len(texts)

    def describe_direction(self, default: _LanguagePair | None = None) -> str:
        """Describe `default` instead if the sample is too small for language identification."""
        if not self.has_target:
            return "monolingual"
        if self.declared_languages:
            return _format_for_terminal(" to ".join(self.declared_languages))
        if default and len(self.pairs) < _MIN_PAIRS_FOR_LANGUAGE_ID:
            return f"taken as {' to '.join(default)}"
        detected = self.detect_direction()
        return f"apparently {' to '.join(detected)}" if detected else "languages unknown"


def _infer_direction(samples: Mapping[str, _CorpusSample]) -> tuple[_LanguagePair | None, str]:
    """Return the first declared direction, or else the first detected one, and its origin."""
    for name, sample in samples.items():
        if sample.declared_languages:
            return sample.declared_languages, f"{name} is"
    for name, sample in samples.items():
        if (detected := sample.detect_direction()) and (
            len(sample.pairs) >= _MIN_PAIRS_FOR_LANGUAGE_ID
            or any(are_swapped(other.pairs, *detected) for other in samples.values())
        ):
            return detected, f"{name} is apparently"
    return None, ""


def infer_languages(corpus: Corpus) -> _LanguagePair | None:
    """Return the languages that `corpus` declares, names in its file extensions, or is written in.

    Extensions such as .src are valid codes too, so one must agree with language identification.
    """
    sample = _CorpusSample.from_corpus(corpus)
    if sample.declared_languages or len(sample.pairs) < _MIN_PAIRS_FOR_LANGUAGE_ID:
        return sample.declared_languages
    detected = [detect_main_language(sample.get_texts(side)) for side in (0, 1)]
    for labels in zip(*(reversed(path.name.split(".")) for path in corpus), strict=False):
        source, target = map(parse_language, labels)
        is_confirmed = source.code == detected[0] or target.code == detected[1]
        if source != target and is_confirmed and source.is_known and target.is_known:
            return str(source), str(target)
    return sample.detect_direction()


def describe_corpora(corpora: Mapping[str, Corpus], languages: _LanguagePair | None) -> list[str]:
    """Return lines with the name, columns, direction and first pair of each corpus.

    Raises InputError unless all corpora have one direction, which must equal `languages` if set.
    """
    samples = {name: _CorpusSample.from_corpus(corpus) for name, corpus in corpora.items()}
    direction, origin = (languages, "--languages is") if languages else _infer_direction(samples)
    lines = []
    for name, sample in samples.items():
        if direction and sample.conflicts_with(direction):
            raise InputError(
                f"{name} is {sample.describe_direction()}, but {origin} {' to '.join(direction)}. "
                f"It is read from {sample.file_description}. All corpora of a run need one "
                "direction: pass the source file before the target file, and order the sides of "
                "a single file with --languages or --columns."
            )
        lines.append(f"{name}: {sample.file_description}, {sample.describe_direction(direction)}")
        for pair in sample.pairs[:1]:
            lines += [f"  {_format_for_terminal(text)}" for text in pair[: 1 + sample.has_target]]
    return lines
