"""Language identification of text.

CLD2 takes 6 microseconds per sentence but misclassifies 1% of short sentences. py3langid takes ten
times as long and returns probabilities, so it runs only to confirm a mismatch that CLD2 reports.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any

# The CLD2 codes that differ from py3langid's.
_CLD2_CODE_OVERRIDES = {"iw": "he", "jw": "jv", "zh-Hant": "zh", "sr-ME": "sr"}
# A text is foreign if another language is this many times as probable as the expected one.
_MIN_FOREIGN_ODDS = 30


@cache
def _load_py3langid() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def _identify_languages(texts: Iterable[str]) -> list[str | None]:
    """Return CLD2's language code for each of `texts`, or None where it finds none."""
    import pycld2

    codes: list[str | None] = []
    for text in texts:
        try:
            code = pycld2.detect(text, isPlainText=True, bestEffort=True)[2][0][1]
        except pycld2.error:  # CLD2 rejects text with control characters.
            code = "un"
        codes.append(None if code == "un" else _CLD2_CODE_OVERRIDES.get(code, code))
    return codes


def _is_confidently_foreign(text: str, language: str) -> bool:
    probabilities = dict(_load_py3langid().rank(text))
    # A `language` that py3langid lacks gets probability 1, so that no text is rejected.
    return bool(max(probabilities.values()) > _MIN_FOREIGN_ODDS * probabilities.get(language, 1))


def mark_foreign_texts(texts: list[str], language: str) -> list[bool]:
    """Return, for each of `texts`, whether both identifiers reject the code `language`."""
    return [
        detected != language and _is_confidently_foreign(text, language)
        for text, detected in zip(texts, _identify_languages(texts), strict=True)
    ]


def detect_main_language(texts: list[str]) -> str | None:
    """Return the language code of at least two thirds of `texts`.

    Return None for a mixture of languages, and for most languages that the identifiers lack.
    """
    counts = Counter(filter(None, _identify_languages(texts)))
    for language, count in counts.most_common(1):
        if 2 * count >= len(texts) and 3 * sum(mark_foreign_texts(texts, language)) <= len(texts):
            return language
    return None


def are_swapped(pairs: Sequence[tuple[str, str]], source: str, target: str) -> bool:
    """Return whether most `pairs` have the language code `target` first and `source` second.

    Return False without pycld2, which only the train extra installs where it has no wheel.
    """
    if not find_spec("pycld2"):
        return False
    left, right = (_identify_languages(pair[side] for pair in pairs) for side in (0, 1))
    return source != target and left.count(target) + right.count(source) > len(pairs)
