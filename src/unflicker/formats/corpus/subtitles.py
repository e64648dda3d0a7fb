"""Reads SRT and WebVTT files as one line per cue."""

from pathlib import Path

from unflicker.formats.corpus.options import CorpusReader, ReadOptions, Row
from unflicker.formats.subtitles.files import read_subtitle_file


def read_subtitles(path: Path, read_options: ReadOptions, format_name: str) -> CorpusReader:
    file = read_subtitle_file(path, format_name, read_options.encoding)
    texts = (file.parse_cue_text(cue).text for cue in file.document.captions)
    description = "one line for each cue"
    if file.was_scrolling:
        texts = (line for text in texts for line in text.split("\n"))
        description = "the new lines of scrolling cues"
    return CorpusReader((Row(text, text) for text in texts), description, has_both_sides=False)
