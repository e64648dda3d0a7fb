"""Display rules, which decide from past updates how much of a partial translation to display.

Each rule's `get_display_length(observations, displayed)` takes the sentence's recent observations
and the displayed words. It returns the number of words of the latest output to display, or None
to leave the display unchanged. A rule with a `mask` hides that many trailing words of the output.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from unflicker.common.errors import InputError
from unflicker.metrics.erasure import count_common_prefix

Words = Sequence[str]  # Or characters, if those are the policy's unit.
Count = Annotated[int, Field(ge=0, le=10_000)]

# Maximum number of observations that a rule reads, including the latest.
HISTORY_LENGTH = 8


@dataclass(slots=True)
class Observation:
    """One update, as input to a display rule."""

    source: list[str]
    output: Words
    scores: dict[str, list[float]] | None = None
    probe_translations: Sequence[Words] = ()
    lookahead_word_count: int = 0  # Words after a sentence boundary that is not yet confirmed.
    time: float | None = None
    logits: Sequence[float] | None = None  # Per-word logits, which tuning precomputes for replays.

    def get_feature(self, name: str) -> list[float]:
        """Return score `name` for each output word, and for the end token if it has one."""
        values = (self.scores or {}).get(name, [])
        if not len(self.output) <= len(values) <= len(self.output) + 1:
            raise InputError(
                f'the policy needs a "{name}" score for each word. '
                "Use it with the engine and the unit that it was tuned with."
            )
        return values


def _count_agreed_words(output: Words, other_outputs: Sequence[Words]) -> int:
    return min((count_common_prefix(output, other) for other in other_outputs), default=len(output))


def _prevent_retraction(length: int, output: Words, displayed: Words) -> int | None:
    """Extend `length` to cover the displayed words that `output` does not contradict."""
    common_length = count_common_prefix(output, displayed)
    return None if common_length == len(output) else max(length, common_length)


@dataclass(frozen=True)
class FixedMaskRule:
    """Hides the last `mask` words, even if they were displayed. This is the paper's rule."""

    mask: Count = 0
    kind: Literal["mask"] = "mask"

    def get_display_length(
        self, observations: Sequence[Observation], displayed: Words
    ) -> int | None:
        return max(0, len(observations[-1].output) - self.mask)


@dataclass(frozen=True)
class NonRetractingMaskRule:
    """A fixed mask that retracts displayed words only when the output contradicts them."""

    mask: Count = 0
    kind: Literal["keeping-mask"] = "keeping-mask"

    def get_display_length(
        self, observations: Sequence[Observation], displayed: Words
    ) -> int | None:
        output = observations[-1].output
        return _prevent_retraction(len(output) - self.mask, output, displayed)


def _require_new_words(length: int, output: Words, displayed: Words) -> int | None:
    """Return `length`, or None if that prefix of `output` is already displayed."""
    return None if count_common_prefix(output, displayed) >= length else length


@dataclass(frozen=True)
class LocalAgreementRule:
    """Displays the common prefix of the last `updates` outputs (Liu et al., 2020)."""

    updates: Annotated[int, Field(ge=1, le=HISTORY_LENGTH)] = 2
    mask: Count = 0
    kind: Literal["agreement"] = "agreement"

    def get_display_length(
        self, observations: Sequence[Observation], displayed: Words
    ) -> int | None:
        if len(observations) < self.updates:
            return None
        *earlier, output = (observation.output for observation in observations[-self.updates :])
        length = min(_count_agreed_words(output, earlier), len(output) - self.mask)
        return _require_new_words(length, output, displayed)


@dataclass(frozen=True)
class StablePrefixRule:
    """Displays the prefix that was unchanged for `words` new source words or for `seconds`.

    Unlike a count of updates, these limits are independent of the ASR system's update rate.
    """

    words: Count = 2
    seconds: Annotated[float, Field(ge=0, le=60)] = 0.9
    mask: Count = 3
    kind: Literal["lasting"] = "lasting"

    def _is_old_enough(self, earlier: Observation, latest: Observation) -> bool:
        new_word_count = (
            len(latest.source)
            + latest.lookahead_word_count
            - len(earlier.source)
            - earlier.lookahead_word_count
        )
        elapsed_seconds = (
            0 if latest.time is None or earlier.time is None else latest.time - earlier.time
        )
        return new_word_count >= self.words or elapsed_seconds >= self.seconds

    def get_display_length(
        self, observations: Sequence[Observation], displayed: Words
    ) -> int | None:
        latest = observations[-1]
        length = len(latest.output) - self.mask
        for update_count, earlier in enumerate(reversed(observations[:-1]), 2):
            length = min(length, count_common_prefix(latest.output, earlier.output))
            if self._is_old_enough(earlier, latest) or update_count == HISTORY_LENGTH:
                return _require_new_words(length, latest.output, displayed)
        return None


@dataclass(frozen=True)
class DynamicMaskRule:
    """Displays the prefix that no source continuation changes (Yao and Haddow, 2020)."""

    # The default is an out-of-vocabulary character, which encodes as the unknown token.
    continuations: Annotated[tuple[str, ...], Field(min_length=1, max_length=16)] = ("\u2047",)
    mask: Count = 0
    kind: Literal["dynamic-mask"] = "dynamic-mask"

    def get_display_length(
        self, observations: Sequence[Observation], displayed: Words
    ) -> int | None:
        output = observations[-1].output
        length = min(
            _count_agreed_words(output, observations[-1].probe_translations),
            len(output) - self.mask,
        )
        return _require_new_words(length, output, displayed)


@dataclass(frozen=True)
class WaitKRule:
    """Reads `k` source words, and then writes a word for each word read (Ma et al., 2019)."""

    k: Annotated[int, Field(ge=1, le=10_000)] = 3
    kind: Literal["wait-k"] = "wait-k"

    def get_display_length(
        self, observations: Sequence[Observation], displayed: Words
    ) -> int | None:
        latest = observations[-1]
        return max(0, min(len(latest.source) - self.k + 1, len(latest.output)))


@dataclass(frozen=True)
class AlignAttRule:
    """Stops at a word that attends most to the last `frames` source tokens (Papi et al., 2023)."""

    frames: Count = 2
    layer: Count = 4  # As in the paper, attention is the mean over this decoder layer's heads.
    kind: Literal["alignatt"] = "alignatt"

    def get_display_length(
        self, observations: Sequence[Observation], displayed: Words
    ) -> int | None:
        latest = observations[-1]
        length = count_common_prefix(latest.output, displayed)
        distances = latest.get_feature("attention_distance") if latest.output else ()
        while length < len(latest.output) and distances[length] >= self.frames:
            length += 1
        return length


@dataclass(frozen=True)
class FinalOnlyRule:
    kind: Literal["final"] = "final"

    def get_display_length(
        self, observations: Sequence[Observation], displayed: Words
    ) -> int | None:
        return 0
