"""The constraints of tuning, and the ranking of trials under them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from unflicker.common.errors import InputError
from unflicker.streaming.policies.config import Policy

DEFAULT_MAX_FLICKER = 0.0


class Trial(NamedTuple):
    policy: Policy
    flicker: float
    lag: float
    bleu_loss: float
    # A few sentences cause most erasure, so `max_flicker` must hold with this margin.
    flicker_standard_error: float = 0.0
    bleu: float | None = None  # None without references.


@dataclass(frozen=True)
class TuningConstraints:
    max_flicker: float | None = None
    max_lag: float | None = None  # AL, in source words.
    max_lag_seconds: float | None = None
    max_bleu_loss: float = 0.3

    def __post_init__(self) -> None:
        if (self.max_flicker, self.max_lag, self.max_lag_seconds).count(None) != 2:
            raise InputError(
                "specify exactly one of --max-flicker, --max-lag and --max-lag-seconds."
            )
        if not all(math.isfinite(x) and x >= 0 for x in (self.limit, self.max_bleu_loss)):
            raise InputError(
                f"{self.option_name} and --max-bleu-loss must be finite and non-negative; "
                f"got {self.limit:g} and {self.max_bleu_loss:g}."
            )

    @property
    def is_append_only(self) -> bool:
        return self.max_flicker == 0

    @property
    def option_name(self) -> str:
        if self.max_flicker is not None:
            return "--max-flicker"
        return "--max-lag" if self.max_lag is not None else "--max-lag-seconds"

    @property
    def limit(self) -> float:
        return next(
            x for x in (self.max_flicker, self.max_lag, self.max_lag_seconds) if x is not None
        )

    def get_lag_metric(self, is_timed: bool) -> str:
        if self.max_lag_seconds is not None and not is_timed:
            raise InputError("--max-lag-seconds requires an ASR log with timestamps; see --format.")
        return "lag_seconds" if is_timed and self.max_lag is None else "al"

    def get_constrained_value(self, trial: Trial) -> float:
        return (
            trial.lag if self.max_flicker is None else trial.flicker + trial.flicker_standard_error
        )

    def needs_higher_threshold(self, trial: Trial) -> bool:
        """Return whether the search should move from `trial` toward less flicker and more lag."""
        if self.is_append_only:
            return trial.bleu_loss > self.max_bleu_loss
        return (self.get_constrained_value(trial) > self.limit) == (self.max_flicker is not None)

    def get_sort_key(self, trial: Trial) -> tuple[bool, float, float, float]:
        """Order trials best first: by constraint violation, then by the unconstrained metric."""
        objective = trial.flicker if self.max_flicker is None else trial.lag
        value = self.get_constrained_value(trial)
        return trial.bleu_loss > self.max_bleu_loss, max(0.0, value - self.limit), objective, value
