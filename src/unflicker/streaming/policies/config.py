"""Policies, which combine decoding options with a display rule, and their JSON format."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config

from unflicker.common.atomic_write import write_lines
from unflicker.common.errors import InputError, parse_enum, require_range
from unflicker.common.limits import MAX_LINE_WORDS
from unflicker.decoding.options import DecodingOptions
from unflicker.formats.jsonl import JSON_OBJECT, describe_validation_error
from unflicker.formats.text_io import read_text
from unflicker.models.layout import POLICY_NAME
from unflicker.streaming.policies.learned import LearnedRule
from unflicker.streaming.policies.rules import (
    AlignAttRule,
    DynamicMaskRule,
    FinalOnlyRule,
    FixedMaskRule,
    LocalAgreementRule,
    NonRetractingMaskRule,
    StablePrefixRule,
    WaitKRule,
)
from unflicker.text.tokenization import Unit

FORMAT, VERSION = "unflicker-policy", 1
MAX_CONTINUATION_CHARACTERS = 40
# Policy files and trace headers omit these fields when they have their default value.
_STORED_IF_SET = (
    "n_best",
    "normalize",
    "max_length_factor",
    "append_only",
    "patience_seconds",
    "languages",
    "source_prefix",
    "guards",
    "probe_continuation",
)
# The same for the fields of a learned rule and its network, whose defaults are None and False.
_RULE_FIELDS_STORED_IF_SET = "half_gain_words", "compresses_features"

Rule = (
    FixedMaskRule
    | NonRetractingMaskRule
    | LocalAgreementRule
    | StablePrefixRule
    | DynamicMaskRule
    | WaitKRule
    | AlignAttRule
    | FinalOnlyRule
    | LearnedRule
)


def _omit_unset_rule_fields(items: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: value for name, value in items if value or name not in _RULE_FIELDS_STORED_IF_SET}


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Policy(DecodingOptions):
    """Options for decoding with a bias toward the previous translation, and a display rule."""

    beta: float = 0.25
    # Number of trailing subword tokens of the previous translation excluded from the bias.
    bias_mask: int = 10
    settle_words: int = 1  # Number of words that must follow a sentence boundary to confirm it.
    unit: Unit = Unit.WORDS  # The unit that the display rule counts.
    display: Annotated[Rule, Field(discriminator="kind")] = field(default_factory=FixedMaskRule)
    append_only: bool = False  # Commit displayed words as a forced prefix of every later search.
    # With `append_only`, commit one word after this many seconds without a display change.
    patience_seconds: float | None = None
    # In a tuned policy, the language pair and source prefix that the model was loaded with.
    languages: tuple[str, ...] = ()
    source_prefix: str = ""
    guards: bool = True  # Write compound numbers in digits, and translate what the model omits.
    # With `append_only`, also score new words with this text appended to the source.
    probe_continuation: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "unit", parse_enum("unit", self.unit, Unit))
        if self.n_best != 1:
            raise InputError(f"n_best is {self.n_best}, but a policy requires n_best 1.")
        require_range("bias-mask", self.bias_mask, 0, MAX_LINE_WORDS)
        require_range("settle_words", self.settle_words, 1, 100)
        if self.patience_seconds is not None:
            require_range("patience_seconds", self.patience_seconds, 0, 600)
            if not self.append_only:
                raise InputError("patience_seconds requires append_only.")
        if self.probe_continuation:
            require_range(
                "the length of probe_continuation",
                len(self.probe_continuation),
                1,
                MAX_CONTINUATION_CHARACTERS,
            )
            if not self.append_only or isinstance(self.display, DynamicMaskRule):
                raise InputError(
                    "probe_continuation requires append_only and a rule other than dynamic-mask."
                )
        if self.shown_beta is not None:
            if self.append_only:
                raise InputError("shown_beta cannot be combined with append_only.")
            require_range("shown_beta", self.shown_beta, max(self.beta, 0.01), 1)

    @property
    def affects_decoding(self) -> bool:
        """Whether the policy cannot be replayed on a trace that another policy produced."""
        return (
            isinstance(self.display, DynamicMaskRule | AlignAttRule)
            or self.append_only
            or self.shown_beta is not None
            or self.settle_words > 1
        )

    @property
    def needs_scores(self) -> bool:
        return isinstance(self.display, LearnedRule | AlignAttRule)

    def require_append_only(self, consumer: str) -> None:
        if not self.append_only:
            raise InputError(
                f"{consumer} requires an append-only policy. "
                "Use --policy steady, or one from `unflicker tune --max-flicker 0`."
            )

    def with_overrides(self, mask: int | None = None, **overrides: Any) -> "Policy":
        """Return a copy with the non-None overrides. `beta` and `mask` reset `shown_beta`."""
        changes = {name: value for name, value in overrides.items() if value is not None}
        if "beta" in changes:
            changes["shown_beta"] = None
        if mask is not None:
            require_range("mask", mask, 0, MAX_LINE_WORDS)
            changes |= {"display": FixedMaskRule(mask), "shown_beta": None}
        return replace(self, **changes)

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(self, dict_factory=_omit_unset_rule_fields) | {"unit": self.unit.value}
        return {
            name: value
            for name, value in fields.items()
            if name not in _STORED_IF_SET or value != getattr(Policy, name)
        }

    def to_summary(self) -> dict[str, Any]:
        """Return `to_dict()`, with a learned rule's network replaced by its digest."""
        fields = json.loads(json.dumps(self.to_dict()))
        if network := fields["display"].get("network"):
            fields["display"]["network"] = sha256(json.dumps(network).encode()).hexdigest()[:16]
        return dict(fields)

    def __str__(self) -> str:
        rule = self.to_summary()["display"]
        settings = [
            *(
                f"{name} {value:g}"
                for name, value in rule.items()
                if isinstance(value, int | float)
            ),
            "append-only" if self.append_only else "",
            f"beta {self.beta:g}, bias mask {self.bias_mask}" if self.beta else "no bias",
            f"shown_beta {self.shown_beta:g}" if self.shown_beta else "",
            f"settle_words {self.settle_words}" if self.settle_words > 1 else "",
        ]
        return f"{rule['kind']} ({', '.join(filter(None, settings))})"


PAPER = Policy()
STEADY = Policy(
    beta=0,
    bias_mask=0,
    settle_words=3,
    display=StablePrefixRule(),
    append_only=True,
    patience_seconds=0.9,
)
# The streaming baselines use the decoding options of `steady`, so only the display rule differs.
_BASELINE = replace(STEADY, patience_seconds=None)
NAMED_POLICIES = {
    "steady": STEADY,
    "paper": PAPER,
    "wait-k": replace(_BASELINE, display=WaitKRule()),
    "local-agreement": replace(_BASELINE, display=LocalAgreementRule()),
    "alignatt": replace(_BASELINE, display=AlignAttRule()),
}


def write_policy(
    path: Path | str, policy: Policy, metadata: Mapping[str, Any] | None = None
) -> None:
    """Write `policy` to `path`. `metadata` is stored as "about", which `read_policy` ignores."""
    fields = {"format": FORMAT, "version": VERSION, "about": metadata or {}, **policy.to_dict()}
    entries = (
        f'  "{name}": {json.dumps(value, ensure_ascii=False)}' for name, value in fields.items()
    )
    write_lines(Path(path), ["{", ",\n".join(entries), "}"])


def read_policy(path: Path | str) -> Policy:
    """Return the named policy, or read the file. Use `./steady` for a file named `steady`."""
    if isinstance(path, str) and path.lower() in NAMED_POLICIES:
        return NAMED_POLICIES[path.lower()]
    if not Path(path).exists():
        raise InputError(
            f"policy {path} is not an existing file, and matches none of "
            f"{', '.join(NAMED_POLICIES)}."
        )
    text = read_text(Path(path))
    try:
        fields = JSON_OBJECT.validate_json(text)
        header = fields.pop("format", None), fields.pop("version", None)
        if header != (FORMAT, VERSION):
            raise ValueError(
                f"format {header[0]!r}, version {header[1]!r}; "
                f"this release reads {FORMAT!r}, version {VERSION}."
            )
        fields.pop("about", None)
        return TypeAdapter(Policy).validate_python(fields)
    except ValidationError as error:
        raise InputError(
            f"{path} is not a valid policy: {describe_validation_error(error)}"
        ) from None
    except (InputError, ValueError) as error:
        raise InputError(f"{path}: {error}") from None


def read_default_policy(model_directory: Path | str, fallback: Policy = STEADY) -> Policy:
    """Return the policy stored in `model_directory`, or `fallback` if there is none."""
    path = Path(model_directory, POLICY_NAME)
    return read_policy(path) if path.exists() else fallback


def resolve_policy(
    policy: Policy | Path | str | None, model_directory: Path | None, **changes: Any
) -> Policy:
    """Return `policy` (an object, a name or a path) or the default, with `changes` applied.

    The default is the policy of `model_directory`, or `PAPER` if `model_directory` is None.
    """
    if policy is None:
        has_paper_options = any(
            changes.get(name) is not None for name in ("mask", "beta", "bias_mask")
        )
        fallback = PAPER if has_paper_options else STEADY
        policy = read_default_policy(model_directory, fallback) if model_directory else PAPER
    return (policy if isinstance(policy, Policy) else read_policy(policy)).with_overrides(**changes)
