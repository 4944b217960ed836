"""Where runs take place: in this thread, in local processes, or on a Dask cluster."""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

from gpfuse.errors import InputError

# After this long a process ends by itself, so that a killed study leaves none behind.
_IDLE_SECONDS = 60
_CONNECTING_SECONDS = 10


class Inline(Executor):
    """Runs each job at once, in the calling thread."""

    def submit(self, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(job(*args, **kwargs))
        return future


class Processes(Executor):
    """A pool of one process for each job under way, so that a crash ends no other job.

    The pools are loky's, which take lambdas and a notebook's functions. Given a user's pool as `like`, their processes
    start as that one's do.
    """

    def __init__(self, like: Executor | None = None) -> None:
        self._like = like
        self._latest: dict[Any, Future[Any]] = {}

    def _new_pool(self) -> Executor:
        # No pool shows its set-up publicly, but a simulator may depend on what the initializer does.
        initializer = getattr(self._like, "_initializer", None)
        initargs = getattr(self._like, "_initargs", ())
        if isinstance(self._like, ProcessPoolExecutor):
            return ProcessPoolExecutor(1, getattr(self._like, "_mp_context", None), initializer, initargs)
        from joblib.externals import loky  # slow to import, and a serial study has no use for it

        return loky.ProcessPoolExecutor(1, timeout=_IDLE_SECONDS, initializer=initializer, initargs=initargs)

    def submit(self, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        idle = next((pool for pool, future in self._latest.items() if future.done()), None)
        pool = idle or self._new_pool()
        try:
            self._latest[pool] = pool.submit(job, *args, **kwargs)
        except BrokenExecutor:
            del self._latest[pool]
            return self.submit(job, *args, **kwargs)
        return self._latest[pool]

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for pool, future in self._latest.items():
            if isinstance(pool, ProcessPoolExecutor):
                pool.shutdown(wait and future.done())
            else:
                pool.shutdown(wait, kill_workers=not future.done())


def has_killed_its_workers(error: Exception) -> bool:
    """Whether Dask has given up on a job because each worker that took it died."""
    distributed = sys.modules.get("distributed")
    return distributed is not None and isinstance(error, distributed.KilledWorker)


@contextmanager
def dask_executor(address: str) -> Iterator[tuple[Executor, int]]:
    """An executor on the cluster with this scheduler, and the number of runs that the cluster can take now."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A scheduler needs Dask; install it with: pip install 'gpfuse[dask]'.") from None
    try:
        client = Client(address, timeout=_CONNECTING_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address} ({error}); check the address.") from None
    with client:
        yield client.get_executor(pure=False), sum(client.nthreads().values())
