"""Model architectures with their training hyperparameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from unflicker.marian.binary import MarianOptions


class PresetName(StrEnum):
    TINY = "tiny"
    SMALL = "small"
    BASE = "base"
    BIG = "big"


@dataclass(frozen=True)
class Preset:
    vocabulary_size: int
    options: MarianOptions
    # Source tokens per gradient accumulation on the CPU, or if the GPU's free memory is unknown.
    tokens_per_accumulation: int = 3000


# The paper's hyperparameters. With sync-sgd, mini-batch-words is the size of one update for any
# number of devices: here 3,000 tokens x 2 accumulations x 4 GPUs.
_BASE: MarianOptions = {
    "type": "transformer",
    "enc-depth": 6,
    "dec-depth": 6,
    "dim-emb": 512,
    "transformer-dim-ffn": 2048,
    "transformer-heads": 8,
    "transformer-ffn-activation": "relu",
    "tied-embeddings-all": True,
    "transformer-dropout": 0.3,
    "label-smoothing": 0.1,
    "cost-type": "ce-mean-words",
    "optimizer-params": [0.9, 0.98, 1e-8, 1e-4],  # The last is weight decay.
    "learn-rate": 5e-4,
    "lr-warmup": 4000,
    "lr-decay-inv-sqrt": 4000,
    "clip-norm": 0,
    "sync-sgd": True,
    "mini-batch-words": 24000,
    "mini-batch": 1000,
    "maxi-batch": 100,
    "max-length": 256,
    "early-stopping": 10,
    "valid-freq": 2000,
    "valid-mini-batch": 32,
    "beam-size": 4,
    "normalize": 1,
    "disp-freq": 50,
}

_BIG: MarianOptions = _BASE | {
    "dim-emb": 1024,
    "transformer-dim-ffn": 4096,
    "transformer-heads": 16,
    "learn-rate": 2e-4,
    "lr-warmup": 8000,
    "lr-decay-inv-sqrt": 8000,
}

_SMALL: MarianOptions = _BASE | {
    "dec-depth": 3,
    "dim-emb": 256,
    "transformer-dim-ffn": 1024,
    "transformer-heads": 4,
    "transformer-dropout": 0.1,
    "learn-rate": 7e-4,
    "lr-warmup": 2000,
    "lr-decay-inv-sqrt": 2000,
    "mini-batch-words": 6000,
    "exponential-smoothing": 1e-3,
    "valid-freq": 1000,
}

# A fixed number of updates, sized for a laptop and tens of thousands of sentence pairs.
_TINY: MarianOptions = _BASE | {
    "enc-depth": 3,
    "dec-depth": 2,
    "dim-emb": 128,
    "transformer-dim-ffn": 512,
    "transformer-heads": 4,
    "transformer-dropout": 0,  # With noisy prefix pairs, 0.1 makes training plateau at this size.
    "optimizer-params": [0.9, 0.98, 1e-9],
    "learn-rate": 0.0015,  # Higher learning rates make that plateau worse.
    "lr-warmup": 500,
    "lr-decay-inv-sqrt": 500,
    "mini-batch-words": 1000,
    "mini-batch": 64,
    "maxi-batch": 1000,
    "exponential-smoothing": 0.004,
    "after": "5600u",
    "valid-freq": 700,
    "beam-size": 1,
    "disp-freq": 10,
}

PRESETS = {
    PresetName.TINY: Preset(4000, _TINY),
    PresetName.SMALL: Preset(16000, _SMALL),
    PresetName.BASE: Preset(32000, _BASE),
    PresetName.BIG: Preset(32000, _BIG, tokens_per_accumulation=1500),
}

# --pretrained-model does not copy these options. Without them, Marian silently initializes new
# tensors.
ARCHITECTURE_DEFAULTS = {
    "dim-emb": None,
    "dim-vocabs": None,
    "enc-depth": None,
    "dec-depth": None,
    "transformer-heads": None,
    "transformer-dim-ffn": None,
    "transformer-decoder-dim-ffn": 0,
    "transformer-ffn-activation": "swish",
    "transformer-decoder-autoreg": "self-attention",
    "dec-cell": "gru",
    "tied-embeddings": False,
    "tied-embeddings-src": False,
    "tied-embeddings-all": False,
}


def build_fine_tuning_options(options: MarianOptions, config: Mapping[str, Any]) -> MarianOptions:
    """Adapt a preset's `options` to fine-tuning a model that has the Marian config `config`."""
    architecture = {
        name: config.get(name, default) for name, default in ARCHITECTURE_DEFAULTS.items()
    }
    schedule: MarianOptions = {
        "learn-rate": float(str(options["learn-rate"])) / 4,
        "lr-warmup": 100,
    }
    return options | architecture | schedule
