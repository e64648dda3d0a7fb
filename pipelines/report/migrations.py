"""Read-side migrations of the results.json that release 0.1.0 wrote. Later files are unchanged."""

from itertools import product
from typing import Any

from unflicker.pipelines.report.schema import Manifest, Results, TestSetResults


def list_legacy_file_stems(manifest: Manifest) -> list[str]:
    """Return the stems of the tables and figures of 0.1.0, which did not store `files`."""
    suffixes = ["summary", "equal-lag", "causes", "curves"] + [
        f"{group}flicker-{axis}"
        for group, axis in product(("", "mono-plain-", "mono-biased-"), ("lag", "mask"))
    ]
    stems = [f"{test_name}-{suffix}" for test_name, suffix in product(manifest.tests, suffixes)]
    if "models" in manifest.model_fields_set:
        stems += ["models", "dropped", "bias-mask", "rules", "expected"]
    return stems


def _migrate_test_set(test_set: TestSetResults) -> None:
    baselines = {pair.system: pair.baseline for pair in test_set.equal_lag_comparisons}
    for system in (s for s in test_set.systems if "varied_setting" not in s.model_fields_set):
        if system.name in baselines:
            system.baseline = baselines[system.name]
        # A curve varied either the mask or the threshold. Mask curves omitted BLEU and chrF.
        system.varied_setting = "mask" if "mask" in dict(system.curve[0]) else "threshold"
        if system.varied_setting == "mask":
            quality = {key: value for key, value in system if key in ("bleu", "chrf")}
            system.curve = [point.model_copy(update=quality) for point in system.curve]


def migrate_results(document: dict[str, Any]) -> Results:
    """Parse `document` into the current model. Raises ValidationError if it is malformed."""
    # Only the student was tuned, so `tuning` was its summary or null, and not keyed by model.
    tuning = document.get("tuning", {})
    if tuning is None or (isinstance(tuning, dict) and "lag" in tuning):
        document = document | {"tuning": {"student": tuning} if tuning else {}}
    results = Results.model_validate(document)
    for test_set in results.tests.values():
        _migrate_test_set(test_set)
    return results
