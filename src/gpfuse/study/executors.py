"""Where runs take place: in this thread, in local processes, or on a Dask cluster."""

from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import contextmanager
from typing import Any

from gpfuse.errors import InputError

_IDLE_SECONDS = 60  # after which a process ends by itself, so that a killed study leaves none behind


class Inline(Executor):
    def submit(self, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(job(*args, **kwargs))
        return future


class Processes(Executor):
    """A pool of one for each job under way, so that a crash ends no other. Loky's take lambdas and notebooks' code."""

    def __init__(self) -> None:
        self._latest: dict[Any, Future[Any]] = {}

    def submit(self, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        from joblib.externals import loky

        idle = next((pool for pool, future in self._latest.items() if future.done()), None)
        pool = idle or loky.ProcessPoolExecutor(1, timeout=_IDLE_SECONDS)
        try:
            self._latest[pool] = pool.submit(job, *args, **kwargs)
        except BrokenExecutor:
            del self._latest[pool]
            return self.submit(job, *args, **kwargs)
        return self._latest[pool]

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for pool, future in self._latest.items():
            pool.shutdown(wait, kill_workers=not future.done())


@contextmanager
def dask_executor(address: str) -> Iterator[tuple[Executor, int]]:
    """With the number of runs that the cluster can take now."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A scheduler needs Dask; install it with: pip install 'gpfuse[dask]'.") from None
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address} ({error}); check the address.") from None
    with client:
        yield client.get_executor(pure=False), sum(client.nthreads().values())
