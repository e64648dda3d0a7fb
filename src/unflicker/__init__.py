"""Simultaneous translation by re-translation. docs/python.md documents the public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unflicker.api.loading import load
    from unflicker.common.errors import InputError, UnflickerError
    from unflicker.evaluation.evaluate import evaluate
    from unflicker.pipelines.run.api import run
    from unflicker.streaming.policies.config import Policy

    __version__: str

__all__ = ["InputError", "Policy", "UnflickerError", "__version__", "evaluate", "load", "run"]

# These names are imported lazily, so that `unflicker --help` starts quickly.
_MODULE_BY_NAME = {
    "InputError": "common.errors",
    "Policy": "streaming.policies.config",
    "UnflickerError": "common.errors",
    "evaluate": "evaluation.evaluate",
    "load": "api.loading",
    "run": "pipelines.run.api",
}

if not TYPE_CHECKING:  # With a visible `__getattr__`, type checkers accept misspelled names.

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return import_module("importlib.metadata").version(__name__)
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
