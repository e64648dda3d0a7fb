"""The screened output layer against the exact one, which `prune=False` selects."""

from itertools import islice

import numpy as np
import pytest

from support.paths import SHARED_DIRECTORY, requires_shared_data
from unflicker.bias_decoder import output_screening
from unflicker.bias_decoder.translator import NativeTranslator
from unflicker.decoding.options import DecodingOptions
from unflicker.decoding.protocol import Request
from unflicker.decoding.translate import translate_texts
from unflicker.formats.text_io import read_lines

pytestmark = pytest.mark.slow

RARE_NAMES = ["Szczepanski", "Okonkwo", "Thiruvananthapuram", "Xochimilco", "Llanfairfechan"]
NUMBERS = ["48291", "1907", "736", "90210", "5550147"]
SOURCES = [
    f"The parcel with the number {number} was sent to {name} on Monday."
    for name, number in zip(RARE_NAMES, NUMBERS, strict=True)
]


def load_t5(target="de", **options):
    return NativeTranslator("google-t5/t5-small", languages=("en", target), **options)


@pytest.fixture(scope="module")
def translator():
    return load_t5(threads=1)


def translate(translator, sources, **options):
    return list(translate_texts(translator, sources, DecodingOptions(**options)))


@pytest.mark.parametrize("target", ["de", "fr", "ro"])
def test_rare_names_and_numbers_are_copied(target):
    translations = translate(load_t5(target), SOURCES)
    for translation, name, number in zip(translations, RARE_NAMES, NUMBERS, strict=True):
        assert name in translation.text
        assert number in translation.text


def test_log_probs_are_estimated_closely(translator):
    screened, exact = (translate(translator, SOURCES, prune=prune) for prune in (True, False))
    assert [result.text for result in screened] == [result.text for result in exact]
    errors = np.concatenate(
        [np.subtract(a.log_probs, b.log_probs) for a, b in zip(screened, exact, strict=True)]
    )
    assert 0 < np.abs(errors).max() < 0.05


def test_results_do_not_depend_on_batch_order_threads_or_draft(translator, monkeypatch):
    def search(requests):
        results = list(translator.search(requests, DecodingOptions(beta=0.2)))
        best = [result.hypotheses[0] for result in results]
        return [(h.tokens, h.score, h.token_features.tolist()) for h in best], results

    sources = [translator.vocabulary.encode_segments(text)[0] for text in SOURCES]
    _, previous_results = search([Request(source[:-4]) for source in sources])
    drafted = [
        Request(source, tuple(result.hypotheses[0].tokens), draft=result.draft)
        for source, result in zip(sources, previous_results, strict=True)
    ]
    requests = [request._replace(draft=None) for request in drafted]
    expected = [search([request])[0][0] for request in requests]
    assert [search([request])[0][0] for request in drafted] == expected
    assert search(requests[::-1])[0] == expected[::-1]
    monkeypatch.setattr(translator, "threads", 3)
    assert search(requests)[0] == expected
    assert search(drafted[:1])[0] == expected[:1]


def test_calibration_is_cached_and_a_corrupt_cache_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    expected = translate(load_t5(), SOURCES[0])[0].log_probs
    [cache_path] = tmp_path.rglob("*.npz")
    cache_path.write_bytes(cache_path.read_bytes()[:1000])
    assert translate(load_t5(), SOURCES[0])[0].log_probs == expected
    monkeypatch.delattr(output_screening, "_calibrate")
    assert translate(load_t5(), SOURCES[0])[0].log_probs == expected


@requires_shared_data
def test_screening_and_pruning_change_few_translations(translator):
    sources = list(islice(read_lines(SHARED_DIRECTORY / "data/iwslt/tst2015.en"), 150))
    screened, exact = (translate(translator, sources, prune=prune) for prune in (True, False))
    assert sum(a.text != b.text for a, b in zip(screened, exact, strict=True)) <= 4
