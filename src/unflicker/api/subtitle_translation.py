"""Translation of a subtitle file that keeps its cues."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, zip_longest
from pathlib import Path
from typing import NamedTuple

from unflicker.common.atomic_write import open_atomic, require_writable
from unflicker.common.errors import InputError
from unflicker.decoding.alignment import WordAlignment, count_visible_characters
from unflicker.decoding.options import DecodingOptions
from unflicker.decoding.protocol import Translator
from unflicker.decoding.translate import Translation, translate_texts
from unflicker.formats.subtitles.files import SubtitleFile, format_subtitle_file, read_subtitle_file
from unflicker.formats.subtitles.layout import find_min_cue_starts, wrap_cue_text
from unflicker.formats.subtitles.markup import Style, StyledText, Tag, join_styled
from unflicker.formats.subtitles.paths import get_subtitle_format
from unflicker.formats.subtitles.sentences import (
    Fragment,
    SourceCue,
    group_sentences,
    join_translated_spans,
    split_spans,
)
from unflicker.formats.text_io import normalize_text
from unflicker.models.vocabulary import Vocabulary
from unflicker.text.tokenization import is_unspaced

MAX_CUE_CHARACTERS = 5000


class SubtitleSummary(NamedTuple):
    cue_count: int
    sentence_count: int
    # The start times of the cues in which a translation reached the length limit, as HH:MM:SS.mmm.
    truncated_cue_times: list[str]


def _join_fragments(sentence: Sequence[Fragment]) -> str:
    lines = [line for fragment in sentence for line in fragment.source.text.split("\n")]
    text = lines[0]
    for line in lines[1:]:
        text += line if is_unspaced(text[-2:]) and is_unspaced(line[:2]) else f" {line}"
    return normalize_text(text)


def _find_tag_ranges(source: StyledText) -> Iterator[tuple[Tag, int, int]]:
    """Yield each tag with its range among the non-whitespace characters, outer tags first."""
    pairs = zip(source.text, source.styles, strict=True)
    styles = [style for character, style in pairs if not character.isspace()]
    for depth in range(max(map(len, styles))):
        start = 0
        for tags, run in groupby(style[depth : depth + 1] for style in styles):
            end = start + sum(1 for _ in run)
            if tags:
                yield tags[0], start, end
            start = end


def _distribute_translation(
    sentence: Sequence[Fragment], translation: Translation, vocabulary: Vocabulary
) -> Iterator[StyledText]:
    """Yield the part of `translation` for each fragment, with the fragment's tags."""
    if not translation.text:  # An untranslated cue is easier to notice than a missing one.
        yield from (fragment.source for fragment in sentence)
        return
    if len(sentence) == 1 and len(styles := set(sentence[0].source.styles)) == 1:
        yield StyledText.from_text(translation.text, styles.pop())
        return
    alignment = WordAlignment(translation, vocabulary)
    lengths = [count_visible_characters(fragment.source.text) for fragment in sentence]
    offsets = [0, *accumulate(lengths)]
    parts = alignment.partition_words(lengths, find_min_cue_starts(alignment.words))
    for index, word_indices in enumerate(parts):
        word_styles: dict[int, Style] = dict.fromkeys(word_indices, ())
        for tag, start, end in _find_tag_ranges(sentence[index].source):
            tagged_indices = word_indices
            if end - start < lengths[index]:
                start_fraction, end_fraction = (
                    (offsets[index] + x) / offsets[-1] for x in (start, end)
                )
                tagged_indices = alignment.find_span(start_fraction, end_fraction, word_indices)
            for word_index in tagged_indices:
                if tag not in word_styles[word_index]:
                    word_styles[word_index] += (tag,)
        yield _apply_word_styles(alignment.words, word_styles)


def _apply_word_styles(words: Sequence[str], styles: dict[int, Style]) -> StyledText:
    """Join the `words` whose indices are in `styles`. A tag ends before a trailing space."""
    text = StyledText("", [])
    separator = ""
    for index, style in styles.items():
        text = join_styled([text, StyledText.from_text(words[index].rstrip(), style)], separator)
        separator = " " * words[index].endswith(" ")
    return text


def _require_subtitle_format(path: Path) -> str:
    if not (format_name := get_subtitle_format(path)):
        raise InputError(f"{path} is not a subtitle file; expected the extension .srt or .vtt.")
    return format_name


def _translate_cues(
    file: SubtitleFile,
    translator: Translator,
    options: DecodingOptions,
    languages: Sequence[str],
    guards: bool,
) -> SubtitleSummary:
    source_language, target_language = languages or (None, None)
    captions = sorted(file.document.captions, key=lambda cue: cue.start_in_milliseconds)
    cues = [
        SourceCue(cue.start_in_milliseconds, cue.end_in_milliseconds, file.parse_cue_text(cue))
        for cue in captions
    ]
    spans_by_cue = [
        split_spans(cue.text, next_cue.text.text if next_cue else "")
        for cue, next_cue in zip_longest(cues, cues[1:])
    ]
    sentences = list(group_sentences(cues, spans_by_cue, source_language))
    translations = translate_texts(
        translator, map(_join_fragments, sentences), options, needs_attention=True, guards=guards
    )
    truncated_spans = set()
    for sentence, translation in zip(sentences, translations, strict=True):
        parts = _distribute_translation(sentence, translation, translator.vocabulary)
        for fragment, part in zip(sentence, parts, strict=True):
            fragment.span.translations.append(part)
        if translation.capped:
            truncated_spans.add(sentence[-1].span)
    truncated_cue_times = []
    for caption, spans in zip(captions, spans_by_cue, strict=True):
        file.set_cue_text(caption, wrap_cue_text(join_translated_spans(spans), target_language))
        if truncated_spans.intersection(spans):
            truncated_cue_times.append(caption.start)
    return SubtitleSummary(len(cues), len(sentences), truncated_cue_times)


def translate_subtitles(
    translator: Translator,
    source_path: Path,
    output_path: Path,
    options: DecodingOptions,
    languages: Sequence[str] = (),
    encoding: str = "utf-8",
    guards: bool = True,
) -> SubtitleSummary:
    """Translate the SRT or WebVTT file `source_path`. Each path's extension selects its format.

    `languages` is empty, or the source and the target language. The output is UTF-8.
    """
    source_format, output_format = map(_require_subtitle_format, (source_path, output_path))
    require_writable(output_path, [source_path])
    file = read_subtitle_file(source_path, source_format, encoding)
    for cue in file.document.captions:
        if len(cue.raw_text) > MAX_CUE_CHARACTERS:
            raise InputError(
                f"{source_path}: the cue at {cue.start} has {len(cue.raw_text):,} characters, "
                f"over the limit of {MAX_CUE_CHARACTERS:,}."
            )
    summary = _translate_cues(file, translator, options, languages, guards)
    with open_atomic(output_path) as output:
        output.write(format_subtitle_file(file, output_format))
    return summary
