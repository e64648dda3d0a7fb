"""User-facing exceptions, which are printed without a traceback, and argument validation."""

from enum import StrEnum
from typing import TypeVar

Choice = TypeVar("Choice", bound=StrEnum)


class UnflickerError(Exception):
    """Base class of user-facing errors. Raised directly when the input is not the cause."""


class InputError(UnflickerError):
    """An input file or option is invalid."""


def require_range(name: str, value: float, minimum: float, maximum: float) -> None:
    if not minimum <= value <= maximum:
        raise InputError(f"{name} is {value}; it must be from {minimum} to {maximum}.")


def parse_enum(name: str, value: str, choices: type[Choice]) -> Choice:
    """Return the member of `choices` that equals `value`, ignoring case."""
    try:
        return choices(str(value).lower())
    except ValueError:
        raise InputError(f"{name} is {value!r}; expected one of {', '.join(choices)}.") from None
