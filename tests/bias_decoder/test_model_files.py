"""A damaged or unsupported model gives an error that names the cause, never a crash."""

import random

import numpy as np
import pytest

from support.random_model import save_model, write_random_model
from unflicker.bias_decoder.translator import NativeTranslator
from unflicker.common.errors import InputError, UnflickerError
from unflicker.decoding.options import DecodingOptions
from unflicker.decoding.translate import translate_texts


def load_and_translate(directory, precision="int8"):
    return list(
        translate_texts(
            NativeTranslator(directory, precision), ["Anna saw a book."], DecodingOptions()
        )
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"type": "s2s"}, "type: 's2s'"),
        ({"transformer-preprocess": "n"}, "transformer-preprocess: 'n'"),
        ({"transformer-postprocess-emb": "nd"}, "transformer-postprocess-emb"),
        ({"transformer-decoder-autoreg": "average-attention"}, "transformer-decoder-autoreg"),
        ({"transformer-decoder-autoreg": "rnn", "dec-cell": "gru"}, "dec-cell"),
        ({"transformer-ffn-depth": 3}, "transformer-ffn-depth"),
        ({"transformer-tied-layers": [1, 1]}, "transformer-tied-layers"),
        ({"transformer-attention-mask": "alibi"}, "transformer-attention-mask"),
        ({"right-left": True}, "right-left"),
        ({"transformer-heads": 5}, "multiple of transformer-heads"),
        ({"transformer-heads": 0}, "transformer-heads: 0"),
        ({"dim-emb": "wide"}, "dim-emb: 'wide'"),
        ({"dim-emb": 2**30}, "the width is 1073741824"),
        ({"dim-emb": 64}, "tensor Wemb is float32"),
        ({"dec-depth": 3}, "no tensor decoder_l3"),
        ({"dec-depth": 1}, "decoder_l2.* does not define"),
        ({"dim-vocabs": [9, 9]}, "Use the vocabulary"),
    ],
)
def test_unsupported_config_keys_are_named(tmp_path, vocabulary, overrides, message):
    tensors, config = write_random_model(tmp_path, vocabulary)
    save_model(tmp_path, tensors, config | overrides)
    with pytest.raises(InputError, match=message):
        load_and_translate(tmp_path)


@pytest.mark.parametrize(
    "corrupt",
    [
        np.transpose,
        lambda w: w[:-1],
        lambda w: w.astype(int),
        lambda w: w * np.nan,
        lambda w: w.astype(float) * 1e300,
    ],
)
def test_a_wrong_tensor_is_named(tmp_path, vocabulary, corrupt):
    tensors, config = write_random_model(tmp_path, vocabulary)
    tensors["decoder_l2_ffn_W1"] = corrupt(tensors["decoder_l2_ffn_W1"])
    save_model(tmp_path, tensors, config)
    with pytest.raises(InputError, match="decoder_l2_ffn_W1"):
        load_and_translate(tmp_path)


def test_sizes_written_as_floats_are_accepted(tmp_path, vocabulary):
    tensors, config = write_random_model(tmp_path, vocabulary)
    expected = load_and_translate(tmp_path)[0].text
    save_model(tmp_path, tensors, config | {"dim-vocabs": list(map(float, config["dim-vocabs"]))})
    assert load_and_translate(tmp_path)[0].text == expected


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_weights_that_overflow_give_an_error(tmp_path, vocabulary, precision):
    tensors, config = write_random_model(tmp_path, vocabulary)
    save_model(tmp_path, {name: w * 1e30 for name, w in tensors.items()}, config)
    with pytest.raises(UnflickerError, match="not finite"):
        load_and_translate(tmp_path, precision)


@pytest.mark.parametrize("name", ["model.npz", "vocab.spm"])
def test_a_truncated_or_missing_file_is_named(tmp_path, vocabulary, name):
    write_random_model(tmp_path, vocabulary)
    content = (tmp_path / name).read_bytes()
    for length in (0, 3, 100, len(content) // 2, len(content) - 30):
        (tmp_path / name).write_bytes(content[:length])
        with pytest.raises(InputError, match=name):
            load_and_translate(tmp_path)
    (tmp_path / name).unlink()
    with pytest.raises(InputError, match=f"{name} does not exist"):
        load_and_translate(tmp_path)


def test_a_flipped_bit_is_rejected_or_harmless(tmp_path, vocabulary):
    write_random_model(tmp_path, vocabulary)
    expected = load_and_translate(tmp_path)[0].log_probs
    content, rng = (tmp_path / "model.npz").read_bytes(), random.Random(0)
    rejected_count = 0
    for region in [range(200), range(len(content)), range(len(content) - 8000, len(content))] * 25:
        damaged = bytearray(content)
        damaged[rng.choice(region)] ^= 1 << rng.randrange(8)
        (tmp_path / "model.npz").write_bytes(damaged)
        try:
            assert load_and_translate(tmp_path)[0].log_probs == expected
        except InputError:
            rejected_count += 1
    assert rejected_count > 25
