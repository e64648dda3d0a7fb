from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.random_model import write_random_model
from support.reference_search import ReferenceModel
from unflicker.bias_decoder.loading import list_instruction_sets
from unflicker.bias_decoder.translator import NativeTranslator
from unflicker.decoding.options import DecodingOptions
from unflicker.decoding.protocol import TOKEN_FEATURES, Request

ComparableHypothesis = namedtuple("ComparableHypothesis", ["tokens", "score", *TOKEN_FEATURES])
SOURCE = st.lists(st.integers(2, 99), min_size=1, max_size=6).map(tuple)
SOURCES = [tuple(np.random.default_rng(n).integers(2, 99, 1 + n % 7).tolist()) for n in range(40)]


@pytest.fixture(scope="module")
def reference(random_model):
    return ReferenceModel(random_model)


@pytest.fixture(scope="module", params=list_instruction_sets())
def translators(request, random_model):
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("UNFLICKER_CPU", request.param)
        return {name: NativeTranslator(random_model, name, threads=1) for name in ("fp32", "int8")}


def search_hypotheses(translator, requests, options):
    """Return the hypotheses with their features as lists, so that results compare exactly."""
    return [
        [
            ComparableHypothesis(h.tokens, h.score, *map(h.get_feature, TOKEN_FEATURES))
            for h in result.hypotheses
        ]
        for result in translator.search(requests, options)
    ]


@pytest.mark.parametrize("beam", [1, 4])
@pytest.mark.parametrize("beta", [0, 0.02, 0.25, 1])
def test_biased_search_follows_the_formula(translators, reference, beam, beta):
    for source in SOURCES[1:5]:
        bias = tuple(reference.search(source[:-1], 2)[-1][0][:5])
        [actual] = search_hypotheses(
            translators["fp32"], [Request(source, bias)], DecodingOptions(beam, beam, beta)
        )
        expected = reference.search(source, beam, bias, [beta] * len(bias))
        assert [h.tokens for h in actual] == [tokens for tokens, _ in expected]
        assert [h.score for h in actual] == pytest.approx([s for _, s in expected], abs=1e-4)


def test_token_features_come_from_the_unbiased_model(translators, reference):
    source = SOURCES[4]
    [[best]] = search_hypotheses(
        translators["fp32"],
        [Request(source, (50, 60, 70), last_word_token_count=2)],
        DecodingOptions(beta=0.9),
    )
    assert best.tokens[:3] == [50, 60, 70]
    memory = reference.encode(source)
    for step, token in enumerate([*best.tokens, 0][: len(best.log_prob)]):
        p = reference.predict_next_token(memory, best.tokens[:step])
        assert best.log_prob[step] == pytest.approx(np.log(p[token]), abs=1e-4)
        assert best.entropy[step] == pytest.approx(-p @ np.log(p), abs=1e-4)
        assert best.end_log_prob[step] == pytest.approx(np.log(p[0]), abs=1e-4)
        other = np.delete(p, [token, *reference.vocabulary.suppressed_token_ids]).max()
        assert best.margin[step] == pytest.approx(np.log(p[token] / other), abs=1e-4)
        attention = np.mean(reference.cross_attention, axis=(0, 1))[-1]
        assert best.newest_attention[step] == pytest.approx(attention[-3:-1].sum(), abs=1e-4)
        assert best.end_attention[step] == pytest.approx(attention[-1], abs=1e-4)
        assert best.attention_distance[step] == attention[-2::-1].argmax()
    assert best.beam_share[0] > 0.9


@pytest.mark.parametrize(("requested_layer", "layer"), [(1, 0), (2, 1), (99, -1)])
def test_attention_features_come_from_the_requested_layer(
    translators, reference, requested_layer, layer
):
    source = SOURCES[6]
    request = Request(source, last_word_token_count=1, attention_layer=requested_layer)
    [[best]] = search_hypotheses(translators["fp32"], [request], DecodingOptions(1))
    for step in range(len(best.tokens)):
        reference.predict_next_token(reference.encode(source), best.tokens[:step])
        attention = np.mean(reference.cross_attention[layer], axis=0)[-1]
        assert best.end_attention[step] == pytest.approx(attention[-1], abs=1e-4)
        assert best.attention_distance[step] == attention[-2::-1].argmax()


def test_attention_has_a_row_per_token_and_survives_a_draft(translators, reference):
    source, translator = SOURCES[6], translators["fp32"]
    request = Request(source, attention_layer=2, needs_attention=True)
    [result] = translator.search([request], DecodingOptions())
    [drafted] = translator.search([request._replace(draft=result.draft)], DecodingOptions())
    best = result.hypotheses[0]
    assert best.attention.shape == (len(best.token_features), len(source) + 1)
    assert np.array_equal(drafted.hypotheses[0].attention, best.attention)
    for step, weights in enumerate(best.attention):
        reference.predict_next_token(reference.encode(source), best.tokens[:step])
        assert weights == pytest.approx(reference.cross_attention[1].mean(axis=0)[-1], abs=1e-4)


def test_displayed_tokens_use_shown_beta(translators, reference):
    source, bias = SOURCES[4], (50, 60, 70, 80)
    [actual] = search_hypotheses(
        translators["fp32"], [Request(source, bias, 2)], DecodingOptions(4, 4, 0.1, shown_beta=0.8)
    )
    expected = reference.search(source, 4, bias, [0.8, 0.8, 0.1, 0.1])
    assert [(h.tokens, h.score) for h in actual] == [
        (t, pytest.approx(s, abs=1e-4)) for t, s in expected
    ]


@pytest.mark.parametrize("beta", [0, 0.25])
@pytest.mark.parametrize("forced_length", [2, 20])
def test_forced_tokens_are_not_scored(translators, reference, beta, forced_length):
    source, bias = SOURCES[3], tuple(range(50, 52 + forced_length))
    request = Request(source, bias, last_word_token_count=1, forced_prefix_length=forced_length)
    [actual] = search_hypotheses(translators["fp32"], [request], DecodingOptions(4, 4, beta))
    expected = reference.search(source, 4, bias, [beta] * len(bias), forced_length)
    assert [(h.tokens, h.score) for h in actual] == [
        (t, pytest.approx(s, abs=1e-4)) for t, s in expected
    ]
    for h in actual:
        assert not np.any([getattr(h, name)[:forced_length] for name in TOKEN_FEATURES])
        assert h.log_prob[forced_length] < 0


def test_beta_zero_is_unbiased_search(translators):
    biased = [Request(source, source) for source in SOURCES]
    unbiased = search_hypotheses(translators["int8"], map(Request, SOURCES), DecodingOptions())
    assert search_hypotheses(translators["int8"], biased, DecodingOptions(beta=0)) == unbiased
    assert search_hypotheses(translators["int8"], biased, DecodingOptions(beta=0.5)) != unbiased


def test_stopping_early_and_pruning_leave_fp32_exact(translators):
    n_best_lists = search_hypotheses(
        translators["fp32"], map(Request, SOURCES), DecodingOptions(4, n_best=4)
    )
    best = search_hypotheses(
        translators["fp32"], map(Request, SOURCES), DecodingOptions(4, prune=True)
    )
    assert best == [hypotheses[:1] for hypotheses in n_best_lists]


@settings(max_examples=25)
@given(SOURCE, SOURCE, st.sampled_from([1, 4, 8]), st.sampled_from([0, 0.25]), st.booleans())
def test_a_draft_never_changes_a_result(
    translators, previous_source, new_tokens, beam, beta, grows
):
    options = DecodingOptions(beam, beta=beta)
    for translator in translators.values():
        [previous] = translator.search([Request(previous_source)], options)
        request = Request(
            previous_source + new_tokens[:1] if grows else new_tokens,
            tuple(previous.hypotheses[0].tokens),
        )
        forced = request._replace(forced_prefix_length=min(2, len(request.bias_tokens)))
        for undrafted in (
            request,
            forced,
            request._replace(bias_tokens=new_tokens, forced_prefix_length=1),
        ):
            drafted = undrafted._replace(draft=previous.draft)
            assert search_hypotheses(translator, [drafted], options) == search_hypotheses(
                translator, [undrafted], options
            )


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_result_does_not_depend_on_batch_order_or_threads(translators, precision, monkeypatch):
    translator, requests = translators[precision], [Request(s, s[:2]) for s in SOURCES]
    options = DecodingOptions(beta=0.25)
    unbatched = [search_hypotheses(translator, [request], options)[0] for request in requests]
    assert search_hypotheses(translator, requests, options) == unbatched
    monkeypatch.setattr(translator, "threads", 3)
    assert search_hypotheses(translator, requests[::-1], options) == unbatched[::-1]
    with ThreadPoolExecutor(3) as callers:
        assert (
            list(callers.map(lambda r: search_hypotheses(translator, [r], options)[0], requests))
            == unbatched
        )


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_threads_within_one_sentence_give_identical_results(tmp_path, vocabulary, precision):
    """Threads split only a wide model. With this head width, int8 caches keys in 16 bits."""
    write_random_model(
        tmp_path, vocabulary, {"dim-emb": 384, "transformer-heads": 6, "enc-depth": 1}
    )
    translator = NativeTranslator(tmp_path, precision, threads=1)
    request, options = (
        Request(SOURCES[3], (50, 60, 70), last_word_token_count=1, forced_prefix_length=1),
        DecodingOptions(4, 4, 0.25),
    )
    unbatched = search_hypotheses(translator, [request], options)
    for translator.threads in (2, 3):
        assert search_hypotheses(translator, [request], options) == unbatched


def test_int8_stays_close_to_fp32(translators):
    requests = [Request(source, source * 2) for source in SOURCES]
    exact, quantized = (
        [
            x
            for (h,), s in zip(
                search_hypotheses(t, requests, DecodingOptions(1, beta=1)), SOURCES, strict=True
            )
            for x in h.log_prob[: len(s)]
        ]
        for t in translators.values()
    )
    assert 0 < np.abs(np.subtract(exact, quantized)).mean() < 0.1


@pytest.mark.parametrize("request_", [Request((10**6,)), Request((-1,)), Request((5,), (10**6,))])
def test_a_token_outside_the_vocabulary_is_an_error(translators, request_):
    with pytest.raises(ValueError, match="outside the model's vocabulary"):
        search_hypotheses(translators["int8"], [request_], DecodingOptions(beta=0.25))
