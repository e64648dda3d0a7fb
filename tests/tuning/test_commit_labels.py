from collections import defaultdict
from dataclasses import replace

import pytest

from support.scripted import ScriptedTranslator
from unflicker.bias_decoder.translator import NativeTranslator
from unflicker.streaming.policies.config import STEADY
from unflicker.streaming.policies.rules import FinalOnlyRule, FixedMaskRule
from unflicker.streaming.simulator import simulate_sentences
from unflicker.tuning import commit_labels


def collect_candidates(translator, sources, rule):
    candidates = defaultdict(list)

    def append_candidate(captioner):
        candidates[captioner.latest_update.id].append(captioner.commit_candidate)

    policy = replace(STEADY, display=rule)
    list(simulate_sentences(translator, sources, policy, True, on_update=append_candidate))
    return list(candidates.items())


@pytest.mark.parametrize("rule", [FixedMaskRule(0), FinalOnlyRule()], ids=["committed", "pending"])
@pytest.mark.parametrize(
    ("partial_output", "final_output", "expected_safe_count"),
    [
        ("Dein Haus", "Dein Haus ist da", 2),
        ("Dein Haus", "Dein Haus, ja", 1),
        ("Dein Haus", "Dein Haus, mein Haus ist da", 1),
        ("Dein Haus", "Dein Haus ist mein Haus, ja", 2),
        ("Dein Haus", "Dein Hauses Dach", 1),
        ("私は学生", "私は学生です", 2),
    ],
    ids=["unchanged", "comma", "comma-and-repeat", "comma-on-repeat", "inflection", "unspaced"],
)
def test_word_that_gains_suffix_is_unsafe(rule, partial_output, final_output, expected_safe_count):
    translator = ScriptedTranslator({"a": partial_output, "a b": final_output}.get)
    [label] = commit_labels.label_candidates(
        translator, collect_candidates(translator, ["a b"], rule)
    )
    assert label.safe_count == expected_safe_count


def test_inferred_labels_equal_those_from_scoring_every_candidate(demo, pairs, monkeypatch):
    translator = NativeTranslator(demo / "student")
    sentences = collect_candidates(translator, [s for s, _ in pairs[:40]], FixedMaskRule(2))
    search, results = translator.search, []

    def record_search(requests, options):
        for request in requests:
            [result] = search([request], options)
            assert tuple(result.hypotheses[0].tokens) == request.bias_tokens
            results.append(result)
            yield result

    monkeypatch.setattr(translator, "search", record_search)
    labels = commit_labels.label_candidates(translator, sentences)
    assert len(results) < len(labels)
    assert any(label.safe_count < len(label.observations[-1].output) for label in labels)
    monkeypatch.setattr(commit_labels, "_infer_margins", lambda *arguments: [])
    assert commit_labels.label_candidates(translator, sentences) == labels
