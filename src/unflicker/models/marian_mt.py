"""A Hugging Face MarianMT checkpoint, presented as the Marian model that it was converted from."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unflicker.common.errors import InputError
from unflicker.models.hf_checkpoint import HfCheckpoint
from unflicker.models.language_pair import PREFIX_TAG_PATTERN, Direction, find_language_tags
from unflicker.models.layout import CONFIG_NAME, ModelLayout, copy_files
from unflicker.models.marian_checkpoint import (
    POST_NORM_TRANSFORMER_CONFIG,
    MarianCheckpoint,
    TensorReader,
)
from unflicker.models.vocabulary import SubwordTokenizer
from unflicker.models.vocabulary_file import read_vocabulary_file, write_vocabulary_file
from unflicker.text.language_tags import is_individual_code, parse_language

_MARIAN_ACTIVATIONS = {"relu": "relu", "swish": "swish", "silu": "swish", "gelu": "gelu"}
# The conversion adds this untrained piece. It is removed, or it would take part in the softmax.
_PAD_PIECE = "<pad>"
_SOURCE, _TARGET = 0, 1


def _map_layer_names(checkpoint: HfCheckpoint) -> Iterator[tuple[str, str, str]]:
    """Yield (Hugging Face module name, Marian weight name, Marian bias name) for each module."""
    for stack, attentions in (
        ("encoder", {"self_attn": "self"}),
        ("decoder", {"self_attn": "self", "encoder_attn": "context"}),
    ):
        for index in range(checkpoint.get_size_setting(f"{stack}_layers")):
            hf_layer, marian_layer = f"model.{stack}.layers.{index}", f"{stack}_l{index + 1}"
            for hf_attention, marian_attention in attentions.items():
                module, prefix = f"{hf_layer}.{hf_attention}", f"{marian_layer}_{marian_attention}"
                for name in ("q", "k", "v", "out"):
                    yield f"{module}.{name}_proj", f"{prefix}_W{name[0]}", f"{prefix}_b{name[0]}"
                yield f"{module}_layer_norm", f"{prefix}_Wo_ln_scale", f"{prefix}_Wo_ln_bias"
            prefix = f"{marian_layer}_ffn"
            for depth in (1, 2):
                yield f"{hf_layer}.fc{depth}", f"{prefix}_W{depth}", f"{prefix}_b{depth}"
            yield f"{hf_layer}.final_layer_norm", f"{prefix}_ffn_ln_scale", f"{prefix}_ffn_ln_bias"


class MarianMTCheckpoint(MarianCheckpoint):
    is_marian_readable = False

    def __init__(self, checkpoint: HfCheckpoint) -> None:
        self._checkpoint = checkpoint
        self.path, self.weights_path = checkpoint.path, checkpoint.files[0]
        has_target_vocabulary = (self.path / "target_vocab.json").exists()
        names = ("vocab.json", "target_vocab.json" if has_target_vocabulary else "vocab.json")
        self.layout = ModelLayout(self.weights_path.name, ("source.spm", "target.spm"), names)
        for path in map(self.path.joinpath, self.layout.spm_files):
            if not path.exists():
                raise InputError(f"{path} does not exist, and a MarianMT model requires it.")
        pieces_by_file = {name: read_vocabulary_file(self.path / name) for name in set(names)}
        # Both lists are indexed by _SOURCE and _TARGET.
        self._hf_pieces = [pieces_by_file[name] for name in names]
        self._marian_pieces = [
            [piece for piece in pieces if piece != _PAD_PIECE] for pieces in self._hf_pieces
        ]
        self._is_shared = checkpoint.config.get("share_encoder_decoder_embeddings", True)
        # Many tied models store a random lm_head, which must be ignored.
        self._is_tied = checkpoint.config.get("tie_word_embeddings", True)

    @property
    def files(self) -> list[Path]:
        return self._checkpoint.files

    def _read_token_rows(self, side: int, *names: str) -> NDArray[Any]:
        """Read a tensor that has one row per token of `side`, and drop the row of <pad>."""
        name, pieces = self._checkpoint.find_tensor_name(*names), self._hf_pieces[side]
        is_bias = name == "final_logits_bias"
        if (shape := self._checkpoint.get_shape(name))[is_bias:][:1] != (len(pieces),):
            raise InputError(
                f"{self.path}: tensor {name} is {list(shape)}, "
                f"but the vocabulary has {len(pieces)} tokens."
            )
        tensor = self._checkpoint.read_tensor(name)
        rows = tensor.T if is_bias else tensor
        # In the common case <pad> is last, and a slice avoids a copy.
        return (
            rows[:-1]
            if pieces[-1] == _PAD_PIECE
            else rows[[piece != _PAD_PIECE for piece in pieces]]
        )

    def _read_transposed(self, name: str) -> NDArray[Any]:
        return np.ascontiguousarray(np.atleast_2d(self._checkpoint.read_tensor(name).T))

    def _build_tensor_loaders(self) -> dict[str, Callable[[], NDArray[Any]]]:
        shared, head = "model.shared.weight", "lm_head.weight"
        encoder, decoder = "model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight"
        tied_head, read_rows = [head] if self._is_tied else [], self._read_token_rows
        loaders: dict[str, Callable[[], NDArray[Any]]] = {
            "decoder_ff_logit_out_b": lambda: read_rows(_TARGET, "final_logits_bias").T
        }
        if self._is_shared:
            loaders["Wemb"] = partial(read_rows, _SOURCE, shared, encoder, decoder, *tied_head)
        else:
            loaders["encoder_Wemb"] = partial(read_rows, _SOURCE, encoder)
            loaders["decoder_Wemb"] = partial(read_rows, _TARGET, decoder, *tied_head)
        if not self._is_tied:
            loaders["decoder_ff_logit_out_Wt"] = partial(read_rows, _TARGET, head)
        for module, weight_name, bias_name in _map_layer_names(self._checkpoint):
            loaders[weight_name] = partial(self._read_transposed, f"{module}.weight")
            loaders[bias_name] = partial(self._read_transposed, f"{module}.bias")
        return loaders

    @contextmanager
    def open_weights(self) -> Iterator[TensorReader]:
        loaders = self._build_tensor_loaders()
        yield TensorReader(self.weights_path, loaders, lambda name: loaders[name]())

    @cached_property
    def config(self) -> dict[str, Any]:
        hf_config, get_size = self._checkpoint.config, self._checkpoint.get_size_setting
        supported_values: dict[str, list[object]] = {
            "scale_embedding": [True],
            "activation_function": list(_MARIAN_ACTIVATIONS),
            "decoder_attention_heads": [hf_config.get("encoder_attention_heads")],
        }
        for key, values in supported_values.items():
            if hf_config.get(key) not in values:
                raise InputError(
                    f"{self.path / CONFIG_NAME} has {key}: {hf_config.get(key)!r}; "
                    f"expected {' or '.join(map(repr, values))}."
                )
        return POST_NORM_TRANSFORMER_CONFIG | {
            "dim-emb": get_size("d_model"),
            "dim-vocabs": list(map(len, self._marian_pieces)),
            "enc-depth": get_size("encoder_layers"),
            "dec-depth": get_size("decoder_layers"),
            "transformer-heads": get_size("encoder_attention_heads"),
            "transformer-dim-ffn": get_size("encoder_ffn_dim"),
            "transformer-decoder-dim-ffn": get_size("decoder_ffn_dim"),
            "transformer-ffn-activation": _MARIAN_ACTIVATIONS[hf_config["activation_function"]],
            "tied-embeddings-all": bool(self._is_shared and self._is_tied),
            "tied-embeddings-src": bool(self._is_shared and not self._is_tied),
            "tied-embeddings": bool(self._is_tied and not self._is_shared),
        }

    def _load_tokenizers(self) -> tuple[SubwordTokenizer, SubwordTokenizer]:
        source, target = map(
            SubwordTokenizer, map(self.path.joinpath, self.layout.spm_files), self._marian_pieces
        )
        return source, target

    def _infer_direction(self) -> Direction | None:
        """Read the tokenizer config. A group such as ROMANCE leaves its side unrestricted."""
        config = self._checkpoint.read_tokenizer_config()
        source, target = (
            parse_language(label).code if is_individual_code(label) else ""
            for label in (str(config.get(key)) for key in ("source_lang", "target_lang"))
        )
        if find_language_tags(self._marian_pieces[_SOURCE], PREFIX_TAG_PATTERN):
            target = ""  # The tags are the list of targets.
        return Direction((source, target)) if source or target else None

    def _write_model_files(self, output_directory: Path) -> ModelLayout:
        layout = self.layout.to_standard()
        self._write_npz(output_directory / layout.weights_file)
        for name, pieces in zip(layout.marian_vocabularies, self._marian_pieces, strict=True):
            write_vocabulary_file(output_directory / name, pieces)
        copy_files(self.path, {name: name for name in layout.spm_files}, output_directory)
        return layout
