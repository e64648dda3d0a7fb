import json
import os
import subprocess
from functools import partial

import pytest

from support.faulty_marian import write_faulty_marian
from support.paths import read_text_lines, write_text_lines
from support.program import run_cli, start_cli, wait_until
from support.slurm import run_slurm_command, start_cluster
from unflicker.common.devices import Devices
from unflicker.pipelines.corpus.synthetic import generate_synthetic_pairs
from unflicker.wrappers import slurm as slurm_driver
from unflicker.wrappers.slurm import JobArray, SlurmSettings

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def _cluster():
    with start_cluster():
        yield


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A corpus that is longer than one worker's read-ahead."""
    return write_text_lines(
        tmp_path_factory.mktemp("corpus") / "en",
        *(source for source, _ in generate_synthetic_pairs(6000)),
    )


@pytest.fixture
def blocking_command(teacher, source, marian, tmp_path):
    """A `distill` command whose workers block after a few shards if the file `stall` exists.

    Its jobs can then be interrupted regardless of the speed of the machine.
    """
    (tmp_path / "stall").touch()
    # 1,008 lines are one sort window and its delimiter.
    # head reads past its lines. Without exec, a killed sleep would let Marian continue after a gap.
    mock_script = 'if [ -e "${0%/*}/stall" ]; then head -n 1008 | real "$@"; exec sleep 600; fi'
    flags = write_faulty_marian(tmp_path, marian, mock_script, on_slurm=True)
    return "distill", teacher, "-i", source, "--shard-size", 200, *flags


def list_jobs(state="RUNNING"):
    return run_slurm_command(
        "squeue", "--noheader", "--array", f"--states={state}", "--format=%i %N %j"
    ).splitlines()


def start_blocked_distillation(command, target, workers):
    flags = "--slurm", "--partition", "main", "--workers", workers, "--minutes", 20
    process = start_cli(*command, "-o", target, *flags, stderr=subprocess.PIPE)
    wait_until(lambda: len(list(target.parent.glob("*.shards/0*.txt"))) >= workers)
    (target.parent / "stall").unlink()
    return process


def test_slurm_output_matches_local_output(teacher, source, tmp_path):
    command = "distill", teacher, "-i", source, "--beam", 2, "--shard-size", 500
    log = run_cli(*command, "-o", tmp_path / "cluster", "--slurm", "--workers", 3).stderr
    assert "allows only 2 jobs in an array" in log
    run_cli(*command, "-o", tmp_path / "local")
    assert read_text_lines(tmp_path / "cluster") == read_text_lines(tmp_path / "local")


def test_preempted_jobs_are_requeued_and_complete(blocking_command, tmp_path):
    def find_requeued_jobs():
        pending = [job for job in list_jobs("PENDING") if "unflicker" in job]
        return len(pending) == 2 and pending

    process = start_blocked_distillation(blocking_command, tmp_path / "de", workers=2)
    assert {job.split()[1] for job in list_jobs()} == {"one", "two"}
    run_slurm_command(
        "sbatch", "--partition=urgent", "--nodes=2", "--output=/dev/null", "--wrap=sleep 1"
    )
    for job in wait_until(find_requeued_jobs):  # Slurm would hold them for two minutes.
        run_slurm_command("scontrol", "update", f"JobId={job.split()[0]}", "StartTime=now")
    assert process.wait() == 0, process.stderr.read()
    run_cli(*blocking_command, "-o", tmp_path / "uninterrupted", "--threads", 1)
    assert read_text_lines(tmp_path / "de") == read_text_lines(tmp_path / "uninterrupted")


def test_cancelled_jobs_fail_and_rerun_resumes(blocking_command, tmp_path):
    process = start_blocked_distillation(blocking_command, tmp_path / "de", workers=1)
    run_slurm_command("scancel", "--name=unflicker-distill")
    error = process.communicate()[1]
    assert process.returncode == 1
    assert "shards are not translated" in error
    assert not (tmp_path / "de").exists()
    write_text_lines(tmp_path / "de.shards/000000.txt", *["kept"] * 200)
    run_cli(*blocking_command, "-o", tmp_path / "de", "--threads", 1)
    lines = read_text_lines(tmp_path / "de")
    assert lines[0] == "kept"
    assert len(lines) == 6000
    assert all(lines)


def test_invalid_slurm_options_are_reported(teacher, source, tmp_path):
    command = "distill", teacher, "-i", source, "-o", tmp_path / "de", "--slurm"
    error = run_cli(*command, "--partition", "nowhere", expected_status=2).stderr
    assert "invalid partition" in error.lower()
    error = run_cli(*command, "--sbatch", "constraint=loud", expected_status=2).stderr
    assert "invalid feature" in error.lower()
    assert (
        "never start"
        in run_cli(*command, "--partition", "main", "--cpus", 8, expected_status=2).stderr
    )
    for flag in ("--devices", "--threads"):
        assert flag in run_cli(*command, flag, 1, expected_status=2).stderr


def test_job_ignores_resources_of_submitting_job(tmp_path, monkeypatch):
    parent_environment = {
        "SLURM_JOB_ID": "99",
        "SLURM_CPUS_PER_TASK": "64",
        "SLURM_MEM_PER_CPU": "9000",
    }
    for name, value in (parent_environment | {"SBATCH_PARTITION": "nowhere"}).items():
        monkeypatch.setenv(name, value)
    settings = SlurmSettings("main", sbatch={"constraint": "quiet", "comment": "a b; $HOME"})
    job_array = JobArray(
        "probe",
        partial(os.system, "scontrol show job $SLURM_JOB_ID"),
        1,
        settings,
        tmp_path,
        10**12,
    )
    job_array.wait(lambda: False)
    assert job_array.get_result() == 0
    [log] = tmp_path.glob("*.out")
    for expected in ("CPUs/Task=1", "MinMemoryNode=1800M", "Features=quiet", "Comment=a b; $HOME"):
        assert expected in log.read_text()


def test_gpu_partition_defaults_to_one_gpu_and_four_cores(monkeypatch):
    nodes = "cpu|64|256000|(null)\ngpu*|32|128000|gpu:a100:4(S:0-1)\n"
    monkeypatch.setattr(slurm_driver, "run_command", lambda command: (0, nodes))
    expected = {"requeue": True, "gres": "gpu:1", "cpus-per-task": "4", "mem": "8192M"}
    assert SlurmSettings().build_sbatch_options(8 << 30) == expected
    assert SlurmSettings().with_devices("cpu").get_job_devices() == Devices((), 8)
    sbatch = {"gres": "gpu:a100:2", "mem-per-cpu": "4G"}
    assert (
        SlurmSettings(cpus=6, sbatch=sbatch).build_sbatch_options(1)
        == {"requeue": True, "cpus-per-task": "6"} | sbatch
    )


def test_independent_models_train_concurrently(small_run, tmp_path):
    recipe = write_text_lines(tmp_path / "r.yml", "monotonicity_control: true")
    flags = "--max-updates", 100, "--until", "tagged-teacher", "--slurm"
    process = start_cli("train", recipe, *small_run, *flags, stderr=subprocess.PIPE)
    wait_until(lambda: len(list_jobs()) == 2 or process.poll() is not None)
    assert {job.split()[2] for job in list_jobs()} == {
        "unflicker-teacher",
        "unflicker-tagged-teacher",
    }
    assert process.wait() == 0, process.stderr.read()
    for model in ("teacher", "tagged-teacher"):
        record = json.loads((tmp_path / "run" / model / "step.json").read_text())
        assert record["facts"]["best_update"] == 100
