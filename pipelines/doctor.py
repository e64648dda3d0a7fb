"""Reports what is installed, and tests Marian on every device."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from itertools import chain
from pathlib import Path
from shutil import which
from typing import NamedTuple

from unflicker.api.loading import load
from unflicker.bias_decoder.loading import get_default_instruction_set, list_instruction_sets
from unflicker.common import extras
from unflicker.common.devices import Devices, count_cpu_cores, count_visible_gpus
from unflicker.common.errors import UnflickerError
from unflicker.decoding.options import Engine, Precision
from unflicker.formats.corpus.parallel import get_corpus_paths
from unflicker.marian.binary import MarianOptions, build_training_device_options, find_marian
from unflicker.marian.commands import check_build, run_marian
from unflicker.marian.presets import PRESETS, PresetName
from unflicker.marian.training import build_managed_options, select_usable_devices, train_model
from unflicker.models.layout import ModelLayout
from unflicker.pipelines.corpus.synthetic import generate_synthetic_pairs
from unflicker.wrappers.sentencepiece import train_vocabulary


class CheckResult(NamedTuple):
    subject: str
    message: str
    is_failure: bool = False  # An installed component does not work. A missing one is no failure.


def _check_training_and_decoding(marian_build: Path | None, devices: Devices) -> str:
    marian = find_marian(marian_build, devices)
    check_build(marian, devices)
    pairs = generate_synthetic_pairs(40)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        corpus = get_corpus_paths(directory, "text")
        corpus.write_pairs(pairs)
        train_vocabulary(list(chain.from_iterable(pairs)), directory, 200, threads=1)
        options: MarianOptions = {
            **PRESETS[PresetName.TINY].options,
            "after": "3u",
            "workspace": 128,
            "fp16": bool(devices.gpus),
            **build_managed_options(directory, ModelLayout(), corpus, corpus),
        }

        def build_options(training_devices: Devices) -> MarianOptions:
            return options | build_training_device_options(training_devices, marian_build)

        single_device_options = build_options(devices.take_first(1))
        used_devices = select_usable_devices(marian, directory, single_device_options, devices)
        train_model(marian, directory, build_options(used_devices), lambda _: None)
        load(
            directory,
            engine=Engine.MARIAN,
            precision=Precision.INT8 if devices.gpus else Precision.FP32,
            devices=used_devices.take_first(1),
            marian=marian_build,
        ).translate(pairs[0][0])
    if used_devices == devices:
        return "trains and decodes"
    return (
        f"trains and decodes, on {used_devices.worker_count} of them: "
        "the parameter count must be divisible by the number of devices"
    )


def _list_device_sets() -> dict[str, Devices]:
    """Return each GPU and all GPUs together, which can fail although each works alone."""
    gpus = tuple(range(count_visible_gpus()))
    device_sets = {f"GPU {gpu}": Devices((gpu,)) for gpu in gpus}
    if len(gpus) > 1:
        device_sets[f"all {len(gpus)} GPUs together"] = Devices(gpus)
    return device_sets or {"the CPU": Devices()}


def _run_check(subject: str, check: Callable[[], str]) -> CheckResult:
    try:
        return CheckResult(subject, check())
    except UnflickerError as error:
        return CheckResult(subject, str(error), is_failure=True)


def _check_marian(marian_build: Path | None) -> Iterator[CheckResult]:
    try:
        marian = find_marian(marian_build)
    except UnflickerError as error:
        yield CheckResult("Marian", str(error), is_failure=marian_build is not None)
        return
    yield _run_check("Marian", lambda: run_marian(marian, "train", "--version").strip())
    for name, devices in _list_device_sets().items():
        yield _run_check(
            f"Marian on {name}", partial(_check_training_and_decoding, marian_build, devices)
        )


def run_diagnostics(marian_build: Path | None = None) -> Iterator[CheckResult]:
    yield CheckResult("unflicker", version("unflicker"))
    yield CheckResult(
        "decoder",
        f"instruction set {get_default_instruction_set()}, of {', '.join(list_instruction_sets())}",
    )
    yield CheckResult("devices", f"{count_cpu_cores()} cores, {count_visible_gpus()} GPUs")
    for extra in (extras.CTRANSLATE2, extras.COMET, extras.MTDATA):
        try:
            yield CheckResult(extra.package, version(extra.package))
        except PackageNotFoundError:
            yield CheckResult(extra.package, f"not installed; {extra.install_command}")
    yield CheckResult("Slurm", which("sbatch") or "no sbatch on the PATH")
    yield from _check_marian(marian_build)
