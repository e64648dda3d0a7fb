"""Marian and CTranslate2 as Mozilla runs them for distillation, without unflicker's drivers."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

from unflicker.common.atomic_write import write_lines
from unflicker.common.devices import Devices
from unflicker.common.subprocesses import spawn_supervised
from unflicker.decoding.options import Precision
from unflicker.formats.text_io import read_raw_lines
from unflicker.marian.binary import MarianOptions, build_device_options, format_flags
from unflicker.marian.commands import create_marian_error
from unflicker.models.layout import CONFIG_NAME
from unflicker.models.marian_checkpoint import MarianCheckpoint
from unflicker.models.tensor_io import read_json
from unflicker.wrappers.ctranslate2.translator import (
    load_vocabulary,
    select_compute_type,
    try_load_cublas,
)

# From mozilla/translations, for teachers on 16 GB GPUs.
_BATCH_TOKENS, _MAXI_BATCH_LINES, _WORKSPACE_MB, _MAX_LENGTH = 5000, 10_000, 12_000, 200


def translate_with_marian(
    marian: list[str],
    model: MarianCheckpoint,
    source_path: Path,
    output_path: Path,
    beam: int,
    devices: Devices,
) -> None:
    """One process serves all `devices`, and applies SentencePiece itself."""
    options: MarianOptions = {
        "models": model.layout.weights_file,
        "vocabs": list(model.layout.marian_vocabularies),
        "beam-size": beam,
        "normalize": 1,
        "mini-batch-words": _BATCH_TOKENS,
        "maxi-batch": _MAXI_BATCH_LINES,
        "maxi-batch-sort": "src",
        "max-length": _MAX_LENGTH,
        "max-length-crop": True,
        "quiet-translation": True,
        "log-level": "warn",
    }
    options |= {"fp16": True, "workspace": _WORKSPACE_MB} if devices.gpus else {}
    command = [*marian, "decode", *format_flags(options | build_device_options(devices))]
    with (
        source_path.open("rb") as source,
        output_path.open("wb") as output,
        spawn_supervised(
            command, directory=model.path, stdin=source, stdout=output, stderr=subprocess.PIPE
        ) as process,
    ):
        _, stderr = process.communicate()
    if process.returncode:
        raise create_marian_error(process.returncode, stderr.splitlines())


def translate_with_ctranslate2(
    converted_directory: Path,
    source_path: Path,
    output_path: Path,
    beam: int,
    devices: Devices,
    languages: tuple[str, ...],
    source_prefix: str,
) -> Iterator[None]:
    """This is a task for `run_in_processes`, so that start-up is timed as it is for the others."""
    import ctranslate2

    vocabulary = load_vocabulary(converted_directory, source_prefix, languages)
    source, target, gpus = vocabulary.source, vocabulary.target, list(devices.gpus)
    if gpus:
        try_load_cublas()  # This loads the library.
    translator = ctranslate2.Translator(
        str(converted_directory),
        device="cuda" if gpus else "cpu",
        device_index=gpus or 0,
        compute_type=select_compute_type(Precision.INT8, gpus, vocabulary.start_token is None),
        inter_threads=1 if gpus else devices.threads,
        intra_threads=1,
    )
    adds_end_token = read_json(converted_directory / CONFIG_NAME).get("add_source_eos")
    end_tokens = () if adds_end_token else (source.end_token,)
    tag = target.to_pieces(vocabulary.target_tag)
    results = translator.translate_iterable(
        (
            source.to_pieces(vocabulary.prefix_tokens + source.encode(line) + end_tokens)
            for line in read_raw_lines(source_path)
        ),
        (tag for _ in read_raw_lines(source_path)) if tag else None,
        max_batch_size=_BATCH_TOKENS,
        batch_type="tokens",
        beam_size=beam,
        max_decoding_length=_MAX_LENGTH,
    )
    outputs = (target.to_ids(result.hypotheses[0][len(tag) :]) for result in results)
    write_lines(output_path, map(target.decode, outputs))
    yield None
