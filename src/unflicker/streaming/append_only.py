"""The caption of one sentence under an append-only policy.

The tokens of the committed words are a forced prefix of every later search. The displayed text is
stored separately and only appended to, so the guarantee does not depend on the engine.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from unflicker.decoding.translate import Translation, TranslationJob
from unflicker.formats.traces.trace import Update
from unflicker.metrics.erasure import count_common_prefix
from unflicker.models.vocabulary import Tokens, Vocabulary
from unflicker.streaming.hypothesis_buffer import SourceSegment
from unflicker.streaming.policies.config import Policy
from unflicker.streaming.policies.learned import LearnedRule
from unflicker.streaming.policies.rules import HISTORY_LENGTH, Observation, Words
from unflicker.streaming.prefix_bias import PrefixBias, get_output_tokens
from unflicker.streaming.probe import (
    build_scoring_request,
    compute_probe_scores,
    get_scored_boundaries,
)
from unflicker.streaming.word_features import compute_word_scores
from unflicker.text.segmentation import ends_sentence
from unflicker.text.tokenization import Unit, is_unspaced, split_source_units

_MAX_INFLECTION_LETTERS = 3  # A longer suffix counts as a separate word.
_MAX_STABLE_SECONDS = 2.0  # Upper limit of the "seconds_lasted" feature.


class OutputUnit(NamedTuple):
    """The smallest unit that can be committed: a word, or a token in an unspaced script."""

    text: str
    token_end: int  # Number of output tokens up to the end of this unit.
    has_leading_space: bool = True


class CommitCandidate(NamedTuple):
    """The output that a rule could have committed at one update; training data for tuning."""

    observations: list[Observation]
    tokens: Tokens
    token_ends: list[int]  # `token_end` of each output unit.
    committed_count: int  # Number of units that were committed before this update.
    source: str  # The model's input, with the chunks that are already translated.


def _detokenize(units: Sequence[OutputUnit]) -> str:
    return "".join(" " * unit.has_leading_space + unit.text for unit in units).lstrip()


def _compute_stable_seconds(observations: Sequence[Observation]) -> list[float]:
    """Return, for each prefix of the latest output, how long it has been unchanged."""
    latest = observations[-1]
    durations, stable_length = [0.0] * len(latest.output), len(latest.output)
    for earlier in reversed(observations[:-1]):
        stable_length = min(stable_length, count_common_prefix(latest.output, earlier.output))
        seconds = min((latest.time or 0) - (earlier.time or 0), _MAX_STABLE_SECONDS)
        durations[:stable_length] = [round(seconds, 3)] * stable_length
    return durations


def _can_drop_suffix(suffix: str) -> bool:
    """Return whether `suffix`, added to a committed word, is only punctuation or an inflection.

    Any other suffix, such as digits or the rest of a compound, is displayed as a separate word.
    """
    letters = "".join(filter(str.isalnum, suffix))
    return not letters or (letters.isalpha() and len(letters) <= _MAX_INFLECTION_LETTERS)


class AppendOnlyCaption:
    def __init__(self, vocabulary: Vocabulary, policy: Policy, needs_scores: bool) -> None:
        self._vocabulary, self._policy, self._needs_scores = vocabulary, policy, needs_scores
        self.committed_source_length = 0  # Estimated source words whose translation is committed.
        self.commit_candidate: CommitCandidate | None = None
        self._source = ""
        self._last_commit_time: float | None = None
        self._output: list[OutputUnit] = []
        # A source that exceeds the model's maximum length is translated in consecutive chunks.
        self._finished_source, self._finished_text = "", ""
        self._start_chunk()

    def _start_chunk(self) -> None:
        self._bias = PrefixBias(self._vocabulary, self._policy, self._needs_scores)
        self._committed: list[OutputUnit] = []
        self._committed_tokens: Tokens = ()
        self._observations: list[Observation] = []

    def _format_text(self, units: Sequence[OutputUnit]) -> str:
        return f"{self._finished_text} {_detokenize(units)}".strip()

    def build_requests(self, source: str, continuations: Sequence[str]) -> list[TranslationJob]:
        jobs = self._bias.build_requests(
            source[len(self._finished_source) :].strip(), continuations, self._committed_tokens
        )
        if len(jobs[0].segments) > 1 and self._observations and source.startswith(self._source):
            self._finished_source = self._source
            self._finished_text = self._format_text(self._output)
            self._start_chunk()
            return self.build_requests(source, continuations)
        return jobs

    def build_probe_job(
        self, translation: Translation, segment: SourceSegment
    ) -> TranslationJob | None:
        """Return a job that scores the new units of `translation`, or None if none can commit.

        A probe rarely makes a word look safer. It is skipped if a learned rule would commit nothing
        at `segment` even with a probe that confirms the scores of `translation`.
        """
        if not self._needs_scores or len(translation.segments) != 1:
            return None
        units = self._split_units(translation)
        token_ends = [unit.token_end for unit in units]
        start, *ends = get_scored_boundaries(token_ends, len(self._committed))
        if not ends or ends[-1] <= start:
            return None
        if isinstance(rule := self._policy.display, LearnedRule):
            source = split_source_units(translation.source, segment.unit)
            output = [unit.text for unit in units]
            observation = Observation(
                source, output, lookahead_word_count=segment.lookahead_word_count, time=segment.time
            )
            observations = self._extend_history(observation)
            observation.scores = self._compute_scores(observations, token_ends, translation, None)
            if not rule.get_display_length(observations, output[: len(self._committed)]):
                return None
        continuation = self._vocabulary.source.encode(self._policy.probe_continuation)
        request = build_scoring_request(
            translation.segments[0].source + continuation,
            get_output_tokens(translation)[: ends[-1]],
            start,
        )
        return TranslationJob(translation.source, [request])

    def _extend_history(self, observation: Observation) -> list[Observation]:
        return [*self._observations[1 - HISTORY_LENGTH :], observation]

    def _compute_scores(
        self,
        observations: Sequence[Observation],
        token_ends: Sequence[int],
        translation: Translation,
        probe: Translation | None,
    ) -> dict[str, list[float]] | None:
        """Return the word scores of `translation`, which also replaces a skipped `probe`."""
        if not (scores := compute_word_scores(translation, token_ends)):
            return None
        scores["seconds_lasted"] = _compute_stable_seconds(observations)
        if self._policy.probe_continuation:
            scored = (probe or translation).segments[0].result.hypotheses[0]
            scores |= compute_probe_scores(
                scored, token_ends, len(self._committed), scores["log_prob"]
            )
        return scores

    def _split_units(self, translation: Translation) -> list[OutputUnit]:
        """Return the committed units, followed by the units that `translation` adds."""
        # All offsets count characters without spaces.
        tokens = get_output_tokens(translation)
        offsets = [0, *accumulate(self._vocabulary.target.count_token_characters(tokens))]
        committed_end = offsets[min(len(self._committed_tokens), len(offsets) - 1)]
        units, word_end = self._committed.copy(), 0
        for word in translation.text.split():
            word_start, word_end = word_end, word_end + len(word)
            if word_end <= committed_end:
                continue
            unspaced = is_unspaced(word)
            if (
                word_start < committed_end
                and not unspaced
                and _can_drop_suffix(word[committed_end - word_start :])
            ):
                continue
            new_start = max(word_start, committed_end)
            splits = {x for x in offsets if new_start < x < word_end} if unspaced else set()
            for start, end in pairwise([new_start, *sorted(splits), word_end]):
                text = word[start - word_start : end - word_start]
                token_end = bisect_left(offsets, end, 0, len(offsets) - 1)
                units.append(OutputUnit(text, token_end, not unspaced or start == word_start))
        return units

    def _get_commit_length(self, output: Words, update: Update) -> int:
        """Return the number of units of `output` that are committed after `update`."""
        if update.final:
            return len(output)
        committed_count, timeout = len(self._committed), self._policy.patience_seconds
        rule = self._policy.display
        length = rule.get_display_length(self._observations, output[:committed_count]) or 0
        if timeout is not None and (update.time or 0) - (self._last_commit_time or 0) >= timeout:
            length = max(length, committed_count + 1)
        # Models end the translation of a partial sentence with a full stop. Do not commit it.
        if output and ends_sentence(output[-1], "") and not ends_sentence(update.source, ""):
            length = min(length, len(output) - 1)
        return max(committed_count, min(length, len(output)))

    def apply_results(
        self, update: Update, translations: Sequence[Translation], source_unit: Unit | None
    ) -> Update:
        """Return a copy of `update` with the output, the display and the word scores.

        `translations` has a result for each job of `build_requests()` and `build_probe_job()`.
        The rule counts the source in `source_unit`, the unit of the whole stream.
        """
        probe = None
        if self._policy.probe_continuation and len(translations) > 1:
            *translations, probe = translations
        units, *extended_outputs = map(self._split_units, translations)
        translation, source = translations[0], update.source[len(self._finished_source) :].strip()
        observation = Observation(
            split_source_units(source, source_unit),
            [unit.text for unit in units],
            probe_translations=[[unit.text for unit in output] for output in extended_outputs],
            lookahead_word_count=update.lookahead_word_count or 0,
            time=update.time,
        )
        tokens, token_ends = get_output_tokens(translation), [unit.token_end for unit in units]
        self._observations = self._extend_history(observation)
        if self._needs_scores and not update.final:
            observation.scores = self._compute_scores(
                self._observations, token_ends, translation, probe
            )
        self.commit_candidate = CommitCandidate(
            self._observations, tokens, token_ends, len(self._committed), update.source
        )
        if self._policy.probe_continuation and not (probe or update.final):
            self.commit_candidate = None  # Without a probe, its scores are not fit for training.
        if self._last_commit_time is None:
            self._last_commit_time = update.time
        length = self._get_commit_length(observation.output, update)
        if length > len(self._committed) and (update.final or len(translation.segments) == 1):
            self._committed, self._last_commit_time = units[:length], update.time
            self._committed_tokens = tokens[: self._committed[-1].token_end]
            self.committed_source_length = math.ceil(len(observation.source) * length / len(units))
        self._bias.record_translation(translation)
        self._source, self._output = update.source, units
        output, display = map(self._format_text, (units, self._committed))
        return replace(update, output=output, display=display, scores=observation.scores)
