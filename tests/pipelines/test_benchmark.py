"""The results of `bench`. No test depends on how fast an engine is."""

from contextlib import ExitStack

import pytest

from support.paths import write_text_lines
from support.program import run_cli, run_cli_json
from support.published import write_published_model
from unflicker.common.progress import Progress
from unflicker.decoding.options import Engine
from unflicker.pipelines.benchmark import api
from unflicker.pipelines.benchmark.cases import Case, SentenceSampler, Timing
from unflicker.pipelines.benchmark.engine_process import EngineProcess
from unflicker.pipelines.benchmark.engine_worker import TimingResponse

TEXTS = ["a" * (1 + index * 37 % 1000) for index in range(1000)]


@pytest.fixture
def source(pairs, tmp_path):
    return write_text_lines(tmp_path / "en", *(source for source, _ in pairs[:16]))


@pytest.mark.slow
def test_all_engines_are_timed_on_the_same_sentences(teacher, source):
    command = "bench", teacher, "-i", source, "--seconds", 0, "--rounds", 1
    results = run_cli_json(*command, "--against", "ctranslate2,marian")
    rows = results["rows"]
    assert list(results) == ["model", "machine", "bleu_against", "rows"]
    assert list(results["machine"]) == ["cpu", "cores", "cpu_path", "gpus", "versions"]
    assert list(rows[0]) == [
        *("kind", "beam", "precision", "threads", "beta", "case", "engine", "settings"),
        *("sentences", "is_enough", "seconds", "updates_per_second", "tokens_per_second"),
        *("median_ms", "p99_ms", "our_speedup", "speedup_by_round", "bleu", "share_of_limit"),
        *("load_seconds", "peak_megabytes"),
    ]
    assert [(row["kind"], row["engine"], row["sentences"]) for row in rows] == [
        ("live", "unflicker", 12),
        ("live", "ctranslate2", 12),
        ("bulk", "unflicker", 16),
        ("bulk", "ctranslate2", 16),
        ("bulk", "marian", 16),
    ]
    for row in rows:
        assert (row["p99_ms"] is None) == (row["kind"] == "bulk")
        assert row["bleu"] > 60


@pytest.mark.slow
def test_full_option_times_every_workload(tmp_path):
    model = write_published_model(tmp_path / "t5", "t5")
    source = write_text_lines(tmp_path / "en", "Anna saw it.")
    options = "--languages", "en,de", "--seconds", 0, "--beam", 2, "--threads", 1, "--full"
    stdout = run_cli("bench", model, "-i", source, *options, "--precision", "int8").stdout
    for expected in (
        "live, beta 0,",
        "steady",
        "streams",
        "simulate",
        "bulk",
        "unpruned",
        "too few",
    ):
        assert expected in stdout


@pytest.mark.slow
def test_devices_option_times_distill_and_training(teacher, source):
    options = "--devices", "cpu", "--threads", 1, "--against", "marian,ctranslate2"
    results = run_cli_json("bench", teacher, "-i", source, *options)
    assert results["line_count"] == 16
    native, *baselines = results["systems"]
    assert [system["engine"] for system in baselines] == ["marian", "ctranslate2"]
    for system in baselines:
        assert system["speedup"] == pytest.approx(system["seconds"] / native["seconds"])
        assert system["bleu"] > 60
    assert results["training"]["target_tokens_per_second"] > 0


def test_speedup_is_relative_to_the_fastest_baseline_batch_size(random_model, monkeypatch):
    native_seconds = iter([1, 1, 2, 4])  # The first value is for the trial of options.

    def mock_init(self, setup):
        ExitStack.__init__(self)
        self.setup, self.name = setup, setup.engine.value

    def mock_measure_case(self, case, sources, options):
        is_native = self.setup.engine is Engine.NATIVE
        seconds = next(native_seconds) if is_native else {16: 9, 32: 7, 64: 8}[options.batch_size]
        return TimingResponse(Timing(seconds, list(sources), len(sources), 70, 70), 0, None)

    monkeypatch.setattr(EngineProcess, "__init__", mock_init)
    monkeypatch.setattr(EngineProcess, "measure_case", mock_measure_case)
    monkeypatch.setattr(api, "list_candidate_setups", lambda setup, _: [setup])
    settings = api.BenchSettings([Engine.CTRANSLATE2], [Case("bulk")], seconds=0)
    native, baseline = api.run_benchmark(random_model, TEXTS, None, settings, Progress()).rows
    assert native.sentence_count == 512
    assert native.tokens_per_second == 30
    assert native.has_enough_samples
    assert baseline.settings == "batch 32"
    assert baseline.speedup == 3
    assert baseline.speedup_by_round == [7, 3.5, 1.75]


def test_rounds_contain_the_batches_of_one_sorted_call():
    rounds = [
        [len(TEXTS[index % 1000]) for index in indices]
        for indices in SentenceSampler(TEXTS * 2).select_rounds(500, 3, 50)
    ]
    batches = sorted(
        lengths[start : start + 50] for lengths in rounds for start in range(0, len(lengths), 50)
    )
    assert [length for batch in batches for length in batch] == list(range(2, 1001, 2))
    assert [len(lengths) for lengths in rounds] == [150, 150, 200]


def test_sentences_repeat_only_across_rounds():
    rounds = SentenceSampler(TEXTS).select_rounds(2400, 3, 32)
    assert [len(set(indices)) for indices in rounds] == [800, 800, 800]
