"""The data model of results.json. Aliases are the stored keys, which must not change."""

from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from unflicker.evaluation.curves import LAG_NAMES, QUALITY_NAMES

Interval = tuple[float, float]
# The key suffix of a metric's bounds: its bootstrap confidence interval, or its range over runs.
BoundsKind = Literal["interval", "range"]
BOUNDS_LABELS = {"interval": "95%", "range": "range"}

# The stored key of each attribute of `MetricComparison`. "{}" is the name of the metric.
_COMPARISON_KEYS = {
    "value": "{}",
    "baseline_value": "baseline_{}",
    "difference": "{}_difference",
    "interval": "{}_difference_interval",
    "range": "{}_difference_range",
    "deviation": "{}_difference_deviation",
    "p_value": "{}_p_value",
}


class StoredModel(BaseModel, extra="allow", defer_build=True):
    """A JSON object that preserves undeclared keys and omits the fields that were never set."""

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True, exclude_unset=True)


class Metrics(StoredModel):
    """Scores under the keys of `evaluate`. Which ones are present depends on the trace."""

    ne: float | None = None
    bleu: float | None = None

    def get_number(self, key: str) -> float | None:
        """Return the metric or setting stored under `key`, or None unless it is a number."""
        return value if type(value := dict(self).get(key)) in (int, float) else None


class SystemResult(Metrics):
    """The metrics of one system at its representative point, and its whole curve."""

    name: str
    signature: str = ""
    bleu_signature: str = ""
    segmentation: str | None = None
    settings: dict[str, Any] = {}  # The trace header, which may hold any JSON value.
    baseline: str | None = None
    lag_name: str | None = Field(default=None, alias="lag")
    varied_setting: str | None = Field(default=None, alias="varied")
    curve: list[Metrics] = Field(min_length=1)

    @model_validator(mode="after")
    def _validate_compared_metrics(self) -> Self:
        for key in ("ne", *QUALITY_NAMES, *LAG_NAMES):
            if self.get_number(key) is None and None not in (p.get_number(key) for p in self.curve):
                raise ValueError(f"{key} is in every point of the curve, but not in the system")
        return self


class MetricComparison(BaseModel, defer_build=True):
    """One metric of a system and its baseline. The optional fields describe their difference."""

    value: float
    baseline_value: float
    interval: Interval | None = None
    p_value: float | None = None  # Two-sided.
    range: Interval | None = None  # Over joined runs, as is `deviation`.
    deviation: float | None = None

    @property
    def difference(self) -> float:
        return self.value - self.baseline_value

    def flatten(self, metric: str) -> dict[str, object]:
        """Return the keys and values that represent `metric` in a `Comparison`."""
        fields = self.model_dump(exclude_unset=True) | {"difference": self.difference}
        return {_COMPARISON_KEYS[name].format(metric): value for name, value in fields.items()}


class Comparison(StoredModel):
    """A system and its baseline, with one flattened `MetricComparison` per metric."""

    system: str
    baseline: str
    lag_name: str | None = None
    lag: float | None = None  # Set if both curves were interpolated at this lag.
    # The lowest lag at which the system approaches the baseline's BLEU. None is beyond its curve.
    lag_near_baseline: float | None = None
    lag_near_baseline_bounds: tuple[float | None, float | None] | None = None

    def get_metric(self, metric: str | None) -> MetricComparison | None:
        stored = dict(self)
        fields = {name: stored.get(key.format(metric)) for name, key in _COMPARISON_KEYS.items()}
        return None if fields["value"] is None else MetricComparison.model_validate(fields)


class TestSetResults(StoredModel):
    sentence_count: int = Field(alias="sentences")
    source_digest: str | None = None
    run_count: int | None = Field(default=None, alias="runs")  # Set if runs were joined.
    systems: list[SystemResult] = Field(min_length=1)
    lag_names: list[str] = Field(default=[], alias="lags")
    differences: list[Comparison] = []  # Each system is at its own lag.
    equal_lag_comparisons: list[Comparison] = Field(alias="comparisons")
    skipped_comparisons: list[str] = Field(default=[], alias="omissions")
    findings: list[str] = []

    @property
    def bounds_kind(self) -> BoundsKind:
        return "range" if self.run_count else "interval"


class TrainingCurves(StoredModel):
    loss: list[tuple[int, float]]  # (update, value), as in `bleu`.
    bleu: list[tuple[int, float]]
    best_update: int


class DroppedPairs(StoredModel):
    step: str
    reason: str
    pairs: int
    examples: list[tuple[str, str]] = []


class TuningSummary(StoredModel):
    lag_name: str = Field(alias="lag")
    bleu_loss_reference: str = Field(alias="bleu_loss_judged_by")
    search: Metrics
    held_out: Metrics
    best_of_each_rule: list[Metrics]
    sample_size_warning: str = Field(default="", alias="too_little_data")


class BiasMaskSweep(StoredModel):
    bias_mask: int  # The selected value.
    sweeps: dict[str, list[Metrics]]  # By model. The first point is unbiased.


class Manifest(StoredModel):
    """The part of results.json that identifies the report's files, without validating scores."""

    tests: dict[str, Any]
    files: list[str] = []


class Results(Manifest):
    tests: dict[str, TestSetResults]
    title: str = ""
    runs: list[str] = []  # The report directories that were joined.
    # Only the report of a run has the remaining fields.
    models: list[StoredModel] = []  # The name and the step metrics of each model.
    training: dict[str, TrainingCurves] = {}
    dropped: list[DroppedPairs] = []
    repaired_pair_count: int = Field(default=0, alias="repaired")
    tuning: dict[str, TuningSummary] = {}
    serving_recommendation: str | None = Field(default=None, alias="serve")
    bias_mask: BiasMaskSweep | None = None
