"""The character set of CEA-608 captions, as libcaption encodes it for OBS.

OBS omits any other character from the stream and still reports success.
"""

import unicodedata

from unflicker.common.errors import InputError
from unflicker.text.language_tags import parse_language
from unflicker.wrappers.sinks.protocol import UnsupportedTextError

_CHARACTERS = frozenset(
    "".join(map(chr, range(0x20, 0x7F)))
    + "ÀÁÂÃÄÅÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜßàáâãäåçèéêëìíîïñòóôõöøùúûü"
    + "¡¢£¤¥¦©«®°»½¿÷—“”•℠™█♪┌┐└┘\u00a0\u2018\u2019"
)
# Conventional spellings of characters that Unicode normalization does not reduce to that set.
_SUBSTITUTES = {
    **{"æ": "ae", "Æ": "Ae", "œ": "oe", "Œ": "Oe", "þ": "th", "Þ": "Th", "ẞ": "SS", "€": "EUR"},
    **dict(zip("łŁđĐðÐ\u0131„\u201a\u2039\u203a·\u00d7\u2044", "lLdDdDi\"'''.x/", strict=True)),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-"),
}
# Languages in the Latin script that need other letters for ordinary words, with some examples.
_MISSING_LETTERS = {
    **dict.fromkeys(("bs", "hr", "sh", "sr"), "čćđšž"),
    **{"az": "əğş", "cs": "čěřšůž", "cy": "ŵŷ", "eo": "ĉĝŝŭ", "fo": "ðý", "ha": "ɓɗƙ"},
    **{"hu": "őű", "ig": "ịọụ", "is": "ðþý", "ku": "ş", "lt": "ąčėšž", "lv": "āčēšž"},
    **{"mi": "āēīōū", "mt": "ċġħż", "pl": "ąćęłśż", "ro": "ășț", "sk": "čľšťž", "sl": "čšž"},
    **{"tk": "ňşýž", "tr": "ğşİ", "vi": "ăđơư", "yo": "ẹọṣ"},
}
_REMEDY = "Add the overlay page of `unflicker serve` to OBS as a browser source instead."


def require_supported_language(language: str) -> None:
    tag = parse_language(language).maximize()
    if tag.script not in ("", "Latn"):
        missing = f"the script {tag.script}"
    elif tag.code in _MISSING_LETTERS:
        missing = f"letters such as {', '.join(_MISSING_LETTERS[tag.code])}"
    else:
        return
    raise InputError(
        f"--send obs cannot caption the language {language}: OBS writes CEA-608, "
        f"which lacks {missing}. {_REMEDY}"
    )


def _find_substitute(character: str) -> str | None:
    if character in _CHARACTERS:
        return character
    parts = [
        _SUBSTITUTES.get(part, part)
        for part in _SUBSTITUTES.get(character) or unicodedata.normalize("NFKD", character)
        if unicodedata.category(part) not in ("Mn", "Cf")
    ]
    return "".join(parts) if _CHARACTERS.issuperset("".join(parts)) else None


def convert_to_cea608(text: str) -> str:
    """Replace each unsupported character by its nearest spelling, or else by a question mark.

    Raise UnsupportedTextError if most letters have no such spelling.
    """
    text = unicodedata.normalize("NFC", text)
    substitutes = list(map(_find_substitute, text))
    letters = [x for character, x in zip(text, substitutes, strict=True) if character.isalpha()]
    if 2 * letters.count(None) > len(letters):
        raise UnsupportedTextError(f"CEA-608 lacks the script of this text. {_REMEDY[:-1]}")
    return "".join("?" if substitute is None else substitute for substitute in substitutes)
