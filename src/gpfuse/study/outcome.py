"""What a worker brings back from a run, and the files that keep it until the study has it."""

import json
import math
import numbers
import os
import reprlib
import shutil
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from gpfuse.errors import InputError
from gpfuse.study.locks import holding

# The name of the output when a run returns a bare number.
SOLE_OUTPUT = "value"
_RESERVED_BYTES = 16_384


class Outcome(NamedTuple):
    """A run's outputs, or why it failed; with its time, and the path of what its command printed."""

    outputs: dict[str, float]
    failure: str | None = None
    seconds: float | None = None
    log: str | None = None


def _as_float(number: Any) -> float:
    try:
        return math.nan if number is None else float(number)
    except OverflowError:  # a whole number beyond any float, which fails its run as infinity does
        return math.inf if number > 0 else -math.inf


def outputs_from(result: Any, needs: Collection[str]) -> dict[str, float]:
    """The numbers in what a run returned. A bare number stands for the one output that is needed."""
    if result is None or (len(needs) > 1 and isinstance(result, numbers.Real) and result != result):
        return {}
    is_named = hasattr(result, "items")
    if not is_named and len(needs) > 1:
        raise InputError(f"A run must return a dict with {', '.join(sorted(needs))}, not {reprlib.repr(result)}.")
    named: Mapping[Any, Any] = result if is_named else {min(needs, default=SOLE_OUTPUT): result}
    outputs = {}
    for name, value in named.items():
        value = value.item() if getattr(value, "size", None) == 1 else value
        if value is None or isinstance(value, numbers.Real | Decimal):
            outputs[str(name)] = _as_float(value)
        elif not is_named:
            raise InputError(f"A run must return a number or a dict of numbers, not {reprlib.repr(result)}.")
        elif name in needs:
            raise InputError(f"The output {name!r} must be a number, not {reprlib.repr(value)}.")
    return outputs


@dataclass(frozen=True)
class Receipt:
    """A file that holds a run's outcome, so that the run is not made again if the study is killed meanwhile."""

    path: Path

    @property
    def _lock(self) -> Path:
        return self.path.with_name(f"{self.path.name}.lock")

    def reserve(self) -> None:
        """Take the space before the run, so that a disk that fills meanwhile cannot lose its result."""
        with self.path.open("ab") as file:
            file.write(b" " * (_RESERVED_BYTES - file.tell()))
        if not self._lock.exists():
            self._lock.touch()

    def read(self) -> Outcome | None:
        """The outcome, if a worker has written it whole."""
        try:
            return Outcome(**json.loads(self.path.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError, RecursionError):  # blank or half written
            return None

    def write(self, outcome: Outcome) -> None:
        """Keep the outcome if that is possible. A worker that cannot write here still hands it back."""
        with suppress(OSError), self.path.open("rb+") as file:
            file.write(json.dumps(outcome._asdict()).encode().ljust(_RESERVED_BYTES))
            file.flush()
            os.fsync(file.fileno())

    def once(self, work: Callable[[], Outcome]) -> Outcome:
        """Wait for any earlier worker on this run, and do the work only if none has finished it."""
        if not self.path.exists():  # this worker does not share the study's folder
            return work()
        with holding(self._lock):
            outcome = self.read()
            if outcome is None:
                outcome = work()
                self.write(outcome)
            return outcome

    def discard(self) -> None:
        """Remove the files, once the study has the outcome."""
        self.path.unlink(missing_ok=True)
        self._lock.unlink(missing_ok=True)


class RunFolder:
    """The folder in which one run of a command takes place. gpfuse's own files are in a hidden folder inside it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.log = path / "gpfuse.log"
        self._own = path / ".gpfuse"
        self.receipt = Receipt(self._own / "result.json")
        # It names the simulator's host and process, and is locked for as long as that lives.
        self.marker = self._own / "process"
        # A request to stop is a file, since that reaches a supervisor on another host or of an earlier process.
        self.stop = self._own / "stop"

    def prepare(self) -> None:
        """Make the folder, with room for the result, before the run is handed out."""
        self._own.mkdir(parents=True, exist_ok=True)
        self.receipt.reserve()
        self.stop.unlink(missing_ok=True)

    def fill(self, files: Mapping[str, str]) -> None:
        """Write the run's files. What an interrupted attempt left is removed, or it could pass for new output."""
        for entry in set(self.path.iterdir()) - {self._own}:
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            else:
                entry.unlink()
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(text.encode(errors="surrogateescape"))
