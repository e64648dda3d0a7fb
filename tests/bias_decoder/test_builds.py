"""Builds the decoder in other ways than the installed one, and tests those builds."""

import os
import platform
import shutil
import subprocess
import sys

import pybind11
import pytest

from support.paths import REPOSITORY_ROOT
from unflicker.bias_decoder.loading import list_instruction_sets

pytestmark = pytest.mark.slow


def run_checked(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result.stdout


def build_decoder(name, *definitions):
    directory = REPOSITORY_ROOT / "build" / name
    definitions = (*definitions, "UNFLICKER_NATIVE_TESTS=ON", f"Python_EXECUTABLE={sys.executable}")
    run_checked(
        "cmake",
        "-GNinja",
        "-S",
        REPOSITORY_ROOT / "bias_decoder",
        "-B",
        directory,
        *(f"-D{d}" for d in definitions),
    )
    run_checked("cmake", "--build", directory, "--parallel", os.cpu_count())
    return directory


def build_native_tests(name, *definitions):
    return build_decoder(name, "UNFLICKER_MODULE=OFF", *definitions) / "native_tests"


def parse_passed_names(output):
    return [line.removesuffix(" passed") for line in output.splitlines()]


def require_programs(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"needs {program}")


@pytest.fixture(scope="module")
def release_tests():
    return build_native_tests("kernels", "CMAKE_BUILD_TYPE=Release")


def test_kernels_match_the_reference_on_every_instruction_set(release_tests):
    assert parse_passed_names(run_checked(release_tests)) == list_instruction_sets()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 build")
@pytest.mark.parametrize(
    ("cpu", "instruction_sets"), [("Nehalem", ["portable"]), ("Haswell", ["avx2", "portable"])]
)
def test_an_older_cpu_executes_no_unsupported_instruction(release_tests, cpu, instruction_sets):
    require_programs("qemu-x86_64")
    assert (
        parse_passed_names(run_checked("qemu-x86_64", "-cpu", cpu, release_tests))
        == instruction_sets
    )


def test_arm_kernels_match_the_reference():
    require_programs("aarch64-linux-gnu-g++", "qemu-aarch64")
    program = build_native_tests(
        "aarch64",
        "CMAKE_BUILD_TYPE=Release",
        "CMAKE_SYSTEM_NAME=Linux",
        "CMAKE_SYSTEM_PROCESSOR=aarch64",
        "CMAKE_CXX_COMPILER=aarch64-linux-gnu-g++",
        "CMAKE_EXE_LINKER_FLAGS=-static",
    )
    assert parse_passed_names(run_checked("qemu-aarch64", "-cpu", "neoverse-n1", program)) == [
        "neon-dot",
        "portable",
    ]
    assert parse_passed_names(run_checked("qemu-aarch64", "-cpu", "cortex-a53", program)) == [
        "portable"
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="preloads GCC's sanitizer library")
def test_the_decoders_tests_pass_under_the_sanitizers():
    # Instrumented kernels compile slowly, so those that this CPU cannot run are omitted.
    omitted = sorted({"avx-vnni", "avx512-vnni"} - set(list_instruction_sets()))
    directory = build_decoder(
        "sanitized",
        "UNFLICKER_SANITIZE=ON",
        f"pybind11_DIR={pybind11.get_cmake_dir()}",
        *(f"COMPILES_{name.replace('-', '_')}=0" for name in omitted),
    )
    assert parse_passed_names(run_checked(directory / "native_tests")) == list_instruction_sets()

    libraries = (
        run_checked("c++", f"-print-file-name={name}").strip()
        for name in ("libasan.so", "libstdc++.so")
    )
    environment = os.environ | {
        "UNFLICKER_TEST_DECODER": str(next(directory.glob("_native*.so"))),
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0",  # Python itself never frees everything.
    }
    tests = [
        REPOSITORY_ROOT / "tests/bias_decoder" / name
        for name in ("test_search.py", "test_model_files.py")
    ]
    run_checked(
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-s",
        "-p",
        "no:cacheprovider",
        *tests,
        env=environment,
    )
