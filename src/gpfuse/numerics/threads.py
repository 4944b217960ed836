"""Small problems are faster on one BLAS thread. The user's setting is back as soon as they end."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from threading import Lock
from typing import Any

import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the libraries are listed)
from threadpoolctl import ThreadpoolController

_FEWEST_ROWS_FOR_THREADS = 200


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


class _OneThread:
    """Counts its users, so that fits that overlap in several threads restore the right setting."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._users = 0
        self._saved: list[int] = []

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._saved = [library.get_num_threads() for library in _libraries()]
                for library in _libraries():
                    library.set_num_threads(1)

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                for library, threads in zip(_libraries(), self._saved, strict=True):
                    library.set_num_threads(threads)


_ONE_THREAD = _OneThread()


def threads_for(rows: int) -> AbstractContextManager[None]:
    """The thread limit that suits matrices of this many rows."""
    return _ONE_THREAD if rows < _FEWEST_ROWS_FOR_THREADS else nullcontext()
