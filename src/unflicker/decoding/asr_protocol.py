"""The protocol of a Whisper engine: greedy search from a spectrogram to timed token ids."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from unflicker.models.vocabulary import Tokens

SAMPLE_RATE = 16_000
FRAMES_PER_SECOND = 100  # Of the spectrogram.
POSITIONS_PER_SECOND = 50  # Of the encoder output.
MAX_WINDOW_SECONDS = 30


class AsrRequest(NamedTuple):
    features: NDArray[np.float32]  # [frames, mel bins], normalized, and padded with silence.
    audio_frame_count: int  # The frames before the padding.
    context_tokens: Tokens  # They end with the start-of-transcript token.
    task_tokens: Tokens  # The language, the task and no-timestamps, as far as the model has them.
    max_output_tokens: int  # Including `forced_tokens`.
    forced_tokens: Tokens = ()  # The output begins with these.
    draft_tokens: Tokens = ()  # Their expected continuation. An engine may use it as a bias.


class AsrResult(NamedTuple):
    tokens: Sequence[int]  # Including the forced tokens, without the end token.
    token_times: Sequence[float]  # The start of each token in seconds, then the end of the last.
    token_probabilities: Sequence[float]
    is_truncated: bool  # `max_output_tokens`, or the engine's own limit, was reached.
    # The probability of the likeliest tokens after `context_tokens`: languages, and no-speech.
    first_token_probabilities: dict[int, float]


class AsrEngine(Protocol):
    mel_bins: int

    def transcribe_batch(self, requests: Sequence[AsrRequest]) -> list[AsrResult]: ...
