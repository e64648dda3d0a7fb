"""A mock translator, so that the captioner's tests need no trained model."""

import re
from types import SimpleNamespace

import numpy as np

from unflicker.decoding.options import Capability
from unflicker.decoding.protocol import TOKEN_FEATURES, Hypothesis, Result

WORD_START = "\u2581"


class MockTokenizer:
    """Assigns ids on first use. A subword has up to four characters, or two in non-ASCII words."""

    def __init__(self):
        self._ids, self._pieces = {}, []

    def get_id(self, piece):
        if piece not in self._ids:
            self._ids[piece] = len(self._pieces)
            self._pieces.append(piece)
        return self._ids[piece]

    def encode(self, text):
        def split_word(word):
            size = 4 if word.isascii() else 2
            return [WORD_START * (i == 0) + word[i : i + size] for i in range(0, len(word), size)]

        return tuple(self.get_id(piece) for word in text.split() for piece in split_word(word))

    def to_pieces(self, tokens):
        return [self._pieces[token] for token in tokens]

    def decode(self, tokens):
        return "".join(self.to_pieces(tokens)).replace(WORD_START, " ").strip()

    def count_token_characters(self, tokens):
        return [len(piece.lstrip(WORD_START)) for piece in self.to_pieces(tokens)]

    def count_last_word_tokens(self, tokens):
        return 1


class ScriptedVocabulary:
    target_tag = prefix_tokens = ()

    def __init__(self, max_segment_words, language=""):
        self.normalizer = SimpleNamespace(language=language)
        self.source = self.target = MockTokenizer()
        self._max_segment_words = max_segment_words

    def encode_segments(self, text, by_sentence=False):
        words, size = text.split(), self._max_segment_words
        return [
            self.source.encode(" ".join(words[i : i + size])) for i in range(0, len(words), size)
        ]

    def decode_segments(self, source, outputs):
        return " ".join(filter(None, map(self.target.decode, outputs)))


class ScriptedTranslator:
    """`script` maps a source text to its translation; the default converts to upper case.

    The forced prefix, or the whole bias if `beta` is 1, replaces the same number of leading words
    of that translation, or of leading characters in an unspaced script. With `has_attention`, each
    output token attends to the source tokens that equal it in any case. `language` is the source's.
    """

    def __init__(self, script=str.upper, max_segment_words=256, has_attention=False, language=""):
        self.vocabulary = ScriptedVocabulary(max_segment_words, language)
        self.capabilities = Capability.BIAS | Capability.FORCING
        if has_attention:
            self.capabilities |= Capability.CROSS_ATTENTION
        self.script, self.requests = script, []

    def _translate_request(self, request, options):
        tokenizer = self.vocabulary.target
        text = self.script(tokenizer.decode(request.source))
        forced = (
            request.bias_tokens
            if options.beta == 1
            else request.bias_tokens[: request.forced_prefix_length]
        )
        unconstrained, forced_text = tokenizer.encode(text), tokenizer.decode(forced)
        if unconstrained[: len(forced)] == forced:
            return unconstrained
        if text.isascii():
            return forced + tokenizer.encode(" ".join(text.split()[len(forced_text.split()) :]))
        remaining = re.findall(r"\w\W*", text.replace(" ", ""))[
            len(re.findall(r"\w", forced_text)) :
        ]
        return forced + tuple(map(tokenizer.get_id, remaining))

    def _compute_attention(self, request, tokens):
        if not request.needs_attention or Capability.CROSS_ATTENTION not in self.capabilities:
            return None
        source, output = (
            np.array([*map(str.lower, self.vocabulary.source.to_pieces(sequence)), "</s>"])
            for sequence in (request.source, tokens)
        )
        weights = np.float32(output[:, None] == source) + 0.001
        return weights / weights.sum(axis=1, keepdims=True)

    def search(self, requests, options):
        for request in requests:
            self.requests.append(request)
            tokens = self._translate_request(request, options)
            features = np.zeros((len(tokens) + 1, len(TOKEN_FEATURES)), np.float32)
            distances = len(request.source) - 1 - np.arange(len(features))
            features[:, TOKEN_FEATURES.index("attention_distance")] = distances.clip(0)
            attention = self._compute_attention(request, tokens)
            yield Result([Hypothesis(tokens, features, attention=attention)])
