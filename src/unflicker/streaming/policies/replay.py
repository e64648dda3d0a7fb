"""Apply a display rule to one sentence's updates, live or from a trace."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from unflicker.common.errors import InputError
from unflicker.formats.traces.trace import Sentence, Trace, Update
from unflicker.streaming.policies.config import Policy, Rule
from unflicker.streaming.policies.rules import HISTORY_LENGTH, Observation, Words
from unflicker.text.tokenization import (
    Unit,
    detect_unit,
    mask_suffix,
    split_display_units,
    split_source_units,
)


def create_observation(update: Update, unit: Unit, source_unit: Unit | None = None) -> Observation:
    return Observation(
        split_source_units(update.source, source_unit),
        split_display_units(update.output, unit),
        update.scores,
        [split_display_units(probe, unit) for probe in update.probe_translations or ()],
        update.lookahead_word_count or 0,
        update.time,
    )


class DisplayState:
    def __init__(self, rule: Rule, unit: Unit) -> None:
        self._rule, self._unit = rule, unit
        self._observations: list[Observation] = []
        self.words: Words = ()
        self.text = ""

    def apply_update(self, update: Update, observation: Observation) -> str:
        """Return the new display text."""
        self._observations = [*self._observations[1 - HISTORY_LENGTH :], observation]
        length = (
            len(observation.output)
            if update.final
            else self._rule.get_display_length(self._observations, self.words)
        )
        if length is not None:
            self.words = observation.output[:length]
            self.text = mask_suffix(update.output, len(observation.output) - length, self._unit)
        return self.text


def replay_rule(rule: Rule, unit: Unit, sentences: Sequence[Sentence]) -> Iterator[list[str]]:
    """Yield, for each sentence, the text that `rule` displays after each update."""
    source_unit = detect_unit(sentence[-1].source for sentence in sentences)
    for sentence in sentences:
        state = DisplayState(rule, unit)
        yield [state.apply_update(u, create_observation(u, unit, source_unit)) for u in sentence]


def get_recorded_displays(sentences: Iterable[Sentence]) -> Iterator[list[str]]:
    return ([update.displayed_text for update in sentence] for sentence in sentences)


def replace_outputs_with_displays(sentences: Iterable[Sentence]) -> list[Sentence]:
    return [
        [u if u.display is None else replace(u, output=u.display) for u in s] for s in sentences
    ]


def replay_policy(policy: Policy, trace: Trace) -> Iterable[Sequence[str]]:
    if not policy.affects_decoding:
        return replay_rule(policy.display, policy.unit, trace.sentences)
    if any(trace.header.get(name) != value for name, value in policy.to_summary().items()):
        raise InputError(
            "this policy affects decoding, and the trace was recorded with a different policy. "
            "Run `unflicker simulate --policy` with it, and evaluate that trace."
        )
    return get_recorded_displays(trace.sentences)
