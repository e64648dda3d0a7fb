"""Output on a pseudo-terminal and in a log, shell completion, and --help."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import typer.main

from support.paths import write_text_lines
from support.program import run_cli, start_cli
from unflicker.cli.app import app

COLOR_ESCAPE = re.compile(r"\x1b\[(\d+;)*(3[0-8]|9[0-7])(;\d+)*m")
COMMANDS = typer.main.get_command(app).commands


def run_on_terminal(*arguments, **environment_overrides):
    inherited = {k: v for k, v in os.environ.items() if "COLOR" not in k and "TTY" not in k}
    controller_fd, terminal_fd = pty.openpty()
    environment = inherited | {"TERM": "xterm"} | environment_overrides
    with start_cli(*arguments, stdout=terminal_fd, stderr=terminal_fd, env=environment) as process:
        os.close(terminal_fd)
        output = b""
        with suppress(OSError):  # Linux ends a terminal's output with EIO.
            while chunk := os.read(controller_fd, 4096):
                output += chunk
    os.close(controller_fd)
    assert process.returncode == 0, output
    return output.decode()


@pytest.mark.slow
def test_progress_is_colored_only_on_terminal_without_no_color(random_model, tmp_path):
    source = write_text_lines(tmp_path / "en", "Anna saw a book.")
    command = "distill", random_model, "-i", source, "-o", tmp_path / "de"
    assert COLOR_ESCAPE.search(run_on_terminal(*command))
    uncolored_output = run_on_terminal(*command, NO_COLOR="1")
    assert "distill: done" in uncolored_output
    assert not COLOR_ESCAPE.search(uncolored_output)
    assert re.fullmatch(r"distill: done in [\d:]+\n", run_cli(*command).stderr)


def test_stream_redraws_caption_in_place_on_terminal(teacher, tmp_path):
    texts = "Anna saw a book.", "My father sold the car.", "Anna bought a table."
    log = write_text_lines(
        tmp_path / "log", *(json.dumps({"text": text, "final": True}) for text in texts)
    )
    output = run_on_terminal("stream", teacher, "-i", log)
    captions = [
        json.loads(line)["display"]
        for line in run_cli("stream", teacher, "-i", log).stdout.splitlines()
    ]
    assert all(caption in output for caption in captions)
    assert "\x1b[2K" in output  # Erases a line.
    assert '"display"' not in output


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("sim", ["simulate"]),
        ("tune model --max-l", ["--max-lag", "--max-lag-seconds"]),
        ("run --preset t", ["tiny"]),
    ],
)
def test_bash_completes_commands_options_and_values(command_line, expected):
    script = f"""
        eval "$(unflicker --show-completion)"
        COMP_WORDS=(unflicker {command_line}) COMP_CWORD={len(command_line.split())}
        _unflicker_completion unflicker; echo "${{COMPREPLY[@]}}"
    """
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    completions = subprocess.check_output(["bash", "-c", script], env=os.environ | {"PATH": path})
    assert completions.decode().split() == expected


@pytest.mark.parametrize("name", COMMANDS)
def test_help_example_uses_valid_options(name):
    [example] = re.findall(rf"Example: .*unflicker {name}\b(.*)", COMMANDS[name].help)
    valid_flags = {flag for parameter in COMMANDS[name].params for flag in parameter.opts}
    assert {word for word in example.split() if word.startswith("-")} <= valid_flags


def test_help_imports_no_heavy_library():
    import_log = run_cli("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "typer" in import_log
    assert not re.search(r"\| +(numpy|pydantic|rich|yaml|sentencepiece)$", import_log, re.MULTILINE)
