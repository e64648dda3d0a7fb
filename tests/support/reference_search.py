"""A numpy reference implementation of Marian's transformer and of biased beam search."""

import numpy as np

from unflicker.models.marian_checkpoint import MarianCheckpoint


def _softmax(x):
    terms = np.exp(x - x.max(-1, keepdims=True))
    return terms / terms.sum(-1, keepdims=True)


class ReferenceModel:
    """Tied embeddings, ReLU, and no caches."""

    def __init__(self, path):
        checkpoint = MarianCheckpoint(path)
        self.config, self.vocabulary = checkpoint.config, checkpoint.load_vocabulary().target
        with checkpoint.open_weights() as weights:
            self.w = {
                name: weights.read_tensor(name).astype(float) for name in weights.tensor_names
            }

    def _add_positions(self, embeddings):
        count, width = embeddings.shape
        angles = np.arange(count)[:, None] / 10000 ** (np.arange(width // 2) / (width // 2 - 1))
        return embeddings * width**0.5 + np.hstack([np.sin(angles), np.cos(angles)])

    def _linear(self, x, prefix, part):
        return x @ self.w[f"{prefix}_W{part}"] + self.w[f"{prefix}_b{part}"]

    def _norm(self, x, prefix):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return x * self.w[f"{prefix}_ln_scale"] + self.w[f"{prefix}_ln_bias"]

    def _attend(self, x, memory, prefix, causal=False):
        heads = self.config["transformer-heads"]
        q, k, v = (
            np.stack(np.split(self._linear(rows, prefix, part), heads, -1))
            for rows, part in ((x, "q"), (memory, "k"), (memory, "v"))
        )
        scores = q @ k.transpose(0, 2, 1) / q.shape[-1] ** 0.5
        if causal:
            scores = np.where(np.tri(len(x)), scores, -np.inf)
        self.last_attention = _softmax(scores)
        mixed = np.hstack(self.last_attention @ v)
        return self._norm(x + self._linear(mixed, prefix, "o"), f"{prefix}_Wo")

    def _feed_forward(self, x, prefix):
        hidden = np.maximum(self._linear(x, prefix, "1"), 0)
        return self._norm(x + self._linear(hidden, prefix, "2"), f"{prefix}_ffn")

    def encode(self, source):
        x = self._add_positions(self.w["Wemb"][[*source, self.vocabulary.end_token]])
        for layer in range(1, self.config["enc-depth"] + 1):
            x = self._attend(x, x, f"encoder_l{layer}_self")
            x = self._feed_forward(x, f"encoder_l{layer}_ffn")
        return x

    def predict_next_token(self, memory, prefix):
        """Return the probabilities of the whole vocabulary."""
        embeddings, self.cross_attention = self.w["Wemb"], []
        x = self._add_positions(
            np.vstack([np.zeros(embeddings.shape[1]), embeddings[list(prefix)]])
        )
        for layer in range(1, self.config["dec-depth"] + 1):
            x = self._attend(x, x, f"decoder_l{layer}_self", causal=True)
            x = self._attend(x, memory, f"decoder_l{layer}_context")
            self.cross_attention.append(self.last_attention)
            x = self._feed_forward(x, f"decoder_l{layer}_ffn")
        return _softmax(embeddings @ x[-1] + self.w["decoder_ff_logit_out_b"][0])

    def search(self, source, beam, bias=(), betas=(), forced_length=0):
        """Return (tokens, score) pairs, best first. `betas` has one value per `bias` token."""
        memory, end = self.encode(source), self.vocabulary.end_token
        live, finished = [(tuple(bias[:forced_length]), 0.0)], []
        max_length = max(3 * (len(source) + 1), forced_length + len(source) + 1)
        while live:
            extensions = []
            for prefix, score in live:
                p, step = self.predict_next_token(memory, prefix), len(prefix)
                if step < len(bias) and prefix == tuple(bias[:step]):
                    p = (1 - betas[step]) * p + betas[step] * (np.arange(len(p)) == bias[step])
                p[self.vocabulary.suppressed_token_ids] = 0
                best_tokens = [v for v in np.argsort(-p)[:beam].tolist() if p[v] > 0]
                extensions += [((*prefix, v), score + np.log(p[v])) for v in best_tokens]
            live = []
            for tokens, score in sorted(extensions, key=lambda e: -e[1])[: beam - len(finished)]:
                if tokens[-1] == end or len(tokens) >= max_length:
                    mean = score / (len(tokens) - forced_length)
                    finished.append(([v for v in tokens if v != end], mean))
                else:
                    live.append((tokens, score))
        return sorted(finished, key=lambda hypothesis: -hypothesis[1])
