from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[2]
SHARED_DIRECTORY = REPOSITORY_ROOT.parent / "shared"

requires_shared_data = pytest.mark.skipif(
    not (SHARED_DIRECTORY / "models").is_dir(),
    reason="requires the datasets and trained models in ../shared",
)


def write_text_lines(path, *lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def read_text_lines(path):
    return path.read_text(encoding="utf-8").split("\n")[:-1]
