"""The C++ decoder as a Translator."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from threading import Lock

from unflicker.bias_decoder import _native
from unflicker.bias_decoder.architecture import open_marian
from unflicker.bias_decoder.hf_weights import open_checkpoint
from unflicker.bias_decoder.loading import load_decoder
from unflicker.bias_decoder.output_screening import (
    DecodedSample,
    generate_calibration_tokens,
    load_output_screen,
)
from unflicker.common.devices import Devices
from unflicker.common.errors import UnflickerError
from unflicker.decoding.options import DecodingOptions, Engine, Precision
from unflicker.decoding.protocol import Hypothesis, Request, Result, search_in_batches
from unflicker.decoding.translate import compute_search_length_limit
from unflicker.models.hf_checkpoint import HfCheckpoint
from unflicker.models.language_pair import Direction
from unflicker.models.loader import open_model

# Enough to keep many threads full, and few enough to report progress and bound memory.
_REQUESTS_PER_THREAD = 1024


class NativeTranslator:
    """Loads a model once. Any number of threads may search with it at the same time.

    A copy with another `vocabulary` shares the weights, and translates in another direction.
    """

    capabilities = Engine.NATIVE.capabilities

    def __init__(
        self,
        model: Path | str,
        precision: Precision = Precision.INT8,
        threads: int | None = None,
        source_prefix: str = "",
        languages: Sequence[str] = (),
        max_read_ahead: int = sys.maxsize,
    ) -> None:
        checkpoint = open_model(model)
        self.vocabulary = checkpoint.load_vocabulary(source_prefix, languages)
        self.precision, self.threads = precision, Devices.parse("cpu", threads).threads
        self._read_ahead = min(max_read_ahead, _REQUESTS_PER_THREAD * self.threads)
        self._name, self._files = str(checkpoint.path), checkpoint.files
        self._screens: dict[Direction, _native.OutputScreen | None] = {}
        self._screens_lock = Lock()
        weights = (
            open_checkpoint(checkpoint)
            if isinstance(checkpoint, HfCheckpoint)
            else open_marian(checkpoint)
        )
        with weights as (self._architecture, read_tensor):
            target = self.vocabulary.target
            self._decoder = load_decoder(
                self._name,
                self._architecture,
                read_tensor,
                target.suppressed_token_ids,
                target.end_token,
                precision,
            )

    def measure_gemm_seconds(self, rows: int, decoder: bool) -> float:
        """Time the matrix products alone, for one pass through the decoder or the encoder."""
        return self._decoder.measure_gemm_seconds(rows, decoder)

    def search(self, requests: Iterable[Request], options: DecodingOptions) -> Iterator[Result]:
        prune = options.prune and self.precision == Precision.INT8 and options.n_best == 1
        shown_beta = options.beta if options.shown_beta is None else options.shown_beta
        native_options = _native.SearchOptions(
            options.beam, options.n_best, options.beta, shown_beta, options.normalize, prune
        )
        tag_length = len(self.vocabulary.target_tag)

        def search_batch(batch: list[Request]) -> Iterator[Result]:
            native_requests = [self._convert_request(request, options) for request in batch]
            try:
                screen = self._get_screen() if prune else None
                results = self._decoder.translate(
                    native_requests, native_options, screen, self.threads
                )
            except RuntimeError as error:
                raise UnflickerError(f"{self._name}: {error}.") from None
            for ranked, draft in results:
                hypotheses = [
                    Hypothesis(
                        tokens[tag_length:],
                        features[tag_length:],
                        score,
                        attention if attention is None else attention[tag_length:],
                    )
                    for tokens, features, score, _, attention, _ in ranked
                ]
                yield Result(hypotheses, draft)

        return search_in_batches(requests, self._read_ahead, search_batch)

    def _convert_request(
        self, request: Request, options: DecodingOptions, needs_states: bool = False
    ) -> _native.Request:
        vocabulary, source = self.vocabulary, request.source
        tag = vocabulary.target_tag  # It is the first forced token.
        return _native.Request(
            (*source, vocabulary.source.end_token),
            vocabulary.start_token,
            len(tag) + compute_search_length_limit(vocabulary, request, options),
            (*tag, *request.bias_tokens),
            len(tag) + request.displayed_prefix_length,
            len(tag) + request.forced_prefix_length,
            request.draft,
            min(len(vocabulary.prefix_tokens), len(source) - 1),
            request.last_word_token_count,
            min(request.attention_layer, self._architecture.decoder_layers),
            request.needs_attention,
            needs_states,
        )

    def _get_screen(self) -> _native.OutputScreen | None:
        direction = self.vocabulary.direction
        with self._screens_lock:
            if direction not in self._screens:
                self._screens[direction] = load_output_screen(
                    self._decoder, self._architecture, self._files, direction, self._decode_samples
                )
            return self._screens[direction]

    def _decode_samples(self) -> list[DecodedSample]:
        vocabulary = self.vocabulary
        sources = generate_calibration_tokens(vocabulary.source.encode, len(vocabulary.source))
        options = DecodingOptions(max_length_factor=2)
        requests = [
            self._convert_request(
                Request(vocabulary.prefix_tokens + source), options, needs_states=True
            )
            for source in sources
        ]
        results = self._decoder.translate(requests, _native.SearchOptions(2, 2), None, self.threads)
        return [DecodedSample.from_hypotheses(ranked) for ranked, _ in results]
