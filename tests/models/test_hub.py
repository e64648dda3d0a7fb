import json
import os
import shutil
import subprocess
import sys
from fnmatch import fnmatch

import huggingface_hub
import pytest

from support.mock_hub import start_mock_hub
from support.published import write_published_model
from unflicker import InputError, load
from unflicker.models.hub import find_model

MODEL_NAME = "someone/translator"


@pytest.fixture
def mock_repository(tmp_path, monkeypatch):
    """Return the directory of a mock Hub repository, which downloads to a temporary cache."""
    repository, cached_repository = (
        tmp_path / "remote",
        tmp_path / "cache/models--someone--translator",
    )
    for directory in (
        repository,
        cached_repository / "refs",
        snapshot := cached_repository / "snapshots/abc",
    ):
        directory.mkdir(parents=True)

    def mock_download(name, allow_patterns, ignore_patterns):
        (cached_repository / "refs/main").write_text("abc")
        for file in repository.iterdir():
            if any(fnmatch(file.name, pattern) for pattern in allow_patterns):
                shutil.copy(file, snapshot)
        return str(snapshot)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", mock_download)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cached_repository.parent))
    monkeypatch.chdir(tmp_path)
    return repository


def test_download_fetches_one_weight_format_and_resumes(mock_repository):
    write_published_model(mock_repository, "t5")
    shard = "model-00001-of-00001.safetensors"
    (mock_repository / "model.safetensors").rename(mock_repository / shard)
    (mock_repository / "model.safetensors.index.json").write_text(
        json.dumps({"weight_map": {"all": shard}})
    )
    (mock_repository / "pytorch_model.bin").write_text("duplicate weights")
    (find_model(MODEL_NAME) / shard).unlink()
    assert {path.name for path in find_model(MODEL_NAME).glob("*model*")} == {
        shard,
        "model.safetensors.index.json",
        "spiece.model",
    }


def test_unsupported_model_type_is_rejected_before_weights_download(mock_repository, tmp_path):
    (write_published_model(mock_repository, "t5") / "config.json").write_text(
        '{"model_type": "llama"}'
    )
    with pytest.raises(InputError, match="model_type 'llama'"):
        find_model(MODEL_NAME)
    assert not list(tmp_path.glob("cache/**/*.safetensors"))


def test_mistyped_path_downloads_nothing(mock_repository, tmp_path):
    write_published_model(mock_repository, "t5")
    (tmp_path / "someone").mkdir()
    for name in (MODEL_NAME, "translator", "./other/translator"):
        with pytest.raises(InputError, match=r"has no translator|does not exist"):
            find_model(name)
    assert not list(tmp_path.glob("cache/**/*.json"))


def test_download_accepts_a_timeout_of_years(tmp_path):
    (repository := tmp_path / "remote").mkdir()
    write_published_model(repository, "t5")
    script = f"from unflicker.models.hub import find_model; find_model('{MODEL_NAME}')"
    with start_mock_hub({MODEL_NAME: repository}, tmp_path / "home") as environment:
        environment["HF_HUB_ETAG_TIMEOUT"] = "1500000000"
        subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert list(tmp_path.glob("home/**/snapshots/*/model.safetensors"))


@pytest.mark.slow
def test_cached_model_loads_without_importing_network_modules(mock_repository, tmp_path):
    write_published_model(mock_repository, "t5")
    find_model(MODEL_NAME)
    script = (
        f"import sys, unflicker; model = unflicker.load('{MODEL_NAME}', 'en,de'); "
        "model.translate('Anna'); "
        "print(model.name, {'http.client', 'ssl', 'langcodes', 'language_data'} & set(sys.modules))"
    )
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "1"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output == f"{MODEL_NAME} set()\n"


@pytest.mark.slow
def test_t5_loads_by_name_and_preserves_oov_characters():
    model = load("google-t5/t5-small", "en,de", threads=1)
    expected = {
        "The house is wonderful. It is old.": "Das Haus ist wunderbar. Es ist alt.",
        "THE HOUSE IS WONDERFUL.": "Das Haus ist wunderbar.",
        "She lives in \u0141\u0119czna.": "Sie lebt in \u0141\u0119czna.",
        "It costs \u20b950.": "Es kostet \u20b950.",
    }
    assert [translation.text for translation in model.translate(list(expected))] == list(
        expected.values()
    )
