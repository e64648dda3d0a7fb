"""A model of Firefox Translations as it is downloaded, or any Marian model with .bin weights."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from unflicker.models.language_pair import Direction
from unflicker.models.layout import ModelLayout, copy_files, read_model_file
from unflicker.models.marian_binary import BinaryItem, parse_items
from unflicker.models.marian_checkpoint import MarianCheckpoint, TensorReader, wrap_load_errors
from unflicker.models.tensor_io import read_json
from unflicker.text.language_tags import parse_language

_METADATA_NAME = "metadata.json"
# One side is always English, as in model.ende.*, model.hbsen.* and model.enzh_hant.*.
_LABEL_PATTERN = r"hbs|[a-z]{2}(?:_[a-z]{4})?"
_WEIGHTS_NAME_PATTERN = re.compile(rf"model\.(?:en({_LABEL_PATTERN})|({_LABEL_PATTERN})en)\.")
# The static activation scales of Mozilla's int8 inference. The native decoder computes its own.
_ACTIVATION_SCALE_SUFFIX = "_QuantMultA"


class FirefoxCheckpoint(MarianCheckpoint):
    is_marian_readable = False

    @cached_property
    def _items(self) -> dict[str, BinaryItem]:
        content = read_model_file(self.weights_path)
        with wrap_load_errors(self.weights_path):
            return parse_items(content)

    @contextmanager
    def open_weights(self) -> Iterator[TensorReader]:
        names = (name for name in self._items if not name.endswith(_ACTIVATION_SCALE_SUFFIX))
        yield TensorReader(self.weights_path, names, lambda name: self._items[name].to_array())

    def _infer_direction(self) -> Direction | None:
        """Read Mozilla's metadata, or else the name of the weights."""
        metadata = read_json(path) if (path := self.path / _METADATA_NAME).exists() else {}
        match metadata:
            case {"sourceLanguage": str(source), "targetLanguage": str(target)}:
                return Direction((source, target))
        if not (match := _WEIGHTS_NAME_PATTERN.match(self.weights_path.name)):
            return None
        tag = parse_language(match[1] or match[2])
        if not tag.is_known:  # Not a language pair, as in model.open.bin.
            return None
        return Direction(("en", str(tag)) if match[1] else (str(tag), "en"))

    def _write_model_files(self, output_directory: Path) -> ModelLayout:
        layout, new_names = self.layout.to_standard(), self.layout.get_standard_names()
        del new_names[self.layout.weights_file]
        copy_files(self.path, new_names, output_directory)
        self._write_npz(output_directory / layout.weights_file)
        return layout
