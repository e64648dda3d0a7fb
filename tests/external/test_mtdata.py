"""Runs the real mtdata with a pre-populated cache, so that nothing is downloaded."""

import gzip
import os
import subprocess
import sys

from support.paths import read_text_lines, write_text_lines
from support.program import run_cli

DATASET_ID = "Statmt-news_commentary-16-deu-eng"
PRINT_CACHE_PATH_SCRIPT = f"""
from mtdata import cache_dir
from mtdata.cache import Cache
from mtdata.entry import DatasetId
from mtdata.index import INDEX
entry = INDEX[DatasetId.parse("{DATASET_ID}")]
print(Cache(cache_dir).get_local_path(entry.url, entry.filename, fix_missing=False))
"""


def test_mtdata_corpus_is_read_in_recipe_language_order(tmp_path):
    environment = os.environ | {"MTDATA": str(tmp_path / "cache")}
    stdout = subprocess.check_output(
        [sys.executable, "-c", PRINT_CACHE_PATH_SCRIPT], env=environment, text=True
    )
    cache_path = tmp_path / stdout.strip()
    cache_path.parent.mkdir(parents=True)
    cache_path.write_bytes(gzip.compress(b"Ein Hund.\tA dog.\nEine Katze.\tA cat.\n"))
    cache_path.with_name(f"{cache_path.name}._valid").touch()
    write_text_lines(tmp_path / "dev.tsv", "Other text.\tAnderer Text.")
    lines = (
        f"train: {{mtdata: {DATASET_ID}}}",
        "valid: dev.tsv",
        "languages: [en, de]",
        "workdir: run",
    )
    run_cli(
        "prepare", write_text_lines(tmp_path / "r.yml", *lines), "--until", "clean", env=environment
    )
    assert read_text_lines(tmp_path / "run/clean/train.src") == ["A dog.", "A cat."]
