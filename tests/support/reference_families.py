"""Numpy reference implementations of T5 and M2M-100, on the checkpoints' own tensor names."""

import json
import math

import numpy as np
from safetensors.numpy import load_file


def _attend(queries, keys, values, heads, bias, is_causal):
    q, k, v = (np.stack(np.split(rows, heads, -1)) for rows in (queries, keys, values))
    scores = q @ k.transpose(0, 2, 1) + bias
    if is_causal:
        scores = np.where(np.tri(len(queries)), scores, -np.inf)
    terms = np.exp(scores - scores.max(-1, keepdims=True))
    return np.hstack(terms / terms.sum(-1, keepdims=True) @ v)


def _compute_bucket(offset, stack):
    size = 16 if stack == "encoder" else 32
    distance, exact = abs(offset), size // 2
    if distance >= exact:
        distance = exact + int(math.log2(distance / exact) / math.log2(128 / exact) * exact)
    return min(distance, size - 1) + (size if stack == "encoder" and offset > 0 else 0)


def _compute_t5_logits(w, config, source, target):
    table = w.get("shared.weight", w.get("decoder.embed_tokens.weight"))

    def linear(x, name):
        return x @ w[f"{name}.weight"].T

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w[f"{name}.weight"]

    def attention(x, memory, name, bias, is_causal):
        q, k, v = linear(x, f"{name}.q"), linear(memory, f"{name}.k"), linear(memory, f"{name}.v")
        return linear(_attend(q, k, v, config["num_heads"], bias, is_causal), f"{name}.o")

    def hidden(x, name):
        if f"{name}.wi.weight" in w:
            return np.maximum(linear(x, f"{name}.wi"), 0)
        h = linear(x, f"{name}.wi_0")
        gelu = h / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (h + 0.044715 * h**3)))
        return gelu * linear(x, f"{name}.wi_1")

    def run_stack(stack, tokens, memory=None):
        x, positions = table[list(tokens)], range(len(tokens))
        biases = w[f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"]
        bias = biases[
            [[_compute_bucket(j - i, stack) for j in positions] for i in positions]
        ].transpose(2, 0, 1)
        for layer in (f"{stack}.block.{n}.layer" for n in range(config["num_layers"])):
            h = norm(x, f"{layer}.0.layer_norm")
            x = x + attention(h, h, f"{layer}.0.SelfAttention", bias, stack == "decoder")
            if stack == "decoder":
                h = norm(x, f"{layer}.1.layer_norm")
                x = x + attention(h, memory, f"{layer}.1.EncDecAttention", 0, False)
            last = f"{layer}.{1 + (stack == 'decoder')}"
            h = hidden(norm(x, f"{last}.layer_norm"), f"{last}.DenseReluDense")
            x = x + linear(h, f"{last}.DenseReluDense.wo")
        return norm(x, f"{stack}.final_layer_norm")

    x = run_stack("decoder", target, run_stack("encoder", source))
    return linear(x, "lm_head") if "lm_head.weight" in w else x @ table.T / x.shape[1] ** 0.5


def _compute_m2m_logits(w, config, source, target):
    table, width, heads = w["model.shared.weight"], config["d_model"], 2

    def linear(x, name):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    def attention(x, memory, name, is_causal):
        q = linear(x, f"{name}.q_proj") / (width / heads) ** 0.5
        k, v = linear(memory, f"{name}.k_proj"), linear(memory, f"{name}.v_proj")
        return linear(_attend(q, k, v, heads, 0, is_causal), f"{name}.out_proj")

    def run_stack(stack, tokens, memory=None):
        angles = np.outer(2 + np.arange(len(tokens)), np.geomspace(1, 1e-4, width // 2))
        x = table[list(tokens)] * width**0.5 + np.hstack([np.sin(angles), np.cos(angles)])
        for layer in (f"model.{stack}.layers.{n}" for n in range(config[f"{stack}_layers"])):
            h = norm(x, f"{layer}.self_attn_layer_norm")
            x = x + attention(h, h, f"{layer}.self_attn", stack == "decoder")
            if stack == "decoder":
                h = norm(x, f"{layer}.encoder_attn_layer_norm")
                x = x + attention(h, memory, f"{layer}.encoder_attn", False)
            h = np.maximum(linear(norm(x, f"{layer}.final_layer_norm"), f"{layer}.fc1"), 0)
            x = x + linear(h, f"{layer}.fc2")
        return norm(x, f"model.{stack}.layer_norm")

    return run_stack("decoder", target, run_stack("encoder", source)) @ table.T


def compute_reference_log_probs(directory, source, target):
    """Return the log-probabilities of the token that follows each token of `target`."""
    config = json.loads((directory / "config.json").read_text())
    weights = {k: v.astype(float) for k, v in load_file(directory / "model.safetensors").items()}
    logits = (_compute_t5_logits if config["model_type"] == "t5" else _compute_m2m_logits)(
        weights, config, source, target
    )
    return logits - np.logaddexp.reduce(logits, -1, keepdims=True)
