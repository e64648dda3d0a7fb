"""The selection of a worker configuration. No test depends on how fast an engine is."""

import json
from types import SimpleNamespace

import pytest

from support.paths import read_text_lines, write_text_lines
from unflicker.api.engine_selection import EngineConfig
from unflicker.common import devices
from unflicker.common.devices import Devices
from unflicker.common.errors import UnflickerError
from unflicker.common.progress import Progress
from unflicker.decoding.options import Engine
from unflicker.pipelines.distillation import autotuning, node
from unflicker.pipelines.distillation.api import distill
from unflicker.pipelines.distillation.settings import DistillSettings
from unflicker.pipelines.distillation.worker_config import WorkerConfig, create_default_config

SAMPLE = [f"this is sentence number {index}" for index in range(20)]
ONE_GPU = Devices((0,), threads=16)


@pytest.fixture
def mock_trials(monkeypatch):
    """Return a function that tunes with scripted speeds. Each trial takes 10 s on a mock clock."""
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(autotuning, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def run_trials(get_speed, job_lines=10**9, garbled_engine=None, **settings):
        def measure_config(_, config, timeout_seconds):
            clock.now += 10
            outputs = {line: "x" if config.engine is garbled_engine else line for line in SAMPLE}
            return autotuning._Measurement(get_speed(config), outputs)

        monkeypatch.setattr(autotuning.Autotuner, "_measure_config", measure_config)
        base = EngineConfig(Engine.MARIAN, ONE_GPU)
        tuner = autotuning.Autotuner(None, base, DistillSettings(**settings), SAMPLE, job_lines)
        return tuner.find_best_config([Engine.CTRANSLATE2]), clock.now

    return run_trials


def get_peaked_speed(config):
    if config.batch_tokens > 20_000:
        raise UnflickerError("out of memory")
    engine_factor = 2 if config.engine is Engine.CTRANSLATE2 else 1
    return engine_factor * config.batch_tokens * min(config.processes, 4) / 100


def test_trials_find_the_fastest_config_that_fits(mock_trials):
    assert mock_trials(get_peaked_speed)[0] == WorkerConfig(Engine.CTRANSLATE2, 20_000, 4)


def test_explicit_settings_are_not_varied(mock_trials):
    best, _ = mock_trials(get_peaked_speed, batch_tokens=700, processes=3)
    assert best == WorkerConfig(Engine.CTRANSLATE2, 700, 3)


def test_engine_with_wrong_output_is_not_selected(mock_trials):
    best, _ = mock_trials(get_peaked_speed, garbled_engine=Engine.CTRANSLATE2)
    assert best.engine is Engine.MARIAN


def test_trials_stop_within_two_percent_of_the_job(mock_trials):
    _, elapsed_seconds = mock_trials(lambda config: 1000, job_lines=1000 * 1600)
    assert 10 < elapsed_seconds <= 0.02 * 1600


@pytest.mark.parametrize(
    ("free_gigabytes", "core_count", "expected"),
    [(16, 8, (5000, 1)), (8, 8, (2500, 1)), (80, 8, (6200, 4)), (80, 2, (12_500, 2))],
)
def test_default_config_scales_with_free_gpu_memory(
    monkeypatch, free_gigabytes, core_count, expected
):
    monkeypatch.setattr(devices, "list_gpu_capabilities", lambda: [(9, 0)])
    monkeypatch.setattr(devices, "get_free_gpu_bytes", lambda gpu: free_gigabytes << 30)
    config = create_default_config(Engine.MARIAN, Devices((0,), core_count), DistillSettings())
    assert (config.batch_tokens, config.processes) == expected


class RecordingProgress(Progress):
    def __init__(self):
        self.messages = []

    def log_message(self, message):
        self.messages.append(message)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["marian", "ctranslate2", None])
def test_resumed_job_reuses_the_trials_of_real_engines(
    tmp_path, teacher, pairs, monkeypatch, engine
):
    monkeypatch.setattr(autotuning, "get_sample_size", lambda *_: 30)
    monkeypatch.setattr(autotuning, "TIME_FRACTION", 10**4)
    monkeypatch.setattr(autotuning, "_MIN_SPEEDUP", 10**6)
    source = write_text_lines(tmp_path / "en", *(pair[0] for pair in pairs))
    progress = RecordingProgress()

    def run_distill():
        settings = DistillSettings(beam=2, engine=engine)
        options = {"devices": "cpu", "threads": 1, "progress": progress}
        distill(teacher, source, tmp_path / "de", settings, **options)

    with monkeypatch.context() as patch:
        patch.setattr(node, "Worker", lambda *_: pytest.fail("interrupted"))
        with pytest.raises(pytest.fail.Exception, match="interrupted"):
            run_distill()
    [result_path] = tmp_path.glob("de.shards/trials-*.json")
    trials = json.loads(result_path.read_text())["trials"]
    assert all(trial["lines_per_second"] > 0 for trial in trials)
    if engine:
        assert [trial["batch_tokens"] for trial in trials] == [512, 1024, 256]
    else:
        assert [trial["engine"] for trial in trials] == ["native", "ctranslate2"]

    run_distill()
    announcement, summary, repeated_summary = progress.messages
    assert "timing" in announcement
    assert summary == repeated_summary
    assert f"using {engine or 'native'}, 1 process" in summary
    assert len(read_text_lines(tmp_path / "de")) == len(pairs)
