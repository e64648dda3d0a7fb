"""Input over a size limit is rejected, under a memory limit far below the input's size."""

import gzip
import random
import resource
import shutil
import zipfile

import pytest

from support.paths import write_text_lines
from support.program import run_cli

pytestmark = pytest.mark.slow

MEGABYTE = 1 << 20
MAX_MEMORY_MEGABYTES = 2000


def run_rejected_command(*arguments, **options):
    """Run the CLI under the memory limit, expect exit code 2, and return its stderr."""

    def limit_memory():
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_MEGABYTES * MEGABYTE,) * 2)

    return run_cli(*arguments, expected_status=2, preexec_fn=limit_memory, **options).stderr


def write_gzip_bomb(path, prefix, repeated_text):
    """Write a small gzip file that expands to twice the memory limit."""
    block = gzip.compress(repeated_text.encode() * (MEGABYTE // len(repeated_text)))
    path.write_bytes(gzip.compress(prefix.encode()) + block * 2 * MAX_MEMORY_MEGABYTES)
    return path


@pytest.mark.parametrize(
    ("command", "name", "prefix", "repeated_text", "message"),
    [
        ("translate MODEL -i", "a.txt", "", "x", "line 1: over the limit of 1 MB"),
        ("translate MODEL -i", "a.txt", "", "x " * 10_001 + "\n", "10,001 words"),
        ("translate MODEL -i", "a.srt", "", "x\n", "limit of 16 MB"),
        ("translate MODEL -i", "a.sgm", "<doc>", "<seg>x</seg>\n", "limit of 16 MB"),
        ("translate MODEL -i", "a.tmx", "<tmx>", "<a>text</a>", "in one <tu>: over the limit"),
        ("translate MODEL -i", "a.csv", 'en,de\n"', "x" * 99 + '\n","', "row from line 2"),
        ("stream MODEL -i", "a.jsonl", '{"text": "', "x", "line 1: over the limit of 1 MB"),
        ("stream MODEL --policy", "a.json", "{", " " * 99 + "\n", "limit of 16 MB"),
        ("evaluate", "a.jsonl", '{"source": "', "x", "line 1: over the limit of 1 MB"),
        ("evaluate", "a.jsonl", '{"id": ' + "[" * 5000, "\n", "recursion limit"),
        ("run", "a.yml", "", "# x\n", "limit of 256 KB"),
    ],
    ids=[
        "text-line-bytes",
        "text-line-words",
        "srt",
        "sgml",
        "tmx-unit",
        "csv-row",
        "asr-line",
        "policy",
        "trace-line",
        "trace-nesting",
        "recipe",
    ],
)
def test_compressed_file_is_not_read_past_limit(
    random_model, tmp_path, command, name, prefix, repeated_text, message
):
    path = write_gzip_bomb(tmp_path / f"{name}.gz", prefix, repeated_text)
    assert message in run_rejected_command(
        *command.replace("MODEL", str(random_model)).split(), path
    )


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("translate . -i a.zip", "a.zip"),
        ("import a.zip -o new", "a.zip"),
        ("translate .", "model.npz"),
    ],
)
def test_zip_with_excessive_compression_ratio_is_rejected(random_model, tmp_path, command, name):
    shutil.copytree(random_model, tmp_path, dirs_exist_ok=True)
    with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.txt", "a\tb\n" * MEGABYTE)
    initial_paths = set(tmp_path.iterdir())
    assert "over 200 times its size" in run_rejected_command(*command.split(), cwd=tmp_path)
    assert set(tmp_path.iterdir()) == initial_paths


def test_large_archive_has_stricter_compression_ratio_limit(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model.npz", random.Random(0).randbytes(MEGABYTE) + bytes(80 * MEGABYTE))
    assert "over 5 times its size" in run_rejected_command(
        "import", "a.zip", "-o", "new", cwd=tmp_path
    )


def test_yaml_alias_expansion_is_limited(random_model, tmp_path):
    shutil.copytree(random_model, tmp_path, dirs_exist_ok=True)
    doublings = (f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}" for n in range(60))
    write_text_lines(tmp_path / "decoder.yml", "a0: &a0 {x: 1}", *doublings)
    assert "limit of 10 aliases" in run_rejected_command("translate", tmp_path)
