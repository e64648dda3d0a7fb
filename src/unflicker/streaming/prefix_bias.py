"""Bias each retranslation of a sentence toward its previous translation."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from unflicker.decoding.protocol import Request
from unflicker.decoding.translate import TranslatedSegment, Translation, TranslationJob
from unflicker.metrics.erasure import count_common_prefix
from unflicker.models.vocabulary import Tokens, Vocabulary
from unflicker.streaming.policies.config import Policy
from unflicker.streaming.policies.rules import AlignAttRule
from unflicker.text.tokenization import is_unspaced, split_words

_INNER_PUNCTUATION = re.compile(r"[^\w\s]+(?= )")


def _extends_source(source: str, previous: str) -> bool:
    """Return whether `source` starts with `previous`.

    ASR systems often revise case and punctuation, so both are ignored, except for the punctuation
    of the last word of `previous`.
    """
    if source.startswith(previous if is_unspaced(source) else f"{previous} "):
        return True
    prefix = " ".join(source.split(" ")[: previous.count(" ") + 1])
    return (
        _INNER_PUNCTUATION.sub("", prefix).casefold()
        == _INNER_PUNCTUATION.sub("", previous).casefold()
    )


def get_output_tokens(translation: Translation) -> Tokens:
    return tuple(t for segment in translation.segments for t in segment.result.hypotheses[0].tokens)


class PrefixBias:
    """Records the translations of one sentence, and builds the next search requests from them."""

    def __init__(self, vocabulary: Vocabulary, policy: Policy, needs_features: bool) -> None:
        self._vocabulary = vocabulary
        self._bias_mask, self._needs_features = policy.bias_mask, needs_features
        self._attention_layer = (
            policy.display.layer if isinstance(policy.display, AlignAttRule) else 0
        )
        self._segments: Sequence[TranslatedSegment] = ()
        # (source, output tokens) of earlier updates. Each source extends the previous one.
        self._history: list[tuple[str, Tokens]] = []
        self._max_bias_length: int | None = None  # Set after the ASR system revises the source.
        self._displayed_tokens: Tokens = ()

    def _drop_revised_history(self, source: str) -> None:
        """If `source` revises a word, limit the bias to the tokens output before that word."""
        previous_length = len(self._history)
        while self._history and not _extends_source(source, self._history[-1][0]):
            self._history.pop()
        if len(self._history) == previous_length:
            return
        if len(self._segments) != 1:
            self._segments = ()
            return
        valid_tokens = self._history[-1][1] if self._history else ()
        latest_tokens = tuple(self._segments[0].result.hypotheses[0].tokens)
        self._max_bias_length = count_common_prefix(latest_tokens, valid_tokens)
        displayed_length = count_common_prefix(self._displayed_tokens, valid_tokens)
        self._displayed_tokens = valid_tokens[:displayed_length]

    def _build_segment_request(
        self,
        source: Tokens,
        previous: TranslatedSegment | None,
        displayed: Tokens,
        committed: Tokens,
    ) -> TranslatedSegment | Request:
        """Return a request for `source`, or `previous` if its source is unchanged."""
        if previous and previous.source == source:
            return previous
        tokens = previous.result.hypotheses[0].tokens if previous else ()
        bias = tuple(tokens[: max(0, len(tokens) - self._bias_mask)][: self._max_bias_length])
        required_prefix = committed or displayed
        return Request(
            source,
            bias if bias[: len(required_prefix)] == required_prefix else required_prefix,
            displayed_prefix_length=len(displayed),
            last_word_token_count=self._vocabulary.source.count_last_word_tokens(source),
            forced_prefix_length=len(committed),
            needs_features=self._needs_features,
            draft=previous.result.draft if previous else None,
            attention_layer=self._attention_layer,
        )

    def _build_job(self, text: str, committed: Tokens) -> TranslationJob:
        displayed = self._displayed_tokens if len(self._segments) == 1 else ()
        segments = []
        for source, previous in zip_longest(self._vocabulary.encode_segments(text), self._segments):
            if source:
                segments.append(self._build_segment_request(source, previous, displayed, committed))
            displayed = committed = ()  # They apply only to the first segment.
        return TranslationJob(text, segments)

    def build_requests(
        self, source: str, continuations: Sequence[str], committed_tokens: Tokens = ()
    ) -> list[TranslationJob]:
        """Return a job for `source`, and one for `source` followed by each of `continuations`.

        `committed_tokens` is the forced prefix of each.
        """
        self._drop_revised_history(source)
        texts = [source, *(f"{source} {continuation}" for continuation in continuations)]
        return [self._build_job(text, committed_tokens) for text in texts]

    def record_displayed_tokens(self, tokens: Tokens) -> None:
        """Include `tokens` in the bias, regardless of `bias_mask`."""
        self._displayed_tokens = tokens

    def record_translation(self, translation: Translation) -> None:
        source = translation.source
        if self._history and len(split_words(self._history[-1][0])) == len(split_words(source)):
            self._history.pop()  # One entry per source length bounds the history.
        self._history.append((source, get_output_tokens(translation)))
        self._segments, self._max_bias_length = translation.segments, None
