"""Tables of a run's data, training and tuning."""

from collections.abc import Iterator

from unflicker.formats.tables import Column, Table
from unflicker.pipelines.report.schema import Results, TuningSummary
from unflicker.pipelines.report.tables import BLEU, LAG_LABELS, NE, STALL_COLUMNS, build_table


def build_tuning_tables(summary: TuningSummary, model_name: str | None = None) -> Iterator[Table]:
    lag = summary.lag_name
    prefix, scope = (f"{model_name}-", f" for the {model_name}") if model_name else ("", "")
    metrics = [NE, Column(lag, LAG_LABELS[lag], ".2f"), Column("bleu_loss", "BLEU lost", ".2f")]
    yield build_table(
        f"{prefix}rules",
        f"The best setting of each rule{scope}, "
        f"on {summary.search.get_number('sentences')} sentences",
        [Column("policy", "policy"), *metrics],
        summary.best_of_each_rule,
        f"The loss of BLEU is judged by {summary.bleu_loss_reference}.",
    )
    yield build_table(
        f"{prefix}expected",
        "What to expect of the first, "
        f"from {summary.held_out.get_number('sentences')} other sentences",
        [
            *metrics,
            Column("ne_interval", "NE, 95%", ".3f", is_interval=True),
            Column(f"{lag}_interval", "lag, 95%", ".2f", is_interval=True),
            *STALL_COLUMNS,
        ],
        [summary.held_out],
        summary.sample_size_warning,
    )


def _build_data_tables(results: Results) -> list[Table]:
    reason = Column("reason", "reason")
    return [
        build_table(
            "models",
            "Models",
            [
                Column("name", "model"),
                Column("pairs", "pairs", "d"),
                Column("prefix_pairs", "prefix pairs", "d"),
                Column("tau", "tau of its data", ".3f"),
                Column("valid_bleu", "validation BLEU", ".1f"),
                Column("best_update", "at update", "d"),
            ],
            results.models,
            "Tau is 1 where the target keeps the source's order. Validation includes prefixes.",
        ),
        build_table(
            "dropped",
            "Dropped pairs",
            [Column("step", "step"), reason, Column("pairs", "pairs", "d")],
            results.dropped,
        ),
        build_table(
            "dropped-examples",
            "Examples of dropped pairs",
            [reason, Column("source", "source"), Column("target", "target")],
            [
                {"reason": dropped.reason, "source": source, "target": target}
                for dropped in results.dropped
                for source, target in dropped.examples
            ],
        ),
    ]


def build_run_tables(results: Results) -> Iterator[Table]:
    """Yield nothing unless `results` is the report of a run."""
    yield from (table for table in _build_data_tables(results) if table.rows)
    if sweep := results.bias_mask:
        yield build_table(
            "bias-mask",
            "Quality against bias mask",
            [Column("name", "model"), Column("label", "bias mask"), BLEU, NE],
            [
                point.to_json()
                | {"name": name, "label": point.get_number("bias_mask") if index else "no bias"}
                for name, points in sweep.sweeps.items()
                for index, point in enumerate(points)
            ],
            "The bias mask is the number of trailing subword tokens of the previous translation "
            "that are excluded from the bias. It was selected on development data, and biased "
            f"systems use {sweep.bias_mask}.",
        )
    for name, summary in results.tuning.items():
        yield from build_tuning_tables(summary, name)
