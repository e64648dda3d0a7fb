import re
from unittest.mock import Mock

import pytest

from unflicker.common.devices import Devices
from unflicker.decoding.options import Batching, DecodingOptions
from unflicker.decoding.protocol import Request
from unflicker.marian import batch_limit
from unflicker.marian.decoder import MarianTranslator
from unflicker.wrappers.ctranslate2.translator import CTranslate2Translator

BEAM, MAX_SENTENCES = 2, 20
REQUESTS = [Request((token,)) for token in range(10, 110)]
LARGE_BATCHING = Batching(43_000)


def search_with_tensor_limit(translator, monkeypatch):
    element_count = MAX_SENTENCES * BEAM * len(translator.vocabulary.target)
    monkeypatch.setattr(batch_limit, "MAX_TENSOR_ELEMENTS", element_count)
    assert len(list(translator.search(REQUESTS, DecodingOptions(BEAM)))) == len(REQUESTS)


@pytest.mark.parametrize(("vocabulary_size", "expected"), [(32_000, 8388), (256_206, 1047)])
def test_logits_fit_in_32_bit_index(vocabulary_size, expected):
    assert batch_limit.compute_max_batch_sentences(8, vocabulary_size) == expected


def test_marian_splits_batch_of_short_sentences(random_model, marian, monkeypatch, tmp_path):
    log_path = tmp_path / "decoder.log"
    translator = MarianTranslator(
        random_model,
        marian,
        Devices(threads=1),
        batching=LARGE_BATCHING,
        extra_options={"log": str(log_path), "log-level": "debug"},
    )
    search_with_tensor_limit(translator, monkeypatch)
    mean_sizes = re.findall(r"Per batch: ([\d.]+) sentences", log_path.read_text())
    assert MAX_SENTENCES / 2 < max(map(float, mean_sizes)) <= MAX_SENTENCES


def test_ctranslate2_splits_batch_of_short_sentences(random_model, monkeypatch):
    translator = CTranslate2Translator(random_model, Devices(threads=1), batching=LARGE_BATCHING)
    translator._engine = engine = Mock(wraps=translator._engine)
    search_with_tensor_limit(translator, monkeypatch)
    batch_sizes = [len(call.args[0]) for call in engine.translate_batch.call_args_list]
    assert max(batch_sizes) == MAX_SENTENCES
