"""A Whisper model directory, in Hugging Face's or CTranslate2's format, and its vocabulary."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from unflicker.common.errors import InputError
from unflicker.models.hub import find_model_directory
from unflicker.models.layout import CONFIG_NAME, CTRANSLATE2_WEIGHTS_NAME
from unflicker.models.tensor_io import read_json
from unflicker.models.vocabulary import Tokens

TOKENIZER_NAME, GENERATION_CONFIG_NAME = "tokenizer.json", "generation_config.json"
_METADATA_GLOBS = ("*config.json", TOKENIZER_NAME, "vocabulary.*")
_SIZE_PATTERN = re.compile(r"(?:tiny|base|small|medium)(?:\.en)?|large-v\d(?:-turbo)?")
_SIZE_ALIASES = {"large": "large-v3", "turbo": "large-v3-turbo"}  # As in faster-whisper.
_LANGUAGE_TOKEN_PATTERN = re.compile(r"<\|([a-z]{2,3})\|>")
_ENGLISH_ONLY_END_TOKEN = 50256


def _has_whisper_metadata(directory: Path) -> bool:
    if not (directory / CONFIG_NAME).is_file():
        return False
    config = read_json(directory / CONFIG_NAME)
    is_ctranslate2 = "suppress_ids" in config
    if not is_ctranslate2 and config.get("model_type") != "whisper":
        raise InputError(f"{directory} is not a Whisper model. Try --recogniser base.")
    names = [TOKENIZER_NAME] if is_ctranslate2 else [TOKENIZER_NAME, GENERATION_CONFIG_NAME]
    return all((directory / name).is_file() for name in names)


def find_whisper_model(name: str | Path) -> Path:
    """Return the directory for a path, a Hugging Face name, or a size such as "base"."""
    size = _SIZE_ALIASES.get(str(name), str(name))
    if _SIZE_PATTERN.fullmatch(size) and not Path(name).exists():
        name = f"openai/whisper-{size}"
    directory = find_model_directory(name, _METADATA_GLOBS, _has_whisper_metadata)
    if not _has_whisper_metadata(directory):
        raise InputError(
            f"{directory} is not a complete Whisper model. It needs {CONFIG_NAME}, "
            f"{TOKENIZER_NAME}, and {CTRANSLATE2_WEIGHTS_NAME} or weights with "
            f"{GENERATION_CONFIG_NAME}."
        )
    return directory


def read_alignment_heads(directory: Path) -> list[tuple[int, int]]:
    """Return the (layer, head) pairs whose cross-attention follows the audio."""
    config = read_json(directory / CONFIG_NAME)
    layer_count, head_count = config["decoder_layers"], config["decoder_attention_heads"]
    listed: Any = read_json(directory / GENERATION_CONFIG_NAME).get("alignment_heads") or ()
    # A distilled model often keeps its teacher's list, with layers that it lacks.
    if listed and all(layer < layer_count and head < head_count for layer, head in listed):
        return list(map(tuple, listed))
    upper_layers = range(layer_count // 2, layer_count)  # Whisper's own default.
    return [(layer, head) for layer in upper_layers for head in range(head_count)]


class WhisperVocabulary:
    def __init__(self, directory: Path) -> None:
        from tokenizers import Tokenizer

        try:
            self._tokenizer = Tokenizer.from_file(str(directory / TOKENIZER_NAME))
        except Exception as error:  # The library raises plain Exception.
            raise InputError(f"cannot read {directory / TOKENIZER_NAME}: {error}") from None
        added_tokens = self._tokenizer.get_added_tokens_decoder()
        self._special = {token.content: token_id for token_id, token in added_tokens.items()}
        self.end_token = self._get_special("endoftext")
        self.no_speech_token = self._get_special("nospeech", "nocaptions")
        self.is_multilingual = self.end_token != _ENGLISH_ONLY_END_TOKEN
        matches = filter(None, map(_LANGUAGE_TOKEN_PATTERN.fullmatch, self._special))
        self.language_tokens = {
            match[1]: self._special[match[0]]
            for match in matches
            if self.is_multilingual or match[1] == "en"
        }

    def _get_special(self, *names: str) -> int:
        for name in names:
            if (token := self._special.get(f"<|{name}|>")) is not None:
                return int(token)
        raise InputError(f"the recogniser's {TOKENIZER_NAME} has no token <|{names[0]}|>.")

    def encode(self, text: str) -> Tokens:
        return tuple(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def build_context(self, previous_tokens: Sequence[int]) -> Tokens:
        start = self._get_special("startoftranscript")
        return (
            (self._get_special("startofprev"), *previous_tokens, start)
            if previous_tokens
            else (start,)
        )

    def build_task(self, language: str, translates: bool = False) -> Tokens:
        task = self._get_special("translate" if translates else "transcribe")
        selection = (self.language_tokens[language], task) if self.is_multilingual else ()
        return *selection, self._get_special("notimestamps")

    def has_english_output(self, task_tokens: Tokens) -> bool:
        return task_tokens == self.build_task("en") or self._get_special("translate") in task_tokens

    def decode_pieces(self, tokens: Sequence[int]) -> Iterator[tuple[str, int]]:
        """Yield the text and token count of each shortest run that decodes to whole characters."""
        start = 0
        for end in range(1, len(tokens) + 1):
            text = self._tokenizer.decode(tokens[start:end])
            # A character has at most four bytes, so a longer run is invalid, not incomplete.
            if not text.endswith("\ufffd") or end - start >= 4 or end == len(tokens):
                yield text.replace("\ufffd", ""), end - start
                start = end
