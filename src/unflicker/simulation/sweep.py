"""Simulates a policy at several values of one setting, to produce a trade-off curve."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from unflicker.api.model import Lines, Model
from unflicker.common.atomic_write import create_directory_atomic
from unflicker.common.errors import InputError
from unflicker.common.progress import Progress
from unflicker.evaluation.curves import Curve, ScoredSetting
from unflicker.evaluation.evaluate import create_scorer, validate_reference_overlap
from unflicker.evaluation.references import ReferenceData
from unflicker.formats.jsonl import describe_validation_error
from unflicker.streaming.policies.config import Policy


def parse_setting(text: str) -> tuple[str, list[float]]:
    """Parse `text` such as "k=1,3,5" into a setting name and its values."""
    name, _, values = text.partition("=")
    try:
        return name.strip().lower().replace("-", "_"), list(map(float, values.split(",")))
    except ValueError:
        raise InputError(
            f"expected a setting name and numbers, such as k=1,3,5; found {text!r}."
        ) from None


def apply_settings(policy: Policy, settings: Mapping[str, float]) -> Policy:
    """Return `policy` with numeric fields replaced. `settings` uses the keys of policy.json."""
    fields = asdict(policy)
    rule = fields["display"]
    rule_names, policy_names = (
        [name for name, value in group.items() if value is None or type(value) in (int, float)]
        for group in (rule, fields)
    )
    for name, value in settings.items():
        if name not in (valid_names := (*rule_names, *policy_names)):
            raise InputError(
                f"the rule {rule['kind']} has no setting {name}; "
                f"expected one of {', '.join(valid_names)}."
            )
        (rule if name in rule_names else fields)[name] = value
    try:
        return TypeAdapter(Policy).validate_python(fields)
    except ValidationError as error:
        raise InputError(describe_validation_error(error)) from None


def run_sweep(
    model: Model,
    sentences: Lines,
    policy: Policy | Path | str | None,
    setting: str,
    values: Sequence[float],
    output_directory: Path,
    reference_data: ReferenceData,
    progress: Progress,
    **simulation_options: Any,
) -> list[dict[str, Any]]:
    """Create `output_directory` with one trace per value, and return the points of the curve.

    `simulation_options` are passed to `Model.simulate`.
    """
    base = model.resolve_policy(policy, for_speech=bool(simulation_options.get("format")))
    policies = {value: apply_settings(base, {setting: value}) for value in sorted(values)}
    if len(policies) < 2:
        raise InputError(f"a curve requires at least two distinct values of {setting}.")
    lines = sentences if sentences is None or isinstance(sentences, Path | str) else list(sentences)

    def score_policies(trace_directory: Path) -> Iterator[ScoredSetting]:
        for value, variant in policies.items():
            with progress.start_task(name := f"{setting}-{value:g}"):
                trace = model.simulate(
                    lines, variant, scores=False, progress=progress, **simulation_options
                )
            trace.save(trace_directory / f"{name}.jsonl")
            scorer = create_scorer(trace, reference_data, None)
            if value == min(policies):
                validate_reference_overlap(scorer)
            displays = scorer.get_masked_displays(0)
            yield value, scorer.score_displays(displays), scorer.quality_scores

    with create_directory_atomic(output_directory) as temporary_directory:
        return Curve.from_scores(setting, score_policies(temporary_directory)).points
