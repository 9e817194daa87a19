"""Errors that a person can fix. Commands print them as one message, with no traceback."""

import difflib
import warnings
from collections.abc import Iterable


class StateBenchError(ValueError):
    """Bad input or a refused request. The message names the cause and the way out."""


class TryAgain(StateBenchError):
    """The same command may well succeed later. Its exit status tells a launcher so."""

    STATUS = 75  # EX_TEMPFAIL


class StateBenchWarning(UserWarning):
    """The job goes on, but its result may not mean what it seems to."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the job, after its work was saved."""

    def __init__(self, message: str, signal_number: int):
        super().__init__(message)
        self.signal_number = signal_number


def warn(message: str) -> None:
    warnings.warn(message, StateBenchWarning, stacklevel=2)


def unknown(what: str, given: object, valid: Iterable[str]) -> StateBenchError:
    """The error for a name that is not among `valid`, suggesting the nearest that is."""
    names = list(valid)
    nearest = difflib.get_close_matches(str(given), names, n=1, cutoff=0.4)
    message = f"unknown {what} '{given}'."
    if nearest:
        message += f" Did you mean '{nearest[0]}'?"
    if len(names) <= 12:
        message += f" Choose from: {', '.join(names)}."
    return StateBenchError(message)


def missing_extra(what: str, extra: str) -> StateBenchError:
    return StateBenchError(
        f"{what} needs the {extra} extra. In the checkout, run: pip install '.[{extra}]'"
    )


def describe(error: BaseException) -> str:
    """Another library's exception on one line."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__


def is_out_of_memory(error: BaseException) -> bool:
    """NumPy, torch and JAX each say so in their own way."""
    signs = ("out of memory", "can't allocate memory", "RESOURCE_EXHAUSTED")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)
