"""Parses a recipe's YAML, and finds the line numbers of its keys."""

from collections.abc import Iterator
from pathlib import Path

import yaml

from unflicker.common.errors import InputError
from unflicker.common.limits import MAX_YAML_BYTES
from unflicker.formats.text_io import read_text
from unflicker.formats.yaml_io import parse_mapping


def normalize_key(key: object) -> str:
    return str(key).lower().replace("-", "_")


def _iterate_children(node: yaml.Node | None) -> Iterator[tuple[str, int, yaml.Node]]:
    """Yield the normalized key or index, the line number and the value of each child."""
    if isinstance(node, yaml.MappingNode):
        yield from (
            (normalize_key(key.value), key.start_mark.line + 1, value) for key, value in node.value
        )
    elif isinstance(node, yaml.SequenceNode):
        yield from (
            (str(index), item.start_mark.line + 1, item) for index, item in enumerate(node.value)
        )


class RecipeFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        text = read_text(path, max_bytes=MAX_YAML_BYTES)
        self.values = parse_mapping(text, path)
        self._root = yaml.compose(text, yaml.SafeLoader)
        self._reject_duplicate_keys(self._root)

    def _reject_duplicate_keys(self, node: yaml.Node | None) -> None:
        seen_keys = set()
        for key, line_number, value in _iterate_children(node):
            if key in seen_keys:
                raise InputError(f"{self.path}, line {line_number}: duplicate key {key}.")
            seen_keys.add(key)
            self._reject_duplicate_keys(value)

    def get_location(self, key_path: list[str]) -> str:
        """Return the file name and the line number of the deepest existing key in `key_path`."""
        node, location = self._root, str(self.path)
        for requested_key in key_path:
            for key, line_number, value in _iterate_children(node):
                if key == normalize_key(requested_key):
                    node, location = value, f"{self.path}, line {line_number}"
                    break
        return location
