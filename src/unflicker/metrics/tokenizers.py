"""Tokenizers for the units in which erasure and latency are counted."""

import re
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from itertools import chain

from unflicker.text.tokenization import Unit, split_display_units

Tokenizer = Callable[[str], Sequence[str]]

# Moses rules cross a space only at a comma or an apostrophe, or after a period. A line can thus be
# split at a space between two alphanumerics, and the tokens of each part can be cached.
_SAFE_SPLIT_POINT = re.compile(r"(?<=[A-Za-z0-9]) (?=[A-Za-z0-9])")


@cache
def _load_moses_tokenizer() -> Tokenizer:
    from sacremoses import MosesTokenizer

    tokenize_part = lru_cache(1 << 18)(MosesTokenizer().tokenize)  # English rules, as in SLTev.
    # SLTev tokenizes the text together with the timestamps that precede it.
    tokenize_first_part = lru_cache(1 << 16)(lambda part: tokenize_part(f"0 {part}")[1:])

    def tokenize(text: str) -> list[str]:
        first, *rest = _SAFE_SPLIT_POINT.split(text)
        return list(chain(tokenize_first_part(first), *map(tokenize_part, rest)))

    return tokenize


def get_tokenizer(unit: Unit) -> Tokenizer:
    if unit is Unit.MOSES:
        return _load_moses_tokenizer()
    return partial(split_display_units, unit=unit) if unit is Unit.CHARS else str.split
