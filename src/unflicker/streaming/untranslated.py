"""The caption of a sentence that is displayed in its own language."""

from collections.abc import Sequence
from dataclasses import replace

from rapidfuzz.distance import Prefix

from unflicker.decoding.protocol import Translator
from unflicker.decoding.translate import Translation, TranslationJob
from unflicker.formats.traces.trace import Update
from unflicker.streaming.hypothesis_buffer import SourceSegment
from unflicker.streaming.policies.config import Policy
from unflicker.streaming.sentence_decoder import create_update
from unflicker.streaming.terminology import CompiledGlossary
from unflicker.text.alignment import map_index
from unflicker.text.tokenization import split_words


class UntranslatedCaptioner:
    """Commits the words that are confirmed, or on which two successive hypotheses agree.

    The display starts with that of `previous`. `translator` only selects the batch of its jobs.
    """

    def __init__(
        self,
        translator: Translator | None,
        policy: Policy,
        previous: Update,
        glossary: CompiledGlossary | None,
        language: str | None,
    ) -> None:
        self.translator, self.policy, self.latest_update = translator, policy, previous
        self._glossary, self._language = glossary, language
        self._prefix = previous.displayed_text if policy.append_only else ""
        self._words: list[str] = []
        self._committed: list[str] = []
        self.committed_source_length = 0

    def build_requests(self, segment: SourceSegment) -> list[TranslationJob]:
        return []

    def apply_results(
        self, segment: SourceSegment, translations: Sequence[Translation], compute_seconds: float
    ) -> Update:
        words, language = split_words(segment.text), segment.language or self._language
        start = map_index(self._committed, words, len(self._committed), language)
        stable_count = max(Prefix.similarity(self._words, words), segment.confirmed_count)
        # The last word may still gain letters or punctuation.
        end = min(stable_count, len(words) - (not segment.lookahead_word_count))
        if not self.policy.append_only:
            self._committed = words
        else:
            self._committed += words[start : len(words) if segment.final else end]
        self._words, self.committed_source_length = words, max(start, end)
        source, display = segment.text, "".join(self._committed).strip()
        if self._glossary:
            source = self._glossary.apply_to_transcript(source, segment.final)
            display = self._glossary.apply_to_transcript(display, segment.final)
        self.latest_update = replace(
            create_update(self.latest_update.id, source, segment, compute_seconds),
            output=f"{self._prefix} {source}".strip(),
            display=f"{self._prefix} {display}".strip(),
            language=(language or "und") if self.translator else None,
        )
        return self.latest_update
