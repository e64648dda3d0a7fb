from itertools import islice

import pytest

from support.paths import SHARED_DIRECTORY, requires_shared_data
from support.random_model import write_random_model
from unflicker.bias_decoder.translator import NativeTranslator
from unflicker.common.devices import Devices
from unflicker.decoding.options import DecodingOptions
from unflicker.decoding.translate import translate_texts
from unflicker.formats.text_io import read_lines
from unflicker.marian.decoder import MarianTranslator
from unflicker.metrics.quality import QualityScorer

pytestmark = pytest.mark.slow

TRAINED_MODELS = [("teacher", "en", "de"), ("student", "en", "de"), ("teacher-de-en", "de", "en")]


def compare_with_marian(model, marian, sources, options):
    """Return the fraction of n-best lists that equal Marian's, and check their scores."""
    # Marian caps outputs by the longest source of a batch, so it gets one sentence at a time.
    single_sentence = {"mini-batch-words": 1}
    marian_translator = MarianTranslator(
        model, marian, Devices.parse("cpu"), return_scores=True, extra_options=single_sentence
    )
    equal = []
    for actual, expected in zip(
        translate_texts(NativeTranslator(model, "fp32"), sources, options),
        translate_texts(marian_translator, sources, options),
        strict=True,
    ):
        actual_list, expected_list = (
            t.get_n_best(marian_translator.vocabulary) for t in (actual, expected)
        )
        equal.append([text for text, _ in actual_list] == [text for text, _ in expected_list])
        if equal[-1]:
            assert [s for _, s in actual_list] == pytest.approx(
                [s for _, s in expected_list], abs=1e-3
            )
            assert actual.log_probs == pytest.approx(expected.log_probs, abs=1e-3)
    return sum(equal) / len(equal)


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"transformer-ffn-activation": "swish", "dim-emb": 72, "transformer-heads": 6},
        {"transformer-ffn-activation": "gelu", "transformer-decoder-dim-ffn": 40},
        {"transformer-decoder-autoreg": "rnn", "dec-cell": "ssru"},
        {"tied-embeddings-all": False},
        {"tied-embeddings-all": False, "tied-embeddings": True},
        {"tied-embeddings-all": False, "tied-embeddings-src": True},
    ],
    ids=str,
)
def test_every_supported_layout_gives_marians_n_best(
    tmp_path, vocabulary, marian, pairs, overrides
):
    write_random_model(tmp_path, vocabulary, overrides)
    sources = [" ".join(source.split()[:4]) for source, _ in pairs[:12]]
    assert compare_with_marian(tmp_path, marian, sources, DecodingOptions(4, 4, normalize=0.6)) == 1


def test_a_trained_model_gives_marians_output(teacher, marian, pairs):
    assert (
        compare_with_marian(teacher, marian, [s for s, _ in pairs[:100]], DecodingOptions()) >= 0.99
    )


def read_multi30k(language):
    return list(read_lines(SHARED_DIRECTORY / f"data/multi30k/test2016.{language}"))


def translate_to_text(translator, sources, options):
    return [translation.text for translation in translate_texts(translator, sources, options)]


@requires_shared_data
@pytest.mark.parametrize("beam", [1, 4, 8])
@pytest.mark.parametrize(("name", "source", "_"), TRAINED_MODELS)
def test_fp32_gives_marians_output_on_real_text(marian, name, source, _, beam):
    sources = read_multi30k(source)[:200]
    assert (
        compare_with_marian(
            SHARED_DIRECTORY / "models" / name, marian, sources, DecodingOptions(beam)
        )
        >= 0.99
    )


@requires_shared_data
@pytest.mark.parametrize(("name", "source", "target"), TRAINED_MODELS)
def test_int8_and_pruning_keep_quality_on_real_text(name, source, target):
    exact, quantized = (
        NativeTranslator(SHARED_DIRECTORY / "models" / name, p) for p in ("fp32", "int8")
    )
    sources, compute_bleu = read_multi30k(source), QualityScorer(read_multi30k(target)).compute_bleu
    assert (
        compute_bleu(translate_to_text(quantized, sources, DecodingOptions()))
        >= compute_bleu(translate_to_text(exact, sources, DecodingOptions())) - 0.3
    )
    ted_sources = list(islice(read_lines(SHARED_DIRECTORY / f"data/iwslt/tst2015.{source}"), 500))
    for corpus in (sources, ted_sources):
        pruned, unpruned = (
            translate_to_text(quantized, corpus, DecodingOptions(prune=prune))
            for prune in (True, False)
        )
        assert sum(a == b for a, b in zip(pruned, unpruned, strict=True)) >= 0.99 * len(corpus)
