"""Runs the external tools that are installed in the current Python environment."""

import subprocess
import sys
from pathlib import Path


def run_external_tool(program, *arguments, directory, expected_status=0):
    """Run `program` in `directory`. Return its stdout, or its stderr if it is expected to fail."""
    command = [Path(sys.executable).with_name(program), *map(str, arguments)]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert process.returncode == expected_status, process.stderr
    return process.stderr if expected_status else process.stdout


def read_simuleval_scores(*arguments, metric_names, directory):
    """Run SimulEval, and return the values of `metric_names`, which it prints to three decimals."""
    stdout = run_external_tool(
        "simuleval", *arguments, "--latency-metrics", *metric_names, directory=directory
    )
    return list(map(float, stdout.split()[-len(metric_names) :]))
