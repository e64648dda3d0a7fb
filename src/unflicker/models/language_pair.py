"""Resolution of a language pair to the task prefix or language tags that a model expects."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from unflicker.common.atomic_write import write_lines
from unflicker.common.errors import InputError
from unflicker.models.tensor_io import read_json
from unflicker.text.language_tags import find_matching_labels, is_same_language, parse_language

DIRECTION_NAME = "direction.json"

# OPUS-MT and MADLAD-400 prefix the source text with a tag for the target language.
PREFIX_TAG_PATTERN = re.compile(r">>(\S+)<<|<2([a-z]{2,3}(?:[-_]\w+)?)>")
# M2M-100 and NLLB start both the source and the target with the token of their own language.
LANGUAGE_TOKEN_PATTERN = re.compile(r"__([a-z]{2,3})__|([a-z]{3}_[A-Z][a-z]{3})")

_MAX_LISTED_LABELS = 12


class Direction(NamedTuple):
    """A translation direction. The field names are the keys of direction.json."""

    # (source, target), or empty if unknown. In a stored direction, "" stands for any language.
    languages: tuple[str, ...] = ()
    source_prefix: str = ""


def write_direction(directory: Path, direction: Direction) -> None:
    """Store `direction` as the default of the model in `directory`."""
    write_lines(directory / DIRECTION_NAME, [json.dumps(direction._asdict())])


def read_stored_direction(directory: Path) -> Direction | None:
    if not (path := directory / DIRECTION_NAME).exists():
        return None
    match {"languages": [], "source_prefix": ""} | read_json(path):
        case {
            "languages": [] | [str(), str()] as pair,
            "source_prefix": str(prefix),
            **unknown_keys,
        } if not unknown_keys:
            return Direction(tuple(pair), prefix)
    raise InputError(
        f'{path} may contain only "languages", such as ["en", "de"], and "source_prefix".'
    )


def _match_language(language: str, labels: Sequence[str]) -> list[str]:
    """Return the `labels` that best match `language`. The region may differ, but not the script."""
    if language in labels:
        return [language]
    labels = [label for label in labels if is_same_language(label, language)]
    requested, *tags = (parse_language(x).with_default_script() for x in (language, *labels))
    matches = [labels[index] for index in find_matching_labels(requested, tags)] or labels
    return [label for label in matches if "_" in label] or matches  # cmn_Hans rather than cmn.


def _is_same_pair(languages: Sequence[str], labels: Sequence[str]) -> bool:
    """Return whether a model for `labels` translates `languages`.

    A source label without a script covers all scripts and members: zh has zh-TW, and sh has hr.
    """
    source, source_label = parse_language(languages[0]), parse_language(labels[0])
    is_source_covered = (
        not source_label
        or source.is_same_language(source_label)
        or (source_label == source_label.code and source.is_member_of(source_label))
    )
    return is_source_covered and (not labels[1] or is_same_language(languages[1], labels[1]))


def _format_labels(labels: Sequence[str]) -> str:
    omitted_count = len(labels[_MAX_LISTED_LABELS:])
    return ", ".join(labels[:_MAX_LISTED_LABELS]) + (
        f" and {omitted_count} more" if omitted_count else ""
    )


def find_language_tags(pieces: Iterable[str], pattern: re.Pattern[str]) -> dict[str, str]:
    """Return the `pieces` that match `pattern`, keyed by their language label."""
    matches = filter(None, map(pattern.fullmatch, pieces))
    return {match[1] or match[2]: match[0] for match in matches}


class LanguageTagResolver(NamedTuple):
    """The prefixes and tags that select a model's direction. Most Marian models have none."""

    task_prefixes: Mapping[tuple[str, str], str]  # T5 has one for each language pair.
    prefix_tags: Mapping[str, str]
    language_tokens: Mapping[str, str]
    stored_direction: Direction | None

    @property
    def is_multilingual(self) -> bool:
        return len(self.task_prefixes or self.prefix_tags or self.language_tokens) > 1

    def _format_task_pairs(self) -> str:
        return " or ".join(map(",".join, self.task_prefixes))

    def create_missing_direction_error(self) -> InputError:
        labels = _format_labels(list(self.prefix_tags or self.language_tokens))
        choices = self._format_task_pairs() or f"SRC,TGT, from {labels}"
        return InputError(f"the model has several directions. Choose with --languages {choices}.")

    def resolve_tag(self, language: str) -> str:
        tags = self.language_tokens or self.prefix_tags
        if len(matches := _match_language(language, list(tags))) == 1:
            return tags[matches[0]]
        if matches:
            raise InputError(
                f"language {language} is ambiguous: it may be {_format_labels(matches)}. "
                "Pass one of these."
            )
        raise InputError(
            f"the model has no language {language}. It has {_format_labels(list(tags))}."
        )

    def _find_prefixes(self, languages: Sequence[str]) -> list[str]:
        if tags := self.prefix_tags:
            return [tags[label] for label in _match_language(languages[1], list(tags))]
        if exact_prefix := self.task_prefixes.get((languages[0], languages[1])):
            return [exact_prefix]
        return [
            prefix for pair, prefix in self.task_prefixes.items() if _is_same_pair(languages, pair)
        ]

    def _resolve_prefix(self, languages: Sequence[str]) -> str:
        if self.prefix_tags:
            return self.resolve_tag(languages[1])
        if self.task_prefixes and not self._find_prefixes(languages):
            raise InputError(
                f"the model translates {self._format_task_pairs()}, not {','.join(languages)}. "
                "If it was fine-tuned on another task, pass that task as --source-prefix."
            )
        return self._find_prefixes(languages)[0] if self.task_prefixes else ""

    def _apply_stored_defaults(self, requested: Direction) -> Direction:
        """Fill the empty fields of `requested`, unless it overrides the stored direction."""
        stored = self.stored_direction or Direction()
        is_partial = not all(stored.languages)
        if requested.languages and stored.languages:
            if not _is_same_pair(requested.languages, stored.languages):
                if self.is_multilingual and not is_partial:
                    return requested
                raise InputError(
                    f"the model translates {','.join(label or '*' for label in stored.languages)}, "
                    f"not {','.join(requested.languages)}. If that is wrong, write its languages "
                    f"to {DIRECTION_NAME} in its directory."
                )
        elif (self.task_prefixes or self.prefix_tags) and any(requested):
            return requested
        default_languages = () if is_partial else stored.languages
        return Direction(
            requested.languages or default_languages,
            requested.source_prefix or stored.source_prefix,
        )

    def resolve_direction(self, languages: Sequence[str], source_prefix: str) -> Direction:
        """Return the complete direction, or raise InputError if the model does not support it."""
        languages, prefix = tuple(languages), source_prefix.strip()
        if len(languages) not in (0, 2) or not all(languages):
            raise InputError(f"languages is {','.join(languages)}; expected two, such as en,de.")
        languages, prefix = self._apply_stored_defaults(Direction(languages, prefix))
        if not languages:
            return Direction((), prefix)
        known_prefixes = {*self.task_prefixes.values(), *self.prefix_tags.values()}
        if prefix in known_prefixes and prefix not in self._find_prefixes(languages):
            raise InputError(
                f"--source-prefix {prefix!r} contradicts --languages {','.join(languages)}. "
                "Omit --source-prefix."
            )
        return Direction(languages, prefix or self._resolve_prefix(languages))
