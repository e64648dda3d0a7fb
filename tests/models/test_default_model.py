import json
import subprocess
import sys

import pytest

from support.layouts import write_hugging_face_directory
from support.mock_hub import GATED_NAME, start_mock_hub
from support.paths import read_text_lines, write_text_lines
from support.program import run_cli

pytestmark = pytest.mark.slow


@pytest.fixture
def hub_environment(random_model, tmp_path, monkeypatch):
    """Return the environment for a mock Hub that has OPUS-MT from Spanish to English and German."""
    repositories = {}
    for target in ("en", "de"):
        directory = write_hugging_face_directory(random_model, tmp_path / target)
        languages = {"source_lang": "spa", "target_lang": target}
        (directory / "tokenizer_config.json").write_text(json.dumps(languages))
        repositories[f"Helsinki-NLP/opus-mt-es-{target}"] = directory
    monkeypatch.chdir(tmp_path)
    with start_mock_hub(repositories, tmp_path / "home") as environment:
        yield environment


def run_python(script, environment):
    return subprocess.run(
        [sys.executable, "-c", script], env=environment, text=True, capture_output=True, check=True
    )


def test_each_target_gets_opus_mt_and_then_loads_offline(hub_environment):
    result = run_python(
        "from unflicker.api.loading import load_targets\n"
        "for languages in ('es', 'Spanish,en,deu_Latn'):\n"
        "    print([(model.name, *model.languages) for model in load_targets(None, languages)])",
        hub_environment,
    )
    expected = [
        ("Helsinki-NLP/opus-mt-es-en", "Spanish", "en"),
        ("Helsinki-NLP/opus-mt-es-de", "Spanish", "deu_Latn"),
    ]
    assert result.stdout == f"[]\n{expected}\n"
    assert "Using Helsinki-NLP/opus-mt-es-de for Spanish,deu_Latn." in result.stderr
    offline_result = run_python(
        "import unflicker; print(len(unflicker.load(languages='es,en').translate('Ana').segments))",
        hub_environment | {"HF_HUB_OFFLINE": "1"},
    )
    assert offline_result.stdout == "1\n"


def test_commands_print_name_of_default_model(hub_environment, tmp_path):
    flags = ["--languages", "es,en", "-i", write_text_lines(tmp_path / "text.es", "Ana lee.")]
    for command in (["simulate"], ["distill"], ["sweep", "--vary", "beta=0,0.5"]):
        result = run_cli(*command, *flags, "-o", command[0], "--threads", 1, env=hub_environment)
        assert result.stderr.count("Using Helsinki-NLP/opus-mt-es-en for es,en.") == 1
    assert len(read_text_lines(tmp_path / "distill")) == 1
    assert "Helsinki-NLP/opus-mt-es-en" in read_text_lines(tmp_path / "simulate")[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--languages es,ast", "no default model for es,ast: Helsinki-NLP/opus-mt-es-ast does"),
        ("--languages es,Engrish", "'Engrish' in --languages is not a known language"),
        ("", "no model is specified"),
        ("someone/mistyped", "neither a directory nor a public Hugging Face model"),
        (GATED_NAME, "is a gated model"),
    ],
)
def test_unavailable_model_error_names_cause(hub_environment, arguments, message):
    flags = ["--max-lag", 3, "-o", "policy.json"]
    result = run_cli("tune", *arguments.split(), *flags, expected_status=2, env=hub_environment)
    assert message in " ".join(result.stderr.split())
