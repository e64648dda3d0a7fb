"""The types of keyword arguments that several methods of `Model` share."""

from typing import TypedDict

from unflicker.common.progress import Progress
from unflicker.streaming.policies.config import Rule


class DecodingKeywords(TypedDict, total=False):
    """The fields of `DecodingOptions`. None keeps the default."""

    beam: int | None
    n_best: int | None
    beta: float | None
    normalize: float | None
    max_length_factor: float | None
    prune: bool | None
    shown_beta: float | None


class PolicyKeywords(DecodingKeywords, total=False):
    """Overrides for the fields of a `Policy`. None keeps the policy's value."""

    mask: int | None  # Shorthand for a `display` rule that masks this many trailing words.
    bias_mask: int | None
    settle_words: int | None
    unit: str | None
    display: Rule | None
    append_only: bool | None
    patience_seconds: float | None
    languages: tuple[str, ...] | None
    source_prefix: str | None
    guards: bool | None
    probe_continuation: str | None


class SimulationKeywords(PolicyKeywords, total=False):
    """The options of `unflicker simulate`."""

    format: str | None
    scores: bool
    encoding: str
    columns: str | None
    progress: Progress | None
