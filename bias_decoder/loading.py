"""Loads weights into the C++ decoder, for the best instruction set of this CPU."""

import os
from collections.abc import Sequence

from unflicker.bias_decoder import _native
from unflicker.bias_decoder.architecture import Architecture, ReadTensor
from unflicker.common.errors import InputError
from unflicker.decoding.options import Precision

INSTRUCTION_SET_VARIABLE = "UNFLICKER_CPU"


def list_instruction_sets() -> list[str]:
    """Return the instruction sets that the decoder can use on this CPU, fastest first."""
    return _native.list_instruction_sets()


def get_default_instruction_set() -> str:
    supported = list_instruction_sets()
    name = os.environ.get(INSTRUCTION_SET_VARIABLE) or supported[0]
    if name not in supported:
        raise InputError(
            f"{INSTRUCTION_SET_VARIABLE} is {name!r}, but this CPU has {', '.join(supported)}."
        )
    return name


def load_decoder(
    model_name: str,
    architecture: Architecture,
    read_tensor: ReadTensor,
    suppressed_tokens: Sequence[int],
    end_token: int,
    precision: Precision,
) -> _native.Decoder:
    is_int8, instruction_set = precision == Precision.INT8, get_default_instruction_set()
    try:
        return _native.Decoder(
            architecture, read_tensor, suppressed_tokens, end_token, is_int8, instruction_set
        )
    except ValueError as error:
        raise InputError(f"{model_name}: {error}.") from None
