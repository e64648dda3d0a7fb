"""A wrapper script for Marian that logs each invocation and can inject a fault."""

import shlex

from support.paths import write_text_lines


def write_faulty_marian(directory, marian, fault, on_slurm=False):
    """Return the `distill` flags that select it. `fault` is shell code that may call `real`."""
    real_function = f'real() {{ {shlex.join(marian)} "$@"; }}'
    lines = "#!/bin/sh", 'echo "$@" >> "$0.calls"', real_function, fault, 'real "$@"'
    write_text_lines(directory / "marian", *lines).chmod(0o755)
    flags = "--engine marian --precision fp32 --beam 1 --devices cpu"
    return *flags.split(), *(() if on_slurm else ("--threads", 1)), "--marian", directory
