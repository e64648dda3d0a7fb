"""Writes a Marian model in the layout of Firefox Translations, as Mozilla's marian-conv does."""

import re
import struct

import numpy as np
import yaml

from unflicker.models.marian_checkpoint import MarianCheckpoint

SSRU_CONFIG = {"transformer-decoder-autoreg": "rnn", "dec-cell": "ssru"}
WEIGHTS_NAME = "model.ende.intgemm.alphas.bin"
_INT8, _FLOAT32, _INTGEMM8 = 0x101, 0x404, 0x4101
_ALIGNMENT = 256
_MAX_ACTIVATION = 8  # Mozilla measures this for each matrix on a development set.


def _is_quantized(name):
    return "Wemb" in name or re.search(r"_W.?$", name)


def quantize_tensor(tensor):
    """Return the int8 values and their multiplier."""
    multiplier = np.float32(127 / np.abs(tensor).max())
    return np.rint(tensor * multiplier).astype(np.int8), multiplier


def round_tensors(tensors):
    """Return the float32 `tensors` with the precision that this format keeps."""
    return {
        name: np.divide(*quantize_tensor(tensor)) if _is_quantized(name) else tensor
        for name, tensor in tensors.items()
    }


def _encode_tensor(name, tensor):
    if not _is_quantized(name):
        return name, _FLOAT32, tensor.shape, tensor.astype("<f4").tobytes()
    values, multiplier = quantize_tensor(tensor if "Wemb" in name else tensor.T)
    return name, _INTGEMM8, tensor.shape, values.tobytes() + struct.pack("<f", multiplier)


def encode_weights(tensors, config):
    # The output layer's activation scale is named for the embeddings, or has no matrix name.
    scale_names = [*filter(_is_quantized, tensors), "none"]
    scale = np.full((1, 1), 127 / _MAX_ACTIVATION, np.float32)
    tensors = tensors | {f"{name}_QuantMultA": scale for name in scale_names}
    items = [_encode_tensor(name, tensors[name]) for name in sorted(tensors)]
    config_bytes = yaml.safe_dump(config).encode() + b"\0"
    items.append(("special:model.yml", _INT8, (len(config_bytes),), config_bytes))
    header, names, shapes, body = struct.pack("<2Q", 1, len(items)), b"", b"", b""
    for name, type_code, shape, data in items:
        data += bytes(-len(data) % _ALIGNMENT if type_code != _INT8 else 0)
        header += struct.pack("<4Q", len(name) + 1, type_code, len(shape), len(data))
        names += name.encode() + b"\0"
        shapes += struct.pack(f"<{len(shape)}i", *shape)
        body += data
    header += names + shapes
    padding = bytes(_ALIGNMENT - (len(header) + 8) % _ALIGNMENT)
    return header + struct.pack("<Q", len(padding)) + padding + body


def write_firefox_directory(model, directory, compress=None, suffix=".gz"):
    """Convert the Marian directory `model`. `compress` is a function such as `gzip.compress`."""
    checkpoint = MarianCheckpoint(model)
    with checkpoint.open_weights() as weights:
        names = weights.tensor_names - {"special:model.yml"}
        tensors = {name: weights.read_tensor(name) for name in names}
    source, target = ((model / name).read_bytes() for name in checkpoint.layout.spm_files)
    files = {WEIGHTS_NAME: encode_weights(tensors, checkpoint.config)}
    if len(set(checkpoint.layout.spm_files)) == 1:
        files["vocab.ende.spm"] = source
    else:
        files |= {"srcvocab.ende.spm": source, "trgvocab.ende.spm": target}
    files["lex.50.50.ende.s2t.bin"] = b"The shortlist is not read."
    directory.mkdir()
    for name, content in files.items():
        (directory / (name + suffix if compress else name)).write_bytes(
            compress(content) if compress else content
        )
    return directory
