import math
from dataclasses import replace

import numpy as np
import pytest

from support.scripted import ScriptedTranslator
from unflicker.bias_decoder.translator import NativeTranslator
from unflicker.common.errors import InputError
from unflicker.decoding.options import DecodingOptions
from unflicker.decoding.protocol import Hypothesis, Request, log_probs_to_features
from unflicker.streaming.hypothesis_buffer import SourceSegment
from unflicker.streaming.policies.config import PAPER, STEADY
from unflicker.streaming.policies.learned import LearnedRule, Network, compute_word_features
from unflicker.streaming.policies.rules import DynamicMaskRule, FixedMaskRule, Observation
from unflicker.streaming.probe import MAX_SCORED_WORDS, compute_probe_scores
from unflicker.streaming.sentence_decoder import SentenceCaptioner, caption_sentences
from unflicker.streaming.simulator import simulate_sentences

PROBING = replace(STEADY, display=FixedMaskRule(1), probe_continuation="x y")


def test_probe_scores_uncommitted_words_of_partial_updates_only():
    translator = ScriptedTranslator()
    list(simulate_sentences(translator, ["a b c d"], PROBING, keep_scores=True))
    decode = translator.vocabulary.source.decode
    assert [
        (decode(r.source), decode(r.bias_tokens), r.forced_prefix_length, r.max_output_length)
        for r in translator.requests
        if r.max_output_length
    ] == [("a x y", "A", 0, 1), ("a b x y", "A B", 0, 2), ("a b c x y", "A B C", 1, 3)]


@pytest.mark.parametrize(("policy", "keep_scores"), [(STEADY, True), (PROBING, False)])
def test_no_probe_is_decoded_unless_its_scores_are_used(policy, keep_scores):
    translator = ScriptedTranslator()
    list(simulate_sentences(translator, ["a b c d"], policy, keep_scores))
    assert len(translator.requests) == 4


def test_probe_probability_is_model_probability_under_extended_source(demo, pairs):
    translator, source = NativeTranslator(demo / "student"), pairs[0][0]
    continuation = " ".join(pairs[1][0].split()[1:3])
    policy = replace(PROBING, probe_continuation=continuation)
    plain, probed = (
        next(simulate_sentences(translator, [source], variant, keep_scores=True))
        for variant in (replace(policy, probe_continuation=""), policy)
    )
    assert [u.display for u in probed] == [u.display for u in plain]

    update, committed_count = probed[3], len(probed[2].display.split())
    words, encode = update.output.split(), translator.vocabulary.target.encode
    [extended_source] = translator.vocabulary.encode_segments(f"{update.source} {continuation}")
    request = Request(extended_source, encode(update.output), needs_features=True)
    [result] = translator.search([request], DecodingOptions(beam=1, beta=1))
    log_probs = result.hypotheses[0].get_feature("log_prob")
    start, end = (len(encode(" ".join(words[: committed_count + n]))) for n in (0, 1))
    assert update.scores["probe_probability"][committed_count] == pytest.approx(
        math.exp(sum(log_probs[start:end])), abs=1e-3
    )


def test_word_beyond_limit_has_zero_probe_probability():
    word_count = MAX_SCORED_WORDS + 2
    probe = Hypothesis([], log_probs_to_features([math.log(0.5)] * 2 * word_count))
    token_ends = range(2, 2 * word_count + 1, 2)
    scores = compute_probe_scores(probe, token_ends, 1, [0.0] * (word_count + 1))
    assert scores["probe_probability"] == [0, *[0.25] * MAX_SCORED_WORDS, 0, 0]
    assert scores["probe_drop"][1] == round(math.log1p(math.log(4)), 3)


@pytest.mark.parametrize(
    ("policy", "continuation"),
    [(PAPER, "x"), (replace(STEADY, display=DynamicMaskRule()), "x"), (STEADY, "x" * 41)],
    ids=["revisable", "dynamic-mask", "too-long"],
)
def test_invalid_probe_continuation_is_rejected(policy, continuation):
    with pytest.raises(InputError, match="probe_continuation"):
        replace(policy, probe_continuation=continuation)


@pytest.mark.parametrize(("threshold", "is_probed"), [(0.7, True), (0.8, False)])
def test_probe_is_skipped_if_confirming_it_would_commit_nothing(threshold, is_probed):
    # The logit is the word's "probe_probability", so a word is safe with probability 0.73 at most.
    names = ["probe_probability"]
    scored = Observation(["a"], ["A"], {names[0]: [0.123, 0.0]})
    weights = np.isclose(compute_word_features([scored], names, 0).T, 0.123).astype(float).tolist()
    rule = LearnedRule(Network(names, weights, [0.0], {}, [1.0], 0.0), threshold)
    translator, policy = ScriptedTranslator(), replace(PROBING, display=rule)
    captioner = SentenceCaptioner(translator, policy, 0)
    [update] = caption_sentences([(captioner, SourceSegment("a"))])
    assert len(translator.requests) == (2 if is_probed else 1)
    assert update.display == ("A" if is_probed else "")
    assert (captioner.commit_candidate is not None) == is_probed
