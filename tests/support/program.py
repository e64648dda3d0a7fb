"""Helpers that run the CLI in a subprocess."""

import json
import signal
import subprocess
import sys
import time

import psutil

CLI_COMMAND = [sys.executable, "-m", "unflicker.cli"]


def run_cli(*arguments, stdin="", expected_status=0, **options):
    result = subprocess.run(
        [*CLI_COMMAND, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        timeout=600,
        **options,
    )
    assert result.returncode == expected_status, result.stderr
    assert "Traceback" not in result.stderr
    return result


def run_cli_json(*arguments):
    return json.loads(run_cli(*arguments, "--json").stdout)


def start_cli(*arguments, **options):
    # Restore SIGINT, which is ignored if the tests run as a background job of a shell.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen([*CLI_COMMAND, *map(str, arguments)], encoding="utf-8", **options)


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition is false after {timeout_seconds} s"
        time.sleep(0.01)
    return result


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
