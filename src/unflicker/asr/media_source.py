"""Decodes audio from a file, a URL or standard input with FFmpeg."""

import re
import ssl
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event

import av
import numpy as np
from av.container import InputContainer

from unflicker.asr.audio_conversion import AudioConverter
from unflicker.asr.http_input import NETWORK_TIMEOUT_SECONDS, fetch_hls_resource, open_chunked_body
from unflicker.asr.spectrogram import Samples
from unflicker.common.errors import InputError
from unflicker.decoding.asr_protocol import SAMPLE_RATE

_UNKNOWN_WAV_SIZE = 0x7FFF0000  # Programs that write to a pipe declare at least this.
_RETRY_INTERVAL_SECONDS = 1.0
_MIN_GAP_SECONDS, _MAX_GAP_SECONDS = 0.1, 3600
# A container may only estimate its duration, so a smaller shortfall is not reported.
_TRUNCATION_SECONDS, _TRUNCATION_FRACTION = 0.5, 0.02


def _is_truncated_wav(path: Path) -> bool:
    """FFmpeg computes a WAV file's duration from its size, so only the header shows this."""
    with path.open("rb") as file:
        header = file.read(8)
    declared_size = int.from_bytes(header[4:], "little")
    return header.startswith(b"RIFF") and path.stat().st_size < declared_size < _UNKNOWN_WAV_SIZE


class MediaSource:
    """Opens `source` at once. Messages omit the path of a URL, which may contain a key.

    `track` counts the audio tracks from 1. Without it, the container's default track is used.
    """

    def __init__(self, source: str, warn: Callable[[str], None], track: int | None = None) -> None:
        self._warn, self._track, self._closed = warn, track, Event()
        self.is_file, self._is_url = Path(source).is_file(), "://" in source
        self._options = {} if self.is_file else {"analyzeduration": "500000"}
        self.name, self._address = source, f"file:{source}"
        if source == "-":
            self.name, self._address = "standard input", "pipe:0"
        elif self._is_url:
            scheme, _, rest = source.partition("://")
            host = rest.partition("/")[0].partition("?")[0].split("@")[-1]
            self.name, self._address = f"{scheme}://{host}", source
            self._options |= {"tls_verify": "1", "http_persistent": "0"}
            if ca_file := ssl.get_default_verify_paths().cafile:
                self._options["ca_file"] = ca_file
        with self._wrap_errors():
            self._container = self._open_container()
        stream = self._select_stream(self._container)
        self.duration_seconds = (
            float(stream.duration * stream.time_base)
            if stream.duration and stream.time_base
            else (self._container.duration or 0) / av.time_base
        )

    def close(self) -> None:
        """Stop reconnecting. Any thread may call this."""
        self._closed.set()

    def _open_container(self) -> InputContainer:
        is_http = re.match("https?://", self._address, re.IGNORECASE)
        is_hls = is_http and re.match(r"[^?#]*\.m3u8?(?:[?#]|$)", self._address, re.IGNORECASE)
        body = open_chunked_body(self._address) if is_http and not is_hls else None
        # PyAV warns about each option that the protocol of this source does not use.
        with warnings.catch_warnings(action="ignore"):
            return av.open(
                body or self._address,
                "r",
                container_options=self._options,
                timeout=NETWORK_TIMEOUT_SECONDS if self._is_url and not body else None,
                io_open=fetch_hls_resource if is_hls else None,
            )

    def _select_stream(self, container: InputContainer) -> av.AudioStream:
        streams = container.streams.audio
        if not 1 <= (self._track or 1) <= len(streams):
            container.close()
            raise InputError(
                f"--audio-track is {self._track}, but {self.name} has {len(streams)} audio tracks."
                if streams
                else f"{self.name} has no audio track."
            )
        if self._track:
            return streams[self._track - 1]
        return max(
            streams, key=lambda stream: bool(stream.disposition & av.stream.Disposition.default)
        )

    @contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        try:
            yield
        except (av.FFmpegError, OSError) as error:
            is_unknown_format = isinstance(error, av.InvalidDataError | EOFError)
            advice = " Raw samples need a header, such as WAV's." if is_unknown_format else ""
            raise InputError(
                f"cannot read audio from {self.name}: {error.strerror}.{advice}"
            ) from None

    def __iter__(self) -> Iterator[Samples]:
        with self._wrap_errors():
            yield from self._read_with_retries() if self._is_url else self._decode(self._container)

    def _read_with_retries(self) -> Iterator[Samples]:
        """Reconnect after an error for as long as it takes. A clean end of stream is final.

        A server that starts again from the beginning is recognised by its first samples, and what
        was read before is skipped. A live stream never repeats them.
        """
        container: InputContainer | None = self._container
        signature, read_count = None, 0
        while True:
            try:
                position, is_replay = 0, None
                for samples in self._decode(container or self._open_container()):
                    if is_replay is None and samples.any():
                        signature = signature or (position, samples.tobytes())
                        is_replay = signature == (position, samples.tobytes())
                    skipped_count = 0 if is_replay is False else max(0, read_count - position)
                    position += len(samples)
                    read_count = max(read_count, position)
                    container = container or self._container
                    yield samples[skipped_count:]
                return
            except (av.FFmpegError, OSError) as error:
                if container:  # Only the first failure of an outage is reported.
                    self._warn(f"{self.name} was interrupted: {error.strerror}. Reconnecting.")
            container = None
            if self._closed.wait(_RETRY_INTERVAL_SECONDS):
                return

    def _decode(self, container: InputContainer) -> Iterator[Samples]:
        converter, seconds, is_damaged = AudioConverter(), 0.0, False
        start_time = (container.start_time or 0) / av.time_base
        with container:
            for packet in container.demux(stream := self._select_stream(container)):
                try:
                    frames = stream.decode(packet)
                except av.InvalidDataError:
                    if not is_damaged:
                        self._warn(f"{self.name} is damaged, so words may be missing.")
                    is_damaged = True
                    continue
                for frame in frames:
                    # Silence fills the gaps of a file, or subtitles would run ahead of the video.
                    gap = (frame.time or 0) - start_time - seconds if self.is_file else 0
                    while _MIN_GAP_SECONDS < gap < _MAX_GAP_SECONDS:
                        step = min(gap, 1)
                        yield np.zeros(round(step * SAMPLE_RATE), np.float32)
                        gap, seconds = gap - step, seconds + step
                    seconds += frame.samples / frame.sample_rate
                    yield converter.convert_frame(frame)
        tolerance = _TRUNCATION_SECONDS + _TRUNCATION_FRACTION * seconds
        is_short = self.duration_seconds > seconds + tolerance
        if self.is_file and not is_damaged and (is_short or _is_truncated_wav(Path(self.name))):
            self._warn(
                f"{self.name} is truncated: its audio ends after {seconds:.1f} s, "
                "so words may be missing."
            )
