from collections.abc import Sequence
from typing import ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from unflicker.bias_decoder.architecture import Architecture, ReadTensor

_Floats: TypeAlias = NDArray[np.float32]
# Tokens, token features, score, best other tokens, attention and decoder states: see src/search.h.
_Hypothesis: TypeAlias = tuple[list[int], _Floats, float, list[int], _Floats | None, _Floats | None]

def list_instruction_sets() -> list[str]: ...

class Activation:
    name: str
    relu: ClassVar[Activation]
    swish: ClassVar[Activation]
    gelu: ClassVar[Activation]
    sigmoid_gelu: ClassVar[Activation]
    tanh_gelu: ClassVar[Activation]

class SearchOptions:
    def __init__(
        self,
        beam: int = 1,
        n_best: int = 1,
        beta: float = 0,
        shown_beta: float = 0,
        length_exponent: float = 1,
        prune: bool = False,
    ) -> None: ...

class Draft: ...

class Request:
    def __init__(
        self,
        source: Sequence[int] | _Floats,
        start_token: int | None,
        max_length: int,
        bias_tokens: Sequence[int] = (),
        displayed_length: int = 0,
        forced_length: int = 0,
        draft: object = None,
        prefix_tokens: int = 0,
        last_word_tokens: int = 0,
        attention_layer: int = 0,
        needs_attention: bool = False,
        needs_states: bool = False,
    ) -> None: ...

class OutputScreen:
    def __init__(
        self,
        decoder: Decoder,
        read_tensor: ReadTensor,
        rank: int,
        max_candidates: int,
        logit_range: float,
    ) -> None: ...

class Decoder:
    def __init__(
        self,
        architecture: Architecture,
        read_tensor: ReadTensor,
        suppressed_tokens: Sequence[int],
        end_token: int,
        int8: bool,
        instruction_set: str,
    ) -> None: ...
    def measure_gemm_seconds(self, rows: int, decoder: bool) -> float: ...
    def get_output_weights(self, first: int, count: int) -> tuple[_Floats, _Floats]: ...
    def translate(
        self,
        requests: Sequence[Request],
        options: SearchOptions,
        screen: OutputScreen | None,
        threads: int,
    ) -> list[tuple[list[_Hypothesis], Draft]]: ...
