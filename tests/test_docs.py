"""The manual's code, commands and links match the product."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import typer.main

from support.layouts import write_opus_zip
from support.paths import REPOSITORY_ROOT, write_text_lines
from support.program import run_cli
from support.published import write_published_model
from support.server import start_server
from support.synthetic_speech import needs_espeak, synthesize_speech, write_wav
from unflicker.cli.app import app
from unflicker.common.atomic_write import write_lines
from unflicker.pipelines.corpus.synthetic import generate_synthetic_pairs
from unflicker.pipelines.recipe.schema import Recipe, load_recipe

PAGE_PATHS = [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]

# These need a GPU, PyTorch, a large download or a base-size model, or run the tests themselves.
SKIPPED_COMMAND = re.compile(
    r"--gpus|ct2-transformers-converter|Helsinki-NLP|bench base|build\.sh|benchmarks/"
)
# Flags that are appended to a command containing the key, so that it succeeds in seconds.
EXTRA_FLAGS = {
    "unflicker run": "--max-updates 2 --until teacher",
    "unflicker bench": "--cases bulk --seconds 0 --rounds 1",
    "unflicker tune t5": "--max-lag 20",  # Its weights are random.
    "--audio": "--recogniser openai/whisper-tiny",
}
MOCK_ASR = f"recogniser() {{ echo {shlex.quote(json.dumps({'text': 'Anna saw a book.'}))}; }}"


def read_code_blocks(page_path, language):
    return re.findall(rf"```{language}\n(.*?)```", page_path.read_text(), re.DOTALL)


def read_commands(page_path, language):
    """Return the commands in `sh` blocks, or those after a prompt in `console` blocks."""
    text = "".join(read_code_blocks(page_path, language)).replace("\\\n", " ")
    return re.findall(r"(?m)^\$ (.*)" if language == "console" else r".+", text)


def list_runnable_commands(page_path):
    return [line for line in read_commands(page_path, "sh") if not SKIPPED_COMMAND.search(line)]


def generate_asr_log(sentences):
    """Yield lines in mt-wrapper's format, with one word every 500 ms."""
    time_ms = 0
    for sentence in sentences:
        start_ms, words = time_ms, sentence.split()
        for word_count in range(1, len(words) + 1):
            time_ms += 500
            yield f"{time_ms} {start_ms} {time_ms} {' '.join(words[:word_count])}"


@pytest.fixture
def working_directory(demo, pairs, tmp_path, monkeypatch):
    """Change into a directory with the files that the manual's examples assume."""
    monkeypatch.chdir(tmp_path)
    for name in ("ende", "unflicker-demo"):
        shutil.copytree(demo, name)
    for stem, corpus in {
        "train": generate_synthetic_pairs(300),
        "dev": pairs[:40],
        "test": pairs[40:80],
        "tst2015": pairs[80:90],
    }.items():
        for side, language in enumerate(("en", "de")):
            for extension in ("", ".gz"):
                write_lines(Path(f"{stem}.{language}{extension}"), (pair[side] for pair in corpus))
    shutil.copyfile("train.en", "talks.en")
    write_lines(Path("talk.log"), generate_asr_log(source for source, _ in pairs[:30]))
    write_opus_zip(demo / "teacher", tmp_path / "opus-2020-02-26.zip")
    write_published_model(tmp_path / "t5", "t5")  # Replaces the skipped converter's output.
    return tmp_path


@pytest.mark.parametrize(
    "page_path",
    [
        pytest.param(path, id=path.name, marks=needs_espeak if "--audio" in str(commands) else ())
        for path in PAGE_PATHS
        if (commands := list_runnable_commands(path))
    ],
)
def test_shell_examples_run(page_path, working_directory):
    search_path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": search_path, "BROWSER": "true"}
    if "teacher.jsonl" in page_path.read_text():
        run_cli("simulate", "ende/teacher", "-i", "test.en", "-o", "teacher.jsonl")
    for example in list_runnable_commands(page_path):
        if "--audio" in example:  # The decoder detects the container from the content.
            write_wav(Path("talk.ogg"), synthesize_speech("The house is wonderful."))
        flags = " ".join(value for key, value in EXTRA_FLAGS.items() if key in example)
        command = f"{example.partition(' #')[0]} {flags}".replace("--audio mic", "--audio talk.ogg")
        name, arguments = re.search(r"unflicker (\w+)(.*)", command).groups()
        if name == "serve":
            with start_server(*shlex.split(arguments), env=environment) as server:
                assert server.request("/health")[0] == 200
            continue
        result = subprocess.run(
            ["sh", "-c", f"{MOCK_ASR}; {command}"], env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, f"{command}\n{result.stderr}"


def test_python_examples_run(working_directory, capsys):
    *examples, training_example = read_code_blocks(REPOSITORY_ROOT / "docs/python.md", "python")
    assert "unflicker.run(" in training_example  # The API tests run a smaller recipe.
    exec("\n".join(examples).replace("google-t5/t5-small", "ende/student"), {})
    assert "Buch" in capsys.readouterr().out
    assert (working_directory / "policy.json").exists()


def test_recipe_example_shows_every_key_with_its_default(tmp_path):
    [text] = read_code_blocks(REPOSITORY_ROOT / "docs/training.md", "yaml")
    assert set(re.findall(r"^(\w+):", text, re.MULTILINE)) == set(Recipe.model_fields)
    recipe = load_recipe(write_text_lines(tmp_path / "recipe.yml", text))
    non_default_keys = {"train", "valid", "test", "workdir", "title", "languages"}
    assert set(recipe.model_dump(exclude_defaults=True)) == non_default_keys


@pytest.mark.parametrize("language", ["sh", "console"])
@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda path: path.name)
def test_examples_use_existing_commands_and_options(page_path, language):
    script = "\n".join(read_commands(page_path, language))
    for variable, value in re.findall(r'\b([A-Z]+)="(.*?)"', script):
        script = script.replace(f"${variable}", value)
    commands = typer.main.get_command(app).commands
    for name, arguments in re.findall(r"unflicker (\w+)(.*)", script):
        valid_flags = {flag for p in commands[name].params for flag in (*p.opts, *p.secondary_opts)}
        flags = {word for word in shlex.split(arguments, comments=True) if word.startswith("-")}
        assert flags <= valid_flags, name
    for file_name in re.findall(r"python (benchmarks/\S+)", script):
        assert (REPOSITORY_ROOT / file_name).is_file()
    for module_name in re.findall(r"--agent-class (\S+)\.\w+", script):
        assert find_spec(module_name), module_name


def list_anchors(page_path):
    """Return the anchors that GitHub generates for the headings in `page_path`."""
    prose = re.sub(r"(?s)```.*?```", "", page_path.read_text())
    headings = re.findall(r"(?m)^#+ (.*)", prose)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "page_path", [*PAGE_PATHS, REPOSITORY_ROOT / "CHANGELOG.md"], ids=lambda path: path.name
)
def test_relative_links_and_anchors_exist(page_path):
    for link in re.findall(r"\]\(([^):]+)\)", page_path.read_text()):
        file_name, _, anchor = link.partition("#")
        target_path = page_path.parent / (file_name or page_path.name)
        assert target_path.exists(), link
        if anchor:
            assert anchor in list_anchors(target_path), link
