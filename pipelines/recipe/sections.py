"""Validators for a recipe's keys, paths and corpora."""

import difflib
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    StringConstraints,
    ValidationInfo,
    WrapValidator,
    model_validator,
)

from unflicker.common.errors import InputError
from unflicker.formats.corpus.options import split_column_names
from unflicker.formats.corpus.reader import has_both_sides, has_documents
from unflicker.pipelines.recipe.file import normalize_key
from unflicker.text.language_tags import split_language_labels


def _resolve_recipe_path(path: Path, info: ValidationInfo) -> Path:
    """Resolve `path` relative to the recipe's directory, which is `info.context`."""
    return Path(info.context or "", path.expanduser()).absolute()


def resolve_model_path(model: Path, base_directory: Path) -> Path:
    """Return the absolute path of a model directory, or a Hugging Face name unchanged."""
    path = (base_directory / model.expanduser()).absolute()
    return model if len(model.parts) == 2 and not path.parent.is_dir() else path


def _lowercase_string(value: Any) -> Any:
    return value.lower() if isinstance(value, str) and not isinstance(value, Enum) else value


def _call_validator(validate: Callable[[Any], Any], value: Any) -> Any:
    """Convert InputError to ValueError, which pydantic reports with the location of its key."""
    try:
        return validate(value)
    except InputError as error:
        raise ValueError(str(error)) from None


def _create_names_validator(split_names: Callable[[Any], Any]) -> BeforeValidator:
    def parse_names(value: Any) -> Any:
        if isinstance(value, list | tuple):  # YAML parses `no`, the code of Norwegian, as false.
            value = ["no" if name is False else name for name in value]
        return _call_validator(split_names, value) if isinstance(value, str | int | list) else value

    return BeforeValidator(parse_names)


RecipePath = Annotated[Path, AfterValidator(_resolve_recipe_path)]
ModelName = Annotated[
    Path, AfterValidator(lambda model, info: resolve_model_path(model, Path(info.context or "")))
]
Name = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$", max_length=100)]
Languages = Annotated[
    tuple[Name, Name],
    _create_names_validator(
        lambda value: value if isinstance(value, int) else split_language_labels(value)
    ),
]
Columns = Annotated[tuple[str, ...], _create_names_validator(split_column_names)]
CaseInsensitive = BeforeValidator(_lowercase_string)
# `true` enables a section with its defaults, and `false` disables it.
BooleanSwitch = BeforeValidator(
    lambda value: {} if value is True else None if value is False else value
)


def _validate_keys(section: Mapping[Any, Any], known_keys: Collection[str]) -> dict[str, Any]:
    """Return `section` with normalized keys and without null values. Reject unknown keys."""
    values = {normalize_key(key): value for key, value in section.items() if value is not None}
    for key in sorted(values.keys() - known_keys):
        matches = difflib.get_close_matches(key, known_keys, 1)
        hint = f"Did you mean {matches[0]}?" if matches else f"Known keys: {', '.join(known_keys)}."
        raise ValueError(f"unknown key '{key}'. {hint}")
    return values


def create_section_validator(
    settings_class: Any, apply_defaults: Callable[[Any], Any] = lambda values: values
) -> WrapValidator:
    """Return a validator with which the dataclass `settings_class` is a section of a recipe."""
    known_keys = [field.name for field in fields(settings_class)]

    def parse_section(section: Any, handler: Callable[[Any], Any]) -> Any:
        if isinstance(section, Mapping):
            values = {
                key: _lowercase_string(value) if key in ("engine", "precision") else value
                for key, value in _validate_keys(section, known_keys).items()
            }
            section = apply_defaults(values)
        return _call_validator(handler, section)

    return WrapValidator(parse_section)


class RecipeSection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, value: Any) -> Any:
        return _validate_keys(value, cls.model_fields) if isinstance(value, Mapping) else value


class CorpusSpec(RecipeSection):
    source: RecipePath | None = None
    target: RecipePath | None = None
    mtdata: Name | None = None  # A dataset ID, as an alternative to `source` and `target`.
    documents: RecipePath | None = None  # A file with the document name of each line.
    # With "document", each line is a whole document.
    aligned_by: Literal["sentence", "document"] = "sentence"
    # These two override the recipe's top-level keys.
    encoding: str | None = None
    columns: Columns | None = None

    @property
    def documents_path(self) -> Path | None:
        """The file with the document names: `documents`, or an XML `source` that has them."""
        return self.documents or (
            self.source if self.source and has_documents(self.source) else None
        )

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.source, self.target, self.documents) if path]

    @model_validator(mode="after")
    def _validate_origin(self) -> "CorpusSpec":
        if bool(self.source) == bool(self.mtdata) or (self.mtdata and self.target):
            raise ValueError("expected [SOURCE, TARGET], or source and target, or mtdata")
        return self


def _is_path_pair(value: Any) -> bool:
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    return is_pair and all(isinstance(item, str | Path) for item in value)


def _expand_corpus_shorthand(value: Any) -> Any:
    if _is_path_pair(value):
        return {"source": value[0], "target": value[1]}
    return {"source": value} if isinstance(value, str | Path) else value


AnyCorpus = Annotated[CorpusSpec, BeforeValidator(_expand_corpus_shorthand)]


def create_corpora_validator(create_collection: Callable[[list[Any]], Any]) -> BeforeValidator:
    """Return a validator that accepts a single corpus in place of a collection.

    A list of two files is one corpus, unless each file has both sides.
    """

    def parse_corpora(value: Any, info: ValidationInfo) -> Any:
        if _is_path_pair(value):
            paths = {_resolve_recipe_path(Path(path), info) for path in value}
            is_two_corpora = len(paths) == 2 and all(map(has_both_sides, paths))
            return create_collection(list(value) if is_two_corpora else [value])
        keys = set(map(normalize_key, value)) if isinstance(value, Mapping) else set()
        is_single_corpus = isinstance(value, str | Path) or keys & {"source", "mtdata"}
        return create_collection([value]) if is_single_corpus else value

    return BeforeValidator(parse_corpora)
