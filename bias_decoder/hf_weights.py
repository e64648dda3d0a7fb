"""How the settings and tensors of T5, M2M-100, NLLB and Whisper map to the decoder's."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unflicker.bias_decoder import _native
from unflicker.bias_decoder.architecture import (
    Architecture,
    ReadTensor,
    compute_head_width,
    read_size,
)
from unflicker.common.errors import InputError
from unflicker.models.hf_checkpoint import HfCheckpoint

_CONVOLUTION_WIDTH = 3
_ACTIVATIONS = {
    "relu": _native.Activation.relu,
    "gelu": _native.Activation.gelu,
    "gelu_new": _native.Activation.tanh_gelu,
    "gelu_pytorch_tanh": _native.Activation.tanh_gelu,
    "silu": _native.Activation.swish,
    "swish": _native.Activation.swish,
}


class _Family(ABC):
    """`config` has transformers' defaults for the settings that a file may leave out."""

    architecture: Architecture

    def __init__(self, checkpoint: HfCheckpoint, defaults: Mapping[str, Any]) -> None:
        self.checkpoint, self.owner = checkpoint, str(checkpoint.path / "config.json")
        self.config = {**defaults, **{k: v for k, v in checkpoint.config.items() if v is not None}}
        self.get_size = partial(read_size, self.config, self.owner)

    def parse_activation(self, name: object) -> _native.Activation:
        if str(name) not in _ACTIVATIONS:
            known = ", ".join(_ACTIVATIONS)
            raise InputError(f"{self.owner} has the activation {name!r}; expected one of {known}.")
        return _ACTIVATIONS[str(name)]

    def find_embeddings(self, prefix: str) -> dict[str, Any]:
        """transformers 5 calls the output tied even where it stores one, so the tensors decide."""
        modules = ("shared", "encoder.embed_tokens", "decoder.embed_tokens")
        shared = self.checkpoint.find_tensor_name(
            *(f"{prefix}{module}.weight" for module in modules), "lm_head.weight"
        )
        output = self.checkpoint.find_tensor_name("lm_head.weight", shared)
        size = self.get_size("vocab_size")
        first_rows = partial(self.checkpoint.read_tensor, stop=16)
        is_copy = np.array_equal(first_rows(output), first_rows(shared))
        return {
            "source_vocabulary": size,
            "target_vocabulary": size,
            "source_embeddings": shared,
            "target_embeddings": shared,
            "output_weights": shared if is_copy else output,
        }

    @abstractmethod
    def get_stored_name(self, name: str) -> str | None:
        """Return the checkpoint's name for tensor `name`, or None for a bias that it lacks."""

    def read_tensor(self, name: str, rows: int, columns: int, first: int, count: int) -> Any:
        is_embedding = name in (
            self.architecture.source_embeddings,
            self.architecture.output_weights,
        )
        stored = name if is_embedding else self.get_stored_name(name)
        if stored is None:
            return None
        if name.endswith((".bias", "norm.weight")):
            return self.read_with_shape(stored, columns)[None]
        return self.read_with_shape(stored, rows, columns, first=first, stop=first + count)

    def read_with_shape(
        self, name: str, *shape: int, first: int = 0, stop: int | None = None
    ) -> NDArray[np.float32]:
        if (actual_shape := self.checkpoint.get_shape(name)) != shape:
            raise InputError(
                f"{self.checkpoint.path}: tensor {name} is {list(actual_shape)}, "
                f"but config.json implies {list(shape)}."
            )
        return self.checkpoint.read_tensor(name, first, stop)


def _compute_distance_buckets(
    max_distance: int, buckets: int, is_bidirectional: bool
) -> NDArray[np.int64]:
    """Return T5's bucket for each key offset from `-max_distance` to `max_distance`."""
    offsets = np.arange(-max_distance, max_distance + 1)
    buckets //= 1 + is_bidirectional
    distances = np.abs(offsets) if is_bidirectional else np.maximum(-offsets, 0)
    exact = buckets // 2  # Longer distances share buckets that grow geometrically.
    growth = np.log(np.maximum(distances, exact) / exact) / np.log(max_distance / exact)
    shared = exact + (growth * (buckets - exact) + 1e-9).astype(int)
    side = buckets * (is_bidirectional & (offsets > 0))
    return np.asarray(side + np.where(distances < exact, distances, shared.clip(max=buckets - 1)))


class _T5(_Family):
    def __init__(self, checkpoint: HfCheckpoint) -> None:
        defaults = {
            "num_decoder_layers": checkpoint.config.get("num_layers"),
            "relative_attention_num_buckets": 32,
            "relative_attention_max_distance": 128,
            "layer_norm_epsilon": 1e-6,
            "feed_forward_proj": "relu",
            "scale_decoder_outputs": checkpoint.config.get("tie_word_embeddings") is not False,
        }
        super().__init__(checkpoint, defaults)
        kind = str(self.config["feed_forward_proj"])
        activation = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
        self._buckets = self.get_size("relative_attention_num_buckets")
        self.architecture = Architecture(
            width=self.get_size("d_model"),
            heads=self.get_size("num_heads"),
            head_width=self.get_size("d_kv"),
            encoder_layers=self.get_size("num_layers"),
            decoder_layers=self.get_size("num_decoder_layers"),
            encoder_ffn_width=self.get_size("d_ff"),
            decoder_ffn_width=self.get_size("d_ff"),
            **self.find_embeddings(""),
            activation=self.parse_activation(self.config.get("dense_act_fn", activation)),
            gated=kind.startswith("gated-"),
            embedding_scale=1,
            attention_scale=1,
            pre_norm=True,
            rms_norm=True,
            norm_epsilon=self.config["layer_norm_epsilon"],
            max_relative_distance=self.get_size("relative_attention_max_distance"),
        )
        if not 4 <= self._buckets < 2 * self.architecture.max_relative_distance:
            raise InputError(
                f"{self.owner} has relative_attention_num_buckets: {self._buckets}; expected at "
                "least 4, and less than twice relative_attention_max_distance."
            )
        if not isinstance(self.architecture.norm_epsilon, float):
            raise InputError(f"{self.owner} has a layer_norm_epsilon that is not a float.")

    def get_stored_name(self, name: str) -> str | None:
        if name.endswith(".bias"):
            return None
        if name.count(".") == 2:
            return name.replace("norm", "final_layer_norm")
        stack, layer, sublayer, part, _ = name.split(".")
        sublayer_index = {"self": 0, "cross": 1, "ffn": 1 + (stack == "decoder")}[sublayer]
        first = "wi_0" if self.architecture.gated else "wi"
        if part == "norm":
            module = "layer_norm"
        elif sublayer == "ffn":
            module = "DenseReluDense." + {"input": first, "gate": "wi_1", "output": "wo"}[part]
        else:
            module = f"{'Self' if sublayer == 'self' else 'EncDec'}Attention.{part[0]}"
        return f"{stack}.block.{layer}.layer.{sublayer_index}.{module}.weight"

    def read_tensor(self, name: str, rows: int, columns: int, first: int, count: int) -> Any:
        stack, _, rest = name.partition(".")
        if rest == "distances":
            stored = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
            buckets = _compute_distance_buckets(columns // 2, self._buckets, stack == "encoder")
            return self.read_with_shape(stored, self._buckets, rows)[buckets].T
        block = super().read_tensor(name, rows, columns, first, count)
        scales_output = name == "decoder.norm.weight" and self.config["scale_decoder_outputs"]
        return block * columns**-0.5 if scales_output else block


class _FairseqFamily(_Family):
    """Pre-norm transformers whose settings and tensors have fairseq's names."""

    def build_architecture(self, **family_fields: Any) -> Architecture:
        head_count = self.get_size("encoder_attention_heads")
        head_width = compute_head_width(
            self.config, self.owner, "d_model", "encoder_attention_heads"
        )
        if self.get_size("decoder_attention_heads") != head_count:
            raise InputError(f"{self.owner} must give the encoder and decoder the same heads.")
        return Architecture(
            width=self.get_size("d_model"),
            heads=head_count,
            head_width=head_width,
            encoder_layers=self.get_size("encoder_layers"),
            decoder_layers=self.get_size("decoder_layers"),
            encoder_ffn_width=self.get_size("encoder_ffn_dim"),
            decoder_ffn_width=self.get_size("decoder_ffn_dim"),
            **self.find_embeddings("model."),
            activation=self.parse_activation(self.config["activation_function"]),
            embedding_scale=self.get_size("d_model") ** 0.5
            if self.config["scale_embedding"]
            else 1,
            attention_scale=head_width**-0.5,
            pre_norm=True,
            norm_epsilon=1e-5,
            **family_fields,
        )

    def get_stored_name(self, name: str) -> str | None:
        if name == "output.bias":
            return None
        if name.count(".") == 2:
            return "model." + name.replace("norm", "layer_norm")
        stack, layer, sublayer, part, kind = name.split(".")
        if sublayer == "ffn":
            module = {"norm": "final_layer_norm", "input": "fc1", "output": "fc2"}[part]
        else:
            suffix = {"norm": "_layer_norm", "output": ".out_proj"}.get(part, f".{part[0]}_proj")
            module = ("self_attn" if sublayer == "self" else "encoder_attn") + suffix
        return f"model.{stack}.layers.{layer}.{module}.{kind}"


class _M2M100(_FairseqFamily):
    def __init__(self, checkpoint: HfCheckpoint) -> None:
        defaults = {"activation_function": "relu", "scale_embedding": True, "pad_token_id": 1}
        super().__init__(checkpoint, defaults)
        # fairseq's positions start after the padding index.
        first_position = self.get_size("pad_token_id") + 1
        self.architecture = self.build_architecture(first_position=first_position)


class _Whisper(_FairseqFamily):
    def __init__(self, checkpoint: HfCheckpoint) -> None:
        super().__init__(checkpoint, {"activation_function": "gelu", "scale_embedding": False})
        self.architecture = self.build_architecture(
            source_positions=self.get_size("max_source_positions"),
            target_positions=self.get_size("max_target_positions"),
            mel_bins=self.get_size("num_mel_bins"),
        )

    def get_stored_name(self, name: str) -> str | None:
        if name.endswith("key.bias"):
            return None
        if name.endswith(".positions"):
            return f"model.{name.partition('.')[0]}.embed_positions.weight"
        if name.startswith("convolution."):
            return name.replace("convolution.", "model.encoder.conv")
        return super().get_stored_name(name)

    def read_tensor(self, name: str, rows: int, columns: int, first: int, count: int) -> Any:
        if not (name.startswith("convolution.") and name.endswith(".weight")):
            return super().read_tensor(name, rows, columns, first, count)
        # The decoder concatenates whole frames, so the kernel offset must be the outer index.
        shape = rows, columns // _CONVOLUTION_WIDTH, _CONVOLUTION_WIDTH
        stored_name = str(self.get_stored_name(name))
        kernels = self.read_with_shape(stored_name, *shape, first=first, stop=first + count)
        return kernels.transpose(0, 2, 1).reshape(count, columns)


_FAMILIES: dict[str, type[_T5 | _M2M100 | _Whisper]] = {
    "t5": _T5,
    "m2m_100": _M2M100,
    "whisper": _Whisper,
}


@contextmanager
def open_checkpoint(checkpoint: HfCheckpoint) -> Iterator[tuple[Architecture, ReadTensor]]:
    family = _FAMILIES[checkpoint.config["model_type"]](checkpoint)
    architecture = family.architecture
    for stack, layers in (
        ("encoder", architecture.encoder_layers),
        ("decoder", architecture.decoder_layers),
    ):
        if (
            extra := family.get_stored_name(f"{stack}.{layers}.self.key.weight")
        ) in checkpoint.tensor_names:
            raise InputError(
                f"{checkpoint.path} has a tensor {extra}, which config.json does not define."
            )
    yield family.architecture, family.read_tensor
