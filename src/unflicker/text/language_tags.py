"""Parsing and comparison of the codes and names by which users and files refer to languages.

A label is the text as it was typed, such as `German` or `deu_Latn`. Labels are stored and displayed
unchanged. Any decision about a language is made on the `LanguageTag` from `parse_language`.
"""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

# These take precedence over langcodes, which lacks them or prefers codes that no model uses.
_CODE_OVERRIDES = {
    **dict.fromkeys(("fil", "tgl"), "tl"),
    **dict.fromkeys(("nb", "nob"), "no"),
    **{"hbs": "sh", "jap": "ja", "pbt": "ps", "pob": "pt-BR", "quy": "qu", "twi": "tw"},
}
_DEPRECATED_CODES = frozenset({"in", "iw", "ji", "jw", "mo"})
_CHINESE_SCRIPT_BY_REGION = {"CN": "Hans", "SG": "Hans", "HK": "Hant", "MO": "Hant", "TW": "Hant"}
_SCRIPT_PATTERN, _REGION_PATTERN = "[A-Z][a-z]{3}", r"[A-Z]{2}|\d{3}"
_TAG_PATTERN = re.compile(
    rf"([^-]*)(?:-({_SCRIPT_PATTERN})\b)?(?:-({_REGION_PATTERN})\b)?(?:-(.*))?"
)


class LanguageTag(str):
    """A language in BCP 47 form, such as `de`, `pt-BR` or `zh-Hant-TW`. See `parse_language`."""

    @property
    def subtags(self) -> tuple[str, ...]:
        """`(code, script, region, variant)`, with "" for each that is unspecified."""
        match = _TAG_PATTERN.match(self)
        assert match
        return match.groups("")

    @property
    def code(self) -> str:
        """The ISO 639-1 code, or the ISO 639-3 code if the language has none."""
        return self.subtags[0]

    @property
    def script(self) -> str:
        return self.subtags[1]

    @property
    def region(self) -> str:
        return self.subtags[2]

    @property
    def is_known(self) -> bool:
        import langcodes

        return len(self.code) <= 3 and langcodes.tag_is_valid(self.code)

    def with_default_script(self) -> "LanguageTag":
        """Return Chinese without a script as Simplified Chinese, which is what models produce."""
        if self.code != "zh" or self.script:
            return self
        return _join_subtags(self.code, "Hans", *self.subtags[2:])

    def maximize(self) -> "LanguageTag":
        """Return the tag with its most likely script and region, as in `cs-Latn-CZ` for `cs`."""
        import langcodes

        if not self.is_known:
            return self
        likely = langcodes.get(_join_subtags(*self.subtags[:3])).maximize()
        return _join_subtags(self.code, likely.script, likely.territory, self.subtags[3])

    def is_same_language(self, other: "LanguageTag") -> bool:
        """Return whether the codes are equal and the scripts do not conflict. Ignore regions."""
        scripts = {tag.with_default_script().script for tag in (self, other)} - {""}
        return self.code == other.code and len(scripts) <= 1

    def is_member_of(self, macrolanguage: "LanguageTag") -> bool:
        """Return whether `macrolanguage` is or includes this language, as `sh` includes `hr`."""
        from langcodes.data_dicts import MACROLANGUAGES

        return macrolanguage.code in (self.code, MACROLANGUAGES.get(self.code))


def _join_subtags(*subtags: str | None) -> LanguageTag:
    return LanguageTag("-".join(filter(None, subtags)))


@cache
def _load_name_trie(category: str, name_language: str) -> Any:
    from language_data.names import load_trie
    from language_data.util import data_filename

    return load_trie(data_filename(f"trie/{name_language}/name_to_{category}.marisa"))


def _find_code_by_name(name: str, category: str = "language") -> str | None:
    """Look `name` up in English, then in all languages.

    `langcodes.find` is not used because it also matches prefixes, such as German in "Germany".
    """
    from language_data.names import normalize_name

    for name_language in ("en", "und"):
        if codes := _load_name_trie(category, name_language).get(normalize_name(name)):
            return str(codes[0].decode())
    return None


def _normalize_code(code: str) -> str:
    if code in _CODE_OVERRIDES:
        return _CODE_OVERRIDES[code]
    if len(code) == 2 and code not in _DEPRECATED_CODES:  # This avoids an import of 40 ms.
        return code
    import langcodes

    # Models use the code of an individual language (cmn), where users pass its macrolanguage (zh).
    standard_code = str(langcodes.get(code).prefer_macrolanguage())
    # Dari (prs) must not become fa-AF, because NLLB and Whisper treat it as another language.
    return code if "-" in standard_code else standard_code


def _is_code(word: str) -> bool:
    return bool(re.fullmatch("[a-z]{2,3}", word))


def _split_words(label: str) -> list[str]:
    return re.findall(r"[^-_()\s]+", label.casefold()) or [""]


@lru_cache(maxsize=4096)
def parse_language(label: str) -> LanguageTag:
    """Parse a code (`de`, `deu_Latn`, `zh-TW`) or a name (`Deutsch`, `Chinese (Simplified)`).

    An unknown label such as `klingon2` is kept as the code, so that it matches only itself.
    """
    code, *qualifiers = _split_words(label)
    is_name = not _is_code(code) or " " in label.partition("(")[0].strip()
    if is_name and (tag := _find_code_by_name(label)):
        code, *qualifiers = _split_words(tag)
    elif is_name and (tag := _find_code_by_name(code)):
        code, *qualifiers = _split_words(tag) + qualifiers
    if _is_code(code):
        code, *qualifiers = _split_words(_normalize_code(code)) + qualifiers
    if len(name := " ".join(qualifiers)) > 4 and (is_name or "(" in label):
        subtag = _find_code_by_name(name, "script") or _find_code_by_name(name, "territory")
        qualifiers = [subtag] if subtag else qualifiers
    script, region, variants = "", "", []
    for qualifier in qualifiers:
        if not script and re.fullmatch(_SCRIPT_PATTERN, qualifier.title()):
            script = qualifier.title()
        elif not region and re.fullmatch(_REGION_PATTERN, qualifier.upper()):
            region = qualifier.upper()
        else:
            variants.append(qualifier)
    if code == "zh":
        script = script or _CHINESE_SCRIPT_BY_REGION.get(region, "")
    return _join_subtags(code, script, region, *variants)


def is_iso_639_1_label(label: str) -> bool:
    """Return whether `label` is a name or a current code of a language with a two-letter code.

    Use this where `label` may be an ordinary word: most three-letter words are some ISO 639-3 code.
    """
    import langcodes

    tag, word = parse_language(label), _split_words(label)[0]
    if len(tag.code) != 2 or not tag.is_known or word in _DEPRECATED_CODES:
        return False
    if len(word) != 3 or not _is_code(word):
        return True
    return word in _CODE_OVERRIDES or len(langcodes.get(word).language or "") == 2


def is_individual_code(label: str) -> bool:
    """Return whether `label` is the code of one language, and not of a group such as `roa`."""
    if not _is_code(label):
        return False
    if len(code := parse_language(label).code) == 2:
        return True
    from langcodes.registry_parser import parse_registry

    return any(
        entry.get("Subtag") == code and entry.get("Scope") not in ("collection", "special")
        for entry in parse_registry()  # type: ignore[no-untyped-call]
        if entry["Type"] == "language"
    )


def is_same_language(label: str, other_label: str) -> bool:
    """Apply `LanguageTag.is_same_language` to two labels."""
    return parse_language(label).is_same_language(parse_language(other_label))


def find_matching_labels(requested: str, labels: Sequence[str]) -> list[int]:
    """Return the indices of the `labels` that best match the language `requested`.

    No subtag may conflict. Labels that lack the fewest subtags of `requested` are preferred, and
    among these, labels that add none.
    """
    expected, ranks = parse_language(requested).subtags, {}
    for index, label in enumerate(labels):
        actual = parse_language(label).subtags
        differences = [pair for pair in zip(expected, actual, strict=True) if pair[0] != pair[1]]
        if actual[0] == expected[0] and not any(map(all, differences)):
            missing_count = sum(not subtag for _, subtag in differences)
            ranks[index] = missing_count, len(differences) > missing_count
    best_rank = min(ranks.values(), default=None)
    return [index for index, rank in ranks.items() if rank == best_rank]


def split_language_labels(languages: str | Sequence[str] | None) -> tuple[str, ...]:
    """Split "en,de" or "en-de" into labels. "pt-BR" and "zh-Hant" are one label each."""
    if not isinstance(languages, str):
        return tuple(languages or ())
    languages = languages.strip()
    if re.fullmatch(rf"[a-z]{{2,3}}(?:-(?:{_SCRIPT_PATTERN}|{_REGION_PATTERN}))+", languages):
        return (languages,)
    return tuple(re.split(r"\s*,[,\s]*" if "," in languages else "[- ]+", languages))
