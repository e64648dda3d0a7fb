"""Runs generator functions in supervised Python subprocesses."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from multiprocessing.connection import Connection, Pipe, wait
from typing import TypeVar

from unflicker.common.errors import UnflickerError
from unflicker.common.subprocesses import describe_exit, spawn_supervised

Message = TypeVar("Message")


def run_in_processes(
    tasks: Sequence[Callable[[], Iterable[Message]]],
    timeout_seconds: float | None = None,
    variables: Mapping[str, str] | None = None,
) -> Iterator[Message]:
    """Run each picklable task in its own process, and yield what the tasks yield as it arrives.

    The first error of a task is raised here and ends all processes, as does the end of this
    process. Unlike `multiprocessing`, this neither forks threads nor imports the user's script.
    `variables` are added to the environment of each process.
    """
    command = [sys.executable, "-P", "-m", __name__]
    # numpy's threads would only compete with the engine's, and take time to start.
    environment = {"OPENBLAS_NUM_THREADS": "1"} | os.environ | dict(variables or {})
    deadline = timeout_seconds and time.monotonic() + timeout_seconds
    with ExitStack() as stack:
        processes = {}
        for _ in tasks:
            connection, child_connection = map(stack.enter_context, Pipe())
            processes[connection] = stack.enter_context(
                spawn_supervised(
                    command, stdin=child_connection.fileno(), stderr=None, environment=environment
                )
            )
            child_connection.close()
        for connection, task in zip(processes, tasks, strict=True):
            connection.send(task)
        while processes:
            if not (ready := wait(list(processes), deadline and deadline - time.monotonic())):
                raise UnflickerError(f"the workers did not finish in {timeout_seconds:.0f} s.")
            connection = next(candidate for candidate in processes if candidate in ready)
            try:
                message = connection.recv()
            except (EOFError, ConnectionResetError):
                if status := processes.pop(connection).wait():
                    raise UnflickerError(
                        f"a worker process ended with {describe_exit(status)}."
                    ) from None
                continue
            if isinstance(message, Exception):
                raise message
            yield message


def _run_task(connection: Connection) -> None:
    try:
        for message in connection.recv()():
            connection.send(message)
    except (UnflickerError, OSError, MemoryError) as error:
        connection.send(error)


if __name__ == "__main__":
    _run_task(Connection(os.dup(sys.stdin.fileno())))
