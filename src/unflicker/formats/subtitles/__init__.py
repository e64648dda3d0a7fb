"""Caption output, and subtitle files in SRT and WebVTT."""

from unflicker.formats.subtitles.writers import (
    CaptionWriter,
    CorrectingWriter,
    EventWriter,
    TraceWriter,
    create_subtitle_writer,
    format_subtitles,
)

__all__ = [
    "CaptionWriter",
    "CorrectingWriter",
    "EventWriter",
    "TraceWriter",
    "create_subtitle_writer",
    "format_subtitles",
]
