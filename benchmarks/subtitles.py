"""Measures the reading speed of cues, and the alignment of subtitle translation.

    python benchmarks/subtitles.py reading-speed talk.srt
    python benchmarks/subtitles.py alignment google-t5/t5-small test.en --languages en,de

`alignment` lays out the sentences of a text file as cues, and counts anchors: names and numbers
that occur once in a sentence of several cues and once in its translation. An anchor is aligned if
it is in the same cue in both.
"""

import argparse
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

import pysubs2

import unflicker
from unflicker.decoding.alignment import WordAlignment, count_visible_characters
from unflicker.decoding.options import DecodingOptions
from unflicker.decoding.translate import translate_texts
from unflicker.formats.subtitles.layout import find_min_cue_starts
from unflicker.formats.text_io import read_lines

MAX_CHARACTERS_PER_SECOND = 20
CUE_CHARACTERS = 42


def report_reading_speed(options: argparse.Namespace) -> None:
    cues = pysubs2.load(options.subtitles)
    speeds = [1000 * len(cue.plaintext) / cue.duration for cue in cues]
    fast_count = sum(speed > MAX_CHARACTERS_PER_SECOND for speed in speeds)
    long_count = sum(len(cue.plaintext.splitlines()) > 2 for cue in cues)
    print(
        f"{fast_count} of {len(cues)} cues exceed {MAX_CHARACTERS_PER_SECOND} characters a second. "
        f"The fastest has {max(speeds):.1f}. {long_count} have more than two lines."
    )


def find_cue_indices(anchor: str, cues: Sequence[str]) -> list[int]:
    return [
        index
        for index, cue in enumerate(cues)
        for word in re.findall(r"\w+", cue)
        if word == anchor
    ]


def report_alignment(options: argparse.Namespace) -> None:
    anchor_pattern = re.compile(r"(?<= )(?:[A-Z]\w\w+|\d+)")
    sentences = [
        line
        for line in read_lines(options.source)
        if len(line) > CUE_CHARACTERS and anchor_pattern.search(line)
    ]
    translator = unflicker.load(options.model, options.languages).translator
    translations = list(
        translate_texts(translator, sentences, DecodingOptions(), needs_attention=True)
    )
    for method in ("attention", "length"):
        outcomes = []
        for translation in translations:
            if method == "length":
                translation = translation._replace(segments=[])
            sources = textwrap.wrap(translation.source, CUE_CHARACTERS)
            alignment = WordAlignment(translation, translator.vocabulary)
            lengths = list(map(count_visible_characters, sources))
            parts = alignment.partition_words(lengths, find_min_cue_starts(alignment.words))
            targets = ["".join(alignment.words[part.start : part.stop]) for part in parts]
            for anchor in anchor_pattern.findall(translation.source):
                expected, actual = (find_cue_indices(anchor, cues) for cues in (sources, targets))
                if len(expected) == len(actual) == 1:
                    outcomes.append(expected == actual)
        print(f"by {method}: {sum(outcomes):,} of {len(outcomes):,} anchors are aligned")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("reading-speed")
    command.add_argument("subtitles")
    command.set_defaults(report=report_reading_speed)
    command = commands.add_parser("alignment")
    command.add_argument("model")
    command.add_argument("source", type=Path)
    command.add_argument("--languages")
    command.set_defaults(report=report_alignment)
    options = parser.parse_args()
    options.report(options)


if __name__ == "__main__":
    main()
