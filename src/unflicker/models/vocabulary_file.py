"""Vocabulary files, which assign token ids independently of the SentencePiece model.

Marian's vocab.yml is parsed line by line, because published ones contain control characters that
YAML parsers reject.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from unflicker.common.atomic_write import write_lines
from unflicker.common.errors import InputError
from unflicker.formats.text_io import read_raw_lines
from unflicker.models.layout import PLAIN_VOCABULARY_NAMES
from unflicker.models.tensor_io import read_json

_ESCAPE_SEQUENCE_PATTERN = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|.)")
_YAML_ESCAPES = dict(zip("0abtnvfreN_LP", "\0\a\b\t\n\v\f\r\x1b\x85\xa0\u2028\u2029", strict=True))
_UNSAFE_CHARACTER_PATTERN = re.compile('["\\\\\x00-\x1f\x7f]')


def _escape_character(match: re.Match[str]) -> str:
    return f"\\{match[0]}" if match[0] in '"\\' else f"\\x{ord(match[0]):02x}"


def _unescape_character(match: re.Match[str]) -> str:
    code = match[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _YAML_ESCAPES.get(code, code)


def _unquote_key(key: str) -> str:
    if len(key) > 1 and key[0] == key[-1] == '"':
        return _ESCAPE_SEQUENCE_PATTERN.sub(_unescape_character, key[1:-1])
    if len(key) > 1 and key[0] == key[-1] == "'":
        return key[1:-1].replace("''", "'")
    return key


def _sort_by_id(pieces_by_id: Mapping[int, str], path: Path) -> list[str]:
    if pieces_by_id.keys() != set(range(len(pieces_by_id))):
        raise InputError(f"{path}: the token ids are not consecutive integers from 0.")
    return [pieces_by_id[token] for token in range(len(pieces_by_id))]


def read_vocabulary_file(path: Path) -> list[str]:
    """Return the pieces in id order, from a vocab.yml, a vocab.json or a plain-text list."""
    if path.name.endswith(PLAIN_VOCABULARY_NAMES):
        return [piece for line in read_raw_lines(path) if (piece := line.strip(" \t"))]
    if path.suffix == ".json":
        entries = read_json(path).items()
        return _sort_by_id(
            {token if isinstance(token, int) else -1: piece for piece, token in entries}, path
        )
    pieces_by_id, explicit_key = {}, ""
    for line_number, line in enumerate(read_raw_lines(path), 1):
        if line.startswith("? "):  # The id of an explicit key is on the next line.
            explicit_key = line[2:]
        elif line.strip(" "):
            key, colon, token = line.rpartition(":")
            if not colon or not token.strip().isdecimal() or not (key or explicit_key):
                raise InputError(f"{path}, line {line_number}: expected `piece: id`.")
            pieces_by_id[int(token)], explicit_key = _unquote_key(key or explicit_key), ""
    return _sort_by_id(pieces_by_id, path)


def write_vocabulary_file(path: Path, pieces: Sequence[str]) -> None:
    keys = (_UNSAFE_CHARACTER_PATTERN.sub(_escape_character, piece) for piece in pieces)
    write_lines(path, (f'"{key}": {token}' for token, key in enumerate(keys)))
