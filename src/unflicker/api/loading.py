"""Loads a model with an engine."""

import sys
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unflicker.api.engine_selection import EngineConfig, select_engine
from unflicker.api.model import Model
from unflicker.common.devices import Devices
from unflicker.common.errors import InputError, parse_enum
from unflicker.decoding.options import Batching, Engine, Precision
from unflicker.decoding.protocol import Translator
from unflicker.models.default_model import select_model
from unflicker.models.hub import find_model
from unflicker.models.layout import POLICY_NAME
from unflicker.text.language_tags import split_language_labels

if TYPE_CHECKING:
    from unflicker.marian.binary import MarianOptions


def _create_translator(
    model_directory: Path, config: EngineConfig, marian_options: "MarianOptions"
) -> Translator:
    # Engines are imported lazily, to shorten the time to the first translation.
    if config.engine is Engine.MARIAN:
        from unflicker.marian.binary import find_marian
        from unflicker.marian.decoder import MarianTranslator

        return MarianTranslator(
            model_directory,
            find_marian(config.marian, Devices(config.devices.gpus[:1])),
            config.devices,
            config.precision,
            source_prefix=config.source_prefix,
            languages=config.languages,
            batching=config.batching,
            extra_options=marian_options,
        )
    if config.engine is Engine.CTRANSLATE2:
        from unflicker.wrappers.ctranslate2.translator import CTranslate2Translator

        return CTranslate2Translator(
            model_directory,
            config.devices,
            config.precision,
            source_prefix=config.source_prefix,
            languages=config.languages,
            batching=config.batching,
            parallel_batches=not config.live,
        )
    from unflicker.bias_decoder.translator import NativeTranslator

    return NativeTranslator(
        model_directory,
        config.precision,
        config.devices.threads,
        config.source_prefix,
        config.languages,
        config.batching.sort_window if config.batching else sys.maxsize,
    )


def load(
    model: Path | str | None = None,
    languages: str | Sequence[str] | None = None,
    *,
    engine: str | None = None,
    precision: str = Precision.INT8,
    threads: int | None = None,
    devices: Devices | str | None = None,
    source_prefix: str = "",
    marian: Path | str | None = None,
    batching: Batching | None = None,
    live: bool = False,
    marian_options: "MarianOptions | None" = None,
) -> Model:
    """Load `model`, a directory or a Hugging Face name, with the options of `unflicker translate`.

    If `model` is None, OPUS-MT for `languages` is used, and its name is logged as a warning.
    Without `languages` and `source_prefix`, the language pair comes from the model's policy.json
    or direction.json. `live` optimizes for the latency of one update rather than for throughput.
    """
    pair = split_language_labels(languages)
    if len(pair) not in (0, 2):
        raise InputError(f"languages is {','.join(pair)}; expected two, such as en,de.")
    precision = parse_enum("precision", precision, Precision)
    requested_engine = parse_enum("engine", engine, Engine) if engine else None
    model = select_model(None, pair) if model is None else model
    directory = find_model(model)
    if not (pair or source_prefix) and (directory / POLICY_NAME).exists():
        from unflicker.streaming.policies.config import read_default_policy

        policy = read_default_policy(directory)
        pair, source_prefix = policy.languages, policy.source_prefix
    if marian_options and requested_engine is not Engine.MARIAN:
        raise InputError('marian_options requires engine="marian".')
    config = EngineConfig(
        *select_engine(directory, requested_engine, devices, threads),
        precision=precision,
        marian=Path(marian) if marian else None,
        source_prefix=source_prefix,
        batching=batching,
        live=live,
        languages=pair,
    )
    translator = _create_translator(directory, config, marian_options or {})
    name = directory.resolve().name if directory == Path(model) else str(model)
    return Model(
        translator,
        name,
        directory,
        precision,
        pair or translator.vocabulary.direction.languages,
        config.devices,
    )


def load_targets(
    model: Path | str | None,
    languages: str | Sequence[str] | None = None,
    *,
    source_prefix: str = "",
    **load_options: Any,
) -> list[Model]:
    """Return one `Model` per target in `languages`, such as en,de,fr.

    The targets of `model` share its weights. If `model` is None, each target gets OPUS-MT for its
    pair, and a source language alone gets no model.
    """
    names = split_language_labels(languages)
    if names[2:] and source_prefix:
        raise InputError(
            f"--source-prefix selects one language pair, but --languages is {','.join(names)}. "
            "Omit --source-prefix."
        )
    if model is None and names and all(names):
        pairs = [(names[0], target) for target in names[1:]]
        return [load(None, pair, source_prefix=source_prefix, **load_options) for pair in pairs]
    models = [first := load(model, names[:2], source_prefix=source_prefix, **load_options)]
    for target in names[2:]:
        translator = copy(first.translator)
        translator.vocabulary = translator.vocabulary.with_language_pair((names[0], target))
        models.append(replace(first, translator=translator, languages=(names[0], target)))
    return models


def resolve_language_options(
    policy: str | None, languages: str | None, source_prefix: str = ""
) -> dict[str, Any]:
    """Return `languages` and `source_prefix` for `load`, from `policy` if neither is set."""
    if policy and not languages and not source_prefix:
        from unflicker.streaming.policies.config import read_policy

        stored = read_policy(policy)
        return {"languages": stored.languages or None, "source_prefix": stored.source_prefix}
    return {"languages": languages, "source_prefix": source_prefix}
