"""Estimates the memory use of a training, and the gradient accumulation that fits a device."""

import math
from typing import cast

from unflicker.common.devices import Devices
from unflicker.marian.binary import MarianOptions
from unflicker.pipelines.run.context import Run
from unflicker.pipelines.run.directories import RunModel

# To shuffle, Marian stores each line as a separate string, which takes this multiple of file size.
_MEMORY_PER_TEXT_BYTE = 3
USABLE_MEMORY_FRACTION = 0.75
_LIBRARY_BYTES = 4 << 30
# A GPU holds the weights, their gradients, Adam's two moments, and master and smoothed weights.
_WEIGHT_COPIES_ON_GPU = 6
# Marian counts a batch in unpadded source tokens. This allows for padding and longer targets.
_PADDING_FACTOR = 2
_MIN_GPU_WORKSPACE_MB, _CPU_WORKSPACE_MB = 512, 256


def _get_dimensions(run: Run) -> tuple[int, ...]:
    """Return the vocabulary size, width, FFN width, encoder depth and decoder depth."""
    options = run.training_options
    if run.base_checkpoint:
        vocabulary_size = sum(map(int, cast(list[int], options["dim-vocabs"])))
    else:
        vocabulary_size = run.recipe.vocabulary_size or run.preset.vocabulary_size
    names = ("dim-emb", "transformer-dim-ffn", "enc-depth", "dec-depth")
    return vocabulary_size, *(int(str(options[name])) for name in names)


def estimate_model_bytes(run: Run) -> int:
    vocabulary_size, width, ffn_width, encoder_depth, decoder_depth = _get_dimensions(run)
    attention = (4 * encoder_depth + 8 * decoder_depth) * width * width
    ffn = 2 * (encoder_depth + decoder_depth) * width * ffn_width
    return 4 * (vocabulary_size * width + attention + ffn)


def estimate_shuffle_bytes(model: RunModel) -> int:
    text_bytes = sum(path.stat().st_size for path in model.data.train if path.exists())
    return _MEMORY_PER_TEXT_BYTE * text_bytes


def estimate_host_bytes(run: Run, model: RunModel) -> int:
    """Return the host memory with which a training can shuffle its corpus in memory."""
    # Saving gathers six copies of the weights, and each CPU worker has four more.
    copy_count = 6 + (0 if run.devices.gpus else 4 * run.devices.threads)
    shuffle_bytes = math.ceil(estimate_shuffle_bytes(model) / USABLE_MEMORY_FRACTION)
    return _LIBRARY_BYTES + copy_count * estimate_model_bytes(run) + shuffle_bytes


def _estimate_workspace_bytes_per_token(run: Run) -> float:
    """The coefficients are fitted to the batch sizes that Marian's --mini-batch-fit finds."""
    vocabulary_size, width, ffn_width, encoder_depth, decoder_depth = _get_dimensions(run)
    layers = (encoder_depth + 1.5 * decoder_depth) * (13 * width + 3 * ffn_width)
    bytes_per_value = 2 if run.training_options.get("fp16") else 4
    return _PADDING_FACTOR * bytes_per_value * (2 * vocabulary_size + layers)


def compute_accumulation_options(run: Run, devices: Devices) -> MarianOptions:
    """Return the fewest gradient accumulations per update that fit `devices`, and the workspace.

    With --sync-sgd, --optimizer-delay splits an update without changing its size.
    """
    update_tokens = run.training_options["mini-batch-words"]
    tokens_per_device = (
        update_tokens if isinstance(update_tokens, int) else 1
    ) / devices.worker_count
    bytes_per_token, max_micro_batch_tokens = _estimate_workspace_bytes_per_token(run), 0.0
    if free_bytes := devices.get_free_gpu_bytes():
        weight_bytes = _WEIGHT_COPIES_ON_GPU * estimate_model_bytes(run)
        max_micro_batch_tokens = (
            USABLE_MEMORY_FRACTION * free_bytes - weight_bytes
        ) / bytes_per_token
    if max_micro_batch_tokens < 1:
        max_micro_batch_tokens = run.preset.tokens_per_accumulation
    accumulation_count = max(1, math.ceil(tokens_per_device / max_micro_batch_tokens))
    # Marian grows a workspace that is too small, but copies it through host memory each time.
    micro_batch_mb = math.ceil(tokens_per_device / accumulation_count * bytes_per_token / 2**20)
    workspace_mb = max(_MIN_GPU_WORKSPACE_MB, micro_batch_mb) if devices.gpus else _CPU_WORKSPACE_MB
    return {"optimizer-delay": accumulation_count, "workspace": workspace_mb}


def double_accumulation_count(options: MarianOptions, devices: Devices) -> MarianOptions | None:
    """Return `options` with twice the accumulations, or None if that cannot reduce memory."""
    accumulation_count = 2 * float(str(options["optimizer-delay"]))
    micro_batch_tokens = (
        int(str(options["mini-batch-words"])) / devices.worker_count / accumulation_count
    )
    # With --mini-batch-fit, more accumulations would enlarge the update.
    if options.get("mini-batch-fit") or micro_batch_tokens < int(str(options["max-length"])):
        return None
    workspace_mb = int(str(options["workspace"])) // 2
    return options | {"optimizer-delay": round(accumulation_count), "workspace": workspace_mb}
