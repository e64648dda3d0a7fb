"""Tiny models with random weights, in the Hugging Face layout of each model family."""

import io
import json
from functools import cache
from itertools import chain

import numpy as np
from safetensors.numpy import save_file
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from unflicker.pipelines.corpus.synthetic import generate_synthetic_pairs

FAMILIES = ["t5", "flan", "madlad", "m2m", "nllb"]
WIDTH, FFN_WIDTH, SPM_PIECE_COUNT = 32, 48, 150
LANGUAGE_TAGS = {
    "madlad": ["<2de>", "<2en>", "<2fr>"],
    "m2m": ["__de__", "__en__", "__fr__"],
    "nllb": ["deu_Latn", "eng_Latn", "fra_Latn"],
}
_T5_SPM_OPTIONS = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
_SPM_OPTIONS = {
    "t5": _T5_SPM_OPTIONS,
    "flan": _T5_SPM_OPTIONS,
    "madlad": {"user_defined_symbols": LANGUAGE_TAGS["madlad"]},
    "m2m": {"model_type": "bpe"},
    "nllb": {"model_type": "bpe"},
}


@cache
def _train_spm(family):
    prefixes = [f"translate English to {name}: #" for name in ("German", "French", "Romanian")]
    SentencePieceTrainer.train(
        sentence_iterator=chain(prefixes, *generate_synthetic_pairs(100)),
        model_writer=(model_buffer := io.BytesIO()),
        vocab_size=SPM_PIECE_COUNT,
        character_coverage=1,
        num_threads=1,
        minloglevel=2,
        **_SPM_OPTIONS[family],
    )
    return model_buffer.getvalue()


def _build_t5_config_and_shapes(family):
    is_gated, vocabulary_size = family != "t5", SPM_PIECE_COUNT + (0 if family == "madlad" else 106)
    config = {"model_type": "t5", "d_kv": 8, "d_ff": FFN_WIDTH, "num_heads": 3, "num_layers": 2}
    config |= {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False} if is_gated else {}
    config |= {"decoder_start_token_id": 0, "eos_token_id": 2 if family == "madlad" else 1}
    embeddings = [
        "decoder.embed_tokens" if family == "madlad" else "shared",
        *["lm_head"] * is_gated,
    ]
    shapes = {f"{name}.weight": (vocabulary_size, WIDTH) for name in embeddings}
    for stack, attentions in (("encoder", ["Self"]), ("decoder", ["Self", "EncDec"])):
        shapes[f"{stack}.final_layer_norm.weight"] = (WIDTH,)
        shapes[f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"] = 32, 3
        for block in (f"{stack}.block.0.layer", f"{stack}.block.1.layer"):
            for index in range(len(attentions) + 1):
                shapes[f"{block}.{index}.layer_norm.weight"] = (WIDTH,)
            for index, name in enumerate(attentions):
                module = f"{block}.{index}.{name}Attention"
                shapes |= {f"{module}.{letter}.weight": (24, WIDTH) for letter in "qkv"}
                shapes[f"{module}.o.weight"] = WIDTH, 24
            module = f"{block}.{len(attentions)}.DenseReluDense"
            for name in ("wi_0", "wi_1") if is_gated else ("wi",):
                shapes[f"{module}.{name}.weight"] = FFN_WIDTH, WIDTH
            shapes[f"{module}.wo.weight"] = WIDTH, FFN_WIDTH
    return config | {"vocab_size": vocabulary_size}, shapes


def _build_m2m_config_and_shapes():
    config = {
        "model_type": "m2m_100",
        "vocab_size": SPM_PIECE_COUNT + 10,
        "decoder_start_token_id": 2,
    }
    shapes = {"model.shared.weight": (SPM_PIECE_COUNT + 10, WIDTH)}

    def add_module(module, *shape):
        shapes[f"{module}.weight"], shapes[f"{module}.bias"] = shape, shape[:1]

    for stack, attentions in (("encoder", ["self"]), ("decoder", ["self", "encoder"])):
        config |= {
            f"{stack}_layers": 2,
            f"{stack}_attention_heads": 2,
            f"{stack}_ffn_dim": FFN_WIDTH,
        }
        add_module(f"model.{stack}.layer_norm", WIDTH)
        for layer in (f"model.{stack}.layers.0", f"model.{stack}.layers.1"):
            for name in attentions:
                add_module(f"{layer}.{name}_attn_layer_norm", WIDTH)
                for projection in ("q", "k", "v", "out"):
                    add_module(f"{layer}.{name}_attn.{projection}_proj", WIDTH, WIDTH)
            add_module(f"{layer}.fc1", FFN_WIDTH, WIDTH)
            add_module(f"{layer}.fc2", WIDTH, FFN_WIDTH)
            add_module(f"{layer}.final_layer_norm", WIDTH)
    return config, shapes


def write_published_model(directory, family):
    """Write a model of `family` that supports at least en-de and en-fr, and return `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    is_m2m = family in ("m2m", "nllb")
    config, shapes = (
        _build_m2m_config_and_shapes() if is_m2m else _build_t5_config_and_shapes(family)
    )
    files = {"config.json": config | {"d_model": WIDTH}}
    if is_m2m:
        files["special_tokens_map.json"] = {"additional_special_tokens": LANGUAGE_TAGS[family]}
    if family == "m2m":  # Its token ids differ from SentencePiece's.
        pieces = SentencePieceProcessor(model_proto=_train_spm(family)).id_to_piece(
            [*range(3, SPM_PIECE_COUNT)]
        )
        pieces_by_id = ["<s>", "<pad>", "</s>", "<unk>", *sorted(pieces)]
        files["vocab.json"] = {piece: token for token, piece in enumerate(pieces_by_id)}
    for name, content in files.items():
        (directory / name).write_text(json.dumps(content))
    (directory / ("sentencepiece.bpe.model" if is_m2m else "spiece.model")).write_bytes(
        _train_spm(family)
    )
    rng = np.random.default_rng(0)
    tensors = {
        name: rng.normal(name.endswith("norm.weight"), 0.25, shape).astype(np.float32)
        for name, shape in shapes.items()
    }
    save_file(tensors, directory / "model.safetensors", {"format": "pt"})
    return directory
