"""Enlarges t5-small to the shape of NLLB-200-distilled-600M, for speed benchmarks only.

    python benchmarks/enlarge_t5.py t5-600m

The result has 12 + 12 layers, width 1,024, 16 heads, 4,096 hidden units and 256,000 tokens. It
translates nearly as t5-small does, so search and sparsity are those of a trained model: every
channel is duplicated, the new layers barely change their input, and the new tokens are unlikely.
"""

import argparse
import json
import re
import shutil
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from unflicker.models.hub import find_model

Tensor = NDArray[np.float32]

VOCABULARY_SIZE = 256_000
NEW_LAYER_SCALE = 1e-3
DOUBLED_KEYS = ("d_model", "d_ff", "num_heads", "num_layers")


def widen_tensor(name: str, tensor: Tensor) -> Tensor:
    if name == "decoder.final_layer_norm.weight":
        # Logits sum over twice the channels, and T5 divides them by the square root of that count.
        return np.tile(tensor, 2) * 0.5**0.5
    if tensor.ndim == 1 or name == "shared.weight" or "relative_attention_bias" in name:
        return np.tile(tensor, 2)
    return np.tile(tensor, (2, 2)) / 2


def add_layers(tensors: dict[str, Tensor], layer_count: int) -> None:
    for name, tensor in list(tensors.items()):
        if (match := re.search(r"block\.(\d+)", name)) and "relative_attention_bias" not in name:
            new_name = name.replace(match[0], f"block.{int(match[1]) + layer_count}")
            tensors[new_name] = tensor * (NEW_LAYER_SCALE if name.endswith("o.weight") else 1)


def add_tokens(embeddings: Tensor) -> Tensor:
    """Append embeddings that take each channel from a random token."""
    shape = VOCABULARY_SIZE - len(embeddings), embeddings.shape[1]
    indices = np.random.default_rng(1).integers(len(embeddings), size=shape, dtype=np.int32)
    return np.vstack([embeddings, np.take_along_axis(embeddings, indices, axis=0)])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("output_directory", type=Path)
    output_directory = parser.parse_args().output_directory
    directory = find_model("google-t5/t5-small")
    config = json.loads((directory / "config.json").read_text())
    tensors = {
        name: widen_tensor(name, tensor)
        for name, tensor in load_file(directory / "model.safetensors").items()
    }
    add_layers(tensors, config["num_layers"])
    tensors["shared.weight"] = add_tokens(tensors["shared.weight"])
    config |= {key: 2 * config[key] for key in DOUBLED_KEYS} | {"vocab_size": VOCABULARY_SIZE}
    output_directory.mkdir()
    save_file(tensors, output_directory / "model.safetensors")
    (output_directory / "config.json").write_text(json.dumps(config))
    shutil.copy(directory / "spiece.model", output_directory)


if __name__ == "__main__":
    main()
