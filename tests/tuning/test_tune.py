import json

import pytest

from support.paths import write_text_lines
from support.program import run_cli, run_cli_json
from unflicker.bias_decoder.translator import NativeTranslator
from unflicker.evaluation.evaluate import evaluate
from unflicker.formats.traces.trace import Trace
from unflicker.streaming.policies.config import STEADY, read_policy
from unflicker.streaming.policies.learned import (
    LearnedRule,
)
from unflicker.streaming.simulator import generate_prefixes, simulate_sentences
from unflicker.tuning import append_only_search
from unflicker.tuning.constraints import TuningConstraints
from unflicker.tuning.thresholds import CrossFitEnsemble
from unflicker.tuning.tune import tune_policy


def test_tuned_policy_meets_max_lag_on_unseen_text(demo, pairs, tmp_path):
    model, policy, trace = demo / "student", tmp_path / "policy.json", tmp_path / "trace"
    dev_path, test_path = (
        write_text_lines(tmp_path / name, *(s for s, _ in part))
        for name, part in (("dev", pairs[:250]), ("test", pairs[250:]))
    )
    summary = run_cli_json("tune", model, "-i", dev_path, "--max-lag", 4, "-o", policy)
    best, *others = summary["best_of_each_rule"]
    assert best["policy"].startswith("learned")
    assert len(others) == 5
    assert summary["held_out"]["sentences"] == 50
    assert summary["search"]["al"] <= 4
    assert "250 sentences" in summary["too_little_data"]

    run_cli("simulate", model, "-i", test_path, "--policy", policy, "-o", trace)
    scores = run_cli_json("evaluate", trace, "--policy", policy)
    assert scores["al"] < 4.4
    masked = next(other for other in others if other["policy"].startswith("mask"))
    assert scores["ne"] < masked["ne"] / 2


def test_tuned_append_only_policy_has_lower_lag_than_steady(demo, pairs):
    translator = NativeTranslator(demo / "student")
    policy = read_policy(demo / "student/policy.json")
    assert isinstance(policy.display, LearnedRule)
    sources = [source for source, _ in pairs[:100]]
    learned, steady = (
        evaluate(Trace(list(simulate_sentences(translator, sources, candidate))))
        for candidate in (policy, STEADY)
    )
    assert policy.append_only
    assert learned["ne"] == steady["ne"] == 0
    assert learned["al"] < steady["al"]


def test_large_set_trains_final_network_on_trial_slices_too(demo, pairs, monkeypatch):
    sentence_counts = []

    def create_ensemble(examples, seed):
        sentence_counts.append(len(set(examples.sentence_ids)))
        return CrossFitEnsemble(examples, seed)

    monkeypatch.setattr(append_only_search, "CrossFitEnsemble", create_ensemble)
    monkeypatch.setattr(append_only_search, "_MIN_SLICE_SENTENCES", 20)
    sources = [source for source, _ in pairs[:150]]
    tune_policy(NativeTranslator(demo / "student"), sources, TuningConstraints(0, max_bleu_loss=5))
    assert sentence_counts == pytest.approx([60, 120], abs=5)


def test_tuning_on_short_log_warns_and_omits_intervals(demo, pairs, tmp_path):
    states = [state for source, _ in pairs[:24] for state in generate_prefixes(source)]
    lines = (
        json.dumps({"text": state.text, "final": state.final, "time": 0.4 * index})
        for index, state in enumerate(states)
    )
    log, policy = write_text_lines(tmp_path / "log", *lines), tmp_path / "policy"
    flags = "-i", log, "--format", "jsonl", "--languages", "en,de"
    summary = run_cli_json("tune", demo / "student", *flags, "--max-flicker", 0, "-o", policy)
    assert "24 sentences" in summary["too_little_data"]
    assert summary["held_out"]["ne_interval"] is None
    assert 0 < summary["held_out"]["longest_freeze_seconds"] < 4
    assert "half_gain_words" not in policy.read_text()
    assert read_policy(policy).languages == ("en", "de")
    run_cli("simulate", demo / "student", *flags, "--policy", policy, "-o", tmp_path / "trace")
    scores = run_cli_json("evaluate", tmp_path / "trace")
    assert scores["ne"] == 0
    assert scores["lag_seconds_computed"] > scores["lag_seconds"]


def test_infeasible_constraint_reports_nearest_limit(demo, pairs, tmp_path):
    text = "\n".join(source for source, _ in pairs[:30])
    result = run_cli(
        "tune",
        demo / "student",
        "--max-lag",
        0,
        "-o",
        tmp_path / "p",
        stdin=text,
        expected_status=2,
    )
    nearest = result.stderr.split("nearest possible is --max-lag ")[1].rstrip(".\n")
    assert not (tmp_path / "p").exists()
    run_cli("tune", demo / "student", "--max-lag", nearest, "-o", tmp_path / "p", stdin=text)


def test_lower_max_bleu_loss_increases_lag(demo, pairs):
    translator = NativeTranslator(demo / "student")
    sources, references = zip(*pairs[:150], strict=True)
    lenient, strict = (
        tune_policy(translator, sources, TuningConstraints(0, max_bleu_loss=loss), references)
        for loss in (20, 0.02)
    )
    assert lenient.policy.probe_continuation in " ".join(sources)
    assert "probe_probability" in lenient.policy.display.network.signals
    mean_length = sum(len(source.split()) for source in sources) / len(sources)
    assert abs(lenient.policy.display.half_gain_words - mean_length / 2) < 0.5
    assert strict.summary["search"]["bleu_loss"] <= 0.02
    assert lenient.summary["held_out"]["al"] < strict.summary["held_out"]["al"]
