import math
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein
from scipy.stats import kendalltau

from unflicker.evaluation.curves import interpolate_value
from unflicker.metrics.bootstrap import (
    Ratio,
    compute_confidence_interval,
    compute_one_sided_p_value,
    resample_ratios,
)
from unflicker.metrics.erasure import (
    Displays,
    count_erased_tokens,
    count_grown_tokens,
    count_reordered_tokens,
)
from unflicker.metrics.latency import Delays
from unflicker.metrics.monotonicity import assign_strata, compute_kendall_tau
from unflicker.metrics.resegmentation import resegment_by_edit_distance
from unflicker.metrics.soft_resegmentation import resegment_by_similarity

TEXT = st.text("ab", max_size=6)  # Each character is one token.
SENTENCES = st.lists(st.lists(TEXT, min_size=1, max_size=6), min_size=1, max_size=4)


def build_masked_displays(sentences, mask):
    displays = Displays.from_tokens(sentences)
    return displays.apply_mask(mask, displays.is_final)


def mask_tokens(sentences, mask):
    return [[tokens[: max(0, len(tokens) - mask)] for tokens in s[:-1]] + s[-1:] for s in sentences]


def resample_mean(values):
    return resample_ratios([Ratio.from_values(values)])[:, 0]


@given(SENTENCES, st.integers(0, 4))
def test_masked_erasure_and_delays_match_naive_definitions(raw_sentences, mask):
    sentences = mask_tokens(raw_sentences, mask)
    displays = build_masked_displays(raw_sentences, mask)
    clock = np.array([time for s in sentences for time in range(1, len(s) + 1)], float)
    delays = Delays.from_finalization(displays, clock)

    expected_erasure = [
        sum(sum(a[: j + 1] != b[: j + 1] for j in range(len(a))) for a, b in pairwise(s))
        for s in sentences
    ]
    assert count_erased_tokens(displays).tolist() == expected_erasure
    expected_delays = [
        [
            1 + min(i for i in range(len(s)) if all(d.startswith(s[-1][: j + 1]) for d in s[i:]))
            for j in range(len(s[-1]))
        ]
        for s in sentences
    ]
    assert delays.token_delays.tolist() == [delay for row in expected_delays for delay in row]
    expected_first_delays = [
        1 + [len(d) > j for d in s].index(True) for s in sentences for j in range(len(s[-1]))
    ]
    first_delays = Delays.from_first_appearance(displays, clock)
    assert first_delays.token_delays.tolist() == expected_first_delays

    for sentence, row, dal in zip(sentences, expected_delays, delays.compute_dal(), strict=True):
        if not row:
            assert math.isnan(dal)
            continue
        min_gap, adjusted = len(sentence) / len(row), row[:1]
        for delay in row[1:]:
            adjusted.append(max(delay, adjusted[-1] + min_gap))
        assert dal == pytest.approx(np.mean([d - j * min_gap for j, d in enumerate(adjusted)]))


def test_erasure_counts_as_reordering_if_first_erased_token_reappears():
    displays = ["er sah den Hund", "er hat den Hund", "gestern hat er den Hund"]
    assert count_reordered_tokens([display.split() for display in displays]) == 4


def test_kendall_tau_matches_known_values():
    assert compute_kendall_tau([0, 1, 4, 2, 3]) == pytest.approx(0.6)
    assert compute_kendall_tau([0, 2, 2, 1]) == pytest.approx(0.182574, abs=1e-6)
    assert math.isnan(compute_kendall_tau([3]))
    assert math.isnan(compute_kendall_tau([2, 2]))


@given(st.lists(st.integers(0, 5), min_size=2).filter(lambda positions: len(set(positions)) > 1))
def test_kendall_tau_matches_scipy(positions):
    expected = kendalltau(range(len(positions)), positions).statistic
    assert compute_kendall_tau(positions) == pytest.approx(expected)


def test_strata_have_equal_sizes_and_seeded_tie_breaking():
    taus = np.array([1.0] * 60 + np.linspace(-1, 0.9, 40).tolist())
    strata = assign_strata(taus, 5, seed=1).tolist()
    assert np.bincount(strata).tolist() == [20] * 5
    assert strata[60:] == [4] * 20 + [3] * 20
    assert assign_strata(taus, 5, seed=1).tolist() == strata
    assert assign_strata(taus, 5, seed=2).tolist() != strata


@given(st.text("abc", max_size=10), TEXT, TEXT)
def test_resegmentation_minimizes_edit_distance(output, first_reference, second_reference):
    def compute_cost(boundary):
        first_cost = Levenshtein.distance(output[:boundary], first_reference)
        return first_cost + Levenshtein.distance(output[boundary:], second_reference)

    lengths = resegment_by_edit_distance(output, [first_reference, second_reference])
    assert sum(lengths) == len(output)
    assert compute_cost(lengths[0]) == min(map(compute_cost, range(len(output) + 1)))


def test_bootstrap_interval_width_matches_normal_approximation():
    values = np.random.default_rng(0).normal(5, 2, 400)
    low, high = compute_confidence_interval(resample_mean(values))
    assert low < values.mean() < high
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.1)


def test_paired_bootstrap_distinguishes_small_consistent_gain_from_tie():
    values = np.random.default_rng(0).normal(5, 2, 100)
    better, worse = resample_mean(values - 0.01), resample_mean(values)
    assert compute_one_sided_p_value(better, worse) < 0.01
    assert compute_one_sided_p_value(worse, worse) == 1


def test_interpolation_supports_log_scale_and_clamps_to_endpoints():
    lags, erasures = np.array([4.0, 2.0, 6.0]), np.array([0.01, 1.0, 0.0])
    actual = [interpolate_value(lag, lags, erasures, logarithmic=True) for lag in (1, 3, 5, 7)]
    assert actual == pytest.approx([1, 0.1, 0.005, 0])
    assert interpolate_value(3, lags, erasures) == pytest.approx(0.505)


@given(SENTENCES, st.integers(0, 3))
def test_apply_mask_counts_same_grown_tokens_as_truncation(sentences, mask):
    sentences = [[text.replace("ba", "b a").split() for text in texts] for texts in sentences]
    expected = count_grown_tokens(Displays.from_tokens(mask_tokens(sentences, mask)))
    assert count_grown_tokens(build_masked_displays(sentences, mask)).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("output", "expected_counts"),
    [
        pytest.param("der Hund bellte laute Katzen schliefen", [4, 2], id="inflections"),
        pytest.param(
            "also der Hund bellt laut Katerchen Katzen schlafen ein", [5, 4], id="insertions"
        ),
        pytest.param("Katzen schlafen", [0, 2], id="missing segment"),
        pytest.param("", [0, 0], id="empty output"),
    ],
)
def test_similarity_resegmentation_aligns_inflected_forms(output, expected_counts):
    references = [["Der", "Hund", "bellt", "laut."], ["Katzen", "schlafen."]]
    assert resegment_by_similarity(output.split(), references) == expected_counts
