"""Finds the units of translation: sentences, which may span cues, and sound descriptions."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import groupby, pairwise
from typing import NamedTuple

from unflicker.formats.subtitles.markup import Style, StyledText, Tag, join_styled
from unflicker.text.line_breaking import measure_width
from unflicker.text.segmentation import find_sentence_ends
from unflicker.text.tokenization import split_words

_ELLIPSIS, _DASH = r"(?:\.\.\.|\u2026)", r"[-\u2010\u2013\u2014]"
_CAPITAL = "A-Z\u00c0-\u00de\u0386-\u03a9\u0400-\u042f"
_SPEAKER_LABEL = rf"[{_CAPITAL}][{_CAPITAL}\d .'#-]{{1,24}}:(?=\s|\Z)"
_NON_SPEECH = re.compile(
    rf"""
      (?P<turn>
          ^(?: (?:{_DASH}(?!\d)|>>)\ ? )?{_SPEAKER_LABEL}
        | ^{_DASH}(?!\d)
        | (?<=[.!?]\ ){_DASH}(?=\ ?[{_CAPITAL}])
        | (?<!\S)>>(?=\s)
        | [\u266a\u266b]+
      )
    | (?<![A-Za-z])[\[(\uff08\u3010](?P<description>[^\[\]()\uff08\uff09\u3010\u3011]+)
      [\])\uff09\u3011](?![.,;!?]):?
    """,
    re.MULTILINE | re.VERBOSE,
)
_LEADING_ELLIPSIS, _TRAILING_ELLIPSIS = re.compile(_ELLIPSIS), re.compile(rf"{_ELLIPSIS}\Z")
# A longer gap between cues ends a sentence without a final mark, such as a title. The second limit
# applies after a comma and before a lower-case letter.
_MAX_GAP_MS, _MAX_CONTINUATION_GAP_MS = 1000, 5000
_MAX_SENTENCE_COLUMNS = 250  # Text without punctuation is split between cues at this width.


class SpanKind(Enum):
    SPEECH = auto()
    DESCRIPTION = auto()  # The text between brackets.
    TURN = auto()  # A dialogue dash, a speaker's name or a music note. It is copied.
    LITERAL = auto()  # Brackets, whitespace and ellipses that link cues. It is copied.


@dataclass(eq=False)
class Span:
    kind: SpanKind
    source: StyledText
    translations: list[StyledText] = field(default_factory=list)  # One for each `Fragment`.


class Fragment(NamedTuple):
    """The part of a sentence that lies in one span."""

    source: StyledText
    span: Span


class SourceCue(NamedTuple):
    start_ms: int
    end_ms: int
    text: StyledText


def _get_voice(style: Style) -> Tag | None:
    return next((tag for tag in style if tag.name == "v"), None)


def _normalize_whitespace(text: StyledText) -> StyledText:
    """Reduce each run of whitespace to a space, or to a line feed if it has one."""
    text, parts, start = text.strip(), [], 0
    for match in re.finditer(r"\s{2,}|[^\S \n]", text.text):
        space = StyledText.from_text("\n" if "\n" in match[0] else " ", text.styles[match.start()])
        parts += [text[start : match.start()], space]
        start = match.end()
    return join_styled([*parts, text[start:]])


def _trim_span(kind: SpanKind, text: StyledText, is_continued: bool = False) -> Iterator[Span]:
    """Yield a span of `kind` for `text`, with literal spans for its padding."""
    start, end = len(text) - len(text.text.lstrip()), len(text.text.rstrip())
    if match := _LEADING_ELLIPSIS.match(text.text, start):
        start = len(text) - len(text.text[match.end() :].lstrip())
    if is_continued and (match := _TRAILING_ELLIPSIS.search(text.text, start)):
        end = len(text.text[: match.start()].rstrip())
    yield Span(SpanKind.LITERAL, text[:start])
    yield Span(kind, text[start:end])
    yield Span(SpanKind.LITERAL, text[max(start, end) :])


def _split_voice_spans(text: StyledText, is_continued: bool) -> Iterator[Span]:
    start = 0
    for match in _NON_SPEECH.finditer(text.text):
        if match["turn"] and match[0].endswith(":") and text.text[match.end() :].isupper():
            continue  # In text that is all capitals, a word before a colon need not be a name.
        yield from _trim_span(SpanKind.SPEECH, text[start : match.start()])
        if match["turn"]:
            yield Span(SpanKind.TURN, text[match.start() : match.end()])
        else:
            inner_start, inner_end = match.span("description")
            yield Span(SpanKind.LITERAL, text[match.start() : inner_start])
            yield from _trim_span(SpanKind.DESCRIPTION, text[inner_start:inner_end])
            yield Span(SpanKind.LITERAL, text[inner_end : match.end()])
        start = match.end()
    yield from _trim_span(SpanKind.SPEECH, text[start:], is_continued)


def split_spans(text: StyledText, next_text: str) -> list[Span]:
    """Split a cue's `text` into spans to translate or to copy. `next_text` is the next cue's."""
    text, start = _normalize_whitespace(text), 0
    spans: list[Span] = []
    is_continued = bool(_LEADING_ELLIPSIS.match(next_text.lstrip()))
    for _, styles in groupby(text.styles, _get_voice):
        end = start + sum(1 for _ in styles)
        spans += _split_voice_spans(text[start:end], is_continued and end == len(text))
        start = end
    return [span for span in spans if span.source]


def _can_continue(previous_cue: SourceCue, cue: SourceCue, previous_text: str, text: str) -> bool:
    if cue.start_ms == previous_cue.start_ms or cue.end_ms <= previous_cue.end_ms:
        return False  # The cues are simultaneous, as a sign and a line of dialogue are.
    is_continuation = text[0].islower() or previous_text.endswith(",")
    max_gap_ms = _MAX_CONTINUATION_GAP_MS if is_continuation else _MAX_GAP_MS
    return cue.start_ms - previous_cue.end_ms < max_gap_ms


def _group_passages(
    cues: Sequence[SourceCue], spans_by_cue: Sequence[list[Span]]
) -> Iterator[list[Span]]:
    """Yield each description, and each run of speech spans that a sentence may extend over."""
    passage: list[Span] = []
    previous_cue, has_turn = None, False
    for cue, spans in zip(cues, spans_by_cue, strict=True):
        for span in spans:
            has_turn |= span.kind is SpanKind.TURN
            if span.kind is SpanKind.DESCRIPTION:
                yield [span]
            if span.kind is not SpanKind.SPEECH:
                continue
            if previous_cue:
                previous, current = passage[-1].source, span.source
                has_turn |= _get_voice(previous.styles[-1]) != _get_voice(current.styles[0])
                # A cue with two speakers also has a dash before a sentence that it only completes.
                is_continued = (
                    not has_turn
                    if cue is previous_cue
                    else (
                        (not has_turn or current.text[0].islower())
                        and _can_continue(previous_cue, cue, previous.text, current.text)
                    )
                )
                if not is_continued:
                    yield passage
                    passage = []
            passage.append(span)
            previous_cue, has_turn = cue, False
    if passage:
        yield passage


def _split_passage(passage: list[Span], language: str | None) -> Iterator[list[Fragment]]:
    words_by_span = [split_words(span.source.text.replace("\n", " ")) for span in passage]
    sentence_starts = set(
        find_sentence_ends([word for words in words_by_span for word in words], language)
    )
    sentence: list[Fragment] = []
    word_index = width = 0
    for span, words in zip(passage, words_by_span, strict=True):
        starts = {0: False}  # Whether a sentence starts at each fragment's offset.
        offset = -1  # `split_words` adds a leading space.
        for word in words:
            if word_index in sentence_starts:
                starts[max(0, offset)] = True
            offset, word_index = offset + len(word), word_index + 1
        for start, end in pairwise([*starts, len(span.source)]):
            source = span.source[start:end].strip()
            if sentence and (starts[start] or width > _MAX_SENTENCE_COLUMNS):
                yield sentence
                sentence, width = [], 0
            sentence.append(Fragment(source, span))
            width += measure_width(source.text)
    yield sentence


def group_sentences(
    cues: Sequence[SourceCue], spans_by_cue: Sequence[list[Span]], language: str | None
) -> Iterator[list[Fragment]]:
    """Yield the fragments of each unit of translation. `cues` are sorted by start time."""
    for passage in _group_passages(cues, spans_by_cue):
        yield from _split_passage(passage, language)


def join_translated_spans(spans: Sequence[Span]) -> StyledText:
    parts = [
        join_styled(span.translations, " ") if span.translations else span.source for span in spans
    ]
    # An ellipsis that links two cues replaces a comma.
    if len(parts) > 1 and parts[-2].text.endswith(",") and _LEADING_ELLIPSIS.match(parts[-1].text):
        parts[-2] = parts[-2][:-1]
    return _normalize_whitespace(join_styled(parts))
