import json
from dataclasses import replace
from math import log
from subprocess import PIPE

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.paths import write_text_lines
from support.program import run_cli, run_cli_json, start_cli
from support.worked_traces import create_sentence
from unflicker.bias_decoder.translator import NativeTranslator
from unflicker.common.errors import InputError
from unflicker.streaming.policies.config import Policy, read_policy, write_policy
from unflicker.streaming.policies.learned import (
    LearnedRule,
    Network,
    compute_word_features,
    count_features,
)
from unflicker.streaming.policies.replay import get_recorded_displays, replay_rule
from unflicker.streaming.policies.rules import (
    DynamicMaskRule,
    FinalOnlyRule,
    FixedMaskRule,
    LocalAgreementRule,
    NonRetractingMaskRule,
    Observation,
    StablePrefixRule,
)
from unflicker.streaming.simulator import simulate_sentences
from unflicker.text.tokenization import Unit

OUTPUTS = "a b / a b c d / a b / a x c d / a x c d e / a x y"


def create_constant_network(logit):
    return Network([], [[0.0]] * count_features([]), [0.0], {}, [0.0], logit)


def create_varying_network():
    """Return an arbitrary network whose logits depend on "log_prob" and the word's position."""
    weights = [[(n % 5 - 2) / 4] for n in range(count_features(["log_prob"]))]
    return Network(["log_prob"], weights, [1.0], {}, [1.0], -1.0)


def replay_displays(rule, updates):
    [displays] = replay_rule(rule, Unit.WORDS, [updates])
    return " / ".join(displays)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (FixedMaskRule(1), "a / a b c / a / a x c / a x c d / a x y"),
        (NonRetractingMaskRule(1), "a / a b c / a b c / a x c / a x c d / a x y"),
        (NonRetractingMaskRule(3), " / a / a / a / a x / a x y"),
        (LocalAgreementRule(2), " / a b / a b / a b / a x c d / a x y"),
        (StablePrefixRule(2, mask=0), " /  / a b / a b / a b / a x y"),
        (FinalOnlyRule(), " /  /  /  /  / a x y"),
        (LearnedRule(create_constant_network(0), 0.3), "a / a b / a b / a x / a x c / a x y"),
        (
            LearnedRule(create_constant_network(0), 0.2),
            "a b / a b c d / a b c d / a x c / a x c d e / a x y",
        ),
    ],
    ids=[
        "mask",
        "keeping-mask-1",
        "keeping-mask-3",
        "agreement",
        "lasting",
        "final",
        "learned-0.3",
        "learned-0.2",
    ],
)
def test_rule_displays_expected_prefixes(rule, expected):
    assert replay_displays(rule, create_sentence("1 2 3 4 5 6", OUTPUTS)) == expected


def count_displayed_words(probabilities, source_length, half_gain_words):
    logits = [log(p / (1 - p)) for p in probabilities]
    observation = Observation(["w"] * source_length, ["x"] * len(logits), logits=logits)
    rule = LearnedRule(create_constant_network(0), 0.9, half_gain_words=half_gain_words)
    return rule.get_display_length([observation], ())


@pytest.mark.parametrize(
    ("probabilities", "source_length", "expected_joint", "expected_gain"),
    [
        ([0.85], 1, None, None),
        ([0.85, 0.99, 0.99, 0.5], 1, None, 3),
        ([0.96], 10, 1, 1),
        ([0.96], 20, 1, None),
        ([0.98], 1000, 1, 1),
    ],
    ids=["uncertain", "uncertain-before-safe", "short-source", "long-source", "minimum-gain"],
)
def test_learned_rule_maximizes_expected_gain(
    probabilities, source_length, expected_joint, expected_gain
):
    assert count_displayed_words(probabilities, source_length, None) == expected_joint
    assert count_displayed_words(probabilities, source_length, 10) == expected_gain


@pytest.mark.parametrize(("compresses_features", "expected"), [(False, 3), (True, log(4))])
def test_network_compresses_features_only_if_set(compresses_features, expected):
    weights = [[-1.0], *[[0.0]] * (count_features([]) - 1)]
    network = Network([], weights, [0.0], {}, [1.0], 0.0, compresses_features)
    features = np.full((1, len(weights)), -3, np.float32)
    assert network.compute_logits(features, [()]) == pytest.approx([expected])


def test_unset_rule_fields_are_not_stored():
    """A trace's header is compared with these fields, and with a digest of the network's."""
    rule = Policy(display=LearnedRule(create_constant_network(0), 0)).to_dict()["display"]
    assert " ".join(rule) == "network threshold kind"
    assert " ".join(rule["network"]) == "signals weights bias words output_weights output_bias"


def test_dynamic_mask_displays_prefix_shared_with_probes():
    updates = create_sentence("1 2 3", "a b c / a b c d / a b e")
    updates[0].probe_translations, updates[1].probe_translations = ["a b x", "a b c d"], ["a y"]
    assert replay_displays(DynamicMaskRule(), updates) == "a b / a b / a b e"


RULES = st.sampled_from(
    [
        FixedMaskRule(1),
        NonRetractingMaskRule(2),
        LocalAgreementRule(3, 1),
        LearnedRule(create_constant_network(1), 0.4),
    ]
)
TEXTS = st.lists(st.lists(st.sampled_from("ab"), max_size=5).map(" ".join), min_size=1, max_size=12)


@given(RULES, TEXTS)
def test_displays_are_output_prefixes_ending_with_full_output(rule, outputs):
    [displays] = replay_rule(
        rule, Unit.WORDS, [create_sentence("w " * len(outputs), "/".join(outputs))]
    )
    assert displays[-1] == outputs[-1]
    for count, display in enumerate(displays, 1):
        assert any(output.startswith(display) for output in outputs[:count])


@pytest.fixture(scope="module")
def tuned_student(demo):
    policy = read_policy(demo / "student/policy.json")
    assert isinstance(policy.display, LearnedRule)
    return NativeTranslator(demo / "student"), policy


def test_later_words_do_not_change_earlier_displays(tuned_student, pairs):
    translator, policy = tuned_student
    prefixes = [" ".join(source.split()[:4]) for source, _ in pairs[:40]]
    first, second = (
        [
            [u.display for u in s[:4]]
            for s in simulate_sentences(
                translator, [f"{prefix} {suffix}" for prefix in prefixes], policy
            )
        ]
        for suffix in ("today.", "because Anna saw the old table in the garden.")
    )
    assert first == second
    assert any(displays[-1] for displays in first)


def test_replay_matches_live_displays(tuned_student, pairs):
    translator, policy = (
        tuned_student[0],
        Policy(display=LearnedRule(create_varying_network(), 0.5)),
    )
    trace = list(
        simulate_sentences(
            translator, [source for source, _ in pairs[:60]], policy, keep_scores=True
        )
    )
    assert list(replay_rule(policy.display, policy.unit, trace)) == list(
        get_recorded_displays(trace)
    )
    assert any("" != u.display != u.output for updates in trace for u in updates)
    with pytest.raises(InputError, match='needs a "log_prob" score'):
        replay_displays(policy.display, create_sentence("1 2", "a / a b"))


@pytest.mark.parametrize(
    "rule",
    [
        FixedMaskRule(2),
        DynamicMaskRule(("of the",), 1),
        LearnedRule(create_constant_network(1), 0.5),
        LearnedRule(
            replace(create_constant_network(1), compresses_features=True), 0.5, half_gain_words=6
        ),
    ],
    ids=lambda rule: rule.kind,
)
def test_policy_round_trips_through_file(tmp_path, rule):
    policy = Policy(
        beam=2,
        n_best=1,
        beta=0.3,
        normalize=0.6,
        max_length_factor=2,
        prune=False,
        shown_beta=0.7,
        bias_mask=1,
        settle_words=5,
        unit="chars",
        display=rule,
    )
    write_policy(tmp_path / "policy", policy, {"note": "ü"})
    assert read_policy(tmp_path / "policy").to_dict() == policy.to_dict()


def test_feature_order_matches_policy_format_version_1():
    """Stored networks index their weights by this order."""
    source = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "final."]
    output = ["Eins", "zwei,", "Drei", "vier", "X", "sechste", "Ende!", "Ja", "neun"]
    scores = {
        "log_prob": [-0.125 * (index + 1) for index in range(10)],
        "entropy": [10.0 + index for index in range(10)],
    }
    observations = [
        Observation(source[:2], [*output[:1], "anders"]),
        Observation(source[:3], output[:5]),
        Observation([*source[:8], "x", "x"], [*output[:3], "Ja", "x", "x", "x", "x", "x", "x"]),
        Observation(source, output, scores, lookahead_word_count=12),
    ]
    indices = range(len(output))
    expected_update_features = {
        "log source length": log(1 + 11),
        "log output length": log(1 + 9),
        "output minus source length": -2,
        "change of output length": -1,
        "revised output words, clipped from 7": 4,
        "new source words": 3,
        "revised source words": 2,
        "log lookahead": log(1 + 12),
        "log length of last source word": log(6),
        "source ends in punctuation": 1,
        "log_prob of end token": -1.25,
        "entropy of end token": 19,
    }
    expected = {name: [value] * 9 for name, value in expected_update_features.items()} | {
        "log_prob of previous word": [0, *scores["log_prob"][:8]],
        "entropy of previous word": [0, *scores["entropy"][:8]],
        "log_prob": scores["log_prob"][:9],
        "entropy": scores["entropy"][:9],
        "log_prob of next word": scores["log_prob"][1:],
        "entropy of next word": scores["entropy"][1:],
        "inverse distance to end": [1 / (9 - index) for index in indices],
        "log distance to end": [log(9 - index) for index in indices],
        "inverse position": [1 / (1 + index) for index in indices],
        "log position over source length": [log((1 + index) / 12) for index in indices],
        "log source words ahead": [log(11 - index + 12) for index in indices],
        "in common prefix with 1 update ago": [1, 1, 1, 0, 0, 0, 0, 0, 0],
        "in common prefix with 2 updates ago": [1, 1, 1, 1, 1, 0, 0, 0, 0],
        "in common prefix with 3 updates ago": [1, 0, 0, 0, 0, 0, 0, 0, 0],
        "clipped distance to end of common prefix": [3, 2, 1, 0, -1, -2, -3, -4, -4],
        "in previous output": [1, 1, 1, 0, 0, 0, 0, 1, 0],
        "log word length": [log(length) for length in (4, 5, 4, 4, 1, 7, 5, 2, 4)],
        "capitalized": [1, 0, 1, 0, 1, 0, 1, 1, 0],
        "ends in punctuation": [0, 1, 0, 0, 0, 0, 1, 0, 0],
    }
    # With equal columns, the test could not detect that two features were swapped.
    assert len(set(map(tuple, expected.values()))) == len(expected)
    features = compute_word_features(observations, ["log_prob", "entropy"], start_index=0)
    for (name, values), column in zip(expected.items(), features.T.tolist(), strict=True):
        assert column == pytest.approx(values, abs=1e-6), name
    suffix_features = compute_word_features(observations, ["log_prob", "entropy"], start_index=4)
    assert suffix_features.tolist() == features[4:].tolist()


def test_stored_network_computes_expected_logits():
    feature_count = count_features(["log_prob"])
    weights = [[(n % 7 - 2) / 10] for n in range(feature_count)]
    network = Network(["log_prob"], weights, [1.0], {"word Hund,": [0.5]}, [1.0], -1.0)
    observations = [
        Observation(["the"], ["Der"], {"log_prob": [-1.0, -0.5]}),
        Observation(["the", "dog,"], ["Der", "Hund,"], {"log_prob": [-0.25, -2.0, -0.125]}),
    ]
    assert network.compute_word_logits(observations, 0) == pytest.approx(
        [-0.5864, 0.1397], abs=1e-4
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2"),
        ({"beta": 7}, "beta is 7"),
        ({"betta": 1}, "betta"),
        ({"display": {"kind": "magic"}}, "magic"),
        ({"display": {"kind": "mask", "mask": -1}}, "mask"),
        (
            {
                "display": {
                    "kind": "learned",
                    "threshold": 0.5,
                    "network": vars(create_constant_network(0)) | {"bias": []},
                }
            },
            "sizes",
        ),
    ],
    ids=[
        "version",
        "out-of-range",
        "unknown-key",
        "unknown-rule",
        "negative-mask",
        "network-sizes",
    ],
)
def test_invalid_policy_error_names_field(tmp_path, change, message):
    path = write_text_lines(
        tmp_path / "policy", json.dumps({"format": "unflicker-policy", "version": 1} | change)
    )
    with pytest.raises(InputError, match=f"policy.*{message}"):
        read_policy(path)


def test_policy_that_affects_decoding_requires_own_trace(teacher, tmp_path, pairs):
    text = "\n".join(source for source, _ in pairs[:40])
    policy, trace = tmp_path / "policy", tmp_path / "trace"
    write_policy(policy, Policy(display=DynamicMaskRule()))
    run_cli("simulate", teacher, "-o", trace, stdin=text)
    assert (
        "affects decoding"
        in run_cli("evaluate", trace, "--policy", policy, expected_status=2).stderr
    )
    run_cli("simulate", teacher, "-o", trace, "--policy", policy, stdin=text)
    assert (
        run_cli_json("evaluate", trace, "--policy", policy)["ne"]
        < run_cli_json("evaluate", trace, "--raw")["ne"]
    )


def test_stream_uses_model_policy_by_default(demo):
    responses = []
    for flags in ((), ("--policy", "paper")):
        with start_cli("stream", demo / "student", *flags, stdin=PIPE, stdout=PIPE) as process:
            print(json.dumps({"text": "Anna saw the"}), file=process.stdin, flush=True)
            responses.append(json.loads(process.stdout.readline()))
    assert 0 < len(responses[0]["display"]) < len(responses[1]["display"])
