"""Reads zipped corpora (OPUS Moses pairs and Anki exports) without extracting them."""

import re
import zipfile
from dataclasses import replace
from pathlib import Path

from unflicker.common.errors import InputError
from unflicker.common.limits import check_compression_ratio
from unflicker.formats.corpus.delimited import read_delimited
from unflicker.formats.corpus.options import CorpusReader, ReadOptions, Row
from unflicker.formats.text_io import ZipMember, read_lines, wrap_read_errors, zip_aligned_lines
from unflicker.text.language_tags import parse_language

_IGNORED_MEMBER = re.compile(r"__MACOSX|(^|/)(\.\w|_about|README|LICENSE)|\.(xml|ids|scores)$|/$")


def _read_anki(member: ZipMember, read_options: ReadOptions) -> CorpusReader:
    """Read an Anki export, whose first column is English regardless of the file name."""
    label = parse_language(member.name.removesuffix(".txt")).code
    if len(label) != 2:  # A language that ISO 639-1 lacks, or a renamed file.
        requested = read_options.languages or ()
        label = next((other for other in requested if parse_language(other).code != "en"), label)
    labels = ["en", label]
    source_index, target_index = read_options.select_language_pair(labels, str(member))
    columns = (str(source_index + 1), str(target_index + 1))
    reader = read_delimited(member, replace(read_options, columns=columns))
    return reader._replace(languages=(labels[source_index], labels[target_index]))


def read_zip(path: Path, read_options: ReadOptions) -> CorpusReader:
    with wrap_read_errors(path), zipfile.ZipFile(path) as archive:
        members = [
            member for member in archive.infolist() if not _IGNORED_MEMBER.search(member.filename)
        ]
        is_anki = "_about.txt" in archive.namelist()
    check_compression_ratio(path, members)
    names = sorted(member.filename for member in members)
    if len(names) == 1:
        member = ZipMember(path, names[0])
        if is_anki and not read_options.columns:
            return _read_anki(member, read_options)
        return read_delimited(
            member, read_options, expects_tabs=not names[0].lower().endswith(".csv")
        )
    if len(names) != 2:
        raise InputError(
            f"{path} has {', '.join(names) or 'no text'}. Expected one table or two text files."
        )
    labels = [name.rpartition(".")[2] for name in names]
    # A Moses archive does not specify which side is the source.
    source_index, target_index = read_options.select_language_pair(
        labels, str(path), is_ordered=False
    )
    source, target = ZipMember(path, names[source_index]), ZipMember(path, names[target_index])
    pairs = zip_aligned_lines(
        lambda side: read_lines((source, target)[side], read_options.encoding), source, target
    )
    description = f"{source.name} and {target.name}"
    return CorpusReader(
        (Row(*pair) for pair in pairs),
        description,
        languages=(labels[source_index], labels[target_index]),
    )
