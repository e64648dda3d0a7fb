"""Run directories that earlier releases wrote, with their corpus inside, opened at another path.

The corpus is synthetic. It has one duplicate pair and one copy, which 0.1.0 did not filter.
"""

import json
import subprocess
import sys
import tarfile

import pytest

import unflicker
from support.paths import REPOSITORY_ROOT, read_text_lines, write_text_lines
from support.program import run_cli
from unflicker.pipelines.recipe.schema import load_recipe
from unflicker.pipelines.run.api import dry_run, get_status
from unflicker.pipelines.run.context import Run
from unflicker.pipelines.run.tuning_steps import select_model_to_serve

WEIGHT_FILES = "teacher/model.npz", "student/model.npz"


def extract_released_run(version, tmp_path):
    with tarfile.open(REPOSITORY_ROOT / f"tests/released/run-{version}.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (path := tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
    return tmp_path / "ende"


@pytest.fixture
def workdir(tmp_path):
    """The run directory of release 0.1.0."""
    return extract_released_run("0.1.0", tmp_path)


def write_recipe(workdir, *extra_lines):
    """Write the recipe file with which a user of 0.1.0 would have created `workdir`."""
    stored = json.loads((workdir / "unflicker-run.json").read_text())["recipe"]
    values = {key: stored[key] for key in ("preset", "max_updates", "marian_options", "threads")}
    for split in ("train", "valid", "test"):
        values[split] = [f"corpus/{split}.src", f"corpus/{split}.tgt"]
    lines = (f"{key}: {json.dumps(value)}" for key, value in values.items())
    return write_text_lines(
        workdir / "recipe.yml", "workdir: .", "devices: cpu", *lines, *extra_lines
    )


def test_run_of_release_0_2_0_resumes_without_redoing_a_step(tmp_path):
    workdir = extract_released_run("0.2.0", tmp_path)
    records = {path: path.read_bytes() for path in workdir.glob("*/step.json")}
    assert [step.state for step in get_status(workdir)] == ["done"] * 17
    unflicker.run(workdir / "recipe.yml")
    assert {path: path.read_bytes() for path in workdir.glob("*/step.json")} == records


@pytest.mark.parametrize(
    ("teacher_scores", "constraint", "expected_model", "expected_reason"),
    [
        ((20.5, 6, 0.2), "max_flicker", "teacher", "the higher BLEU (20.5 against 20.0)"),
        ((19.5, 4, 0.0), "max_flicker", "student", "the higher BLEU (20.0 against 19.5)"),
        ((20.2, 6, 0.0), "max_flicker", "student", "no more lag (5.00 against 6.00)"),
        ((19.8, 4, 0.2), "max_flicker", "teacher", "no more lag (4.00 against 5.00)"),
        ((19.8, 6, 0.0), "max_lag", "teacher", "no more flicker (0.00 against 0.10)"),
    ],
    ids=["teacher-bleu", "student-bleu", "student-lag", "teacher-lag", "teacher-flicker"],
)
def test_recommendation_compares_bleu_and_then_the_tuning_objective(
    tmp_path, teacher_scores, constraint, expected_model, expected_reason
):
    workdir = extract_released_run("0.2.0", tmp_path)
    for step, scores in (("policy", (20, 5, 0.1)), ("teacher-policy", teacher_scores)):
        record = json.loads((path := workdir / step / "step.json").read_text())
        record["facts"]["tuning"]["search"] |= zip(("bleu", "al", "ne"), scores, strict=True)
        path.write_text(json.dumps(record))
    recipe = load_recipe(workdir / "recipe.yml", {"tune": {constraint: 6}})
    model, reason = select_model_to_serve(Run(recipe))
    assert model.name == expected_model
    assert reason.endswith(expected_reason)


def test_models_of_0_1_0_are_up_to_date_and_its_results_are_outdated(workdir):
    steps = {step.name: step for step in get_status(workdir)}
    assert [name for name, step in steps.items() if step.state == "done"] == [
        *("clean", "vocabulary", "teacher-data", "teacher"),
        *("student-targets", "student-data", "student", "teacher-tau", "student-tau"),
    ]
    assert steps["clean"].to_json()["facts"]["pairs"] == 302
    assert steps["report"].state == "outdated"
    source = read_text_lines(workdir / "corpus/test.src")[1]
    for name, expected in (
        ("teacher", "Der Nachbar hat das Bild am Bahnhof."),
        ("student", "Der Nachbar hat das Schreiben am Bahnhof."),
    ):
        model = unflicker.load(workdir / name, precision="fp32", threads=1)
        assert model.translate(source).text == expected


@pytest.mark.slow
def test_status_distill_and_doctor_import_no_training_library(workdir):
    script = (
        "import pathlib, sys; sys.modules |= dict.fromkeys(sys.argv[2:]);"
        "from unflicker.pipelines.run.api import get_status; get_status(pathlib.Path(sys.argv[1]));"
        "import unflicker.pipelines.distillation.api, unflicker.pipelines.doctor"
    )
    blocked_modules = "jinja2", "matplotlib", "sklearn", "submitit", "thot"
    subprocess.run([sys.executable, "-c", script, workdir, *blocked_modules], check=True)


@pytest.mark.slow
def test_resuming_0_1_0_keeps_models_and_updates_report(workdir):
    weights = [(workdir / name).read_bytes() for name in WEIGHT_FILES]
    user_file = write_text_lines(workdir / "report/notes.txt", "notes")
    policy_path = workdir / "student/policy.json"
    edited_policy = policy_path.read_text().replace('"beam": 4', '"beam": 2')
    policy_path.write_text(edited_policy)
    result = run_cli("run", "--workdir", workdir)
    assert f"keeping {policy_path}, which you wrote or edited" in result.stderr
    assert policy_path.read_text() == edited_policy
    assert "`filters` stays disabled" in result.stderr
    assert {step.state for step in get_status(workdir)} == {"done"}
    report = json.loads((workdir / "report/results.json").read_text())
    assert [update for update, _ in report["training"]["student"]["loss"]][-2:] == [400, 500]
    # The teacher leads by about 2.7 BLEU, far more than tuning varies between CPUs.
    assert "the tuned teacher has the higher BLEU" in report["serve"]
    assert report["serve"].endswith("unflicker serve ende/teacher")
    assert f"unflicker serve {workdir}/teacher\n" in result.stdout

    # Another test set reruns `clean` with the current code.
    recipe = write_recipe(workdir)
    write_text_lines(workdir / "corpus/test.src", "Nobody has said this.")
    write_text_lines(workdir / "corpus/test.tgt", "Das hat niemand gesagt.")
    assert "clean: done" in run_cli("run", recipe, "--until", "student").stderr
    assert [(workdir / name).read_bytes() for name in WEIGHT_FILES] == weights
    assert not (workdir / "replaced").exists()
    assert user_file.read_text() == "notes\n"


@pytest.mark.slow
def test_retuning_replaces_an_unedited_policy(workdir):
    old_policy = (workdir / "policy/policy.json").read_text()
    recipe = write_recipe(workdir, "simulate: {bias_mask: 2}")
    unflicker.run(recipe, until="policy", tune={"max_lag": 3})
    new_policy = (workdir / "policy/policy.json").read_text()
    assert new_policy != old_policy
    assert (workdir / "student/policy.json").read_text() == new_policy


@pytest.mark.slow
def test_models_of_0_1_0_are_outdated_only_if_filters_are_enabled(workdir):
    def get_teacher_state(*extra_lines):
        return dry_run(load_recipe(write_recipe(workdir, *extra_lines)), "teacher").steps[-1].state

    assert get_teacher_state() == "done"
    assert get_teacher_state("filters: true") == "outdated"
