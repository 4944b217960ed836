"""Long fits say what they are doing to whoever listens; by default nobody does."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_listener: ContextVar[Callable[[str], object] | None] = ContextVar("listener", default=None)


def report(message: str) -> None:
    if (listener := _listener.get()) is not None:
        listener(message)


@contextmanager
def listening(listener: Callable[[str], object]) -> Iterator[None]:
    """Within this block, call `listener` with a short message at each step of a fit."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
