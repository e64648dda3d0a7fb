"""Optional dependencies (pip extras) and their install commands."""

import shlex
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from typing import NamedTuple

from unflicker.common.errors import InputError


class Extra(NamedTuple):
    name: str  # Key of `project.optional-dependencies` in pyproject.toml.
    package: str
    module: str
    hint: str = ""  # Appended to the install command in the error message.

    @property
    def install_command(self) -> str:
        """The pip command for this interpreter, which uses the installed version pins."""
        return shlex.join([sys.executable, "-m", "pip", "install", f"unflicker[{self.name}]"])

    def require(self) -> ModuleSpec:
        if (spec := find_spec(self.module)) is None:
            raise InputError(
                f"{self.package} is not installed. Run `{self.install_command}`{self.hint}."
            )
        return spec


MARIAN = Extra(
    "marian",
    "pymarian",
    "pymarian",
    " (Linux x86-64, Python 3.11 or 3.12), or pass a custom Marian build with --marian DIR",
)
CTRANSLATE2 = Extra("ct2", "ctranslate2", "ctranslate2")
COMET = Extra("comet", "unbabel-comet", "comet")
MTDATA = Extra("mtdata", "mtdata", "mtdata", ", or pass the corpora as paths")
TRAIN = Extra("train", "The extra for training, tuning and reports", "sklearn")
EXCEL = Extra("train", "openpyxl", "openpyxl")
PARQUET = Extra("parquet", "pyarrow", "pyarrow")
SPEECH = Extra("speech", "faster-whisper", "faster_whisper")
