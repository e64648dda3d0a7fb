"""The schema of a recipe, which is the complete configuration of a run.

Field names are recipe keys, and are part of step fingerprints.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError, field_validator, model_validator

from unflicker.common.errors import InputError, require_range
from unflicker.decoding.options import DecodingOptions, Precision
from unflicker.formats.corpus.options import ReadOptions
from unflicker.formats.corpus.reader import has_both_sides
from unflicker.marian.binary import MarianOptions
from unflicker.marian.presets import PresetName
from unflicker.pipelines.distillation.settings import DistillSettings
from unflicker.pipelines.recipe.file import RecipeFile, normalize_key
from unflicker.pipelines.recipe.sections import (
    AnyCorpus,
    BooleanSwitch,
    CaseInsensitive,
    Columns,
    CorpusSpec,
    Languages,
    ModelName,
    Name,
    RecipePath,
    RecipeSection,
    create_corpora_validator,
    create_section_validator,
)
from unflicker.streaming.policies.config import Policy
from unflicker.text.tokenization import Unit
from unflicker.tuning.constraints import DEFAULT_MAX_FLICKER, TuningConstraints
from unflicker.wrappers.comet import DEFAULT_MODEL, DEFAULT_QE_MODEL
from unflicker.wrappers.slurm import SlurmSettings


class PrefixSettings(RecipeSection):
    # "aligned" keeps the target words whose source words are all in the source prefix.
    cut: Literal["proportional", "aligned"] = "proportional"
    # The fraction of sentence pairs for which a prefix pair is added.
    share: float = Field(default=1.0, ge=0, le=1)


@dataclass(frozen=True)
class SimulationSettings(DecodingOptions):
    """Decoding options of the biased traces. With "auto", a sweep selects `bias_mask`."""

    beta: float = Policy.beta
    bias_mask: int | Literal["auto"] = "auto"
    precision: Precision = Precision.INT8

    def __post_init__(self) -> None:
        require_range("beta", self.beta, 0.001, 1)
        # Policy validates the other fields.
        self.create_policy(0 if self.bias_mask == "auto" else self.bias_mask)

    def create_policy(self, bias_mask: int) -> Policy:
        options = {field.name: getattr(self, field.name) for field in fields(DecodingOptions)}
        return Policy(**options, bias_mask=bias_mask)


class CometSettings(RecipeSection):
    model: str = DEFAULT_MODEL
    qe_model: str = DEFAULT_QE_MODEL  # For test sets that are aligned by document.


def _apply_default_constraint(values: dict[str, Any]) -> dict[str, Any]:
    if "max_lag_seconds" in values:
        raise ValueError("max_lag_seconds needs timestamps, which text lacks: set max_lag in words")
    if "max_lag" in values and "max_flicker" in values:
        raise ValueError("set max_lag or max_flicker, not both")
    return values if "max_lag" in values else {"max_flicker": DEFAULT_MAX_FLICKER} | values


def _name_test_sets(corpora: list[Any]) -> dict[str, Any]:
    return {f"test{index + 1 if index else ''}": corpus for index, corpus in enumerate(corpora)}


def _join_device_list(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list) else value


class Recipe(RecipeSection):
    train: Annotated[list[AnyCorpus], create_corpora_validator(list), Field(min_length=1)]
    valid: AnyCorpus
    test: Annotated[dict[Name, AnyCorpus], create_corpora_validator(_name_test_sets)] = Field(
        default_factory=dict
    )
    workdir: RecipePath
    title: str | None = None
    languages: Languages | None = None
    encoding: str = "utf-8"
    columns: Columns | None = None
    filters: bool = True

    preset: Annotated[PresetName, CaseInsensitive] = PresetName.BASE
    # Initializes the teacher and the student. Without references, the teacher is a copy of it.
    from_model: ModelName | None = None
    fine_tune_teacher: bool = True
    teacher: ModelName | None = None  # A model of any family, used unchanged as the teacher.
    source_prefix: str = ""  # Prepended to each source, such as the model's language tag.
    fp16: bool = False
    vocabulary_size: int | None = Field(default=None, ge=32, le=1_000_000)
    max_updates: int | None = Field(default=None, ge=1)
    seed: int = Field(default=1, ge=1, lt=2**31)  # Marian interprets 0 as a random seed.
    marian_options: MarianOptions = Field(default_factory=dict)
    prefixes: PrefixSettings = PrefixSettings()
    distill: Annotated[DistillSettings, create_section_validator(DistillSettings)] = (
        DistillSettings()
    )
    monotonicity_control: bool = False
    simulate: Annotated[SimulationSettings, create_section_validator(SimulationSettings)] = (
        SimulationSettings()
    )
    unit: Annotated[Unit | None, CaseInsensitive] = None  # By default, detected from the script.
    comet: Annotated[CometSettings | None, BooleanSwitch] = None
    tune: Annotated[
        TuningConstraints | Literal[False],
        create_section_validator(TuningConstraints, _apply_default_constraint),
        BeforeValidator(lambda value: {} if value is True else value),
    ] = TuningConstraints(DEFAULT_MAX_FLICKER)

    # These keys select the execution environment, and affect no step's result.
    marian: RecipePath | None = None
    devices: Annotated[str, BeforeValidator(_join_device_list)] = "auto"
    threads: int | None = Field(default=None, ge=1)
    slurm: Annotated[
        SlurmSettings | None, create_section_validator(SlurmSettings), BooleanSwitch
    ] = None

    @property
    def corpora(self) -> list[CorpusSpec]:
        return [*self.train, self.valid, *self.test.values()]

    @property
    def pretrained_model(self) -> Path | None:
        return self.from_model or self.teacher

    def get_read_options(self, corpus: CorpusSpec) -> ReadOptions:
        encoding, columns = corpus.encoding or self.encoding, corpus.columns or self.columns
        return ReadOptions(encoding, self.languages, columns)

    def is_monolingual(self, corpus: CorpusSpec) -> bool:
        if corpus.source is None or corpus.target:
            return False
        return not has_both_sides(corpus.source, self.get_read_options(corpus))

    @field_validator("marian_options")
    @classmethod
    def _validate_dimensions(cls, options: MarianOptions) -> MarianOptions:
        """Validate the options that memory estimates use before Marian can validate them."""
        for name in ("dim-emb", "transformer-dim-ffn", "enc-depth", "dec-depth", "max-length"):
            if not str(options.get(name, 1)).isdecimal():
                raise ValueError(f"{name} is {options[name]!r}; expected a non-negative integer")
        return options

    @model_validator(mode="after")
    def _validate_key_combinations(self) -> "Recipe":
        if self.languages is None and any(corpus.mtdata for corpus in self.corpora):
            raise ValueError("mtdata corpora need `languages`, such as [en, de]")
        parallel_corpora = self.corpora[len(self.train) if self.pretrained_model else 0 :]
        if any(map(self.is_monolingual, parallel_corpora)):
            raise ValueError(
                "a corpus needs [SOURCE, TARGET] or a file with both sides; "
                "monolingual training data requires --teacher or --from"
            )
        if self.from_model and self.teacher:
            raise ValueError(
                "set from_model, which fine-tunes a Marian model, or teacher, which trains a new "
                "student, but not both"
            )
        if self.pretrained_model and self.monotonicity_control:
            raise ValueError(
                "monotonicity_control trains its own teacher, and excludes from_model and teacher"
            )
        if self.distill.interpolate and any(map(self.is_monolingual, self.train)):
            raise ValueError("distill.interpolate requires references in every training corpus")
        if self.source_prefix and not self.pretrained_model:
            raise ValueError("source_prefix requires from_model or teacher")
        if any(corpus.aligned_by == "document" for corpus in (*self.train, self.valid)):
            raise ValueError("only a test set can be aligned by document")
        return self


def _format_validation_error(
    error: ValidationError, file: RecipeFile | None, flags: Mapping[str, Any]
) -> str:
    """Return one line per invalid key, with its location if its value is from `file`."""
    messages: dict[str, str] = {}
    for details in error.errors():
        keys = [str(key) for key in details["loc"]]
        message = details["msg"].removeprefix("Value error, ")
        if details["type"] == "missing" and len(keys) == 1:
            messages[keys[0]] = f"{keys[0]} is missing: pass --{keys[0]}, or set it in a recipe."
            continue
        unknown_keys = message.split("'")[1:2] if message.startswith("unknown key") else []
        is_from_flag = keys and keys[0] in flags
        location = file.get_location(keys + unknown_keys) if file and not is_from_flag else ""
        name = ".".join(keys[:2])
        messages.setdefault(name, ": ".join([*filter(None, [location, name]), message]))
    return "\n".join(messages.values())


def _merge_sections(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(values)
    for name, value in overrides.items():
        is_section = isinstance(value, dict) and isinstance(merged.get(name), dict)
        merged[name] = _merge_sections(merged[name], value) if is_section else value
    return merged


def load_recipe(
    path: Path | str | None = None,
    flags: Mapping[str, Any] | None = None,
    base: Recipe | None = None,
) -> Recipe:
    """Return the recipe in `path`, or else `base`, with `flags` overriding its keys.

    Relative paths are resolved from the directory of `path`.
    """
    flags = {
        name: value
        for name, value in (flags or {}).items()
        if value not in (None, []) and (name, value) != ("test", {})
    }
    file = RecipeFile(Path(path)) if path else None
    raw_values = file.values if file else base.model_dump() if base else {}
    values = {normalize_key(key): value for key, value in raw_values.items()}
    if "test" in flags:  # Test sets are replaced, whereas other sections are merged.
        values.pop("test", None)
    try:
        return Recipe.model_validate(
            _merge_sections(values, flags), context=file.path.parent if file else None
        )
    except ValidationError as error:
        raise InputError(_format_validation_error(error, file, flags)) from None
