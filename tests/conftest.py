import importlib.util
import os
import shutil
import sys
from itertools import chain
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

# The sanitizer test reruns other tests with an instrumented build of the decoder.
if _decoder_path := os.environ.get("UNFLICKER_TEST_DECODER"):
    import unflicker.bias_decoder

    _spec = importlib.util.spec_from_file_location("unflicker.bias_decoder._native", _decoder_path)
    _module = importlib.util.module_from_spec(_spec)
    sys.modules[_spec.name] = unflicker.bias_decoder._native = _module
    _spec.loader.exec_module(_module)

from support.program import run_cli
from support.random_model import write_random_model
from unflicker.bias_decoder.translator import NativeTranslator
from unflicker.decoding.options import Precision
from unflicker.formats.corpus.parallel import get_corpus_paths
from unflicker.marian.binary import find_marian
from unflicker.pipelines.corpus.synthetic import generate_synthetic_pairs
from unflicker.wrappers.sentencepiece import train_vocabulary

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_make_parametrize_id(val, argname):
    """Keep test ids equal across xdist workers: gzip bytes contain a timestamp."""
    return argname if isinstance(val, bytes) else None


def pytest_collection_modifyitems(items):
    # One worker builds the decoder while another trains the demo, which most files wait for.
    items.sort(key=lambda item: item.path.name != "test_builds.py")
    for item in items:
        if {"demo", "small_run", "browser"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def marian():
    marian_directory = os.environ.get("UNFLICKER_MARIAN")
    return find_marian(marian_directory and Path(marian_directory))


@pytest.fixture(scope="session")
def vocabulary(tmp_path_factory):
    directory = tmp_path_factory.mktemp("vocabulary")
    train_vocabulary(
        list(chain.from_iterable(generate_synthetic_pairs(300))), directory, 300, threads=1
    )
    return directory / "vocab.spm"


@pytest.fixture(scope="session")
def random_model(tmp_path_factory, vocabulary):
    """A model directory with random weights."""
    directory = tmp_path_factory.mktemp("untrained")
    write_random_model(directory, vocabulary)
    return directory


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The work directory of `unflicker demo`, with its standard output in printed.txt."""
    base_directory = tmp_path_factory.getbasetemp()
    # pytest-xdist workers share one training run.
    workdir = (
        base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory
    ) / "demo"
    with FileLock(workdir.with_suffix(".lock")):
        if not workdir.exists() and (cached_demo := os.environ.get("UNFLICKER_TEST_DEMO")):
            shutil.copytree(cached_demo, workdir)  # Reusing a demo skips the training.
            (workdir / "printed.txt").unlink(missing_ok=True)
        if not (stdout_path := workdir / "printed.txt").exists():
            stdout_path.write_text(run_cli("demo", "--workdir", workdir).stdout)
    return workdir


@pytest.fixture(scope="session")
def teacher(demo):
    return demo / "teacher"


@pytest.fixture(scope="session")
def pairs():
    """Synthetic pairs that the demo's models were not trained on."""
    return generate_synthetic_pairs(7200)[6800:]


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import expect, sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium on the PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert not errors


@pytest.fixture(scope="module")
def t5():
    """English to German. In fp32, the model makes the same errors on every CPU."""
    return NativeTranslator("google-t5/t5-small", Precision.FP32, 1, languages=("en", "de"))


MINIMAL_MODEL_FLAGS = (
    "--dim-emb 16 --transformer-dim-ffn 16 --transformer-heads 1 --enc-depth 1 --dec-depth 1"
)


@pytest.fixture
def small_run(tmp_path):
    """The CLI flags of a run that trains in seconds."""
    pairs = generate_synthetic_pairs(330)
    splits = {
        "train": [*pairs[:301], ("word " * 300, "Wort"), ("", "leer")],
        "valid": pairs[300:310],
    }
    flags = ["--preset", "tiny", "--workdir", tmp_path / "run", "--threads", 1, "--devices", "cpu"]
    for name, split_pairs in (splits | {"test": pairs[310:]}).items():
        get_corpus_paths(tmp_path, name).write_pairs(split_pairs)
        flags += [f"--{name}", *get_corpus_paths(tmp_path, name)]
    return [*flags, *MINIMAL_MODEL_FLAGS.split(), "--mini-batch-words", 200]
