"""Conversion of a checkpoint to CTranslate2's model format."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from unflicker.bias_decoder.architecture import has_exact_gelu
from unflicker.common import extras
from unflicker.common.errors import InputError
from unflicker.decoding.options import Precision
from unflicker.models.hf_checkpoint import HfCheckpoint
from unflicker.models.language_pair import write_direction
from unflicker.models.layout import copy_files
from unflicker.models.marian_checkpoint import MarianCheckpoint, write_weights
from unflicker.models.vocabulary_file import write_vocabulary_file


def _convert_marian_checkpoint(
    checkpoint: MarianCheckpoint, output_directory: Path, quantization: str | None
) -> None:
    """Run CTranslate2's converter, and correct its numerical differences from Marian."""
    from ctranslate2.converters import MarianConverter
    from ctranslate2.specs import Activation

    from unflicker.wrappers.ctranslate2.specs import compute_position_encodings

    class PatchedConverter(MarianConverter):  # type: ignore[misc]
        def _load(self) -> Any:
            """Override the hook in which a CTranslate2 converter builds its spec."""
            spec = super()._load()
            spec.config.layer_norm_epsilon = 1e-6
            if has_exact_gelu(checkpoint.config):
                for stack in (spec.encoder, spec.decoder):
                    stack.activation = np.int8(Activation.GELU)
            return spec

    vocabulary = checkpoint.load_vocabulary()
    pieces_by_side = {"source": list(vocabulary.source), "target": list(vocabulary.target)}
    with checkpoint.open_weights() as weights:
        tensors = {name: weights.read_tensor(name) for name in weights.tensor_names}
    # The converter's default position encodings differ from Marian's.
    tensors["Wpos"] = compute_position_encodings(checkpoint.config["dim-emb"])
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_weights(Path(temporary_directory, "model.npz"), tensors, checkpoint.config)
        # The converter misparses some pieces, so it gets placeholders, which are replaced below.
        for name, pieces in pieces_by_side.items():
            write_vocabulary_file(
                Path(temporary_directory, name), [f"{name}{index}" for index in range(len(pieces))]
            )
        converter = PatchedConverter(
            f"{temporary_directory}/model.npz",
            [f"{temporary_directory}/{name}" for name in pieces_by_side],
        )
        converter.convert(str(output_directory), quantization=quantization, force=True)
    for name, pieces in pieces_by_side.items():
        (output_directory / f"{name}_vocabulary.json").write_text(json.dumps(pieces))
    standard_names = checkpoint.layout.get_standard_names()
    copy_files(
        checkpoint.path,
        {name: standard_names[name] for name in checkpoint.layout.spm_files},
        output_directory,
    )


def _convert_hf_checkpoint(
    checkpoint: HfCheckpoint, output_directory: Path, quantization: str | None
) -> None:
    from unflicker.wrappers.ctranslate2.specs import build_model_spec

    spec = build_model_spec(checkpoint)
    spec.validate()
    spec.optimize(quantization=quantization)
    output_directory.mkdir(exist_ok=True)
    spec.save(str(output_directory))
    copy_files(
        checkpoint.path, {checkpoint.spm_path.name: checkpoint.spm_path.name}, output_directory
    )


def convert_to_ctranslate2(
    checkpoint: MarianCheckpoint | HfCheckpoint, output_directory: Path, precision: Precision
) -> None:
    """Write a CTranslate2 model that is equivalent to `checkpoint` to an empty directory."""
    extras.CTRANSLATE2.require()
    quantization = "int8" if precision is Precision.INT8 else None
    try:
        if isinstance(checkpoint, HfCheckpoint):
            _convert_hf_checkpoint(checkpoint, output_directory, quantization)
        else:
            _convert_marian_checkpoint(checkpoint, output_directory, quantization)
    except (KeyError, ValueError) as error:
        raise InputError(f"CTranslate2 cannot convert {checkpoint.path}: {error}") from None
    if direction := checkpoint.read_stored_direction():
        write_direction(output_directory, direction)
