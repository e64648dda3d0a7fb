"""The caption of one sentence under a policy that may revise displayed words."""

from collections.abc import Sequence
from dataclasses import replace

from unflicker.decoding.translate import Translation, TranslationJob
from unflicker.formats.traces.trace import Update
from unflicker.models.vocabulary import Vocabulary
from unflicker.streaming.policies.config import Policy
from unflicker.streaming.policies.replay import DisplayState, create_observation
from unflicker.streaming.prefix_bias import PrefixBias, get_output_tokens
from unflicker.streaming.word_features import compute_word_scores, find_token_ends
from unflicker.text.tokenization import Unit


class RevisableCaption:
    # A revisable policy commits nothing.
    committed_source_length = 0
    commit_candidate = None

    def __init__(self, vocabulary: Vocabulary, policy: Policy, needs_scores: bool) -> None:
        self._vocabulary, self._policy, self._needs_scores = vocabulary, policy, needs_scores
        self._bias = PrefixBias(vocabulary, policy, needs_scores)
        self._display = DisplayState(policy.display, policy.unit)

    def build_requests(self, source: str, continuations: Sequence[str]) -> list[TranslationJob]:
        return self._bias.build_requests(source, continuations)

    def apply_results(
        self, update: Update, translations: Sequence[Translation], source_unit: Unit | None
    ) -> Update:
        """Return a copy of `update` with the output, the display and the word scores."""
        translation, *probes = translations
        update = replace(
            update, output=translation.text, probe_translations=[p.text for p in probes] or None
        )
        tokens, previous_display = get_output_tokens(translation), self._display.text
        observation, token_ends = create_observation(update, self._policy.unit, source_unit), None
        if self._needs_scores and not update.final:
            token_ends = find_token_ends(self._vocabulary, tokens, observation.output)
            update.scores = observation.scores = compute_word_scores(translation, token_ends)
        update.display = self._display.apply_update(update, observation)

        if self._policy.shown_beta and update.display != previous_display:
            token_ends = token_ends or find_token_ends(self._vocabulary, tokens, observation.output)
            word_count = len(self._display.words)
            self._bias.record_displayed_tokens(tokens[: [0, *token_ends][word_count]])
        self._bias.record_translation(translation)
        return update
