"""CTranslate2 model specs for T5 and M2M-100, built without PyTorch, unlike its own converter."""

from typing import Any

import numpy as np
from ctranslate2.specs import Activation, TransformerSpec
from numpy.typing import NDArray

from unflicker.bias_decoder import _native
from unflicker.bias_decoder.architecture import Architecture, ReadTensor
from unflicker.bias_decoder.hf_weights import open_checkpoint
from unflicker.common.limits import MAX_SEGMENT_TOKENS
from unflicker.models.hf_checkpoint import HfCheckpoint

# The maximum length factor times the maximum length of a segment and its prefix.
_MAX_POSITIONS = 10 * (MAX_SEGMENT_TOKENS + 32)
_ACTIVATIONS = {
    _native.Activation.relu: Activation.RELU,
    _native.Activation.gelu: Activation.GELU,
    _native.Activation.tanh_gelu: Activation.GELUTanh,
    _native.Activation.swish: Activation.SWISH,
}


def compute_position_encodings(width: int, first_position: int = 0) -> NDArray[np.float32]:
    """Return the sinusoidal position encodings that Marian and fairseq use."""
    positions, half_width = first_position + np.arange(_MAX_POSITIONS), width // 2
    angles = positions[:, None] / 10000 ** (np.arange(half_width) / (half_width - 1))
    return np.hstack([np.sin(angles), np.cos(angles)]).astype(np.float32)


class _WeightLoader:
    """Copies tensors, addressed by the native decoder's names, into the layers of a spec."""

    def __init__(
        self, checkpoint: HfCheckpoint, architecture: Architecture, read_tensor: ReadTensor
    ) -> None:
        self._checkpoint, self._architecture = checkpoint, architecture
        self._read_tensor = read_tensor

    def _read_matrix(self, name: str, row_count: int, column_count: int) -> Any:
        return self._read_tensor(name, row_count, column_count, 0, row_count)

    def _load_linear(self, layer: Any, names: list[str], row_count: int, column_count: int) -> None:
        """Stack the projections `names`: CTranslate2 fuses those that have the same input."""
        layer.weight = np.vstack(
            [self._read_matrix(f"{name}.weight", row_count, column_count) for name in names]
        )
        biases = [self._read_matrix(f"{name}.bias", 1, row_count) for name in names]
        if biases[0] is not None:
            layer.bias = np.hstack(biases)[0]

    def _load_norm(self, layer: Any, name: str) -> None:
        layer.gamma = self._read_matrix(f"{name}.norm.weight", 1, self._architecture.width)[0]
        if not self._architecture.rms_norm:
            layer.beta = self._read_matrix(f"{name}.norm.bias", 1, self._architecture.width)[0]

    def _load_attention(self, layer: Any, name: str) -> None:
        architecture = self._architecture
        width, inner_width = architecture.width, architecture.heads * architecture.head_width
        names = [f"{name}.{projection}" for projection in ("query", "key", "value")]
        *input_layers, output_layer = layer.linear
        groups = [names] if len(input_layers) == 1 else [names[:1], names[1:]]
        for input_layer, fused_names in zip(input_layers, groups, strict=True):
            self._load_linear(input_layer, fused_names, inner_width, width)
        self._load_linear(output_layer, [f"{name}.output"], width, inner_width)
        layer.queries_scale = float(architecture.attention_scale)
        self._load_norm(layer.layer_norm, name)

    def _load_ffn(self, layer: Any, name: str, ffn_width: int) -> None:
        width = self._architecture.width
        self._load_linear(layer.linear_0, [f"{name}.input"], ffn_width, width)
        if self._architecture.gated:
            self._load_linear(layer.linear_0_noact, [f"{name}.gate"], ffn_width, width)
        self._load_linear(layer.linear_1, [f"{name}.output"], width, ffn_width)
        self._load_norm(layer.layer_norm, name)

    def _load_stack(self, stack: Any, name: str, ffn_width: int) -> None:
        architecture = self._architecture
        stack.scale_embeddings = architecture.embedding_scale != 1
        self._load_norm(stack.layer_norm, name)
        if not (max_distance := architecture.max_relative_distance):
            stack.position_encodings.encodings = compute_position_encodings(
                architecture.width, architecture.first_position
            )
        for index, layer in enumerate(stack.layer):
            self._load_attention(layer.self_attention, f"{name}.{index}.self")
            if max_distance:  # CTranslate2 uses T5's bucket table as it is stored.
                layer.self_attention.relative_attention_bias = self._checkpoint.read_tensor(
                    f"{name}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
                )
                layer.self_attention.relative_attention_max_distance = np.int32(max_distance)
            if name == "decoder":
                self._load_attention(layer.attention, f"{name}.{index}.cross")
            self._load_ffn(layer.ffn, f"{name}.{index}.ffn", ffn_width)

    def load_model(self, encoder: Any, decoder: Any) -> None:
        architecture = self._architecture
        embeddings = {
            name: self._read_matrix(name, architecture.target_vocabulary, architecture.width)
            for name in {architecture.source_embeddings, architecture.output_weights}
        }
        encoder.embeddings[0].weight = decoder.embeddings.weight = embeddings[
            architecture.source_embeddings
        ]
        decoder.projection.weight = embeddings[architecture.output_weights]
        self._load_stack(encoder, "encoder", architecture.encoder_ffn_width)
        self._load_stack(decoder, "decoder", architecture.decoder_ffn_width)


def build_model_spec(checkpoint: HfCheckpoint) -> Any:
    with open_checkpoint(checkpoint) as (architecture, read_tensor):
        spec = TransformerSpec.from_config(
            (architecture.encoder_layers, architecture.decoder_layers),
            architecture.heads,
            activation=_ACTIVATIONS[architecture.activation],
            ffn_glu=architecture.gated,
            relative_attention_bias=bool(architecture.max_relative_distance),
            rms_norm=architecture.rms_norm,
        )
        _WeightLoader(checkpoint, architecture, read_tensor).load_model(spec.encoder, spec.decoder)
    pieces = list(checkpoint.tokenizer)
    spec.register_source_vocabulary(pieces)
    spec.register_target_vocabulary(pieces)
    spec.config.decoder_start_token = pieces[checkpoint.start_token]
    spec.config.layer_norm_epsilon = architecture.norm_epsilon
    if tasks := checkpoint.config.get("task_specific_params"):
        spec.config.add_attribute("task_specific_params", tasks)
    return spec
