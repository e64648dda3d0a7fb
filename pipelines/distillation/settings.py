"""The options of `distill`."""

from dataclasses import dataclass
from enum import StrEnum

from unflicker.common.errors import parse_enum, require_range
from unflicker.decoding.options import MAX_BEAM, DecodingOptions, Engine, Precision


class Similarity(StrEnum):
    BLEU = "bleu"
    CHRF = "chrf"


@dataclass(frozen=True)
class DistillSettings:
    """The options of `distill`. The field names are the keys of a recipe's `distill` section."""

    beam: int = 8
    shard_size: int = 20_000
    # The metric with which sequence-level interpolation selects the hypothesis most similar to the
    # reference. Each line of a shard is then the source, a tab and the reference.
    interpolate: str | None = None
    engine: Engine | None = None  # By default, selected for the model and the hardware.
    precision: Precision = Precision.INT8
    # These two affect only speed. With None, they follow from the hardware and from timed trials.
    batch_tokens: int | None = None
    processes: int | None = None  # Worker processes per GPU, or on the CPU in total.

    def __post_init__(self) -> None:
        require_range("beam", self.beam, 1, MAX_BEAM)
        require_range("shard_size", self.shard_size, 1, 10**12)
        for name, maximum in (("batch_tokens", 10**7), ("processes", 1024)):
            if (count := getattr(self, name)) is not None:
                require_range(name, count, 1, maximum)
        enum_types = {"interpolate": Similarity, "engine": Engine, "precision": Precision}
        for name, enum_type in enum_types.items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, parse_enum(name, value, enum_type))

    @property
    def decoding_options(self) -> DecodingOptions:
        return DecodingOptions(self.beam, n_best=self.beam if self.interpolate else 1)
