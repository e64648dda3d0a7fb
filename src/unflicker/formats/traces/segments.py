"""Reads MuST-C and IWSLT segment files, which map each reference line to an audio span."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Annotated

import yaml
from pydantic import Field, TypeAdapter, ValidationError

from unflicker.common.errors import InputError
from unflicker.formats.jsonl import Seconds, describe_validation_error
from unflicker.formats.text_io import read_text

_EXAMPLE_LINE = "- {wav: talk.wav, offset: 12.5, duration: 3.1}"


def get_recording_name(path: str) -> str:
    """Return the stem of `path`, since logs and segment files differ in directory and suffix."""
    return PureWindowsPath(path).stem


@dataclass(frozen=True)
class AudioSegment:
    wav: str
    offset: Seconds
    duration: Annotated[Seconds, Field(gt=0)]

    @property
    def recording(self) -> str:
        return get_recording_name(self.wav)

    @property
    def end(self) -> float:
        return self.offset + self.duration


_SEGMENT_ADAPTER = TypeAdapter(AudioSegment)


def _read_entries(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield `(location, entry)` from YAML events, which is fast and expands no aliases."""
    open_nodes: list[type] = []
    scalars: list[str] = []
    for event in yaml.parse(read_text(path), getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        if isinstance(event, yaml.ScalarEvent) and len(open_nodes) == 2:
            scalars.append(event.value)
        elif isinstance(event, yaml.NodeEvent):
            location = f"{path}, line {event.start_mark.line + 1 if event.start_mark else 1}"
            open_nodes.append(type(event))
            if open_nodes != [yaml.SequenceStartEvent, yaml.MappingStartEvent][: len(open_nodes)]:
                raise InputError(f"{location}: expected a list of segments like `{_EXAMPLE_LINE}`.")
        elif (
            isinstance(event, yaml.CollectionEndEvent)
            and open_nodes.pop() is yaml.MappingStartEvent
        ):
            yield location, dict(zip(scalars[::2], scalars[1::2], strict=True))
            scalars = []


def read_segments(path: Path) -> list[AudioSegment]:
    """Read a YAML or JSON list of segments. Each recording's segments must be contiguous."""
    segments: list[AudioSegment] = []
    seen_recordings: set[str] = set()
    try:
        for location, entry in _read_entries(path):
            segment = _SEGMENT_ADAPTER.validate_python(entry)
            if segment.recording in seen_recordings and segment.wav != segments[-1].wav:
                raise InputError(
                    f"{location}: the segments of {segment.recording} are not contiguous."
                )
            seen_recordings.add(segment.recording)
            segments.append(segment)
    except ValidationError as error:
        raise InputError(
            f"{location}: {describe_validation_error(error)}. Expected `{_EXAMPLE_LINE}`."
        ) from None
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not readable YAML: {' '.join(str(error).split())}") from None
    if not segments:
        raise InputError(f"{path} contains no segments. Expected lines like `{_EXAMPLE_LINE}`.")
    return segments
