import shutil
import ssl
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import numpy as np
import pytest

from support.paths import write_text_lines
from support.synthetic_speech import ESPEAK_SAMPLE_RATE, write_wav
from support.transcription import read_samples
from unflicker.asr import http_input, media_source
from unflicker.asr.media_source import MediaSource
from unflicker.common.errors import InputError
from unflicker.decoding.asr_protocol import SAMPLE_RATE

av = pytest.importorskip("av")


def create_noise(seconds, seed=0, sample_rate=SAMPLE_RATE):
    return np.random.default_rng(seed).integers(-9000, 9000, seconds * sample_rate, np.int16)


def write_tracks(path, tracks, codec, default_index=None, **open_options):
    """`tracks` has a list of (start second, samples) for each mono track."""
    with av.open(str(path), "w", **open_options) as container:
        streams = [container.add_stream(codec, rate=SAMPLE_RATE, layout="mono") for _ in tracks]
        if default_index is not None:
            streams[default_index].disposition = av.stream.Disposition.default.value
        for stream, parts in zip(streams, tracks, strict=True):
            for second, samples in parts:
                frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
                frame.sample_rate, frame.pts = SAMPLE_RATE, second * SAMPLE_RATE
                container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
    return path


@contextmanager
def serve_http(handler, tls_context=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"{'https' if tls_context else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def create_scripted_handler(responses):
    """Each request takes the next (body, ending): "complete", "drop", or a stall's Event."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            body, ending = responses.pop(0)
            self.close_connection = True
            self.send_response(200 if body else 503)
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(body), body))
            if ending == "complete":
                self.wfile.write(b"0\r\n\r\n")
            elif ending != "drop":
                ending.wait()

    return Handler


@pytest.mark.parametrize(
    ("channel_count", "channel"), [(2, 1), (3, 2), (6, 3), (9, 8), (18, 5), (32, 31)]
)
def test_speech_on_any_channel_is_kept(tmp_path, channel_count, channel):
    noise = create_noise(1, sample_rate=ESPEAK_SAMPLE_RATE)
    channels = np.zeros((len(noise), channel_count), np.int16)
    channels[:, channel] = noise
    path = write_wav(tmp_path / "multitrack.wav", channels.tobytes(), channel_count=channel_count)
    expected = read_samples(write_wav(tmp_path / "mono.wav", noise.tobytes()))
    assert read_samples(path) * channel_count == pytest.approx(expected, abs=1e-4)


def test_channels_in_opposite_phase_do_not_cancel(tmp_path):
    noise = create_noise(1, sample_rate=ESPEAK_SAMPLE_RATE)
    path = write_wav(tmp_path / "stereo.wav", np.c_[noise, -noise].tobytes(), channel_count=2)
    expected = read_samples(write_wav(tmp_path / "mono.wav", noise.tobytes()))
    assert read_samples(path) == pytest.approx(expected, abs=1e-4)


def test_the_default_or_the_chosen_track_is_read(tmp_path):
    noises = [create_noise(1, seed) for seed in range(3)]
    path = write_tracks(tmp_path / "film.mka", [[(0, noise)] for noise in noises], "pcm_s16le", 1)
    assert np.array_equal(read_samples(path) * 32768, noises[1])
    assert np.array_equal(read_samples(path, track=3) * 32768, noises[2])
    with pytest.raises(InputError, match=r"--audio-track is 4, but .* has 3 audio tracks"):
        read_samples(path, track=4)


def test_a_gap_in_a_file_is_filled_with_silence(tmp_path):
    parts = [(second, np.full(SAMPLE_RATE, 9000, np.int16)) for second in (0, 3)]
    samples = read_samples(write_tracks(tmp_path / "film.mkv", [parts], "pcm_s16le"))
    assert list(samples[SAMPLE_RATE // 2 :: SAMPLE_RATE] > 0.1) == [True, False, False, True]


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp3", "mp3"), ("a.flac", "flac"), ("a.mka", "flac"), ("a.wav", "pcm_s16le")],
)
def test_a_truncated_file_gets_a_warning(tmp_path, name, codec):
    path, warnings = write_tracks(tmp_path / name, [[(0, create_noise(10))]], codec), []
    assert len(read_samples(path)) >= 10 * SAMPLE_RATE
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert len(read_samples(path, warnings.append)) > 4 * SAMPLE_RATE
    assert ["words may be missing" in warning for warning in warnings] == [True]


def test_standard_input_gives_the_same_samples_as_the_file(tmp_path):
    path = write_wav(tmp_path / "noise.wav", create_noise(2).tobytes())
    script = (
        "import sys; from unflicker.asr.media_source import MediaSource;"
        "sys.stdout.buffer.writelines(MediaSource('-', print))"
    )
    piped = subprocess.run(
        [sys.executable, "-c", script], input=path.read_bytes(), capture_output=True, check=True
    )
    assert np.array_equal(np.frombuffer(piped.stdout, np.float32), read_samples(path))


def test_a_file_that_is_missing_or_not_audio_is_rejected_at_once(tmp_path):
    with pytest.raises(InputError, match=r"cannot read audio from .*notes: Invalid data"):
        MediaSource(str(write_text_lines(tmp_path / "notes", "This is text.")), pytest.fail)
    with pytest.raises(InputError, match=r"cannot read audio from .*missing: No such file"):
        MediaSource(str(tmp_path / "missing"), pytest.fail)


def test_an_error_message_omits_the_secrets_of_a_url(tmp_path):
    with (
        serve_http(partial(SimpleHTTPRequestHandler, directory=tmp_path)) as url,
        pytest.raises(InputError, match=f"cannot read audio from {url}: .*404") as error,
    ):
        MediaSource(url.replace("//", "//me:secret@") + "/secret?key=secret", pytest.fail)
    assert "secret" not in str(error.value)


@pytest.fixture
def fast_retries(monkeypatch):
    monkeypatch.setattr(media_source, "_RETRY_INTERVAL_SECONDS", 0.01)
    for module in (media_source, http_input):
        monkeypatch.setattr(module, "NETWORK_TIMEOUT_SECONDS", 2)


@pytest.mark.parametrize(("name", "codec"), [("a.wav", "pcm_s16le"), ("a.flac", "flac")])
def test_a_recording_is_read_once_even_if_its_connection_drops(tmp_path, fast_retries, name, codec):
    path, warnings = write_tracks(tmp_path / name, [[(0, create_noise(10))]], codec), []
    body = path.read_bytes()
    responses = [(body, "complete"), (body[: len(body) // 2], "drop"), (body, "complete")]
    with serve_http(create_scripted_handler(responses)) as url:
        assert np.array_equal(read_samples(url), read_samples(path))
        assert np.array_equal(read_samples(url, warnings.append), read_samples(path))
    assert "was interrupted" in warnings[-1]


def test_a_live_stream_is_resumed_after_a_stall_and_failed_retries(tmp_path, fast_retries):
    before, after = (
        write_tracks(tmp_path / f"{seed}.aac", [[(0, create_noise(4, seed))]], "aac")
        for seed in (1, 2)
    )
    stall, warnings = Event(), []
    responses = [
        (before.read_bytes(), stall),
        *[(b"", "drop")] * 4,
        (after.read_bytes(), "complete"),
    ]
    with serve_http(create_scripted_handler(responses)) as url:
        samples = read_samples(url, warnings.append)
        stall.set()
    assert len(samples) == pytest.approx(8 * SAMPLE_RATE, rel=0.05)
    assert ["Reconnecting" in warning for warning in warnings] == [True]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_hls_works_over_https_and_verifies_the_certificate(tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    options = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        ["openssl", *options.split(), "-keyout", key, "-out", certificate],
        check=True,
        capture_output=True,
    )
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls_context.load_cert_chain(certificate, key)
    hls_options = {"hls_time": "2", "hls_list_size": "0"}
    write_tracks(tmp_path / "talk.m3u8", [[(0, create_noise(6))]], "aac", options=hls_options)
    with serve_http(partial(SimpleHTTPRequestHandler, directory=tmp_path), tls_context) as url:
        with pytest.raises(InputError, match=f"cannot read audio from {url}"):
            read_samples(f"{url}/talk.m3u8")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert len(read_samples(f"{url}/talk.m3u8")) == pytest.approx(6 * SAMPLE_RATE, rel=0.05)
