import json
import os
import signal
import subprocess
import tomllib
from pathlib import Path

import pytest

from support import worked_traces
from support.paths import REPOSITORY_ROOT, read_text_lines, write_text_lines
from support.program import run_cli, run_cli_json, start_cli


def test_translate_outputs_one_line_per_input_line(teacher):
    lines = run_cli("translate", teacher, stdin="Anna saw a book.\r\n\r\nAnna").stdout.split("\n")
    assert "Buch" in lines[0]
    assert lines[1] == ""
    assert lines[2].split()[0] == "Anna"
    assert lines[3:] == [""]


def test_translate_n_best_lists_hypotheses_by_score(teacher):
    best = run_cli("translate", teacher, stdin="Anna saw a book.").stdout.removesuffix("\n")
    n_best = run_cli("translate", teacher, "--n-best", 3, stdin="Anna saw a book.").stdout
    line_indices, texts, scores = zip(
        *(line.split(" ||| ") for line in n_best.splitlines()), strict=True
    )
    assert line_indices == ("0", "0", "0")
    assert texts[0] == best
    assert sorted(scores, key=float, reverse=True) == list(scores)


def test_version_option_prints_pyproject_version():
    expected = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert run_cli("--version").stdout == f"unflicker {expected}\n"


def test_stream_responses_match_simulate(teacher, tmp_path):
    source = "My father bought the car on Saturday."
    run_cli("simulate", teacher, "-o", tmp_path / "trace", "--bias-mask", 1, stdin=source)
    header, *expected = map(json.loads, read_text_lines(tmp_path / "trace"))
    assert (header["format"], header["version"], len(expected)) == ("unflicker-trace", 1, 7)

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with start_cli(
        "stream", teacher, "--policy", "paper", "--bias-mask", 1, "--mask", 2, **pipes
    ) as process:
        for update in expected:
            print(
                json.dumps({"text": update["source"], "final": update["final"]}),
                file=process.stdin,
                flush=True,
            )
            response, words = json.loads(process.stdout.readline()), update["output"].split()
            assert response["output"] == update["output"]
            assert response["display"].split() == (words if update["final"] else words[:-2])
    assert process.returncode == 0


def test_stream_responds_to_lines_before_invalid_line(random_model):
    result = run_cli(
        "stream", random_model, stdin='{"text": "Anna"}\n{"txt": 1}\n', expected_status=2
    )
    assert "standard input, line 2: the key 'txt' is unknown" in result.stderr
    assert json.loads(result.stdout)["source"] == "Anna"


@pytest.mark.slow
@pytest.mark.parametrize(
    "signal_number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"]
)
def test_stream_flushes_last_cue_on_signal(random_model, signal_number):
    flags = "--format", "whisper-streaming", "--to", "srt", "--offset", 1
    with start_cli(
        "stream", random_model, *flags, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        print(
            "9000.5 2000 10000 Anna saw a book. My father sold the", file=process.stdin, flush=True
        )
        assert process.stdout.readline() == "1\n"
        assert process.stdout.readline().startswith("00:00:03,000")
        process.send_signal(signal_number)
        assert "00:00:07,000 --> " in process.stdout.read()
    assert process.returncode == 128 + signal_number


@pytest.mark.slow
def test_reopened_sentence_without_timestamps_can_be_evaluated(random_model, tmp_path):
    texts = "Anna saw a book. My", "Anna saw a car. My father"
    log = "\n".join(json.dumps({"text": text}) for text in texts)
    flags = "--format", "jsonl", "--policy", "paper", "-o", tmp_path / "trace"
    run_cli("simulate", random_model, *flags, stdin=log)
    assert run_cli_json("evaluate", tmp_path / "trace")["sentences"] == 2


def test_evaluate_json_has_documented_keys(tmp_path):
    trace, reference = worked_traces.write_trace_files("A", tmp_path)
    metrics = run_cli_json("evaluate", trace, "--reference", reference, "--sweep")
    assert {"ne", "al", "laal", "dal", "ap", "bleu", "chrf", "signature"} <= metrics.keys()
    assert (metrics["ne"], metrics["al"]) == pytest.approx((4 / 7, 1.9375))
    assert metrics["curve"][1]["ne"] == run_cli_json("evaluate", trace, "--mask", 1)["ne"] == 2 / 7


@pytest.mark.slow
def test_sltev_export_round_trips_scores(tmp_path):
    trace, reference = worked_traces.write_trace_files("A", tmp_path)
    run_cli("convert", trace, "--to", "sltev", "--reference", reference, "-o", tmp_path)
    assert read_text_lines(tmp_path / "system.slt")[5::2] == [
        "P 6 5 6 he",
        "C 8 5 8 he fell asleep",
    ]
    assert read_text_lines(tmp_path / "source.OStt")[5::2] == ["P 5 6 er", "C 5 8 er schlief ein"]
    reference_flags = "--reference", tmp_path / "reference.OSt"
    transcript_flags = "--transcript", tmp_path / "source.OStt"
    actual = run_cli_json("evaluate", tmp_path / "system.slt", *reference_flags, *transcript_flags)
    expected = run_cli_json("evaluate", trace, *reference_flags)
    for name in ("ne", "al", "laal", "dal", "ap", "bleu"):
        assert actual[name] == expected[name], name


def test_sltev_export_counts_every_source_in_the_unit_of_the_trace(tmp_path):
    updates = [(0, "TED", False), (0, "TED是一个会议", True), (1, "谢谢", True)]
    keys = "id", "source", "final"
    rows = [json.dumps({"output": "x", **dict(zip(keys, row, strict=True))}) for row in updates]
    (trace := tmp_path / "trace.jsonl").write_text("\n".join(rows))
    run_cli("convert", trace, "--to", "sltev", "-o", tmp_path)
    end_ticks = [line.split()[2] for line in read_text_lines(tmp_path / "source.OStt")]
    assert end_ticks == ["3", "8", "10"]


def test_simuleval_export_has_finalization_delays(tmp_path):
    trace, reference = worked_traces.write_trace_files("A", tmp_path)
    run_cli("convert", trace, "--to", "simuleval", "--reference", reference, "-o", tmp_path)
    instances = list(map(json.loads, read_text_lines(tmp_path / "instances.log")))
    assert [(i["delays"], i["source_length"]) for i in instances] == [
        ([1, 5, 5, 5], 5),
        ([1, 3, 3], 3),
    ]


def test_entropy_is_reported_per_model(demo, random_model, pairs, tmp_path):
    source = write_text_lines(tmp_path / "en", *(source for source, _ in pairs[:20]))
    trained, untrained = run_cli_json(
        "entropy", demo / "student", random_model, "-i", source
    ).values()
    assert 0 < trained["entropy"] < untrained["entropy"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("translate nowhere", "nowhere does not exist"),
        ("translate MODEL -i missing.txt", "cannot read missing.txt"),
        ("translate MODEL --beam 0", "beam is 0"),
        ("translate MODEL -o MODEL/model.npz", "is an input"),
        ("simulate MODEL --beta 2", "beta is 2"),
        ("evaluate missing.jsonl", "cannot read missing.jsonl"),
        ("serve MODEL --source-prefix a --source-prefix b", "given twice"),
        ("stream MODEL --offset 2", "requires --to srt"),
        ("status .", "not a run directory"),
        ("run --workdir out", "train is missing"),
    ],
)
def test_invalid_usage_exits_2_with_cause(random_model, tmp_path, arguments, message):
    argv = arguments.replace("MODEL", str(random_model)).split()
    assert message in run_cli(*argv, expected_status=2, cwd=tmp_path).stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_full_disk_exits_1(random_model):
    result = run_cli("translate", random_model, "-o", "/dev/full", stdin="Anna", expected_status=1)
    assert "the disk is full" in result.stderr


@pytest.mark.parametrize(
    ("variable", "message"),
    [("CXX", "apt install g++"), ("PYTHON", "PYTHON=python3.12 ./build.sh")],
)
def test_build_script_names_missing_tool(variable, message):
    environment = os.environ | {variable: "false"}
    result = subprocess.run(
        [REPOSITORY_ROOT / "build.sh"], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 2
    assert message in result.stderr
