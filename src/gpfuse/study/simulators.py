"""What `run` needs of a simulator, and a Python function as one."""

import inspect
import numbers
import time
from collections.abc import Callable, Collection, Sized
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from gpfuse.errors import InputError
from gpfuse.study.executors import Inline, Processes
from gpfuse.study.outcome import SOLE_OUTPUT, Outcome, Receipt, outputs_from
from gpfuse.study.trial import Trial

Job = Callable[[], Outcome]


@runtime_checkable
class Simulator(Protocol):
    """Something that makes runs. A run's `key` is fit for a file name, and the same each time that it is taken up."""

    def job(self, trial: Trial, key: str) -> Job:
        """A function that makes the run, or finds the outcome of an earlier attempt. It can be pickled."""

    def interrupt(self, key: str) -> None:
        """Stop a run that is under way."""

    def recorded(self, key: str) -> None:
        """Clear up after a run, now that the study has its outcome safe."""

    def local_executor(self, workers: int) -> Executor:
        """Where the jobs run if the user names no executor."""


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


@dataclass(frozen=True)
class OfVector:
    """A function of an array, as a function of a trial's params. Unlike a closure, it can go to another process."""

    f: Callable[..., Any]
    names: tuple[str, ...]
    dtype: type
    returns_several: bool = False
    """If so, a bare number such as a penalty makes a failed run."""

    def vector(self, params: dict[str, Any]) -> Any:
        """The params in the order of the names. A choice that is a tuple stays one element."""
        import numpy as np  # other simulators' workers have no use for it

        return np.fromiter((params[name] for name in self.names), dtype=self.dtype)

    def __call__(self, params: dict[str, Any], *source: Any) -> Any:
        result = named_values(self.f(self.vector(params), *source))
        return {SOLE_OUTPUT: result} if self.returns_several and isinstance(result, numbers.Real) else result


def named_values(result: Any) -> Any:
    """Several numbers as the outputs f0, f1, …; anything else as it is."""
    values = result.tolist() if getattr(result, "ndim", 0) == 1 and not hasattr(result, "items") else result
    if not isinstance(values, list | tuple) or len(values) < 2:
        return result
    is_nested = any(isinstance(each, Sized) and getattr(each, "size", None) != 1 for each in values)
    return result if is_nested else {f"f{at}": value for at, value in enumerate(values)}


def _argument_count(simulate: Callable[..., Any], labels: list[Any]) -> int:
    """Whether to call it with the params alone, or with the source too. With one source, either will do."""
    if labels == [None]:
        counts, signature = [1, 2], "(params)"
    else:
        counts, signature = [2, 1] if len(labels) == 1 else [2], "(params, source)"
    for count in counts:
        if _accepts(simulate, count):
            return count
    raise InputError(f"simulate must be a function of {signature}.")


class Function:
    """A Python function as a `Simulator`. While a run is under way, its receipt lies beside the study's file."""

    def __init__(self, simulate: Callable[..., Any], labels: list[Any], needs: set[str], path: Path | None) -> None:
        self._simulate = simulate
        self._argument_count = _argument_count(simulate, labels)
        self._needs = needs
        self._path = path

    def _receipt(self, key: str) -> Receipt | None:
        return None if self._path is None else Receipt(self._path.with_name(f"{self._path.name}-run-{key}"))

    def job(self, trial: Trial, key: str) -> Job:
        arguments = (dict(trial.params), trial.source)[: self._argument_count]
        work = partial(_call, self._simulate, arguments, self._needs)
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
