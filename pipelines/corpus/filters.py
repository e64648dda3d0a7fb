"""Detects the noise of crawled corpora in single pairs, and repairs encoding errors."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from statistics import median

from unflicker.formats.corpus.parallel import Pair
from unflicker.formats.text_io import normalize_text
from unflicker.pipelines.corpus.held_out import compute_dedup_key
from unflicker.text.language_id import detect_main_language, mark_foreign_texts

# The maximum factor by which a pair's length ratio may deviate from the median of its corpus.
_MAX_LENGTH_RATIO_DEVIATION = 2
# Added to both lengths, because the ratio of short sentences has the highest variance.
_LENGTH_PADDING_BYTES = 10

_MARKUP = re.compile(
    r"""</[a-z][\w:-]*> | <[a-z][\w:-]*(?:\ ?/>|\ [\w:-]+=) | <!-- | <!doctype | <\?(?:xml|php)
    # Other bare names in angle brackets may be a model's special tokens, such as <unk> or <de>.
    | <(?:[abipu]|br|div|em|h[1-6]|hr|li|[ou]l|span|strong|t[dhr]|table|body|html|script)>
    | \[/[a-z]+\] | \[\[[^][]+\]\] | \{\{[^{}]+\}\} | \]\(https?: | \{\\[a-z] | \|\ ?:?---""",
    re.IGNORECASE | re.VERBOSE,
)
_LETTER = re.compile(r"[^\W\d_]")
# In misdecoded UTF-8, a lead byte precedes a non-ASCII character, or a space that replaced it.
_POSSIBLE_MOJIBAKE = re.compile("[Â-ӿ](?:[^\0-\x7f]|(?<=[ÂÃ]) )")
_HTML_ENTITY = re.compile(r"&#?\w+;")


def repair_text(text: str) -> str:
    """Fix mojibake and unescape HTML entities. Quotes and character widths are unchanged."""
    is_escaped = "&" in text and _HTML_ENTITY.search(text)
    if not is_escaped and (text.isascii() or not _POSSIBLE_MOJIBAKE.search(text)):
        return text
    import ftfy

    return normalize_text(ftfy.fix_encoding(ftfy.fixes.unescape_html(text) if is_escaped else text))


def _has_markup(text: str) -> bool:
    # These substring tests are much faster than the regular expression.
    may_have_markup = "<" in text or "[" in text or "{" in text or "|" in text
    return may_have_markup and bool(_MARKUP.search(text))


def _check_content(source: str, target: str, has_target: bool) -> str | None:
    """Return a drop reason that does not depend on corpus statistics, or None."""
    if _has_markup(source) or _has_markup(target):
        return "markup"
    if has_target and compute_dedup_key(source) == compute_dedup_key(target):
        return "copy of the source"
    if not (_LETTER.search(source) and _LETTER.search(target)):
        return "no words"
    return None


@dataclass(frozen=True)
class PairFilter:
    """Compares pairs with statistics of their corpus, so that no language needs configuration."""

    languages: tuple[str | None, str | None]  # A side without a main language is not checked.
    length_ratio: float  # The median number of target bytes per source byte.
    has_target: bool  # If false, each pair is a monolingual sentence twice.

    @classmethod
    def from_sample(cls, sample: Sequence[Pair], has_target: bool) -> "PairFilter":
        pairs = [pair for pair in sample if not _check_content(*pair, has_target)]
        sources, targets = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        ratios = [len(target.encode()) / len(source.encode()) for source, target in pairs]
        languages = (
            detect_main_language(sources),
            detect_main_language(targets) if has_target else None,
        )
        return cls(languages, median(ratios or [1]), has_target)

    def _check_length_ratio(self, source: str, target: str) -> str | None:
        scale = self.length_ratio**0.5
        source_length = len(source.encode()) * scale + _LENGTH_PADDING_BYTES
        deviation = (len(target.encode()) / scale + _LENGTH_PADDING_BYTES) / source_length
        is_plausible = 1 / _MAX_LENGTH_RATIO_DEVIATION <= deviation <= _MAX_LENGTH_RATIO_DEVIATION
        return None if is_plausible else "impossible length ratio"

    def filter_pairs(self, pairs: Sequence[Pair]) -> tuple[dict[int, Pair], dict[int, str]]:
        """Return the repaired pairs and the drop reasons, both by index in `pairs`."""
        repaired = [(repair_text(source), repair_text(target)) for source, target in pairs]
        drop_reasons = {
            index: reason
            for index, pair in enumerate(repaired)
            if (reason := _check_content(*pair, self.has_target) or self._check_length_ratio(*pair))
        }
        for side, language in enumerate(self.languages):
            if language:
                indices = [index for index in range(len(pairs)) if index not in drop_reasons]
                mask = mark_foreign_texts([repaired[index][side] for index in indices], language)
                drop_reasons |= dict.fromkeys(compress(indices, mask), "wrong language")
        changed = {index: pair for index, pair in enumerate(repaired) if pair != pairs[index]}
        return changed, drop_reasons
