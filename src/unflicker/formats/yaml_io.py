"""Parsing of untrusted YAML, with limits on size, nesting and aliases."""

from typing import Any

import yaml

from unflicker.common.errors import InputError
from unflicker.common.limits import MAX_YAML_BYTES, check_size_limit

_MAX_NESTING_DEPTH = 10
_MAX_ALIAS_COUNT = 10  # Aliases can expand exponentially.


def _check_limits(text: str | bytes, file_name: object) -> None:
    check_size_limit(len(text), file_name, MAX_YAML_BYTES)
    alias_count = 0
    open_anchors: list[str | None] = []
    for event in yaml.parse(text, yaml.SafeLoader):
        location = f"{file_name}, line {event.start_mark.line + 1 if event.start_mark else 1}"
        if isinstance(event, yaml.CollectionStartEvent):
            open_anchors.append(event.anchor)
        elif isinstance(event, yaml.CollectionEndEvent):
            open_anchors.pop()
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor in open_anchors:
                raise InputError(f"{location}: recursive alias *{event.anchor} is not supported.")
            if (alias_count := alias_count + 1) > _MAX_ALIAS_COUNT:
                raise InputError(f"{location}: over the limit of {_MAX_ALIAS_COUNT} aliases.")
        if len(open_anchors) > _MAX_NESTING_DEPTH:
            raise InputError(f"{location}: nested over {_MAX_NESTING_DEPTH} levels deep.")


def parse_mapping(text: str | bytes, file_name: object) -> dict[Any, Any]:
    try:
        _check_limits(text, file_name)
        mapping = yaml.safe_load(text)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{file_name}, line {line}: {error.problem}") from None
    # An explicit tag such as !!bool or !!timestamp can raise the error of its constructor.
    except (yaml.YAMLError, AttributeError, LookupError, ValueError) as error:
        raise InputError(f"{file_name} is not readable YAML: {error}") from None
    if not isinstance(mapping, dict):
        raise InputError(f"{file_name}: expected a mapping like `key: value`.")
    return mapping
