"""Conversion between text and a model's token ids."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from itertools import pairwise, repeat
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor

from unflicker.common.errors import InputError
from unflicker.common.limits import MAX_SEGMENT_TOKENS
from unflicker.models.language_pair import (
    LANGUAGE_TOKEN_PATTERN,
    PREFIX_TAG_PATTERN,
    Direction,
    LanguageTagResolver,
    find_language_tags,
)
from unflicker.models.layout import read_model_file
from unflicker.models.source_normalizer import SourceNormalizer, has_words
from unflicker.text.language_tags import parse_language
from unflicker.text.segmentation import split_sentences

Tokens = tuple[int, ...]

WORD_START = "\u2581"
_BYTE_PIECE_PATTERN = re.compile("<0x([0-9A-F]{2})>")
_SPECIAL_PIECE_PATTERN = re.compile(
    rf"<pad>|<mask>|<(?:extra_id|unused)_\d+>|madeupword\d+|{LANGUAGE_TOKEN_PATTERN.pattern}"
)


def _normalize_spaces(text: str) -> str:
    # SentencePiece leaves the word-start marker on pieces that are not in its own vocabulary.
    return " ".join(text.replace(WORD_START, " ").split())


def _count_piece_characters(piece: str) -> int:
    if match := _BYTE_PIECE_PATTERN.fullmatch(piece):  # UTF-8 continuation bytes count as 0.
        return int(not 0x80 <= int(match[1], 16) < 0xC0)
    return len(piece) - piece.count(WORD_START)


class SubwordTokenizer:
    """A SentencePiece tokenizer for one language.

    `pieces` overrides the token ids. It is the list of pieces in id order, or a function that
    builds that list from SentencePiece's.
    """

    def __init__(
        self, spm_path: Path, pieces: Sequence[str] | Callable[[list[str]], list[str]] | None = None
    ) -> None:
        self._processor, content = SentencePieceProcessor(), read_model_file(spm_path)
        try:
            self._processor.load_from_serialized_proto(content)
            spm_pieces = self._list_spm_pieces(len(self._processor))
        except (RuntimeError, ValueError):
            raise InputError(f"{spm_path} is not a SentencePiece model.") from None
        self._has_custom_ids = pieces is not None
        self._pieces = (
            pieces(spm_pieces)
            if callable(pieces)
            else list(spm_pieces if pieces is None else pieces)
        )
        self._ids = {piece: token for token, piece in enumerate(self._pieces)}
        special_tokens = (
            (self._ids.get("</s>", -1), self._ids.get("<unk>", -1))
            if self._has_custom_ids
            else (self._processor.eos_id(), self._processor.unk_id())
        )
        if min(special_tokens) < 0:
            raise InputError(f"the vocabulary of {spm_path} lacks </s> or <unk>.")
        self.end_token: int = special_tokens[0]
        self.unknown_token: int = special_tokens[1]

    def _list_spm_pieces(self, count: int) -> list[str]:
        return list(self._processor.id_to_piece(list(range(count))))

    def __iter__(self) -> Iterator[str]:
        return iter(self._pieces)

    def __len__(self) -> int:
        return len(self._pieces)

    def __contains__(self, piece: str) -> bool:
        return piece in self._ids

    def encode(self, text: str) -> Tokens:
        if self._has_custom_ids:
            return self.to_ids(self._processor.encode(text, out_type=str))
        return tuple(self._processor.encode(text))

    def encode_batch(self, texts: list[str]) -> list[Tokens]:
        if self._has_custom_ids:
            return list(
                map(self.to_ids, self._processor.encode(texts, out_type=str, num_threads=1))
            )
        return list(map(tuple, self._processor.encode(texts, num_threads=1)))

    def decode(self, tokens: Sequence[int]) -> str:
        return _normalize_spaces(
            self._processor.decode(self._to_sentencepiece(tokens)) if tokens else ""
        )

    def decode_batch(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        # SentencePiece infers the input type from the first sequence, so none may be empty.
        nonempty = [self._to_sentencepiece(tokens) for tokens in sequences if tokens]
        texts = iter(self._processor.decode(nonempty, num_threads=1))
        return [_normalize_spaces(next(texts)) if tokens else "" for tokens in sequences]

    def _to_sentencepiece(self, tokens: Sequence[int]) -> list[Any]:
        return self.to_pieces(tokens) if self._has_custom_ids else list(tokens)

    def to_pieces(self, tokens: Iterable[int]) -> list[str]:
        return list(map(self._pieces.__getitem__, tokens))

    def to_ids(self, pieces: Iterable[str]) -> Tokens:
        return tuple(map(self._ids.get, pieces, repeat(self.unknown_token)))

    def has_character(self, character: str) -> bool:
        """Check SentencePiece too: a joint vocabulary also has the other language's characters."""
        return self._processor.unk_id() not in self._processor.encode(character) and (
            character in self or self.unknown_token not in self.encode(character)
        )

    def estimate_log_prob(self, text: str) -> float:
        """Apply Zipf's law to the SentencePiece ids, which are in descending frequency order."""
        return -sum(math.log(10 * (rank + 1)) for rank in self._processor.encode(text))

    def compute_missing_fraction(self) -> float:
        """Return the fraction of the more frequent half of SentencePiece's pieces without an id."""
        frequent_pieces = self._list_spm_pieces(len(self._processor) // 2)
        return sum(piece not in self for piece in frequent_pieces) / max(1, len(frequent_pieces))

    @cached_property
    def suppressed_token_ids(self) -> list[int]:
        """The tokens that no output may contain: <unk>, control bytes, language tags, padding."""
        control_bytes = () if self._has_custom_ids else (f"<0x{byte:02X}>" for byte in range(0x20))
        special_pieces = filter(_SPECIAL_PIECE_PATTERN.fullmatch, self._pieces)
        return sorted({self.unknown_token, *self.to_ids([*control_bytes, *special_pieces])})

    def count_last_word_tokens(self, tokens: Tokens) -> int:
        for count, token in enumerate(reversed(tokens), 1):
            if self._pieces[token].startswith(WORD_START):
                return count
        return min(1, len(tokens))

    def count_token_characters(self, tokens: Iterable[int]) -> Iterator[int]:
        """Yield the number of non-space characters that each token adds to the decoded text."""
        return map(self._character_counts.__getitem__, tokens)

    @cached_property
    def _character_counts(self) -> list[int]:
        return list(map(_count_piece_characters, self._pieces))


class Vocabulary:
    """A model's source and target tokenizers, and the tokens that select its direction.

    `source_prefix` precedes every source. If it is empty, it is derived from `languages` or taken
    from `stored_direction`. `task_prefixes` has a T5 model's prefix for each language pair.
    """

    def __init__(
        self,
        source: SubwordTokenizer,
        target: SubwordTokenizer,
        source_prefix: str = "",
        languages: Sequence[str] = (),
        *,
        stored_direction: Direction | None = None,
        task_prefixes: Mapping[tuple[str, str], str] | None = None,
        start_token: int | None = None,
    ) -> None:
        self.source, self.target = source, target
        self.start_token = start_token  # None for Marian, which starts from a zero embedding.
        prefix_tags = find_language_tags(source, PREFIX_TAG_PATTERN)
        self._resolver = LanguageTagResolver(
            # An empty stored direction means that a T5 model was fine-tuned without a task prefix.
            {} if prefix_tags or stored_direction == Direction() else task_prefixes or {},
            prefix_tags,
            {} if start_token is None else find_language_tags(target, LANGUAGE_TOKEN_PATTERN),
            stored_direction,
        )
        self._set_direction(languages, source_prefix)

    def _set_direction(self, languages: Sequence[str], source_prefix: str) -> None:
        resolver, source = self._resolver, self.source
        languages, prefix = self.direction = resolver.resolve_direction(languages, source_prefix)
        source_code = parse_language(languages[0]).code if languages else ""
        self.normalizer = SourceNormalizer(
            source.has_character, source.estimate_log_prob, source_code
        )
        if prefix.startswith(">>") and not self._split_tag(prefix)[0]:
            raise InputError(f"the model has no language tag {prefix.split()[0]}.")
        tags = (
            source.to_ids(map(resolver.resolve_tag, languages)) if resolver.language_tokens else ()
        )
        # An engine forces this tag as the first output token, and strips it from its results.
        self.target_tag: Tokens = tags[1:]
        self.prefix_tokens = tags[:1] + self._encode_prefix(prefix)
        has_direction = bool(tags if resolver.language_tokens else prefix)
        self._is_direction_missing = resolver.is_multilingual and not has_direction
        if self.start_token is not None:  # For a Marian model, each line may carry its own tag.
            self.require_direction()

    @property
    def is_multilingual(self) -> bool:
        return self._resolver.is_multilingual

    def require_direction(self) -> None:
        if self._is_direction_missing:
            raise self._resolver.create_missing_direction_error()

    def with_language_pair(self, languages: Sequence[str]) -> "Vocabulary":
        """Return a copy that shares the tokenizers and translates between `languages`."""
        if not self.is_multilingual:
            raise InputError("the model has only one target language. Pass one model per target.")
        vocabulary = copy(self)
        vocabulary._set_direction(languages, "")
        return vocabulary

    def _split_tag(self, text: str) -> tuple[str, str]:
        if (match := PREFIX_TAG_PATTERN.match(text)) and match[0] in self.source:
            return match[0], text[match.end() :].lstrip()
        return "", text

    def _encode_prefix(self, prefix: str) -> Tokens:
        tag, remainder = self._split_tag(prefix)
        if tag.startswith(">>"):  # An OPUS-MT tag is one token, but SentencePiece would split it.
            return self.source.to_ids([tag]) + self.source.encode(remainder)
        return self.source.encode(prefix)

    def encode_segments(self, text: str, by_sentence: bool = False) -> list[Tokens]:
        """Encode `text` as prefixed segments of at most MAX_SEGMENT_TOKENS text tokens each.

        With `by_sentence`, or over that limit, split at sentence boundaries. Split an overlong
        sentence at word boundaries, and an overlong word at any token. Return [] for empty `text`.
        """
        tag, text = self._split_tag(text)
        if text and not tag:
            self.require_direction()
        prefix = self._encode_prefix(tag) if tag else self.prefix_tokens
        sequences = [] if by_sentence else [self._encode_text(text)]
        if by_sentence or len(sequences[0]) > MAX_SEGMENT_TOKENS:
            sentences = split_sentences(text, *self.direction.languages[:1])
            sequences = list(map(self._encode_text, _merge_wordless_sentences(sentences)))
        return [
            prefix + segment
            for tokens in sequences
            for segment in self._split_at_token_limit(tokens)
            if segment
        ]

    def encode_batch(self, texts: Sequence[str]) -> list[list[Tokens]]:
        """Return `encode_segments(text)` for each text, with one SentencePiece call for most."""
        sequences = self.source.encode_batch(list(map(self.normalizer.normalize, texts)))
        return [
            [self.prefix_tokens + tokens]
            if 0 < len(tokens) <= MAX_SEGMENT_TOKENS
            and not (self._is_direction_missing or PREFIX_TAG_PATTERN.match(text))
            else self.encode_segments(text)
            for text, tokens in zip(texts, sequences, strict=True)
        ]

    def _encode_text(self, text: str) -> Tokens:
        return self.source.encode(self.normalizer.normalize(text))

    def _split_at_token_limit(self, tokens: Tokens) -> Iterator[Tokens]:
        boundaries = [0]
        while (limit := boundaries[-1] + MAX_SEGMENT_TOKENS) < len(tokens):
            window = tokens[boundaries[-1] + 1 : limit + 1]
            boundaries.append(limit + 1 - self.source.count_last_word_tokens(window))
        return (tokens[start:end] for start, end in pairwise([*boundaries, len(tokens)]))

    def decode_segments(self, source: str, outputs: Iterable[Sequence[int]]) -> str:
        return self.join_segments(source, map(self.target.decode, outputs))

    def join_segments(self, source: str, translations: Iterable[str]) -> str:
        """Join the decoded `translations` of the segments of `source`."""
        output = " ".join(filter(None, translations))
        return self.normalizer.restore_characters(self._split_tag(source)[1], output)


def _merge_wordless_sentences(sentences: Iterable[str]) -> list[str]:
    """Attach each sentence without words to a neighbour. Alone, it makes a model hallucinate."""
    groups: list[list[str]] = []
    for sentence in sentences:
        if not groups or (has_words(sentence) and any(map(has_words, groups[-1]))):
            groups.append([])
        groups[-1].append(sentence)
    return list(map(" ".join, groups))
