"""Tables of the results on one test set."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from unflicker.formats.tables import Column, Table
from unflicker.pipelines.report.measure import get_numeric_settings
from unflicker.pipelines.report.schema import (
    BOUNDS_LABELS,
    BoundsKind,
    StoredModel,
    SystemResult,
    TestSetResults,
)

LAG_LABELS = {"al": "AL (source words)", "lag_seconds": "lag (s)"}

NE = Column("ne", "NE", ".3f")
BLEU = Column("bleu", "BLEU", ".1f")
STALL_COLUMNS = [
    Column("longest_freeze_words", "longest freeze (source words)", ".0f"),
    Column("longest_freeze_seconds", "longest freeze (s)", ".1f"),
    Column("frozen_share", "in freezes over 4 s", ".1%"),
    Column("largest_burst", "largest burst", ".0f"),
]
_SYSTEM = Column("name", "system")
_CHRF = Column("chrf", "chrF", ".1f")
_AL = Column("al", "AL", ".2f")
_LAG_SECONDS = Column("lag_seconds", "lag (s)", ".2f")
_LAG_COLUMNS = [
    _AL,
    Column("laal", "LAAL", ".2f"),
    Column("dal", "DAL", ".2f"),
    Column("ap", "AP", ".3f"),
    _LAG_SECONDS,
    Column("lag_seconds_computed", "with computation (s)", ".2f"),
    Column("laal_seconds", "LAAL (s)", ".2f"),
]


def build_table(
    name: str,
    title: str,
    columns: Sequence[Column],
    rows: Iterable[StoredModel | dict[str, Any]],
    note: str = "",
) -> Table:
    """Build a table in which each of `columns` selects a stored key of `rows`."""
    records = [row if isinstance(row, dict) else row.to_json() for row in rows]
    return Table.from_records(name, title, columns, records, note)


def _build_bounds_column(metric: Column, kind: BoundsKind) -> Column:
    heading = f"{metric.heading}, {BOUNDS_LABELS[kind]}"
    return Column(f"{metric.key}_{kind}", heading, metric.number_format, is_interval=True)


def _build_spread_columns(metric: Column, kind: BoundsKind) -> list[Column]:
    """Return `metric`, followed by the columns of its standard deviation and its bounds."""
    unsigned_format = (metric.number_format or "").lstrip("+")
    deviation = Column(f"{metric.key}_deviation", f"{metric.heading}, SD", unsigned_format)
    return [metric, deviation, _build_bounds_column(metric, kind)]


def _build_difference_columns(metrics: Sequence[Column], kind: BoundsKind) -> Iterator[Column]:
    for key, heading, number_format, _ in metrics:
        difference = Column(f"{key}_difference", f"{heading} difference", f"+{number_format}")
        yield from _build_spread_columns(difference, kind)
        yield Column(f"{key}_p_value", f"{heading}, p", ".3f")


def build_summary_table(test_name: str, test_set: TestSetResults) -> Table:
    note = "NE is the words erased per word of final text, and AL the lag in source words."
    if levels := {s.segmentation for s in test_set.systems if s.segmentation} - {"sentence"}:
        note += f" Segmentation for BLEU and chrF: {', '.join(sorted(levels))}."
    for system in test_set.systems:
        if (setting := system.varied_setting) and (value := system.get_number(setting)):
            note += f" “{system.name}” is at {setting.replace('_', ' ')} {value:.4g}."
    if test_set.run_count:
        note += f" Each value is the mean of {test_set.run_count} runs."
    return build_table(
        f"{test_name}-summary",
        "Quality, flicker and lag",
        [
            _SYSTEM,
            BLEU,
            _CHRF,
            Column("document_bleu", "doc BLEU", ".1f"),
            Column("document_chrf", "doc chrF", ".1f"),
            Column("comet", "COMET", ".3f"),
            Column("entropy", "entropy", ".3f"),
            NE,
            *_LAG_COLUMNS,
        ],
        test_set.systems,
        note,
    )


def _build_comparison_tables(test_name: str, test_set: TestSetResults) -> Iterator[Table]:
    kind, is_joined = test_set.bounds_kind, bool(test_set.run_count)
    pair_columns = [Column("system", "system"), Column("baseline", "against")]
    lag_columns = [Column(f"at_{name}", label, ".2f") for name, label in LAG_LABELS.items()]
    equal_lag_pairs = [
        pair.model_copy(update={f"at_{pair.lag_name}": pair.lag})
        for pair in test_set.equal_lag_comparisons
    ]
    yield build_table(
        f"{test_name}-equal-lag",
        "Flicker at equal lag",
        [
            *pair_columns,
            *lag_columns,
            NE,
            Column("baseline_ne", "its NE", ".3f"),
            *_build_spread_columns(Column("ne_difference", "difference", "+.3f"), kind),
            Column("p_value", "p", ".3f"),
        ],
        equal_lag_pairs,
        "" if is_joined else "Here p tests “the system flickers less”. Its minimum is 0.001.",
    )

    note = "A difference is the system's value minus its baseline's."
    if not is_joined:
        note += " Here p is two-sided. Its minimum is 0.002."
    quality_columns = list(_build_difference_columns([BLEU, _CHRF], kind))
    varying_bleu = {s.name for s in test_set.systems if len({p.bleu for p in s.curve}) > 1}
    yield build_table(
        f"{test_name}-quality-at-equal-lag",
        "Quality at equal lag",
        [*pair_columns, *lag_columns, *quality_columns],
        [
            p
            for p in equal_lag_pairs
            if p.get_metric("bleu") and varying_bleu & {p.system, p.baseline}
        ],
        note,
    )
    yield build_table(
        f"{test_name}-quality",
        "Differences in quality, each at its own lag",
        [*pair_columns, *quality_columns],
        [pair for pair in test_set.differences if pair.get_metric("bleu")],
        note,
    )
    yield build_table(
        f"{test_name}-differences",
        "Differences in flicker and lag, each at its own lag",
        [*pair_columns, *_build_difference_columns([NE, _AL, _LAG_SECONDS], kind)],
        test_set.differences,
        note,
    )


def _build_settings_row(system: SystemResult) -> dict[str, Any]:
    rule, setting = system.settings.get("display"), system.varied_setting
    settings = ", ".join(
        f"{name.replace('_', ' ')} {value:g}"
        for name, value in get_numeric_settings(system.settings).items()
    )
    curve = "one point" if len(system.curve) == 1 else "over its traces"
    if setting and (
        values := [v for p in system.curve if (v := p.get_number(setting)) is not None]
    ):
        curve = f"{setting.replace('_', ' ')} from {min(values):g} to {max(values):g}"
    kind = rule.get("kind") if isinstance(rule, dict) else None
    return {"name": system.name, "rule": kind, "settings": settings or None, "curve": curve}


def build_detail_tables(test_name: str, test_set: TestSetResults) -> Iterator[Table]:
    """Yield the non-empty tables that follow the summary table."""
    systems = test_set.systems
    yield from (table for table in _build_comparison_tables(test_name, test_set) if table.rows)
    lag_columns = [column for column in (_AL, _LAG_SECONDS) if column.key in test_set.lag_names]
    for suffix, title, metrics in (
        ("quality-spread", "Variation in quality", [BLEU, _CHRF]),
        ("spread", "Variation in flicker and lag", [NE, *lag_columns]),
    ):
        if any(system.get_number(metrics[0].key) is not None for system in systems):
            columns = [c for m in metrics for c in _build_spread_columns(m, test_set.bounds_kind)]
            yield build_table(f"{test_name}-{suffix}", title, [_SYSTEM, *columns], systems)
    if any(system.get_number("largest_burst") is not None for system in systems):
        yield build_table(
            f"{test_name}-freezes",
            "Freezes and bursts",
            [_SYSTEM, *STALL_COLUMNS],
            systems,
            "In a freeze, the display stalls while speech continues. A burst appears at once.",
        )
    yield build_table(
        f"{test_name}-causes",
        "Causes of erasure",
        [
            _SYSTEM,
            NE,
            Column("ne_wording", "changed wording", ".3f"),
            Column("ne_order", "changed order", ".3f"),
            Column("ne_without_growth", "NE without growth", ".3f"),
        ],
        systems,
        "An erasure is due to order if its first word reappears later in the new output. "
        "A word that only grows, as “dog” into “dog,”, counts in NE but not in the last column.",
    )
    yield build_table(
        f"{test_name}-systems",
        "System settings",
        [_SYSTEM, *(Column(key, key) for key in ("rule", "settings", "curve"))],
        map(_build_settings_row, systems),
        "Tables with one row per system give its metrics under these settings.",
    )


def build_curve_columns(settings: Iterable[str], kind: BoundsKind = "interval") -> list[Column]:
    """Return the columns of a table of curve points along which `settings` vary."""
    return [
        *(Column(name, name.replace("_", " "), ".4g") for name in settings),
        BLEU,
        NE,
        _build_bounds_column(NE, kind),
        *_LAG_COLUMNS,
        _build_bounds_column(_AL, kind),
    ]


def build_curve_table(test_name: str, test_set: TestSetResults) -> Table:
    settings = dict.fromkeys(s.varied_setting for s in test_set.systems if s.varied_setting)
    return build_table(
        f"{test_name}-curves",
        "Every point of the curves",
        [_SYSTEM, *build_curve_columns(settings, test_set.bounds_kind)],
        [point.to_json() | {"name": s.name} for s in test_set.systems for point in s.curve],
    )
