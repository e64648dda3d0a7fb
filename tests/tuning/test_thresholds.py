from dataclasses import replace

import pytest

from unflicker.streaming.policies.learned import Network, count_features
from unflicker.streaming.policies.rules import Observation
from unflicker.tuning.classifier import LabeledUpdate, TrainingExamples
from unflicker.tuning.thresholds import convert_logit


@pytest.mark.parametrize("logit", [-50, 2.5, 50], ids=["below", "within", "above"])
def test_converted_logit_follows_calibration_of_new_network(logit):
    examples = TrainingExamples.from_updates(
        [LabeledUpdate(n, [Observation(["a"] * n, ["A"])], 0, 1) for n in range(1, 40)]
    )
    weights = [[1.0], *[[0.0]] * (count_features([]) - 1)]  # The logit is log(1 + source length).
    old = Network([], weights, [0.0], {}, [1.0], 0.0)
    new = replace(old, output_bias=-0.5)
    assert convert_logit(logit, old, new, examples) == pytest.approx(logit - 0.5)
