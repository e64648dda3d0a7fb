"""Converts a Whisper checkpoint from Hugging Face to CTranslate2's files, without PyTorch."""

import hashlib
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2.specs import WhisperSpec
from filelock import FileLock
from huggingface_hub import cached_assets_path
from tokenizers import Tokenizer

from unflicker.common.atomic_write import create_directory_atomic
from unflicker.common.errors import InputError
from unflicker.models.tensor_io import StoredTensor, index_tensors, list_weight_files, read_json
from unflicker.models.whisper_checkpoint import (
    GENERATION_CONFIG_NAME,
    TOKENIZER_NAME,
    read_alignment_heads,
)


class _SpecFiller:
    """Fills CTranslate2's layers with the tensors of the same modules in a checkpoint."""

    def __init__(self, tensors: dict[str, StoredTensor]) -> None:
        self._tensors = {name.removeprefix("model."): tensor for name, tensor in tensors.items()}

    def read_tensor(self, name: str) -> Any:
        return self._tensors[name].read()

    def fill_linear(self, layer: Any, *modules: str) -> None:
        """Several modules are stacked into one layer. Whisper's keys have no bias."""
        weights = [self.read_tensor(f"{module}.weight") for module in modules]
        biases = [
            np.zeros(len(weight), np.float32)
            if "k_proj" in module
            else self.read_tensor(f"{module}.bias")
            for module, weight in zip(modules, weights, strict=True)
        ]
        layer.weight, layer.bias = np.concatenate(weights), np.concatenate(biases)

    def fill_norm(self, layer: Any, module: str) -> None:
        layer.gamma, layer.beta = (
            self.read_tensor(f"{module}.weight"),
            self.read_tensor(f"{module}.bias"),
        )

    def fill_attention(self, layer: Any, module: str, *groups: list[str]) -> None:
        self.fill_norm(layer.layer_norm, f"{module}_layer_norm")
        for linear, parts in zip(layer.linear, groups, strict=True):
            self.fill_linear(linear, *(f"{module}.{part}_proj" for part in parts))

    def fill_stack(self, stack: Any, name: str) -> None:
        stack.position_encodings.encodings = self.read_tensor(f"{name}.embed_positions.weight")
        self.fill_norm(stack.layer_norm, f"{name}.layer_norm")
        for index, layer in enumerate(stack.layer):
            prefix = f"{name}.layers.{index}"
            self.fill_attention(
                layer.self_attention, f"{prefix}.self_attn", ["q", "k", "v"], ["out"]
            )
            if name == "decoder":
                self.fill_attention(
                    layer.attention, f"{prefix}.encoder_attn", ["q"], ["k", "v"], ["out"]
                )
            self.fill_norm(layer.ffn.layer_norm, f"{prefix}.final_layer_norm")
            self.fill_linear(layer.ffn.linear_0, f"{prefix}.fc1")
            self.fill_linear(layer.ffn.linear_1, f"{prefix}.fc2")


def _build_spec(checkpoint_directory: Path) -> Any:
    config, weights = (
        read_json(checkpoint_directory / "config.json"),
        _SpecFiller(index_tensors(checkpoint_directory)),
    )
    sizes = [
        config[f"{stack}_{size}"]
        for stack in ("encoder", "decoder")
        for size in ("layers", "attention_heads")
    ]
    spec = WhisperSpec(*sizes)
    weights.fill_stack(spec.encoder, "encoder")
    weights.fill_stack(spec.decoder, "decoder")
    weights.fill_linear(spec.encoder.conv1, "encoder.conv1")
    weights.fill_linear(spec.encoder.conv2, "encoder.conv2")
    embeddings = weights.read_tensor("decoder.embed_tokens.weight")
    spec.decoder.embeddings.weight = spec.decoder.projection.weight = embeddings

    token_ids = Tokenizer.from_file(str(checkpoint_directory / TOKENIZER_NAME)).get_vocab()
    tokens = sorted(token_ids, key=token_ids.__getitem__)
    # Older tokenizers do not list the timestamps, which come last.
    timestamps = [f"<|{step * 0.02:.2f}|>" for step in range(len(embeddings) - len(tokens))]
    spec.register_vocabulary(tokens + timestamps)

    generation = read_json(checkpoint_directory / GENERATION_CONFIG_NAME)
    spec.config.suppress_ids = generation.get("suppress_tokens") or []
    spec.config.suppress_ids_begin = generation["begin_suppress_tokens"]
    spec.config.lang_ids = sorted(generation.get("lang_to_id", {}).values())
    spec.config.alignment_heads = read_alignment_heads(checkpoint_directory)
    return spec


def get_converted_directory(checkpoint_directory: Path) -> Path:
    """Return the directory of the converted model, which is written once to the Hub's cache."""
    files = [
        (file.resolve(), file.stat().st_mtime_ns)
        for file in list_weight_files(checkpoint_directory)
    ]
    name = hashlib.sha256(
        repr((files, read_alignment_heads(checkpoint_directory))).encode()
    ).hexdigest()[:16]
    directory = Path(cached_assets_path("unflicker", "whisper", "int8"), name)
    with FileLock(f"{directory}.lock"):
        if directory.is_dir():
            return directory
        try:
            spec = _build_spec(checkpoint_directory)
            spec.validate()
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{checkpoint_directory} is not a complete Whisper model: {error!r}"
            ) from None
        spec.optimize(quantization="int8")
        with create_directory_atomic(directory) as temporary_directory:
            spec.save(str(temporary_directory))
            shutil.copyfile(
                checkpoint_directory / TOKENIZER_NAME, temporary_directory / TOKENIZER_NAME
            )
    return directory
