import threading
import tracemalloc
from itertools import chain, repeat
from types import SimpleNamespace

import numpy as np
import pytest

from support.program import wait_until
from support.synthetic_speech import (
    create_silence,
    write_wav,
)
from support.transcription import (
    FIRST,
    SECOND,
    TINY,
    create_pause,
    get_words,
    normalize_words,
    requires_flite,
    speak_english,
    to_pcm,
)
from unflicker.asr import worker as worker_module
from unflicker.asr.backlog import AudioBacklog
from unflicker.asr.microphone import PcmQueue
from unflicker.common.errors import InputError
from unflicker.decoding.asr_protocol import SAMPLE_RATE

pytestmark = [pytest.mark.slow, requires_flite]


@pytest.fixture(scope="module")
def talk():
    return np.concatenate([speak_english(FIRST), create_pause(2), speak_english(SECOND)])


def test_a_path_an_array_and_chunks_give_the_same_words(talk, tmp_path):
    path = write_wav(tmp_path / "a talk: one.wav", to_pcm(talk), sample_rate=SAMPLE_RATE)
    integer_chunks = iter(np.array_split((talk * 32767).astype(np.int16), 9))
    for audio in (path, str(path), talk, integer_chunks):
        assert get_words(TINY.open_worker(audio, pytest.fail)) == normalize_words([FIRST, SECOND])


def test_a_blocked_worker_reports_its_delay_and_loses_nothing(talk, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 1)
    monkeypatch.setattr(worker_module, "time", clock)
    warnings, events, unblocked = [], [], threading.Event()
    queue = PcmQueue(SAMPLE_RATE)
    worker = TINY.create_worker(queue, warnings.append)
    worker.start(lambda event: (events.append(event), unblocked.wait()))
    pcm = to_pcm(talk)
    for start in range(0, len(pcm), 9999):  # An odd size splits samples.
        queue.push(pcm[start : start + 9999])
    wait_until(lambda: events)
    clock.monotonic = lambda: 101
    queue.push(to_pcm(create_pause(20), talk))
    wait_until(lambda: warnings)
    assert "s behind the speaker" in warnings[0]
    unblocked.set()
    wait_until(lambda: worker.transcribed_seconds > queue.pushed_seconds - 0.5)
    queue.push(to_pcm(create_pause(0.1)))
    queue.close()
    worker.join()
    assert get_words(events[:-1]) == normalize_words([FIRST, SECOND] * 2)
    assert [warning for warning in warnings if "behind" not in warning] == [
        "transcription has caught up."
    ]


def test_a_long_backlog_is_not_held_in_memory():
    backlog, second = AudioBacklog(), np.ones(SAMPLE_RATE, np.float32)
    tracemalloc.start()
    for index in range(600):
        backlog.write(second * index)
    allocated_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert allocated_bytes < 10 * second.nbytes
    assert [backlog.read(1, 1, 0)[-1] for _ in range(600)] == list(range(600))
    backlog.discard()


def test_stop_finalizes_the_last_words_of_a_source_that_never_ends():
    queue = PcmQueue(SAMPLE_RATE)
    worker, events = TINY.create_worker(queue, pytest.fail), []
    worker.start(events.append)
    queue.push(to_pcm(speak_english(FIRST)))
    wait_until(lambda: worker.transcribed_seconds > queue.pushed_seconds - 0.1)
    worker.stop()
    worker.join()
    assert events[-1] is None
    assert events[-2].final
    assert get_words(events[:-1]) == normalize_words([FIRST])


def test_closing_the_iterator_ends_every_thread(talk):
    threads = set(threading.enumerate())
    endless_audio = chain([talk], repeat(np.zeros(160, np.float32)))
    events = iter(TINY.open_worker(endless_audio, print))
    next(events)
    events.close()
    wait_until(lambda: set(threading.enumerate()) <= threads)


def test_an_error_of_the_source_is_raised_after_its_words(talk):
    events = []
    with pytest.raises(InputError, match=r"shape \(2, 3\); expected one-dimensional"):
        events.extend(TINY.open_worker([talk, np.zeros((2, 3))], pytest.fail))
    assert get_words(events) == normalize_words([FIRST, SECOND])


def test_audio_without_speech_gets_a_warning(tmp_path):
    warnings, path = [], write_wav(tmp_path / "silence.wav", create_silence(3))
    assert list(TINY.open_worker(path, warnings.append)) == []
    assert warnings == [f"found no speech in 3 s of {path}."]


@pytest.mark.parametrize(
    ("audio", "track", "message"),
    [("mic:not connected", None, "microphone"), ("mic", 2, "--audio-track requires a file")],
)
def test_a_bad_microphone_is_rejected_at_once(audio, track, message):
    with pytest.raises(InputError, match=message):
        TINY.open_worker(audio, pytest.fail, track)
