"""Refuse an array that cannot fit, before the system runs out of memory."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gpfuse.errors import InputError

_ALWAYS_FITS = 2**28
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def free_bytes() -> int:
    import psutil

    available = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # psutil sees the host's memory, not a container's share
        available = min(available, int(_CONTAINER_LIMIT.read_text()) - psutil.Process().memory_info().rss)
    return available


def fits_in_memory(numbers: int, free: Callable[[], int] = free_bytes) -> bool:
    return 8 * numbers < _ALWAYS_FITS or 8 * numbers <= free()


def require_memory(numbers: int, purpose: str, remedy: str, free: Callable[[], int] = free_bytes) -> None:
    if not fits_in_memory(numbers, free):
        needed = 8 * numbers / 1e9
        raise InputError(f"{purpose} needs {needed:,.1f} GB of memory and {free() / 1e9:,.1f} GB is free; {remedy}.")
