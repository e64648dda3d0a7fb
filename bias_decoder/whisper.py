"""The C++ decoder as a Whisper engine."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unflicker.bias_decoder import _native
from unflicker.bias_decoder.hf_weights import open_checkpoint
from unflicker.bias_decoder.loading import load_decoder
from unflicker.bias_decoder.output_screening import (
    DecodedSample,
    generate_calibration_tokens,
    load_output_screen,
)
from unflicker.common.errors import UnflickerError
from unflicker.decoding.asr_protocol import (
    FRAMES_PER_SECOND,
    POSITIONS_PER_SECOND,
    AsrRequest,
    AsrResult,
)
from unflicker.decoding.options import Precision
from unflicker.decoding.protocol import TOKEN_FEATURES
from unflicker.models.hf_checkpoint import HfCheckpoint
from unflicker.models.tensor_io import read_json
from unflicker.models.whisper_checkpoint import (
    GENERATION_CONFIG_NAME,
    WhisperVocabulary,
    read_alignment_heads,
)

# The bias toward the previous partial. It only breaks near ties, which would otherwise flicker.
_DRAFT_BETA = 0.2
_LOG_PROB, _MARGIN = map(TOKEN_FEATURES.index, ("log_prob", "margin"))


def align_monotonically(attention: NDArray[np.float32]) -> list[int]:
    """Return the first position of each row on the monotonic path that has the most attention."""
    row_count, position_count = attention.shape
    scores = (attention - attention.mean(axis=0)) / (attention.std(axis=0) + 1e-6)
    totals = np.zeros((row_count, position_count + 1))
    np.cumsum(scores, axis=1, out=totals[:, 1:])
    # gains[row, start] + totals[row, end] is the best score if `row` spans from `start` to `end`.
    gains = np.full_like(totals, -np.inf)
    gains[0, 0] = 0
    for row in range(1, row_count):
        gains[row] = np.maximum.accumulate(gains[row - 1]) + totals[row - 1] - totals[row]
    starts = [position_count]
    for row_gains in gains[::-1]:
        starts.append(int(row_gains[: starts[-1] + 1].argmax()))
    return starts[:0:-1]


class NativeWhisper:
    """Any number of threads may transcribe with it at the same time."""

    def __init__(
        self,
        directory: Path,
        vocabulary: WhisperVocabulary,
        threads: int,
        precision: Precision = Precision.INT8,
    ) -> None:
        self._name, self._threads, self._vocabulary = str(directory), threads, vocabulary
        checkpoint = HfCheckpoint(directory)
        suppressed = read_json(directory / GENERATION_CONFIG_NAME).get("suppress_tokens") or ()
        with open_checkpoint(checkpoint) as (architecture, read_tensor):
            self.mel_bins, self._max_length = architecture.mel_bins, architecture.target_positions
            self._decoder = load_decoder(
                self._name,
                replace(architecture, alignment_heads=read_alignment_heads(directory)),
                read_tensor,
                # No-speech is probable only where the task tokens are forced, and is read there.
                sorted({*suppressed} - {vocabulary.no_speech_token}),
                vocabulary.end_token,
                precision,
            )
        # The built-in text is English, and does not calibrate a screen for other output.
        self._english_screen = (
            load_output_screen(
                self._decoder, architecture, checkpoint.files, "en", self._decode_samples
            )
            if precision is Precision.INT8
            else None
        )

    def _decode_samples(self) -> list[DecodedSample]:
        """Force the calibration tokens as the transcripts of noise."""
        vocabulary, rng, requests = self._vocabulary, np.random.default_rng(1), []
        [start_token], task = vocabulary.build_context(()), vocabulary.build_task("en")
        for tokens in generate_calibration_tokens(
            lambda text: vocabulary.encode(f" {text}"), vocabulary.end_token
        ):
            noise = rng.uniform(-0.5, 0.5, (FRAMES_PER_SECOND, self.mel_bins)).astype(np.float32)
            length = len(task) + len(tokens)
            requests.append(
                _native.Request(
                    noise, start_token, length, task + tokens, length, needs_states=True
                )
            )
        results = self._decoder.translate(
            requests, _native.SearchOptions(shown_beta=1), None, self._threads
        )
        return [DecodedSample.from_hypotheses(ranked) for ranked, _ in results]

    def transcribe_batch(self, requests: Sequence[AsrRequest]) -> list[AsrResult]:
        # A beta of 1 forces tokens as `forced_length` does, but also reports their probabilities.
        options = _native.SearchOptions(beta=_DRAFT_BETA, shown_beta=1)
        native_requests = []
        for request in requests:
            start_token, *context = request.context_tokens
            prompt = *context, *request.task_tokens
            native_requests.append(
                _native.Request(
                    request.features,
                    start_token,
                    max_length=min(self._max_length, len(prompt) + request.max_output_tokens),
                    bias_tokens=prompt + request.forced_tokens + request.draft_tokens,
                    displayed_length=len(prompt) + len(request.forced_tokens),
                    forced_length=len(context),
                    needs_attention=True,
                )
            )
        is_english = all(
            self._vocabulary.has_english_output(request.task_tokens) for request in requests
        )
        screen = self._english_screen if is_english else None
        try:
            outputs = self._decoder.translate(native_requests, options, screen, self._threads)
        except RuntimeError as error:
            raise UnflickerError(f"{self._name}: {error}.") from None
        return [
            _convert_result(request, best)
            for request, ([best], _) in zip(requests, outputs, strict=True)
        ]


def _convert_result(request: AsrRequest, hypothesis: "_native._Hypothesis") -> AsrResult:
    tokens, features, _, other_tokens, attention, _ = hypothesis
    task_start = len(request.context_tokens) - 1
    text_start = task_start + len(request.task_tokens)
    assert attention is not None
    position_count = math.ceil(request.audio_frame_count * POSITIONS_PER_SECOND / FRAMES_PER_SECOND)
    starts = align_monotonically(attention[text_start:, :position_count])
    # At the token limit there is no row for the end token, and the last token has no known end.
    starts += starts[-1:] * (len(tokens) == len(features))
    log_prob, margin = features[task_start, [_LOG_PROB, _MARGIN]].tolist()
    return AsrResult(
        tokens[text_start:],
        [start / POSITIONS_PER_SECOND for start in starts],
        np.exp(features[text_start : len(tokens), _LOG_PROB]).tolist(),
        len(tokens) == len(features),
        {
            tokens[task_start]: math.exp(log_prob),
            other_tokens[task_start]: math.exp(log_prob - margin),
        },
    )
