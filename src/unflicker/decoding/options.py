"""Decoding options. This module has no heavy imports, because `--help` loads it."""

from dataclasses import dataclass
from enum import Flag, StrEnum, auto

from unflicker.common.devices import Devices
from unflicker.common.errors import require_range

DEFAULT_BEAM = 4
MAX_BEAM = 128


class Precision(StrEnum):
    FP32 = "fp32"
    INT8 = "int8"


class Capability(Flag):
    """What an engine supports beyond beam search on the CPU."""

    NONE = 0
    BIAS = auto()  # `DecodingOptions.beta`.
    DISPLAYED_PREFIX_BIAS = auto()  # `DecodingOptions.shown_beta`.
    FORCING = auto()  # Forced decoding of `Request.forced_prefix_length` tokens.
    CROSS_ATTENTION = auto()  # `Hypothesis.attention`, for `Request.needs_attention`.
    TOKEN_BATCHES = auto()  # `Batching.max_tokens`.
    GPU = auto()
    MULTI_GPU = auto()  # Several GPUs in one translator.


class Engine(StrEnum):
    """In order of preference."""

    NATIVE = "native"
    MARIAN = "marian"
    CTRANSLATE2 = "ctranslate2"

    @property
    def capabilities(self) -> Capability:
        return _ENGINE_CAPABILITIES[self]


_ENGINE_CAPABILITIES = {
    Engine.NATIVE: Capability.BIAS
    | Capability.DISPLAYED_PREFIX_BIAS
    | Capability.FORCING
    | Capability.CROSS_ATTENTION,
    Engine.MARIAN: Capability.TOKEN_BATCHES | Capability.GPU,
    Engine.CTRANSLATE2: Capability.BIAS
    | Capability.FORCING
    | Capability.TOKEN_BATCHES
    | Capability.GPU
    | Capability.MULTI_GPU,
}


@dataclass(frozen=True)
class Batching:
    """How Marian and CTranslate2 group sentences. The native decoder refills one batch instead."""

    max_tokens: int  # Source tokens per batch.
    sort_window: int = 4096  # Number of consecutive sentences that are sorted by length together.

    @classmethod
    def for_devices(cls, devices: Devices) -> "Batching":
        """The GPU value is Mozilla's, for a transformer teacher at beam 8 in 16 GB."""
        return cls(5000 if devices.gpus else 512)


@dataclass(frozen=True)
class DecodingOptions:
    """Beam search options. The field names are keys in recipes and step fingerprints."""

    beam: int = DEFAULT_BEAM
    n_best: int = 1
    # Probability mass that moves to the next token of `Request.bias_tokens`.
    beta: float = 0.0
    # Finished hypotheses are ranked by log-probability / length ** normalize.
    normalize: float = 1.0
    # Maximum output length, as a multiple of the source length in tokens.
    max_length_factor: float = 3.0
    # Drop hypotheses that are very unlikely to rank first. Applies only to int8 with `n_best` 1.
    prune: bool = True
    # Replaces `beta` for the first `Request.displayed_prefix_length` bias tokens.
    shown_beta: float | None = None

    def __post_init__(self) -> None:
        require_range("beam", self.beam, 1, MAX_BEAM)
        require_range("n-best", self.n_best, 1, self.beam)
        require_range("beta", self.beta, 0, 1)
        require_range("shown_beta", self.shown_beta or 0, 0, 1)
        require_range("normalize", self.normalize, 0, 10)
        require_range("max-length-factor", self.max_length_factor, 0.1, 10)
