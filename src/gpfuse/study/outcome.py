"""What a worker brings back, and the file that keeps it until the study has it. Workers import no NumPy for it."""

import json
import math
import numbers
import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gpfuse.errors import InputError
from gpfuse.study.locks import holding

# The name of the output when a run returns a bare number.
SOLE_OUTPUT = "value"
_RESERVED_BYTES = 16_384


class Outcome(NamedTuple):
    outputs: dict[str, float]
    failure: str | None = None
    seconds: float | None = None
    log: str | None = None


def outputs_from(result: Any, needs: Collection[str]) -> dict[str, float]:
    """A number stands for the one output that is needed."""
    if result is None:
        return {}
    if not hasattr(result, "items") and len(needs) > 1:
        raise InputError(f"A run must return a dict with {', '.join(sorted(needs))}, not {result!r:.40}.")
    named: Mapping[Any, Any] = result if hasattr(result, "items") else {min(needs, default=SOLE_OUTPUT): result}
    outputs = {}
    for name, value in named.items():
        value = value.item() if getattr(value, "size", None) == 1 else value
        if value is None or isinstance(value, numbers.Real):
            outputs[str(name)] = math.nan if value is None else float(value)
        elif named is not result:
            raise InputError(f"A run must return a number or a dict of numbers, not {result!r:.40}.")
        elif name in needs:
            raise InputError(f"The output {name!r} must be a number, not {value!r:.40}.")
    return outputs


@dataclass(frozen=True)
class Receipt:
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
        try:
            return Outcome(**json.loads(self.path.read_bytes()))
        except (FileNotFoundError, ValueError):  # blank or half written
            return None

    def write(self, outcome: Outcome) -> None:
        # A worker that cannot write here still hands its outcome back.
        with suppress(OSError), self.path.open("rb+") as file:
            file.write(json.dumps(outcome._asdict()).encode().ljust(_RESERVED_BYTES))
            file.flush()
            os.fsync(file.fileno())

    def once(self, work: Callable[[], Outcome]) -> Outcome:
        """Wait for any earlier worker on this run, and do the work only if none has finished it."""
        if not self.path.exists():  # this worker does not share the study's folder
            return work()
        with holding(self._lock):
            if (outcome := self.read()) is None:
                self.write(outcome := work())
            return outcome

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self._lock.unlink(missing_ok=True)
