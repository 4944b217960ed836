"""What `run` needs of a simulator, and a Python function as one."""

import inspect
import time
from collections.abc import Callable, Collection
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from gpfuse.errors import InputError
from gpfuse.study.executors import Inline, Processes
from gpfuse.study.outcome import Outcome, Receipt, outputs_from
from gpfuse.study.trial import Trial

Job = Callable[[], Outcome]


@runtime_checkable
class Simulator(Protocol):
    """A run's `key` is fit for a file name, and the same each time that the run is taken up."""

    def job(self, trial: Trial, key: str) -> Job:
        """It can be pickled, and gives the outcome of an earlier attempt if that was finished."""

    def interrupt(self, key: str) -> None: ...

    def recorded(self, key: str) -> None:
        """The study has the outcome safe."""

    def local_executor(self, workers: int) -> Executor: ...


def _accepts(simulate: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(simulate).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # a compiled function may have no signature
        pass
    return True


def _call(simulate: Callable[..., Any], arguments: tuple[Any, ...], needs: Collection[str]) -> Outcome:
    start = time.perf_counter()
    try:
        result = simulate(*arguments)
    except Exception as error:
        return Outcome({}, f"{type(error).__name__}: {error}", time.perf_counter() - start)
    return Outcome(outputs_from(result, needs), None, time.perf_counter() - start)


class Function:
    """While a run of a study with a file is under way, its receipt lies beside that file."""

    def __init__(self, simulate: Callable[..., Any], labels: list[Any], needs: set[str], path: Path | None) -> None:
        counts = (1, 2) if labels == [None] else (2, 1) if len(labels) == 1 else (2,)
        if not (usable := [count for count in counts if _accepts(simulate, count)]):
            raise InputError(f"simulate must be a function of {'(params)' if counts[0] == 1 else '(params, source)'}.")
        self._simulate, self._count, self._needs, self._path = simulate, usable[0], needs, path

    def _receipt(self, key: str) -> Receipt | None:
        return None if self._path is None else Receipt(self._path.with_name(f"{self._path.name}-run-{key}"))

    def job(self, trial: Trial, key: str) -> Job:
        work = partial(_call, self._simulate, (dict(trial.params), trial.source)[: self._count], self._needs)
        if (receipt := self._receipt(key)) is None:
            return work
        receipt.reserve()
        return partial(receipt.once, work)

    def interrupt(self, key: str) -> None:
        """A function ends with its executor."""

    def recorded(self, key: str) -> None:
        if receipt := self._receipt(key):
            receipt.discard()

    def local_executor(self, workers: int) -> Executor:
        return Inline() if workers == 1 else Processes()
