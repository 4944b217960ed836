"""Sharing the cores. Small problems are faster on one BLAS thread, and independent pieces go to a pool of threads.

The user's BLAS setting is back as soon as the work ends. Some libraries have one limit for the whole process and
others one for each thread, so each kind is limited in its own way; see "Semantics" in threadpoolctl's README.
"""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from threading import Lock, local
from typing import Any, NamedTuple, TypeVar

import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the libraries are listed)
from threadpoolctl import ThreadpoolController

from gpfuse import progress

_FEWEST_ROWS_FOR_THREADS = 200
# Fixed, so that sums do not depend on the number of cores; short, so that Ctrl-C is heard.
_PIECE = 32

Result = TypeVar("Result")


class _Libraries(NamedTuple):
    process_wide: list[Any]
    per_thread: list[Any]
    none: Any
    """A controller of no library."""


def _limits_each_thread(library: Any) -> bool:
    uses_openmp = library.internal_api == "openblas" and library.threading_layer == "openmp"
    return library.internal_api == "mkl" or (uses_openmp and sys.platform != "win32")


@cache
def _libraries() -> _Libraries:
    controller = ThreadpoolController()
    blas = controller.select(user_api="blas").lib_controllers
    per_thread = [library for library in blas if _limits_each_thread(library)]
    process_wide = [library for library in blas if not _limits_each_thread(library)]
    return _Libraries(process_wide, per_thread, controller.select(prefix=[]))


def _set_process_wide(limits: list[int]) -> None:
    # Threadpoolctl heeds only the first thread that sets OpenBLAS's limit, until that thread leaves a `limit` block.
    # Leaving an empty one at once lets whichever fit ends last restore the limit.
    with _libraries().none.limit():
        for library, limit in zip(_libraries().process_wide, limits, strict=True):
            library.set_num_threads(limit)


class _ThreadState(local):
    depth = 0
    """How many blocks of `_ONE_THREAD` this thread is in."""
    saved: tuple[int, ...] = ()
    is_worker = False


class _OneThread:
    """A block in which BLAS has one thread. Blocks may nest, and may overlap in several threads."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._users = 0
        self._saved: list[int] = []
        self.here = _ThreadState()

    @property
    def allowed(self) -> int:
        """From inside a block: how many threads BLAS had outside it."""
        return max((*self._saved, *self.here.saved), default=os.cpu_count() or 1)

    def __enter__(self) -> None:
        self.here.depth += 1
        if self.here.depth > 1:
            return
        libraries = _libraries()
        self.here.saved = tuple(library.get_num_threads() for library in libraries.per_thread)
        for library in libraries.per_thread:
            library.set_num_threads(1)
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._saved = [library.get_num_threads() for library in libraries.process_wide]
                _set_process_wide([1] * len(self._saved))

    def __exit__(self, *exception: object) -> None:
        self.here.depth -= 1
        if self.here.depth:
            return
        for library, limit in zip(_libraries().per_thread, self.here.saved, strict=True):
            library.set_num_threads(limit)
        with self._lock:
            self._users -= 1
            if self._users == 0:
                _set_process_wide(self._saved)


_ONE_THREAD = _OneThread()


def _become_worker() -> None:
    """The thread that made the pool holds the process-wide limits; those of this thread end with it."""
    _ONE_THREAD.here.is_worker = True
    _ONE_THREAD.here.depth = 1
    for library in _libraries().per_thread:
        library.set_num_threads(1)


def threads_for(rows: int) -> AbstractContextManager[None]:
    """The thread limit that suits matrices of this many rows."""
    return _ONE_THREAD if rows < _FEWEST_ROWS_FOR_THREADS else nullcontext()


def across_cores(work: Callable[[int, int], Result], count: int, piece: int = _PIECE) -> list[Result]:
    """Call work(start, end) on pieces of range(count), on as many cores as BLAS is allowed."""
    pieces = [(start, min(start + piece, count)) for start in range(0, count, piece)]
    with _ONE_THREAD:
        workers = min(_ONE_THREAD.allowed, len(pieces))
        if workers <= 1 or _ONE_THREAD.here.is_worker:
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
