"""Small problems are faster on one BLAS thread. The user's setting is back as soon as they end."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from threading import Lock, local
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the libraries are listed)
from threadpoolctl import ThreadpoolController

from gpfuse import progress

_FEWEST_ROWS_FOR_THREADS = 200
# Fixed, so that sums do not depend on the number of cores; short, so that Ctrl-C is heard.
_PIECE = 32

Result = TypeVar("Result")


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


class _OneThread:
    """Counts its users, so that fits that overlap in several threads restore the right setting."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._users = 0
        self.saved: list[int] = []

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self.saved = [library.get_num_threads() for library in _libraries()]
                for library in _libraries():
                    library.set_num_threads(1)

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                for library, threads in zip(_libraries(), self.saved, strict=True):
                    library.set_num_threads(threads)


_ONE_THREAD = _OneThread()
_this_thread = local()


def _become_worker() -> None:
    _this_thread.is_worker = True


def threads_for(rows: int) -> AbstractContextManager[None]:
    """The thread limit that suits matrices of this many rows."""
    return _ONE_THREAD if rows < _FEWEST_ROWS_FOR_THREADS else nullcontext()


def across_cores(work: Callable[[int, int], Result], count: int, piece: int = _PIECE) -> list[Result]:
    """Call work(start, end) on pieces of range(count), on as many cores as BLAS is allowed."""
    pieces = [(start, min(start + piece, count)) for start in range(0, count, piece)]
    with _ONE_THREAD:
        workers = min(max(_ONE_THREAD.saved, default=os.cpu_count() or 1), len(pieces))
        if workers <= 1 or hasattr(_this_thread, "is_worker"):
            return [work(*ends) for ends in pieces]
        with ThreadPoolExecutor(workers, initializer=_become_worker) as pool:
            return list(pool.map(lambda ends: work(*ends), pieces))


def each_of(work: Callable[[int], Result], count: int, what: str, may_share: bool) -> list[Result]:
    """work(0), work(1), …, on several cores if they `may_share` them, with word of the progress.

    Each has one BLAS thread even when alone, so that not even its rounding depends on the others.
    """
    results: list[Result] = []
    while (done := len(results)) < count:
        progress.report(f"{done:,} of {count:,} {what} done")
        batch = min(count - done, _PIECE if may_share else 1)
        results += across_cores(lambda start, _: work(done + start), batch, 1)
    return results
