"""The model that is used for a language pair when the user names none."""

import logging
from collections.abc import Sequence
from pathlib import Path

from unflicker.common.errors import InputError
from unflicker.models.hub import RepositoryMissingError, find_model
from unflicker.text.language_tags import parse_language

_MODEL_HINT = "Pass MODEL, a directory or a Hugging Face name"


def select_model(model: Path | str | None, languages: Sequence[str]) -> Path:
    """Return `model`, or if it is None, download OPUS-MT for `languages` and return its name."""
    if model is not None:
        return Path(model)
    if len(languages) != 2:
        raise InputError(
            f"no model is specified. {_MODEL_HINT}, or pass a source and a target language, as in "
            "--languages es,en, to use OPUS-MT."
        )
    codes = [parse_language(label).code for label in languages]
    for label, code in zip(languages, codes, strict=True):
        # Two-letter codes are not validated, because that would import langcodes at start-up.
        if not (code.isascii() and code.isalpha() and len(code) in (2, 3)):
            raise InputError(f"{label!r} in --languages is not a known language.")
    name, pair = f"Helsinki-NLP/opus-mt-{'-'.join(codes)}", ",".join(languages)
    # Unlike lower levels, a warning reaches standard error without any logging configuration.
    logging.getLogger("unflicker").warning("Using %s for %s.", name, pair)
    try:
        find_model(name)
    except RepositoryMissingError:
        raise InputError(
            f"there is no default model for {pair}: {name} does not exist. {_MODEL_HINT}, such as "
            "the multilingual facebook/m2m100_418M."
        ) from None
    return Path(name)
