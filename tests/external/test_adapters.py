"""Runs the adapters inside SimulEval and simulstream."""

import json
import wave

import numpy as np
import pytest

from support.external import read_simuleval_scores, run_external_tool
from support.paths import SHARED_DIRECTORY, read_text_lines, requires_shared_data, write_text_lines
from unflicker import evaluate, load
from unflicker.asr.media_source import MediaSource
from unflicker.simulation.sweep import apply_settings
from unflicker.streaming.policies.config import NAMED_POLICIES

pytestmark = requires_shared_data

STUDENT_DIRECTORY = SHARED_DIRECTORY / "models/student"
AGENT_CLASS = "unflicker.simulation.adapters.simuleval_agent.Agent"
AGENT_ARGUMENTS = "--agent-class", AGENT_CLASS, "--model", STUDENT_DIRECTORY
LATENCY_KEYS = {"AL": "al_reference", "LAAL": "laal", "DAL": "dal", "AP": "ap_reference"}


@pytest.fixture
def corpus_paths(tmp_path):
    return [
        write_text_lines(
            tmp_path / side,
            *read_text_lines(SHARED_DIRECTORY / f"data/multi30k/test2016.{side}")[:30],
        )
        for side in ("en", "de")
    ]


@pytest.mark.parametrize(
    ("policy", "setting", "value"), [("wait-k", "k", 2), ("steady", "mask", 0)]
)
def test_simuleval_agent_scores_match_simulate(corpus_paths, tmp_path, policy, setting, value):
    source, target = corpus_paths
    options = "--policy", policy, "--set", f"{setting}={value}", "--threads", 1, "--output", "out"
    arguments = *AGENT_ARGUMENTS, *options, "--source", source, "--target", target
    simuleval_scores = read_simuleval_scores(
        *arguments, metric_names=LATENCY_KEYS, directory=tmp_path
    )
    trace = load(STUDENT_DIRECTORY, threads=1).simulate(
        source, apply_settings(NAMED_POLICIES[policy], {setting: value})
    )
    simulated, logged = evaluate(trace, target), evaluate(tmp_path / "out")
    assert simuleval_scores == pytest.approx(
        [logged[name] for name in LATENCY_KEYS.values()], abs=6e-4
    )
    assert logged == simulated | {"updates": logged["updates"]}
    simuleval_bleu = float(read_text_lines(tmp_path / "out/scores.tsv")[1].split()[0])
    assert simuleval_bleu == round(logged["bleu"], 3)


def test_simuleval_agent_rejects_revisable_policy(corpus_paths, tmp_path):
    source, target = corpus_paths
    arguments = *AGENT_ARGUMENTS, "--policy", "paper", "--source", source, "--target", target
    assert "must be append-only" in run_external_tool(
        "simuleval", *arguments, directory=tmp_path, expected_status=1
    )


@pytest.mark.parametrize("policy", ["steady", "paper"])
def test_simulstream_processor_log_has_expected_scores(tmp_path, policy):
    directory = SHARED_DIRECTORY / "data/streams/whisper"
    first, second = (line.split("\t") for line in read_text_lines(directory / "talk.times.tsv")[:2])
    with wave.open(str(tmp_path / "talk.wav"), "wb") as audio:
        audio.setparams((1, 2, 16_000, 0, "NONE", ""))
        samples = np.concatenate(list(MediaSource(str(directory / "talk.ogg"), print)))
        pcm = (samples.clip(-1, 1) * 32_767).astype("<i2")
        audio.writeframes(pcm[: round(16_000 * float(second[1]))].tobytes())
    settings = {
        "type": "unflicker.simulation.adapters.simulstream_processor.Processor",
        "speech_chunk_size": 2,
        "model": "google-t5/t5-small",
        "languages": "en,de",
        "policy": policy,
        "recogniser": "openai/whisper-tiny",
        "detokenizer_type": "simuleval",
        "latency_unit": "word",
    }
    write_text_lines(tmp_path / "config.yml", json.dumps(settings))
    wav_list = write_text_lines(tmp_path / "list", "talk.wav")
    options = "--wav-list-file", wav_list, "--metrics-log-file", "log"
    arguments = "--speech-processor-config", "config.yml", *options, "--tgt-lang", "de"
    run_external_tool("simulstream_inference", *arguments, directory=tmp_path)

    spans = [(float(start), float(end)) for start, end, *_ in (first, second)]
    segments = [
        {"wav": "talk.wav", "offset": start, "duration": end - start} for start, end in spans
    ]
    references = read_text_lines(directory / "talk.de")[:2]
    summary = evaluate(
        tmp_path / "log",
        references,
        segments=write_text_lines(tmp_path / "segments", json.dumps(segments)),
    )
    assert summary["chrf"] > 20
    assert summary["final_tokens"] == pytest.approx(len(" ".join(references).split()), abs=3)
    assert 0 < summary["laal_seconds"] < 8
    assert (summary["ne"] == 0) == (policy == "steady")
    arguments = "--eval-config", "config.yml", "--log-file", "log"
    stats = json.loads(
        run_external_tool("simulstream_stats", *arguments, directory=tmp_path).partition(" ")[2]
    )
    assert stats["normalized_erasure"]["value"] == pytest.approx(summary["ne"])
