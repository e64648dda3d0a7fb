"""What the decoder must know about a model, and how Marian's settings and tensors map to it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from numpy.typing import NDArray

from unflicker.bias_decoder import _native
from unflicker.common.errors import InputError
from unflicker.models.marian_checkpoint import MarianCheckpoint

# (name, rows, columns, first, count): returns `count` rows of the tensor, starting at row `first`,
# or None for a bias that the model family lacks.
ReadTensor = Callable[[str, int, int, int, int], NDArray[Any] | None]


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """src/model.h explains these fields. The defaults are Marian's."""

    width: int
    heads: int
    head_width: int
    encoder_layers: int
    decoder_layers: int
    encoder_ffn_width: int
    decoder_ffn_width: int
    source_vocabulary: int
    target_vocabulary: int
    source_embeddings: str
    target_embeddings: str
    output_weights: str
    activation: _native.Activation
    embedding_scale: float
    attention_scale: float
    gated: bool = False
    ssru: bool = False
    pre_norm: bool = False
    rms_norm: bool = False
    norm_epsilon: float = 1e-6
    first_position: int = 0
    max_relative_distance: int = 0
    source_positions: int = 0
    target_positions: int = 0
    mel_bins: int = 0
    alignment_heads: Sequence[tuple[int, int]] = ()


def read_size(config: Mapping[str, Any], owner: str, setting: str) -> int:
    value = config.get(setting)
    if not isinstance(value, int) or not 0 < value < 2**31:
        raise InputError(f"{owner} has {setting}: {value!r}; expected a positive number.")
    return value


def compute_head_width(config: Mapping[str, Any], owner: str, width: str, heads: str) -> int:
    """Return `config[width] / config[heads]`, which must be an integer."""
    head_width, remainder = divmod(read_size(config, owner, width), read_size(config, owner, heads))
    if remainder:
        raise InputError(f"{owner}: {width} must be a multiple of {heads}.")
    return head_width


# The decoder computes these values as Marian does. The first is what a missing setting means.
_SUPPORTED: dict[str, list[object]] = {
    "type": ["transformer"],
    "transformer-ffn-activation": ["swish", "relu", "gelu"],
    "transformer-decoder-autoreg": ["self-attention", "rnn"],
    # The steps are d for dropout, which decoding skips, a for the residual and n for the norm.
    "transformer-preprocess": ["", "d"],
    "transformer-postprocess": ["dan", "an"],
    "transformer-postprocess-emb": ["d", ""],
    "transformer-postprocess-top": ["", "d"],
    "transformer-ffn-depth": [2],
    "transformer-decoder-ffn-depth": [0, 2],
    "transformer-tied-layers": [[]],
    "transformer-no-projection": [False],
    "transformer-rnn-projection": [False],
    "transformer-pool": [False],
    "transformer-disable-position-embeddings": [False],
    "transformer-attention-mask": ["default"],
    "right-left": [False],
    "ulr": [False],
    "factors-dim-emb": [0],
    "lemma-dim-emb": [0],
}
_SUPPORTED_WITH_RNN: dict[str, list[object]] = {"layer-normalization": [False]}
_LAST_VERSION_WITH_SIGMOID_GELU = (1, 12, 0)

_SUBLAYERS = {"self": "self", "cross": "context", "ssru": "rnn", "ffn": "ffn"}
_ATTENTION = {"query": "q", "key": "k", "value": "v", "output": "o"}
_PARTS = {
    "self": _ATTENTION,
    "cross": _ATTENTION,
    "ssru": {"input": "", "gate": "f"},
    "ffn": {"input": "1", "output": "2"},
}


def check_supported(config: Mapping[str, Any], owner: str) -> None:
    """Reject settings that the decoder cannot compute exactly. `owner` names the model."""
    rules = _SUPPORTED
    if config.get("transformer-decoder-autoreg") == "rnn":
        config = {"dec-cell": "gru", **config}
        rules = rules | _SUPPORTED_WITH_RNN | {"dec-cell": ["ssru"]}
    for setting, allowed in rules.items():
        value = config.get(setting, allowed[0])
        if value not in allowed:
            raise InputError(
                f"{owner} has {setting}: {value!r}, which the decoder cannot compute exactly. "
                f"It supports {' or '.join(map(repr, allowed))}."
            )


def has_exact_gelu(config: Mapping[str, Any]) -> bool:
    version = tuple(map(int, re.findall(r"\d{1,9}", str(config.get("version")))[:3]))
    is_gelu = config.get("transformer-ffn-activation") == "gelu"
    return is_gelu and version > _LAST_VERSION_WITH_SIGMOID_GELU


def _get_activation(config: Mapping[str, Any]) -> _native.Activation:
    kinds = _native.Activation
    gelu = kinds.gelu if has_exact_gelu(config) else kinds.sigmoid_gelu
    by_name = {"relu": kinds.relu, "swish": kinds.swish, "gelu": gelu}
    return by_name[config.get("transformer-ffn-activation", "swish")]


def _build_architecture(config: Mapping[str, Any], owner: str) -> Architecture:
    check_supported(config, owner)
    get_size = partial(read_size, config, owner)
    head_width = compute_head_width(config, owner, "dim-emb", "transformer-heads")
    tied_all = config.get("tied-embeddings-all")
    shared = tied_all or config.get("tied-embeddings-src")
    source, target = ("Wemb", "Wemb") if shared else ("encoder_Wemb", "decoder_Wemb")
    tied_output = tied_all or config.get("tied-embeddings")
    has_decoder_ffn_width = config.get("transformer-decoder-dim-ffn")
    return Architecture(
        width=get_size("dim-emb"),
        heads=get_size("transformer-heads"),
        head_width=head_width,
        encoder_layers=get_size("enc-depth"),
        decoder_layers=get_size("dec-depth"),
        encoder_ffn_width=get_size("transformer-dim-ffn"),
        decoder_ffn_width=get_size(
            "transformer-decoder-dim-ffn" if has_decoder_ffn_width else "transformer-dim-ffn"
        ),
        source_vocabulary=int(config["dim-vocabs"][0]),
        target_vocabulary=int(config["dim-vocabs"][1]),
        activation=_get_activation(config),
        embedding_scale=get_size("dim-emb") ** 0.5,
        attention_scale=head_width**-0.5,
        ssru=config.get("transformer-decoder-autoreg") == "rnn",
        source_embeddings=source,
        target_embeddings=target,
        output_weights=target if tied_output else "decoder_ff_logit_out_Wt",
    )


def _get_marian_name(name: str) -> str:
    """For example, decoder.0.cross.key.bias is Marian's decoder_l1_context_bk."""
    stack, layer, sublayer, part, kind = name.split(".")
    prefix = f"{stack}_l{int(layer) + 1}_{_SUBLAYERS[sublayer]}"
    if part == "norm":
        after = "Wo" if sublayer in ("self", "cross") else "ffn"
        return f"{prefix}_{after}_ln_{'scale' if kind == 'weight' else 'bias'}"
    return f"{prefix}_{'W' if kind == 'weight' else 'b'}{_PARTS[sublayer][part]}"


@contextmanager
def open_marian(checkpoint: MarianCheckpoint) -> Iterator[tuple[Architecture, ReadTensor]]:
    config, owner = checkpoint.config, str(checkpoint.weights_path)
    architecture = _build_architecture(config, owner)
    with checkpoint.open_weights() as weights:
        for name in sorted(weights.tensor_names):
            layer = re.match(r"(enc|dec)oder_l(\d{1,9})_", name)
            if layer and int(layer[2]) > config[depth := f"{layer[1]}-depth"]:
                raise InputError(f"{owner} has a tensor {name}, which {depth} does not define.")
        read_matrix = lru_cache(maxsize=1)(
            weights.read_matrix
        )  # An archive holds only whole tensors.

        def read_tensor(
            name: str, rows: int, columns: int, first: int, count: int
        ) -> NDArray[Any] | None:
            if name.endswith("ssru.input.bias"):
                return None
            if name == "output.bias":
                tensor = read_matrix("decoder_ff_logit_out_b", rows, columns)
            elif "." not in name:  # Embeddings keep their own names.
                tensor = read_matrix(name, rows, columns)
            elif name.endswith((".bias", "norm.weight")):
                tensor = read_matrix(_get_marian_name(name), rows, columns)
            else:
                tensor = read_matrix(_get_marian_name(name), columns, rows).T
            return tensor[first : first + count]

        yield architecture, read_tensor
