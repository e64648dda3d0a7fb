"""A model directory in Hugging Face format: config.json, weights and a SentencePiece model."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unflicker.common.errors import InputError
from unflicker.models.language_pair import LANGUAGE_TOKEN_PATTERN, Direction, read_stored_direction
from unflicker.models.layout import CONFIG_NAME, find_spm_files
from unflicker.models.tensor_io import StoredTensor, index_tensors, list_weight_files, read_json
from unflicker.models.vocabulary import SubwordTokenizer, Vocabulary
from unflicker.models.vocabulary_file import read_vocabulary_file

_SUPPORTED_MODEL_TYPES = ("marian", "t5", "m2m_100")
_T5_TARGET_LANGUAGES = {"de": "German", "fr": "French", "ro": "Romanian"}
_TASK_NAME_PATTERN = re.compile(r"translation_(\w+)_to_(\w+)")


def validate_model_type(config: Mapping[str, Any], directory: Path) -> None:
    if config.get("model_type") not in _SUPPORTED_MODEL_TYPES:
        raise InputError(
            f"{directory / CONFIG_NAME} has model_type {config.get('model_type')!r}; expected "
            "'marian' (OPUS-MT), 't5' (also flan-t5 and MADLAD-400) or 'm2m_100' (also NLLB)."
        )


def get_t5_task_prefixes(config: Mapping[str, Any]) -> dict[tuple[str, str], str]:
    """Return the task prefix of each language pair in `config`, or else T5's original ones."""
    tasks = config.get("task_specific_params")
    return {
        (match[1], match[2]): str(task["prefix"]).strip()
        for name, task in (tasks if isinstance(tasks, dict) else {}).items()
        if (match := _TASK_NAME_PATTERN.fullmatch(name))
        and isinstance(task, dict)
        and "prefix" in task
    } or {
        ("en", code): f"translate English to {name}:" for code, name in _T5_TARGET_LANGUAGES.items()
    }


class HfCheckpoint:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config: dict[str, Any] = read_json(path / CONFIG_NAME)
        self._tensors = index_tensors(path)
        self.tensor_names = frozenset(self._tensors)

    @property
    def files(self) -> list[Path]:
        return [
            *list_weight_files(self.path),
            self.path / CONFIG_NAME,
            *map(self.path.joinpath, dict.fromkeys(find_spm_files(self.path) or ())),
            *sorted(self.path.glob("*vocab.json")),
        ]

    def get_size_setting(self, key: str, default: int | None = None) -> int:
        value = default if self.config.get(key) is None else self.config[key]
        if not isinstance(value, int) or not 0 <= value < 2**24:
            raise InputError(
                f"{self.path / CONFIG_NAME} has {key}: {value!r}; "
                "expected a non-negative integer below 2^24."
            )
        return value

    def read_tokenizer_config(self) -> dict[str, Any]:
        paths = (self.path / name for name in ("tokenizer_config.json", "special_tokens_map.json"))
        configs = (read_json(path) for path in paths if path.exists())
        return {key: value for config in configs for key, value in config.items() if value}

    def _get_stored_tensor(self, name: str) -> StoredTensor:
        if name not in self.tensor_names:
            raise InputError(f"{self.path} has no tensor {name}. The checkpoint may be incomplete.")
        return self._tensors[name]

    def find_tensor_name(self, *names: str) -> str:
        """Return the first of `names` that is stored: tied tensors may have only one of them."""
        return next((name for name in names if name in self.tensor_names), names[0])

    def get_shape(self, name: str) -> tuple[int, ...]:
        return self._get_stored_tensor(name).shape

    def read_tensor(
        self, name: str, start: int = 0, stop: int | None = None
    ) -> NDArray[np.float32]:
        """Return the rows `start:stop` of the tensor `name`."""
        rows = self._get_stored_tensor(name).read(start, stop)
        if not np.isfinite([rows.min(initial=0), rows.max(initial=0)]).all():
            raise InputError(f"{self.path}: tensor {name} contains NaN or overflows float32.")
        return rows

    def _read_language_tokens(self) -> list[str]:
        config = self.read_tokenizer_config()
        with suppress(LookupError, TypeError, ValueError):
            tokens_by_id = config.get("added_tokens_decoder", {})
            # The key depends on the version of transformers that saved the tokenizer.
            for tokens in (
                [tokens_by_id[token_id] for token_id in sorted(tokens_by_id, key=int)],
                config.get("additional_special_tokens", []),
                config.get("extra_special_tokens", []),
            ):
                pieces = (token if isinstance(token, str) else token["content"] for token in tokens)
                if language_tokens := list(filter(LANGUAGE_TOKEN_PATTERN.fullmatch, pieces)):
                    return language_tokens
        raise InputError(
            f"{self.path} lists no language tags in tokenizer_config.json or "
            "special_tokens_map.json. Copy both files from the base model."
        )

    def _build_piece_list(self, vocabulary_size: int, spm_pieces: list[str]) -> list[str]:
        """Return the pieces in the order of the ids that the Hugging Face tokenizer assigns."""
        if self.config["model_type"] == "t5":
            # T5's 100 sentinel tokens are in descending order. MADLAD-400 has no rows for them.
            sentinels = [f"<extra_id_{index}>" for index in range(99, -1, -1)]
            pieces = spm_pieces + sentinels[: max(0, vocabulary_size - len(spm_pieces))]
        elif (path := self.path / "vocab.json").exists():
            pieces = list(dict.fromkeys(read_vocabulary_file(path) + self._read_language_tokens()))
        else:  # NLLB has fairseq's four special tokens instead of SentencePiece's three.
            pieces = [
                "<s>",
                "<pad>",
                "</s>",
                "<unk>",
                *spm_pieces[3:],
                *self._read_language_tokens(),
            ]
        if len(pieces) > vocabulary_size:
            raise InputError(
                f"{self.path / CONFIG_NAME} has vocab_size {vocabulary_size}, but the vocabulary "
                f"has {len(pieces)} tokens. Use the vocabulary that the model was trained with."
            )
        return pieces + [f"<unused_{index}>" for index in range(vocabulary_size - len(pieces))]

    @property
    def spm_path(self) -> Path:
        if (spm_files := find_spm_files(self.path)) is None:
            stem = "spiece" if self.config["model_type"] == "t5" else "sentencepiece.bpe"
            raise InputError(f"{self.path} has no {stem}.model. Copy it from the base model.")
        return self.path / spm_files[0]

    @cached_property
    def tokenizer(self) -> SubwordTokenizer:
        """The tokenizer that the source and the target share in T5 and M2M-100."""
        return SubwordTokenizer(
            self.spm_path, partial(self._build_piece_list, self.get_size_setting("vocab_size"))
        )

    @property
    def start_token(self) -> int:
        default = 0 if self.config["model_type"] == "t5" else self.tokenizer.end_token
        token = self.get_size_setting("decoder_start_token_id", default)
        if token >= len(self.tokenizer):
            raise InputError(
                f"{self.path / CONFIG_NAME} has decoder_start_token_id {token}; "
                f"expected less than vocab_size, {len(self.tokenizer)}."
            )
        return token

    def read_stored_direction(self) -> Direction | None:
        return read_stored_direction(self.path)

    def load_vocabulary(self, source_prefix: str = "", languages: Sequence[str] = ()) -> Vocabulary:
        is_t5 = self.config["model_type"] == "t5"
        return Vocabulary(
            self.tokenizer,
            self.tokenizer,
            source_prefix,
            languages,
            stored_direction=self.read_stored_direction(),
            task_prefixes=get_t5_task_prefixes(self.config) if is_t5 else None,
            start_token=self.start_token,
        )
