"""Subprocess helpers. A supervised subprocess is killed when its parent ends, even by SIGKILL."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from unflicker.common.errors import UnflickerError

# The supervisor leads the subprocess's process group. When the parent exits for any reason, the
# supervisor reads EOF on standard input and kills the group.
_SUPERVISOR_SCRIPT = (
    "import os, signal, sys; signal.signal(signal.SIGTERM, signal.SIG_IGN); "
    "print(flush=True); sys.stdin.read(); os.killpg(0, signal.SIGKILL)"
)

Redirection = int | IO[bytes] | None


@contextmanager
def spawn_supervised(
    command: Sequence[str],
    *,
    directory: Path | None = None,
    stdin: Redirection = subprocess.DEVNULL,
    stdout: Redirection = subprocess.DEVNULL,
    stderr: Redirection = subprocess.DEVNULL,
    environment: Mapping[str, str] | None = None,
    grace_seconds: float = 0,
) -> Iterator["subprocess.Popen[str]"]:
    """Start `command` and yield its process.

    On exit, a process that is still running gets SIGTERM, and SIGKILL after `grace_seconds`.
    """
    with subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _SUPERVISOR_SCRIPT],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        process_group=0,
    ) as supervisor:
        assert supervisor.stdout
        supervisor.stdout.readline()
        try:
            process = subprocess.Popen(
                command,
                cwd=directory,
                env=environment,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                encoding="utf-8",
                errors="replace",
                process_group=supervisor.pid,
            )
        except OSError as error:
            raise UnflickerError(f"cannot start {command[0]}: {error.strerror}") from None
        try:
            yield process
        finally:
            try:
                if process.poll() is None:
                    os.killpg(supervisor.pid, signal.SIGTERM)
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(grace_seconds)
            finally:
                os.killpg(supervisor.pid, signal.SIGKILL)
                process.wait()
                for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                    with suppress(BrokenPipeError):
                        pipe.close()


def run_supervised(command: Sequence[str], directory: Path | None = None) -> tuple[int, str]:
    """Run `command` under a supervisor, and return its exit status and combined output."""
    with spawn_supervised(
        command, directory=directory, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        output, _ = process.communicate()
    return process.returncode, output


def run_command(command: Sequence[str]) -> tuple[int, str]:
    """Run a short-lived `command` unsupervised, and return its exit status and combined output."""
    import subprocess_tee

    # subprocess_tee quotes the arguments of a list. It starts an event loop, so it needs its own
    # thread: the calling thread may already run one, as in a notebook.
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(
            subprocess_tee.run, [*command], stdin=subprocess.DEVNULL, quiet=True
        )
    try:
        result = future.result()
    except OSError as error:
        raise UnflickerError(f"cannot start {command[0]}: {error.strerror}") from None
    return result.returncode, result.stdout + result.stderr


def describe_exit(status: int) -> str:
    return f"exit status {status}" if status >= 0 else f"signal {signal.Signals(-status).name}"
