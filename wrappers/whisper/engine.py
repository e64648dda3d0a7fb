"""faster-whisper as a Whisper engine, for GPUs and for models in CTranslate2's format."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from unflicker.common.devices import Devices
from unflicker.common.errors import InputError, UnflickerError
from unflicker.decoding.asr_protocol import POSITIONS_PER_SECOND, AsrRequest, AsrResult
from unflicker.models.layout import is_ctranslate2_model
from unflicker.models.whisper_checkpoint import WhisperVocabulary
from unflicker.wrappers.ctranslate2.translator import require_cublas
from unflicker.wrappers.whisper.converter import get_converted_directory


def load_whisper_model(directory: Path, devices: Devices) -> Any:
    """Return faster-whisper's `WhisperModel`, converting a Hugging Face checkpoint if necessary."""
    from faster_whisper import WhisperModel

    if devices.gpus:
        require_cublas()
    converted = directory if is_ctranslate2_model(directory) else get_converted_directory(directory)
    try:
        return WhisperModel(
            str(converted),
            device="cuda" if devices.gpus else "cpu",
            device_index=list(devices.gpus) or 0,
            compute_type="float16" if devices.gpus else "int8",
            cpu_threads=devices.threads,
        )
    except (RuntimeError, ValueError) as error:
        raise InputError(f"cannot load the recogniser in {directory}: {error}") from None


class FasterWhisper:
    """Ignores draft tokens. Any number of threads may transcribe with it at the same time."""

    def __init__(self, directory: Path, vocabulary: WhisperVocabulary, devices: Devices) -> None:
        self._model, self._vocabulary = load_whisper_model(directory, devices), vocabulary
        self.mel_bins: int = self._model.model.n_mels

    def transcribe_batch(self, requests: Sequence[AsrRequest]) -> list[AsrResult]:
        try:
            return list(map(self._transcribe, requests))
        except RuntimeError as error:
            raise UnflickerError(f"faster-whisper failed: {error}") from None

    def _transcribe(self, request: AsrRequest) -> AsrResult:
        engine, vocabulary = self._model.model, self._vocabulary
        encoded = self._model.encode(request.features.T)
        prompt = [*request.context_tokens, *request.task_tokens]
        # CTranslate2 generates at most half of `max_length`, including the forced tokens.
        max_length = min(self._model.max_length, 2 * (len(prompt) + request.max_output_tokens))
        token_limit = min(request.max_output_tokens, max_length // 2, max_length - len(prompt))
        [result] = engine.generate(
            encoded,
            [[*prompt, *request.forced_tokens]],
            beam_size=1,
            max_length=max_length,
            suppress_blank=False,
            return_no_speech_prob=True,
        )
        tokens = result.sequences_ids[0][:token_limit]
        positions, token_probabilities = {0: 0}, []
        if tokens:
            start_sequence = [request.context_tokens[-1], *request.task_tokens[:-1]]
            [alignment] = engine.align(encoded, start_sequence, [tokens], request.audio_frame_count)
            # Reversed, so that each token keeps the first position of its path.
            positions, token_probabilities = (
                dict(reversed(alignment.alignments)),
                alignment.text_token_probs,
            )
        probabilities = {vocabulary.no_speech_token: result.no_speech_prob}
        if vocabulary.is_multilingual:
            [languages] = engine.detect_language(encoded)
            language_tokens = vocabulary.language_tokens
            probabilities |= {
                language_tokens[name.strip("<|>")]: value for name, value in languages
            }
        times = [positions[index] / POSITIONS_PER_SECOND for index in range(len(tokens) + 1)]
        return AsrResult(
            tokens, times, token_probabilities, len(tokens) == token_limit, probabilities
        )
