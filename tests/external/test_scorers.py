"""Compares `evaluate` with SLTev, SimulEval, OmniSTEval and simulstream on the same data."""

import json
import random
import re

import pytest

from support.external import read_simuleval_scores, run_external_tool
from support.paths import SHARED_DIRECTORY, read_text_lines, requires_shared_data, write_text_lines
from support.program import run_cli, run_cli_json
from unflicker.formats.text_io import read_lines

pytestmark = requires_shared_data

SCORE_ONLY = "--score-only", "--output", "."
EDIT_WEIGHTS = 12, 2, 3, 2, 1  # Keep, delete, inflect, insert a word, insert punctuation.
# Each external metric name maps to the `evaluate` key and a unit conversion factor.
TIMED_METRICS = {
    "AL": ("al_reference_seconds", 1000),
    "LAAL": ("laal_seconds", 1000),
    "DAL": ("dal_seconds", 1000),
    "YAAL": ("yaal_seconds", 1000),
    "AP": ("ap_reference", 1),
}


@pytest.fixture(scope="module")
def trace_arguments(tmp_path_factory):
    """Return a trace path and its --reference, for TED text with quotes and abbreviations."""
    directory = tmp_path_factory.mktemp("trace")
    source, reference = (
        write_text_lines(
            directory / side,
            *list(read_lines(SHARED_DIRECTORY / f"data/iwslt/tst2015.{side}"))[:100],
        )
        for side in ("de", "en")
    )
    run_cli(
        "simulate",
        SHARED_DIRECTORY / "models/teacher-de-en",
        "-i",
        source,
        "-o",
        directory / "trace",
    )
    return directory / "trace", "--reference", reference


def test_erasure_in_moses_tokens_matches_sltev(trace_arguments, tmp_path):
    run_cli("convert", *trace_arguments, "--to", "sltev", "-o", tmp_path)
    files = "system.slt", "reference.OSt", "source.OStt"
    stdout = run_external_tool(
        "SLTeval", "-i", *files, "-f", "slt", "ref", "ostt", directory=tmp_path
    )
    summary = run_cli_json("evaluate", *trace_arguments, "--unit", "moses")
    for label, key in (
        ("count_changed_content", "erased_tokens"),
        ("across sentences", "ne_sentence_mean"),
        ("across whole documents", "ne"),
    ):
        assert float(re.search(rf"{label}\s+([\d.]+)", stdout)[1]) == round(summary[key], 3)


@pytest.mark.parametrize(
    ("options", "keys_by_metric"),
    [
        ((), {"AL": "al_reference", "LAAL": "laal", "DAL": "dal", "AP": "ap_reference"}),
        (("--no-use-ref-len",), {"AL": "al", "AP": "ap"}),
    ],
    ids=["reference length", "output length"],
)
def test_latency_matches_simuleval(trace_arguments, tmp_path, options, keys_by_metric):
    run_cli("convert", *trace_arguments, "--mask", 2, "--to", "simuleval", "-o", tmp_path)
    expected = read_simuleval_scores(
        *SCORE_ONLY, *options, metric_names=keys_by_metric, directory=tmp_path
    )
    summary = run_cli_json("evaluate", *trace_arguments, "--mask", 2)
    assert [summary[key] for key in keys_by_metric.values()] == pytest.approx(expected, abs=6e-4)


def perturb_words(line, rng):
    """Delete, inflect, swap and insert words of `line` at random, to imitate an MT output."""
    words = []
    for word in line.split():
        edits = [word], [], [word[:-2] + "en"], ["die", word], [word, "-"]
        words += rng.choices(edits, EDIT_WEIGHTS)[0]
        if rng.random() < 0.1:
            words[-2:] = words[:-3:-1]
    return words


def run_omnisteval(*arguments, directory):
    run_external_tool(
        "omnisteval", *arguments, "--word_level", "--output_folder", "out", directory=directory
    )
    return dict(line.split("\t") for line in read_text_lines(directory / "out/scores.tsv"))


def assert_matches_omnisteval(scores, summary, prefix=""):
    """Compare with `scores`, which OmniSTEval prints in milliseconds to four decimals."""
    expected = {
        f"{prefix}{name} (CU)": summary[key] * factor
        for name, (key, factor) in TIMED_METRICS.items()
    }
    expected |= {"BLEU": summary["bleu"], "chrF": summary["chrf"]}
    assert {name: float(scores[name]) for name in expected} == pytest.approx(expected, abs=1e-4)


def test_short_form_speech_scores_match_simuleval_and_omnisteval(tmp_path):
    rng, instances = random.Random(1), []
    references = list(read_lines(SHARED_DIRECTORY / "data/iwslt/tst2015.de"))[:100]
    for index, reference in enumerate(references):
        words, length = perturb_words(reference, rng) if index else [], rng.uniform(900, 9000)
        delays = sorted(min(length, 320 * rng.randrange(1, 30)) for _ in words)
        instance = {"prediction": " ".join(words), "delays": delays, "reference": reference}
        source = {"source": [f"{index}.wav", "samplerate: 16000 Hz"], "source_length": length}
        instances.append(json.dumps({"index": index, "elapsed": delays} | instance | source))
    log = write_text_lines(tmp_path / "instances.log", *instances)
    write_text_lines(tmp_path / "config.yaml", "source_type: speech", "target_type: text")
    summary = run_cli_json("evaluate", log)
    names = ["AL", "LAAL", "DAL", "AP"]
    expected = [summary[key] * factor for key, factor in map(TIMED_METRICS.get, names)]
    scores = read_simuleval_scores(*SCORE_ONLY, metric_names=names, directory=tmp_path)
    assert scores == pytest.approx(expected, abs=6e-4)
    reference_path = write_text_lines(tmp_path / "ref", *references)
    files = "--hypothesis_file", log, "--ref_sentences_file", reference_path
    assert_matches_omnisteval(run_omnisteval("shortform", *files, directory=tmp_path), summary)


@pytest.mark.parametrize("log_format", ["simulstream", "jsonl"])
def test_long_form_speech_scores_match_omnisteval(tmp_path, log_format):
    rng, references = (
        random.Random(2),
        list(read_lines(SHARED_DIRECTORY / "data/iwslt/tst2015.de"))[:80],
    )
    segments, logs = [], {"simulstream": [], "jsonl": []}
    for index, name in enumerate(("first.wav", "second.wav")):
        words, delays, seconds = [], [], 0.0
        for line in references[40 * index :][:40]:
            offset, duration = seconds + rng.random(), 0.4 * len(line.split())
            segments.append({"wav": name, "offset": offset, "duration": duration})
            words += (segment_words := perturb_words(line, rng))
            delays += [(offset + rng.uniform(1, duration + 3)) // 0.5 / 2 for _ in segment_words]
            seconds = offset + duration
        delays.sort()
        logs["simulstream"].append({"id": index, "metadata": {"wav_name": f"audio/{name}"}})
        for delay in dict.fromkeys(delays):
            added = [word for word, time in zip(words, delays, strict=True) if time == delay]
            step = {"total_audio_processed": delay, "computation_time": 0.1, "deleted_tokens": []}
            logs["simulstream"].append({"id": index, "generated_tokens": added} | step)
        instance = {"prediction": " ".join(words), "delays": [1000 * delay for delay in delays]}
        logs["jsonl"].insert(0, instance | {"source": [name], "source_length": 1000 * seconds})
    log = write_text_lines(tmp_path / "log", *map(json.dumps, logs[log_format]))
    reference = write_text_lines(tmp_path / "reference", *references)
    segments_path = write_text_lines(
        tmp_path / "segments.yaml", *(f"- {json.dumps(segment)}" for segment in segments)
    )
    config = write_text_lines(
        tmp_path / "config.yml", "detokenizer_type: simuleval", "latency_unit: word"
    )
    files = "--speech_segmentation", segments_path, "--ref_sentences_file", reference
    files += "--hypothesis_file", log
    options = "--hypothesis_format", log_format, "--simulstream_config_file", config
    scores = run_omnisteval("longform", *files, *options, directory=tmp_path)
    summary = run_cli_json("evaluate", log, "--reference", reference, "--segments", segments_path)
    assert_matches_omnisteval(scores, summary, "Long")


def test_ne_without_growth_matches_simulstream_on_subwords(tmp_path):
    steps = [
        ("▁Die ▁Katze", ""),
        (", ▁die ▁sch", ""),
        ("läft ▁gut", ""),
        ("▁tief ▁und ▁fest .", "▁gut"),
    ]
    lines = [{"id": 0, "metadata": {"wav_name": "a.wav"}}]
    for seconds, (added, deleted) in enumerate(steps, 1):
        tokens = {"generated_tokens": added.split(), "deleted_tokens": deleted.split()}
        lines.append({"id": 0, "total_audio_processed": seconds, "computation_time": 0.1} | tokens)
    log = write_text_lines(tmp_path / "log", *map(json.dumps, lines))
    config = write_text_lines(
        tmp_path / "config.yml", "detokenizer_type: simuleval", "latency_unit: spm"
    )
    stdout = run_external_tool(
        "simulstream_stats", "--eval-config", config, "--log-file", log, directory=tmp_path
    )
    expected = json.loads(stdout.partition(" ")[2])["normalized_erasure"]["value"]
    assert run_cli_json("evaluate", log)["ne_without_growth"] == expected == 1 / 7
