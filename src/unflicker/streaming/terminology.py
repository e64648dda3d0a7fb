"""Application of a glossary to a sentence before translation, and to its caption afterwards.

A term passes through the model as a placeholder: a proper name, which models copy.
"""

import re
from collections.abc import Iterator
from itertools import chain, count
from weakref import WeakKeyDictionary

from unflicker.common.errors import InputError
from unflicker.decoding.options import DecodingOptions
from unflicker.decoding.protocol import Translator
from unflicker.decoding.translate import translate_texts
from unflicker.formats.glossary import Glossary
from unflicker.text.language_tags import parse_language
from unflicker.text.phrases import PhraseReplacer, generate_plurals
from unflicker.text.tokenization import is_unspaced

MASK = "***"
# None resembles a common word, which a model would translate ("Rolex" becomes "Rolle").
_NAMES = ("Xerox", "Kenwood", "Sanyo", "Volvo", "Fuji", "Nokia", "Mazda", "Zulu")
_NAME_PATTERN = re.compile(f"({'|'.join(_NAMES)})([0-9]*)", re.IGNORECASE | re.ASCII)
_LATIN_WORD_PATTERN = re.compile("[0-9A-Za-z\u00c0-\u024f]+")
_TRAILING_NAME_PATTERN = re.compile(r"(?<![A-Za-z])[A-Za-z]+[0-9]*$")

_copied_names: WeakKeyDictionary[Translator, list[str]] = WeakKeyDictionary()


def find_copied_names(translator: Translator) -> list[str]:
    """Return the names that can be placeholders. Only the first call runs `translator`."""
    if translator not in _copied_names:
        translations = translate_texts(translator, _NAMES, DecodingOptions())
        _copied_names[translator] = [t.source for t in translations if t.source in t.text]
    return _copied_names[translator]


def _build_mask_replacements(glossary: Glossary, language: str) -> dict[str, str]:
    """Map each masked phrase, in lower case to match any case, and its plurals to `MASK`."""
    phrases = (phrase.lower().rstrip(".,!?") for phrase in glossary.mask)
    return {
        form: MASK for phrase in phrases for form in (phrase, *generate_plurals(phrase, language))
    }


class CompiledGlossary:
    """The matchers of a glossary for one target language. It is immutable.

    Without a `translator`, `target` is the transcript's language, and terms do not apply.
    """

    def __init__(
        self, glossary: Glossary, target: str | None, translator: Translator | None = None
    ) -> None:
        terms = glossary.get_terms(target) if translator else {}
        target_code = parse_language(target or "").code
        source_code = translator.vocabulary.normalizer.language if translator else target_code
        masked = _build_mask_replacements(glossary, source_code)
        self.hotwords = glossary.hotwords
        self.corrections = PhraseReplacer(glossary.corrections.items())
        self.source_mask = PhraseReplacer(masked.items())
        self.target_mask = PhraseReplacer(
            (masked | _build_mask_replacements(glossary, target_code)).items()
        )
        self.names = find_copied_names(translator) if translator and (terms or masked) else []
        if terms and not self.names:
            raise InputError(
                "this model does not copy names, so it cannot carry the glossary's fixed terms. "
                "Remove `terms`, or use a model that was trained on general text."
            )
        # A masked source word is a term too, or its translation would be displayed.
        self.terms = PhraseReplacer((terms | masked).items() if self.names else ())

    def apply_to_transcript(self, text: str, is_final: bool) -> str:
        """Correct and mask `text`. The result only grows as `text` grows by whole words."""
        corrected = self.corrections.replace_matches(text, is_final)
        return self.source_mask.replace_matches(corrected, is_final)


class SentenceTerminology:
    """The placeholders of one sentence. None is reassigned, so committed text keeps its meaning."""

    def __init__(self, glossary: CompiledGlossary) -> None:
        self.glossary = glossary
        self._placeholders: dict[str, str] = {}  # By the text that each stands for.
        self._texts: dict[str, str] = {}  # The inverse of `_placeholders`.
        self._seen_names: set[str] = set()  # In any version of the source or the caption.
        self._free_placeholders = self._generate_placeholders()
        self._required_texts: list[str] = []  # Those of the latest source.

    def _generate_placeholders(self) -> Iterator[str]:
        for suffix in chain([""], map(str, count(2))):
            candidates = (name + suffix for name in self.glossary.names)
            yield from (name for name in candidates if name not in self._seen_names)

    def _record_names(self, text: str) -> None:
        for name, number in _NAME_PATTERN.findall(text):
            self._seen_names.update((name.title(), name.title() + number))

    def _assign_placeholder(self, text: str) -> str:
        if text not in self._placeholders:
            self._placeholders[text] = placeholder = next(self._free_placeholders)
            self._texts[placeholder] = text
        self._required_texts.append(text)
        return self._placeholders[text]

    def _restore_placeholder(self, match: re.Match[str]) -> str:
        name, number = match[1].title(), match[2]
        if name + number in self._texts:
            return self._texts[name + number]
        return self._texts[name] + number if name in self._texts else match[0]

    def _escape_spoken_name(self, word: re.Match[str]) -> str:
        """Give `word` a placeholder if its copy in the output would be taken for one."""
        names = _NAME_PATTERN.finditer(word[0])
        is_ambiguous = any(self._restore_placeholder(name) != name[0] for name in names)
        return self._assign_placeholder(word[0]) if is_ambiguous else word[0]

    def build_model_input(self, source: str, is_final: bool) -> str:
        """Return `source` with its corrections, and with a placeholder for each term."""
        corrected = self.glossary.corrections.replace_matches(source, is_final)
        self._record_names(corrected)
        self._required_texts = []
        spans = self.glossary.terms.split_matches(corrected, is_final)
        model_input = "".join(
            _LATIN_WORD_PATTERN.sub(self._escape_spoken_name, text)
            if term is None
            else self._assign_placeholder(term)
            for text, term in spans
        )
        # The period of a final term such as "U.S." also ends the sentence.
        if is_final and corrected.endswith(".") and not spans[-1].text:
            model_input += "" if str(spans[-2].replacement).endswith(".") else "."
        # The vocabulary truecases a text only if it is entirely in capitals.
        is_all_caps = source.isupper() and 2 * sum(map(str.isupper, source)) > len(source)
        return model_input.upper() if is_all_caps else model_input

    def restore_terms(self, caption: str, is_final: bool) -> str:
        """Return `caption` masked, and with the terms in place of their placeholders."""
        if self.glossary.names and not is_final and is_unspaced(caption):
            # An unspaced caption grows by tokens, so it may end inside a placeholder.
            caption = _TRAILING_NAME_PATTERN.sub("", caption).rstrip()
        self._record_names(caption)
        restored = _NAME_PATTERN.sub(self._restore_placeholder, caption)
        return self.glossary.target_mask.replace_matches(restored, is_final)

    def append_missing_terms(self, caption: str) -> str:
        """Append to the model's final `caption`, in brackets, each placeholder that it lacks."""
        present = {name.title() + number for name, number in _NAME_PATTERN.findall(caption)}
        required = (self._placeholders[text] for text in self._required_texts if text != MASK)
        missing = [name for name in dict.fromkeys(required) if name not in present]
        return f"{caption} [{', '.join(missing)}]".lstrip() if missing else caption
