"""Refuse an array that cannot fit, before the system runs out of memory."""

from gpfuse.errors import InputError

_ALWAYS_FITS = 2**28


def require_memory(numbers: int, purpose: str, remedy: str) -> None:
    needed = 8 * numbers
    if needed < _ALWAYS_FITS:
        return
    import psutil

    available = psutil.virtual_memory().available
    if needed > available:
        raise InputError(
            f"{purpose} needs {needed / 1e9:,.1f} GB of memory and {available / 1e9:,.1f} GB is free; {remedy}."
        )
