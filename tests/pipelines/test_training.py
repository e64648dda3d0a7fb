"""Training on different hardware, and resuming after interruptions. All GPUs are mocks."""

import re
import shutil
import signal
import subprocess
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from support.faulty_marian import write_faulty_marian
from support.layouts import write_hugging_face_directory
from support.paths import read_text_lines, write_text_lines
from support.program import run_cli, start_cli, wait_until
from support.published import write_published_model
from unflicker.common import devices
from unflicker.common.errors import InputError
from unflicker.formats.corpus.parallel import get_corpus_paths
from unflicker.marian import kernel_cache
from unflicker.marian.training_log import TrainingLog
from unflicker.models.language_pair import read_stored_direction
from unflicker.pipelines import doctor
from unflicker.pipelines.corpus.synthetic import generate_synthetic_pairs
from unflicker.pipelines.distillation.api import distill
from unflicker.pipelines.distillation.settings import DistillSettings
from unflicker.pipelines.recipe.schema import load_recipe
from unflicker.pipelines.run import marian_options
from unflicker.pipelines.run.api import dry_run, get_status, run_recipe
from unflicker.wrappers import comet

pytestmark = pytest.mark.slow

CUDA_HEADER = Path("/usr/local/cuda/include/cuda.h")
AMPERE, HOPPER, BLACKWELL, MAXWELL = (8, 6), (9, 0), (10, 0), (5, 2)
MINIMAL_MODEL_OPTIONS = {"dim-emb": 16, "transformer-dim-ffn": 16, "transformer-heads": 1}
MINIMAL_MODEL_OPTIONS |= {"enc-depth": 1, "dec-depth": 1}
FAST_TRAINING_OPTIONS = {
    "mini-batch-words": 200,
    "learn-rate": 0.02,
    "lr-warmup": 20,
    "valid-freq": 60,
}


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    directory, pairs = tmp_path_factory.mktemp("corpora"), generate_synthetic_pairs(360)
    splits = {"train": pairs[:300], "valid": pairs[300:]}
    for name, split_pairs in splits.items():
        get_corpus_paths(directory, name).write_pairs(split_pairs)
    return {name: list(map(str, get_corpus_paths(directory, name))) for name in splits}


def create_recipe(corpora, workdir, options=(), **overrides):
    defaults = {"workdir": workdir, "preset": "tiny", "threads": 1, "devices": "cpu"}
    option_flags = {
        "marian_options": ({} if "from_model" in overrides else MINIMAL_MODEL_OPTIONS)
        | FAST_TRAINING_OPTIONS
        | dict(options)
    }
    return load_recipe(flags=corpora | defaults | option_flags | overrides)


def write_recipe(recipe, directory):
    return write_text_lines(directory / "recipe.yml", recipe.model_dump_json())


@pytest.fixture(scope="module")
def uninterrupted_model(corpora, tmp_path_factory):
    recipe = create_recipe(corpora, tmp_path_factory.mktemp("uninterrupted_model"), max_updates=180)
    run_recipe(recipe, last_step="teacher")
    bleus = TrainingLog(recipe.workdir / "teacher").bleu_by_update
    assert bleus[180] > bleus[60], "a lost validation must change the result"
    return recipe.workdir / "teacher"


def assert_same_training(directory, uninterrupted_model):
    assert TrainingLog(directory).bleu_by_update == TrainingLog(uninterrupted_model).bleu_by_update
    with (
        np.load(directory / "model.npz") as actual,
        np.load(uninterrupted_model / "model.npz") as expected,
    ):
        assert np.array_equal(actual["Wemb"], expected["Wemb"])


@pytest.fixture
def mock_gpus(monkeypatch):
    """Return a function that sets the compute capabilities of the visible GPUs."""
    return lambda *capabilities: monkeypatch.setattr(
        devices, "list_gpu_capabilities", lambda: list(capabilities)
    )


def get_teacher_command(recipe):
    return " ".join(dry_run(recipe, "teacher").steps[-1].command)


def test_training_uses_core_count_that_divides_parameter_count(corpora, tmp_path):
    recipe = create_recipe(corpora, tmp_path / "run", max_updates=2, threads=7)
    log = run_cli("train", write_recipe(recipe, tmp_path)).stderr
    with np.load(tmp_path / "run/teacher/checkpoints/model.npz.optimizer.npz") as checkpoint:
        parameter_count = checkpoint["master_parameters"].size
    used_count = TrainingLog(tmp_path / "run/teacher").worker_count
    assert [count for count in range(used_count, 8) if parameter_count % count == 0] == [used_count]
    assert f"training on {used_count} of 7 cores. The rest stay idle" in log


def test_gpu_options_depend_on_compute_capability(corpora, tmp_path, mock_gpus):
    recipe = create_recipe(corpora, tmp_path, devices="auto", fp16=True)
    mock_gpus(AMPERE, AMPERE)
    command = get_teacher_command(recipe)
    assert all(flag in command for flag in ("--devices 0 1", "--workspace 512", "--fp16=true"))
    assert not any(flag in command for flag in ("no-nccl", "check-gradient-nan"))
    mock_gpus(HOPPER, HOPPER)
    assert "--no-nccl=true" in get_teacher_command(recipe)


@pytest.mark.parametrize(
    ("gpu_count", "free_gigabytes", "expected_count"), [(1, 80, 1), (1, 16, 5), (4, 16, 2)]
)
def test_accumulation_count_follows_free_gpu_memory(
    corpora, tmp_path, mock_gpus, monkeypatch, gpu_count, free_gigabytes, expected_count
):
    mock_gpus(*[AMPERE] * gpu_count)
    monkeypatch.setattr(devices, "get_free_gpu_bytes", lambda gpu: free_gigabytes << 30)
    command = get_teacher_command(
        load_recipe(flags=corpora | {"workdir": tmp_path, "preset": "base"})
    )
    assert f"--optimizer-delay {expected_count} " in command
    assert "--mini-batch-words 24000 " in command


def test_out_of_memory_doubles_accumulation_at_same_update_size(corpora, tmp_path, marian):
    mock_script = (
        'case "$*" in *--dump-config*) ;; *"--optimizer-delay "[12]" "*) '
        "echo \"Error: CUDA error 2 'out of memory'\"; exit 1;; esac"
    )
    write_faulty_marian(tmp_path, marian, mock_script)
    recipe = create_recipe(
        corpora, tmp_path / "run", {"max-length": 40}, max_updates=2, marian=tmp_path
    )
    assert "Resuming with 4 gradient" in run_cli("train", write_recipe(recipe, tmp_path)).stderr
    calls = [call for call in read_text_lines(tmp_path / "marian.calls") if "--after 2u" in call]
    assert "--optimizer-delay 4 " in calls[-1]
    assert all("--mini-batch-words 200 " in call for call in calls)
    assert (tmp_path / "run/teacher/model.npz").exists()


def test_kernels_are_compiled_once_per_cache(tmp_path, mock_gpus, monkeypatch):
    """The real Marian runs, but on the CPU in place of the mock GPU."""
    monkeypatch.setenv("CUDA_CACHE_PATH", str(tmp_path))
    monkeypatch.setattr(
        kernel_cache, "build_training_device_options", lambda *_: {"cpu-threads": 1}
    )
    mock_gpus(AMPERE, HOPPER, HOPPER)
    messages = []
    for _ in range(2):
        kernel_cache.compile_kernels(devices.Devices((0, 1, 2)), None, messages.append)
    [message] = messages
    assert "Compiling Marian's CUDA kernels for GPU 1" in message


@pytest.mark.parametrize("capability", [BLACKWELL, MAXWELL], ids=["too-new", "too-old"])
def test_unsupported_gpu_is_rejected_before_first_step(
    corpora, random_model, tmp_path, mock_gpus, capability
):
    mock_gpus(AMPERE, capability)
    expected_error = rf"GPU 1 has compute capability {capability[0]}\.{capability[1]}.*--marian DIR"
    with pytest.raises(InputError, match=expected_error):
        run_recipe(create_recipe(corpora, tmp_path, devices="auto"), last_step="teacher")
    with pytest.raises(InputError, match=expected_error):
        distill(random_model, Path(corpora["train"][0]), tmp_path / "out")
    assert not list(tmp_path.glob("[!.]*"))


@pytest.mark.skipif(not CUDA_HEADER.exists(), reason=f"requires {CUDA_HEADER}")
def test_gpu_capabilities_are_queried_with_constants_of_cuda_header(tmp_path, monkeypatch):
    source = write_text_lines(
        tmp_path / "driver.c",
        f'#include "{CUDA_HEADER}"',
        "CUresult cuInit(unsigned flags) { return CUDA_SUCCESS; }",
        "CUresult cuDeviceGetCount(int* count) { *count = 2; return CUDA_SUCCESS; }",
        "CUresult cuDeviceGet(CUdevice* gpu, int i) { *gpu = 100 + i; return CUDA_SUCCESS; }",
        "CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute key, CUdevice gpu) {",
        "  if (key == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) *value = gpu - 92;",
        "  if (key == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) *value = gpu == 100 ? 6 : 0;",
        "  return CUDA_SUCCESS;",
        "}",
    )
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", tmp_path / "driver.so"], check=True)
    driver = devices.ctypes.CDLL(tmp_path / "driver.so")
    monkeypatch.setattr(devices.ctypes, "CDLL", lambda name: driver)
    assert devices.list_gpu_capabilities() == [AMPERE, HOPPER]


def test_doctor_reports_unsupported_gpus(mock_gpus):
    mock_gpus(BLACKWELL, BLACKWELL, BLACKWELL)
    failures = [result for result in doctor.run_diagnostics() if result.is_failure]
    names = "GPU 0", "GPU 1", "GPU 2", "all 3 GPUs together"
    assert [result.subject for result in failures] == [f"Marian on {name}" for name in names]
    assert all("compute capability 10.0" in result.message for result in failures)


def test_doctor_detects_gpus_that_fail_only_together(tmp_path, marian, mock_gpus):
    """The real Marian runs on the CPU in place of a mock GPU, and fails for more than one."""
    mock_script = (
        'case "$*" in *"--devices 0 1"*) echo "Error: no peer access"; exit 1;; esac\n'
        "set -f -- $(echo \"$@\" | sed 's/--devices [01]/--cpu-threads 1/; s/--fp16=true//')"
    )
    write_faulty_marian(tmp_path, marian, mock_script)
    mock_gpus(AMPERE, AMPERE)
    *_, first, second, together = doctor.run_diagnostics(tmp_path)
    assert first == doctor.CheckResult("Marian on GPU 0", "trains and decodes")
    assert second == doctor.CheckResult("Marian on GPU 1", "trains and decodes")
    assert together.subject == "Marian on all 2 GPUs together"
    assert together.is_failure
    assert "no peer access" in together.message
    calls = "\n".join(read_text_lines(tmp_path / "marian.calls"))
    assert set(re.findall(r"^(\w+) .*--devices (\d(?: \d)*)", calls, re.MULTILINE)) == {
        *product(("train", "decode"), ("0", "1")),
        ("train", "0 1"),
    }


def test_unusable_device_options_are_rejected(corpora, random_model, tmp_path, mock_gpus):
    mock_gpus(AMPERE)
    files = random_model, Path(corpora["train"][0]), tmp_path / "out"
    with pytest.raises(InputError, match="would leave the GPUs idle"):
        distill(*files, DistillSettings(engine="native"), devices="0")
    with pytest.raises(InputError, match="--devices 0 is not supported on Slurm"):
        dry_run(create_recipe(corpora, tmp_path, devices="0", slurm=True), "teacher")


def test_corpus_larger_than_memory_is_shuffled_on_disk(corpora, tmp_path, monkeypatch):
    monkeypatch.setattr(marian_options, "get_memory_limit_bytes", lambda: 100_000)
    for updates in (50, 60):
        run_recipe(create_recipe(corpora, tmp_path, max_updates=updates), last_step="teacher")
    log = (tmp_path / "teacher/train.log").read_text()
    assert "[sqlite]" in log
    assert "[data] Done reading" not in log
    assert log.count("Up. 10 : Sen") == 1
    assert log.count("Up. 60 : Sen") == 1


def test_memory_limit_is_that_of_the_slurm_job(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "300")
    assert devices.get_memory_limit_bytes() == 300 * 2**20


def test_sigint_during_validation_matches_uninterrupted_training(
    corpora, uninterrupted_model, tmp_path
):
    recipe = create_recipe(corpora, tmp_path / "run", max_updates=180)
    log = tmp_path / "run/unfinished/teacher/train.log"

    def has_saved_checkpoint(update):
        try:
            return "Saving training checkpoint" in log.read_text().partition(f"Up. {update} ")[2]
        except FileNotFoundError:
            return False

    for update in (120, 180):  # Marian validates immediately after saving.
        with start_cli("train", write_recipe(recipe, tmp_path)) as process:
            wait_until(lambda u=update, p=process: has_saved_checkpoint(u) or p.poll() is not None)
            process.send_signal(signal.SIGINT)
    run_recipe(recipe, last_step="teacher")
    assert_same_training(tmp_path / "run/teacher", uninterrupted_model)


@pytest.mark.parametrize(
    ("last_update", "logged_bleu"), [(120, "99"), (180, None)], ids=["sigterm", "sigkill"]
)
def test_interrupted_validation_is_repeated(
    corpora, uninterrupted_model, tmp_path, last_update, logged_bleu
):
    recipe = create_recipe(corpora, tmp_path, max_updates=last_update)
    run_recipe(recipe, last_step="teacher")

    # After SIGKILL the last validation has no score, and after SIGTERM it has a wrong one.
    (tmp_path / "unfinished").mkdir()
    staging = (tmp_path / "teacher").rename(tmp_path / "unfinished/teacher")
    for best_checkpoint in staging.glob(f"checkpoints/best_*_{last_update}.npz"):
        best_checkpoint.unlink()
    shutil.copyfile(
        staging / "checkpoints/model.npz", staging / "checkpoints/model.npz.best-bleu.npz"
    )
    lines = [
        line
        for line in read_text_lines(staging / "train.log")
        if f"{last_update} : bleu" not in line
    ]
    wrong_lines = (
        [f"[valid] Ep. 3 : Up. {last_update} : bleu : {logged_bleu} : new best"]
        if logged_bleu
        else []
    )
    write_text_lines(staging / "train.log", *lines, *wrong_lines)

    run_recipe(recipe.model_copy(update={"max_updates": 180}), last_step="teacher")
    assert_same_training(tmp_path / "teacher", uninterrupted_model)


def test_changed_update_limit_continues_or_restores_training(
    corpora, uninterrupted_model, tmp_path
):
    recipe = create_recipe(corpora, tmp_path / "run", max_updates=120)
    teacher = tmp_path / "run/teacher"
    run_recipe(recipe, last_step="teacher")
    previous_weights = (teacher / "model.npz").read_bytes()
    log = run_cli("train", "--workdir", recipe.workdir, "--max-updates", 180).stderr
    assert "continuing from its last checkpoint (after was 120u, is 180u)" in log
    assert (teacher / "train.log").read_text().count("Up. 10 : Sen") == 1
    assert_same_training(teacher, uninterrupted_model)
    run_recipe(recipe, last_step="teacher")
    assert (teacher / "model.npz").read_bytes() == previous_weights


@pytest.mark.parametrize(
    ("options", "overrides", "message"),
    [
        ({"pretrained-model": "a.npz"}, {}, "--pretrained-model .* use --from MODEL"),
        ({"vocabs": "a.spm"}, {}, "use --vocabulary-size or --from"),
        ({"task": "transformer-big"}, {}, "use --preset"),
        ({"guided-alignment": "a"}, {}, "would not match the corpus"),
        ({"no-optimizer-reload": True}, {}, "prevent a training from resuming"),
        ({"valid-freq": 0}, {}, "selected by validation"),
        ({"after": "9u"}, {"max_updates": 5}, "--max-updates sets Marian's --after"),
    ],
    ids=[
        "pretrained-model",
        "vocabs",
        "task",
        "guided-alignment",
        "no-optimizer-reload",
        "valid-freq",
        "after",
    ],
)
def test_conflicting_marian_option_is_rejected(corpora, tmp_path, options, overrides, message):
    with pytest.raises(InputError, match=message):
        dry_run(create_recipe(corpora, tmp_path, options, **overrides), "teacher")


def test_comet_checkpoint_without_hparams_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(comet.extras, "COMET", comet.extras.MARIAN)  # This extra is installed.
    (tmp_path / "checkpoints").mkdir()
    checkpoint = write_text_lines(tmp_path / "checkpoints/model.ckpt")
    with pytest.raises(InputError, match=f"COMET needs {tmp_path}/hparams.yaml"):
        comet.find_checkpoint(str(checkpoint))
    write_text_lines(tmp_path / "hparams.yaml")
    assert comet.find_checkpoint(str(checkpoint)) == checkpoint


def test_from_model_of_another_family_is_rejected(corpora, tmp_path):
    recipe = create_recipe(
        corpora, tmp_path / "run", from_model=write_published_model(tmp_path / "t5", "t5")
    )
    with pytest.raises(InputError, match="is a t5 model, and Marian can train and run only"):
        run_recipe(recipe, last_step="teacher")


def test_from_model_is_fine_tuned_on_references_with_source_prefix(
    corpora, uninterrupted_model, tmp_path
):
    origin = write_hugging_face_directory(uninterrupted_model, tmp_path / "published")
    monolingual = write_text_lines(
        tmp_path / "monolingual.en", "Anna saw a teacher in the garden yesterday."
    )
    overrides = {"from_model": origin, "languages": "en,de", "source_prefix": ">>deu<<"}
    corpora = corpora | {"train": [corpora["train"], monolingual]}
    recipe = create_recipe(corpora, tmp_path / "run", max_updates=60, **overrides)
    run_recipe(recipe, last_step="teacher")

    workdir = recipe.workdir
    references = [
        line.replace(" ", "").replace("▁", " ").strip()
        for line in read_text_lines(workdir / "teacher-data/train.tgt")
    ]
    assert set(read_text_lines(workdir / "clean/train.tgt")) - set(references) == set(
        read_text_lines(monolingual)
    )
    assert read_text_lines(workdir / "teacher-data/train.src")[0].startswith(">>deu<< ")
    assert (
        TrainingLog(workdir / "teacher").loss_by_update[10]
        < TrainingLog(uninterrupted_model).loss_by_update[60]
    )
    assert read_stored_direction(workdir / "teacher") == (("en", "de"), ">>deu<<")
    with pytest.raises(InputError, match="--dim-emb cannot be changed with --from"):
        dry_run(create_recipe(corpora, tmp_path / "other", {"dim-emb": 32}, **overrides), "teacher")

    shutil.rmtree(origin)
    states = {step.name: step.state for step in get_status(workdir)}
    assert states["original"] == states["teacher"] == "done"
    command = dry_run(recipe, "student").steps[-1].command
    assert "--pretrained-model ../../teacher/model.npz" in " ".join(command)
