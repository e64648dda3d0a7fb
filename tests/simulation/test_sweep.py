import pytest

from support.paths import write_text_lines
from support.program import run_cli_json
from unflicker import InputError
from unflicker.evaluation.references import ReferenceData
from unflicker.pipelines.report.from_traces import write_report_from_paths
from unflicker.simulation.sweep import apply_settings, parse_setting
from unflicker.streaming.policies.config import NAMED_POLICIES


def override_setting(policy_name, assignment):
    name, [value] = parse_setting(assignment)
    return apply_settings(NAMED_POLICIES[policy_name], {name: value})


def test_setting_applies_to_rule_or_policy_field():
    assert override_setting("wait-k", "k=7").display.k == 7
    assert override_setting("paper", "Bias-Mask = 2").bias_mask == 2
    assert apply_settings(NAMED_POLICIES["steady"], {}) == NAMED_POLICIES["steady"]


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("k", "expected a setting name and numbers"),
        ("threshold=0.5", "wait-k has no setting threshold; expected one of k, beam"),
        ("k=1.5", "valid integer"),
        ("k=0", "greater than or equal to 1"),
        ("beta=nan", "beta is nan"),
    ],
)
def test_invalid_setting_is_rejected(assignment, message):
    with pytest.raises(InputError, match=message):
        override_setting("wait-k", assignment)


def test_sweep_curve_matches_report(teacher, pairs, tmp_path):
    rows = (f"{index}\t{en}\t{de}" for index, (en, de) in enumerate(pairs[:20]))
    source = write_text_lines(tmp_path / "test.tsv", *rows)
    reference = write_text_lines(tmp_path / "test.de", *(de for _, de in pairs[:20]))
    files = "-i", source, "--columns", "2,3", "--reference", reference, "-o", tmp_path / "k"
    options = "--policy", "wait-k", "--vary", "k=9,1,4", "--threads", 1
    curve = run_cli_json("sweep", teacher, *files, *options)["curve"]
    assert [(point["k"], point["ne"]) for point in curve] == [(1, 0), (4, 0), (9, 0)]
    assert curve[0]["al"] < curve[1]["al"] < curve[2]["al"]
    assert curve[0]["bleu"] < curve[2]["bleu"]
    results = write_report_from_paths(
        [tmp_path / "k"], tmp_path / "report", ReferenceData.from_files(reference)
    )
    [system] = results["tests"]["test"]["systems"]
    for key in ("k", "al", "bleu"):
        assert [point[key] for point in system["curve"]] == [point[key] for point in curve]
    assert "test-quality-lag.pdf" in results["files"]
