"""Each level asks those below it about the same few sets of points, again and again.

Without a memory the cost would grow exponentially with the number of sources. It lasts for the outermost
call only, so it holds nothing afterwards and is private to its thread.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

from gpfuse.arrays import Array
from gpfuse.kernels.domain import FIRST_INPUT, SOURCE

Method = TypeVar("Method", bound=Callable[..., Array])

_answers: ContextVar[dict[tuple[Any, ...], Array] | None] = ContextVar("answers", default=None)


def memoised(method: Method) -> Method:
    """For a method of arrays of rows, of which only the sources and inputs matter. Do not change its result."""

    @wraps(method)
    def recall(self: object, *arrays: Array) -> Any:
        if (answers := _answers.get()) is None:
            token = _answers.set({})
            try:
                return method(self, *arrays)
            finally:
                _answers.reset(token)
        key = method, self, *((X[:, SOURCE].tobytes(), X[:, FIRST_INPUT:].tobytes()) for X in arrays)
        if key not in answers:
            answers[key] = method(self, *arrays)
        return answers[key]

    return cast(Method, recall)
