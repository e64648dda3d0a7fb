"""End-to-end runs with the real Marian."""

import json
import re
import shlex
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from support.paths import read_text_lines, write_text_lines
from support.program import is_alive, run_cli, run_cli_json, start_cli, wait_until
from unflicker.pipelines.corpus.synthetic import generate_synthetic_pairs


def read_results(workdir):
    return json.loads((workdir / "report/results.json").read_text())


def get_step_states(workdir):
    return {step["name"]: step["state"] for step in run_cli_json("status", workdir)}


def test_demo_reduces_flicker(demo):
    stdout = (demo / "printed.txt").read_text()
    assert all(text in stdout for text in ("synthetic", "student, biased", "steady", "flickering"))
    assert stdout.rstrip().endswith(str(demo / "report/index.html"))
    results = read_results(demo)
    systems = {system["name"]: system for system in results["tests"]["test"]["systems"]}
    teacher, student = systems["teacher, plain"], systems["student, plain"]
    assert min(teacher["bleu"], student["bleu"]) > 35
    assert max(student["ne"], systems["teacher, biased"]["ne"]) < teacher["ne"]
    assert student["entropy"] < teacher["entropy"]
    assert systems["teacher, tuned"]["ne"] == systems["student, tuned"]["ne"] == 0
    served_model = re.findall(r"Serve it with: unflicker serve (\S+)", stdout)[-1]
    assert json.loads(Path(served_model, "policy.json").read_text())["append_only"]
    assert set(get_step_states(demo).values()) == {"done"}


def test_moved_run_with_new_test_set_retrains_no_model(demo, tmp_path):
    copy = shutil.copytree(demo, tmp_path / "moved")
    assert "done in" not in run_cli("run", "--workdir", copy).stderr
    recipe = json.loads((copy / "unflicker-run.json").read_text())["recipe"]
    documents = write_text_lines(
        tmp_path / "docs.en", "Anna saw a book. My father sold the car.", "Anna saw it."
    )
    references = write_text_lines(
        tmp_path / "docs.de", "Anna sah ein Buch. Mein Vater verkaufte das Auto.", "Ja."
    )
    by_document = {"source": str(documents), "target": str(references), "aligned_by": "document"}
    recipe |= {"workdir": str(copy), "test": recipe["test"] | {"speeches": by_document}}
    # The new test set must share no sentence with the training data, or the models would change.
    documents.write_text(documents.read_text().replace("Anna", "Anna Anna").replace("My", "My my"))
    references.write_text(
        references.read_text().replace("Anna", "Anna Anna").replace("Mein", "Mein mein")
    )
    log = run_cli("run", write_text_lines(tmp_path / "recipe.yml", json.dumps(recipe))).stderr
    executed_steps = re.findall(r"(\S+): done in", log)
    assert {"clean", "traces-speeches-student", "report"} <= set(executed_steps)
    assert not {"vocabulary", "teacher", "student", "traces-test-student"} & set(executed_steps)
    speeches = read_results(copy)["tests"]["speeches"]
    assert speeches["sentences"] == 3
    assert speeches["systems"][0]["segmentation"] == "document"


def test_columns_option_selects_and_logs_corpus_sides(small_run, tmp_path):
    rows = [
        f"{index}\t{target}\t{source}"
        for index, (source, target) in enumerate(generate_synthetic_pairs(40))
    ]
    table, first_pair = (
        write_text_lines(tmp_path / "pairs.tsv", *rows),
        generate_synthetic_pairs(1)[0],
    )
    flags = [*small_run[:8], "--train", table, table, *small_run[11:17], "--until", "clean"]
    assert (
        "need one direction" in run_cli("run", *flags, "--columns", "2,3", expected_status=2).stderr
    )
    log = run_cli("run", *flags, "--columns", "3,2").stderr
    assert f"  {first_pair[0]}\n  {first_pair[1]}\n" in log.partition("clean:")[0]
    assert read_text_lines(tmp_path / "run/clean/train.src")[0] == first_pair[0]


def test_prepare_counts_dropped_pairs_and_marian_reads_the_rest(small_run, tmp_path):
    log = run_cli(
        "prepare", write_text_lines(tmp_path / "r.yml", "filters: false"), *small_run
    ).stderr
    assert "1 overlaps the development set" in log
    assert "1 empty side" in log
    assert "1 longer than 256 pieces" in log
    assert len(read_text_lines(tmp_path / "run/teacher-data/train.src")) == 600
    run_cli("train", "--workdir", tmp_path / "run", "--after-epochs", 1)
    assert "Seen 600 samples" in (tmp_path / "run/teacher/train.log").read_text()
    assert get_step_states(tmp_path / "run")["student"] == "to do"

    log = run_cli("train", "--workdir", tmp_path / "run", "--learn-rate", 0.001).stderr
    assert "learn-rate was 0.0015, is 0.001" in log
    assert len(list(tmp_path.glob("run/replaced/teacher-*/model.npz"))) == 1


@pytest.mark.parametrize(
    "signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda value: value.name
)
def test_signal_stops_marian_and_training_resumes(small_run, tmp_path, signal_number):
    command = "train", *small_run, "--valid-freq", 30
    process = start_cli(*command, stderr=subprocess.PIPE)
    log = tmp_path / "run/unfinished/teacher/train.log"
    wait_until(lambda: log.exists() and "Up. 70 " in log.read_text())
    children = psutil.Process(process.pid).children(recursive=True)
    for child in children:  # Suspend the training while a second run starts.
        child.suspend()
    assert "locked by another unflicker process" in run_cli(*command, expected_status=2).stderr
    assert get_step_states(tmp_path / "run")["teacher"] == "running"
    for child in children:
        child.resume()

    process.send_signal(signal_number)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode in (128 + signal_number, -signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, children)), timeout_seconds=20)
    assert not (tmp_path / "run/teacher").exists()
    if signal_number == signal.SIGKILL:  # Simulate a kill while a checkpoint is written.
        (log.parent / "checkpoints/model.npz.progress.yml").write_text("")

    max_updates = int(re.findall(r"Up\. (\d+)", log.read_text())[-1]) + 20
    run_cli(*command, "--max-updates", max_updates)
    final_log = (tmp_path / "run/teacher/train.log").read_text()
    assert final_log.count("Up. 10 : Sen") == 1
    assert final_log.count(f"Up. {max_updates} : Sen") == 1
    best_bleu = max(map(float, re.findall(r"bleu : (\S+) : ", final_log)))
    record = json.loads((tmp_path / "run/teacher/step.json").read_text())
    assert record["facts"]["valid_bleu"] == best_bleu


@pytest.mark.parametrize(
    ("extra_flags", "message"),
    [
        ("--dim-embb 8", "not expected: 8 --dim-embb"),
        ("--transformer-preprocess n", "transformer-preprocess: 'n'"),
        ("--dim-emb wide", "dim-emb is 'wide'; expected a non-negative integer"),
        ("--model elsewhere.npz", "--model cannot be passed through: use --workdir"),
        ("--workdir /dev/null/run", "cannot be written"),
        ("--columns 1,2", "no input is one"),
        ("--test missing.en missing.de", "missing.en does not exist"),
        ("--encoding ascii", "not ASCII text"),
    ],
    ids=[
        "unknown-option",
        "unsupported-architecture",
        "non-integer-dimension",
        "managed-option",
        "unwritable-workdir",
        "columns-without-table",
        "missing-file",
        "wrong-encoding",
    ],
)
def test_invalid_flags_are_rejected_before_first_step(small_run, tmp_path, extra_flags, message):
    assert message in run_cli("run", *small_run, *extra_flags.split(), expected_status=2).stderr
    assert not (tmp_path / "run/clean").exists()
    assert not (tmp_path / "run/unfinished").exists()


def test_marian_failure_reports_error_and_log_path(small_run, tmp_path):
    error = run_cli(
        "train",
        *small_run,
        "--cost-type",
        "ce-mean-words",
        "--optimizer",
        "nope",
        expected_status=1,
    ).stderr
    assert "nope" in error
    assert str(tmp_path / "run/unfinished/teacher/train.log") in error


def test_custom_marian_build_is_used(small_run, tmp_path, marian):
    program = write_text_lines(
        tmp_path / "marian", "#!/bin/sh", f'touch "$0.ran"; exec {shlex.join(marian)} "$@"'
    )
    program.chmod(0o755)
    run_cli("train", *small_run, "--max-updates", 2, "--marian", tmp_path)
    assert (tmp_path / "marian.ran").exists()
    assert (tmp_path / "run/teacher/model.npz").exists()


def test_dry_run_prints_default_settings_without_writing(small_run, tmp_path):
    corpora = small_run[8:17]
    stdout = run_cli("run", *corpora, "--workdir", tmp_path / "run", "--dry-run").stdout
    for expected in (
        "303 pairs",
        "student: to do",
        "--mini-batch-words 24000",
        "--transformer-dropout 0.3",
    ):
        assert expected in stdout
    assert not (tmp_path / "run").exists()


def test_monotonicity_control_trains_five_students(small_run, tmp_path):
    recipe = write_text_lines(
        tmp_path / "r.yml", "monotonicity_control: true", "simulate: {bias_mask: 2}", "tune: false"
    )
    run_cli(
        "run", recipe, *small_run, "--max-updates", 500, "--learn-rate", 0.01, "--lr-warmup", 50
    )
    workdir = tmp_path / "run"
    tags = read_text_lines(workdir / "strata/tags.txt")
    assert sorted(tags.count(f"<mono{stratum}>") for stratum in range(1, 6)) == [60] * 5
    assert all(
        line.startswith("<mono")
        for line in read_text_lines(workdir / "tagged-teacher-data/train.src")
    )
    assert "<mono" not in (workdir / "mono-1-data/train.src").read_text()
    names = [model["name"] for model in read_results(workdir)["models"]]
    assert names == ["teacher", "student", "mono-1", "mono-2", "mono-3", "mono-4", "mono-5"]
    assert (workdir / "report/test-mono-plain-flicker-lag.pdf").read_bytes().startswith(b"%PDF")


def test_undertrained_teacher_stops_the_run(small_run, tmp_path):
    assert (
        "teacher is undertrained"
        in run_cli("run", *small_run, "--max-updates", 2, expected_status=1).stderr
    )
    assert not (tmp_path / "run/student").exists()


def test_diverged_training_is_stopped(small_run):
    error = run_cli(
        "train", *small_run, "--learn-rate", "1e30", "--disp-freq", 1, expected_status=1
    ).stderr
    assert "diverged" in error


@pytest.mark.skipif(bool(find_spec("comet")), reason="requires an environment without COMET")
def test_missing_extra_is_reported_before_first_step(small_run, tmp_path):
    error = run_cli(
        "run", write_text_lines(tmp_path / "r.yml", "comet: true"), *small_run, expected_status=2
    ).stderr
    assert f"{sys.executable} -m pip install 'unflicker[comet]'" in error
    assert not (tmp_path / "run/clean").exists()


def test_trained_model_knows_inferred_languages(small_run, tmp_path):
    run_cli("run", *small_run, "--max-updates", 2, "--until", "teacher")
    result = run_cli(
        "translate", tmp_path / "run/teacher", "--languages", "de,en", expected_status=2
    )
    assert "the model translates en,de, not de,en" in result.stderr
