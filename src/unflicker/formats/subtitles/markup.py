"""Conversion between a cue's markup and plain text with a style for each character."""

import html
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

WORD_JOINER = "\u2060"
# Override blocks of SubStation Alpha, such as {\an8}, which most SRT players honor.
SRT_OVERRIDE_BLOCK = re.compile(r"\{\\[^{}]*\}")
_SRT_STYLE_OVERRIDE = re.compile(r"\{\\([bius])([01])\}")
_TAG_PATTERNS = {
    "srt": re.compile(r"(</?(?:[bius]|font)(?:\s[^<>]*)?>)", re.IGNORECASE),
    "vtt": re.compile(r"(</?\w[^<>]*>)"),
}
_TAG_NAME = re.compile(r"</?(\w+)")
_SRT_MARKUP_START = re.compile(r"[<{]|--(?=>)|\\(?=[Nnh])")
# Direction marks and embeddings depend on the language, and word joiners are SRT escapes.
_FORMAT_CHARACTERS = re.compile("[\u200e\u200f\u202a-\u202e\u2060]")
_MAX_TAG_DEPTH = 16


class Tag(NamedTuple):
    name: str  # In lower case.
    markup: str  # The start tag as written, such as <v Anna>.


Style = tuple[Tag, ...]  # The open tags, outermost first.


@dataclass(frozen=True, slots=True)
class StyledText:
    text: str
    styles: list[Style]  # One for each character of `text`.

    @classmethod
    def from_text(cls, text: str, style: Style = ()) -> "StyledText":
        return cls(text, [style] * len(text))

    def __len__(self) -> int:
        return len(self.text)

    def __getitem__(self, indices: slice) -> "StyledText":
        return StyledText(self.text[indices], self.styles[indices])

    def strip(self) -> "StyledText":
        return self[len(self) - len(self.text.lstrip()) : len(self.text.rstrip())]


def _find_common_style(first: Style, second: Style) -> Style:
    while first != second[: len(first)]:
        first = first[:-1]
    return first


def join_styled(parts: Iterable[StyledText], separator: str = "") -> StyledText:
    """Join the non-empty `parts`. A `separator` gets the tags that its two neighbors share."""
    texts: list[str] = []
    styles: list[Style] = []
    for part in filter(None, parts):
        if styles:
            styles += [_find_common_style(styles[-1], part.styles[0])] * len(separator)
        texts.append(part.text)
        styles += part.styles
    return StyledText(separator.join(texts), styles)


def _apply_tag(style: Style, markup: str) -> Style:
    match = _TAG_NAME.match(markup)
    assert match
    name = match[1].lower()
    if name[0].isdigit():  # A word's timestamp does not apply to its translation.
        return style
    indices = [index for index, tag in enumerate(style) if tag.name == name]
    is_end_tag = markup.startswith("</")
    # A voice needs no end tag, and ruby text ends with its <ruby>.
    if indices and name in ("v", "ruby"):
        style = style[: indices[-1]]
    elif indices and is_end_tag:
        style = style[: indices[-1]] + style[indices[-1] + 1 :]
    return style if is_end_tag else (*style, Tag(name, markup))[:_MAX_TAG_DEPTH]


def parse_markup(markup: str, format_name: str) -> StyledText:
    """Parse a cue's text, omitting ruby annotations, word timestamps and override blocks."""
    if format_name == "srt":
        markup = _SRT_STYLE_OVERRIDE.sub(
            lambda match: f"<{'/' * (match[2] == '0')}{match[1]}>", markup
        )
        markup = SRT_OVERRIDE_BLOCK.sub("", markup).replace("\\N", "\n").replace("\\h", " ")
    style: Style = ()
    parts = []
    for index, token in enumerate(_TAG_PATTERNS[format_name].split(markup)):
        if index % 2:
            style = _apply_tag(style, token)
        elif token and all(tag.name != "rt" for tag in style):
            text = _unescape_references(token) if format_name == "vtt" else token
            text_style = tuple(tag for tag in style if tag.name != "ruby")
            parts.append(StyledText.from_text(_FORMAT_CHARACTERS.sub("", text), text_style))
    return join_styled(parts)


def _unescape_references(text: str) -> str:
    # `html.unescape` raises ValueError for a reference with thousands of digits.
    return html.unescape(re.sub(r"&#\d{20,};?", "\ufffd", text))


def extract_override_blocks(markup: str) -> str:
    """Return the override blocks of an SRT cue that `parse_markup` does not turn into tags."""
    return "".join(SRT_OVERRIDE_BLOCK.findall(_SRT_STYLE_OVERRIDE.sub("", markup)))


def insert_word_joiners(text: StyledText) -> StyledText:
    """Keep players from parsing `text` as a tag or a timing line. SRT has no escape sequences."""
    ends = [match.end() for match in _SRT_MARKUP_START.finditer(text.text)]
    parts = [text[start:end] for start, end in pairwise([0, *ends, len(text)])]
    terminated_parts = (
        StyledText(part.text + WORD_JOINER, part.styles + part.styles[-1:]) for part in parts[:-1]
    )
    return join_styled([*terminated_parts, parts[-1]])


def format_markup(styled_text: StyledText, format_name: str) -> str:
    """Return the escaped text with properly nested tags, all of which are closed."""
    if format_name == "srt":
        styled_text = insert_word_joiners(styled_text)
    output, start = [], 0
    previous_style: Style = ()
    runs = [(style, sum(1 for _ in run)) for style, run in groupby(styled_text.styles)]
    for style, length in [*runs, ((), 0)]:
        depth = len(_find_common_style(previous_style, style))
        output += [f"</{tag.name}>" for tag in reversed(previous_style[depth:])]
        output += [tag.markup for tag in style[depth:]]
        text = styled_text.text[start : start + length]
        output.append(html.escape(text, quote=False) if format_name == "vtt" else text)
        previous_style, start = style, start + length
    return "".join(output)
