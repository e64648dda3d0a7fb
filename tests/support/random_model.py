"""Models with random weights, in any of the layouts that Marian writes."""

import shutil

import numpy as np

from unflicker.models.marian_checkpoint import POST_NORM_TRANSFORMER_CONFIG, write_weights
from unflicker.models.vocabulary import SubwordTokenizer

_DEFAULT_CONFIG = POST_NORM_TRANSFORMER_CONFIG | {
    "dim-emb": 32,
    "transformer-heads": 2,
    "transformer-dim-ffn": 80,
    "enc-depth": 2,
    "dec-depth": 2,
    "transformer-ffn-activation": "relu",
    "tied-embeddings-all": True,
}


def _compute_tensor_shapes(config, vocabulary_size):
    width = config["dim-emb"]
    embeddings = ["Wemb"]
    if not config["tied-embeddings-all"]:
        embeddings = (
            ["Wemb"] if config.get("tied-embeddings-src") else ["encoder_Wemb", "decoder_Wemb"]
        )
        embeddings += [] if config.get("tied-embeddings") else ["decoder_ff_logit_out_Wt"]
    shapes = dict.fromkeys(embeddings, (vocabulary_size, width))
    shapes["decoder_ff_logit_out_b"] = 1, vocabulary_size

    def add_sublayer(prefix, norm, **projections):
        for suffix, shape in projections.items():
            shapes[f"{prefix}_W{suffix}"], shapes[f"{prefix}_b{suffix}"] = shape, (1, shape[1])
        shapes[f"{prefix}_{norm}_ln_scale"] = shapes[f"{prefix}_{norm}_ln_bias"] = 1, width

    square = width, width
    for stack in ("encoder", "decoder"):
        ffn_width = config["transformer-dim-ffn"]
        if stack == "decoder":
            ffn_width = config.get("transformer-decoder-dim-ffn") or ffn_width
        for layer_number in range(1, config[f"{stack[:3]}-depth"] + 1):
            layer = f"{stack}_l{layer_number}"
            if stack == "decoder" and config["transformer-decoder-autoreg"] == "rnn":
                add_sublayer(f"{layer}_rnn", "ffn", f=square)
                shapes[f"{layer}_rnn_W"] = square
            else:
                add_sublayer(f"{layer}_self", "Wo", **dict.fromkeys("qkvo", square))
            if stack == "decoder":
                add_sublayer(f"{layer}_context", "Wo", **dict.fromkeys("qkvo", square))
            add_sublayer(
                f"{layer}_ffn", "ffn", **{"1": (width, ffn_width), "2": (ffn_width, width)}
            )
    return shapes


def save_model(directory, tensors, config):
    write_weights(directory / "model.npz", tensors, config)


def write_random_model(directory, vocabulary, overrides=None):
    """Write a model with `overrides` applied to its config, and return its tensors and config."""
    directory.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(vocabulary, directory / "vocab.spm")
    vocabulary_size = len(SubwordTokenizer(vocabulary))
    config = (
        _DEFAULT_CONFIG | {"dim-vocabs": [vocabulary_size, vocabulary_size]} | (overrides or {})
    )
    rng = np.random.default_rng(0)
    tensors = {}
    for name, shape in _compute_tensor_shapes(config, vocabulary_size).items():
        std = (
            0.1 if shape[0] == 1 else 0.25 if shape[0] == vocabulary_size else 1.5 / shape[0] ** 0.5
        )
        tensors[name] = rng.normal(name.endswith("scale"), std, shape).astype(np.float32)
    # Favour the end token, so that some hypotheses end before the length limit.
    tensors["decoder_ff_logit_out_b"][0, 0] = 3
    save_model(directory, tensors, config)
    return tensors, config
