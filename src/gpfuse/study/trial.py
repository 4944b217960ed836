"""One run of a study, and what its model expects of one."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

PENDING, DONE, FAILED = "pending", "done", "failed"
QUEUED = "queue"
CORRECTED, MOVED, TOLD_AGAIN, WITHDRAWN = "corrected", "run at other settings", "told again", "withdrawn"


@dataclass(frozen=True)
class Trial:
    """One run: where it was made, on which source, and what came of it."""

    number: int
    """Counted from 0. A study never uses a number twice."""
    params: dict[str, Any]
    """The value of each input."""
    source: Any
    """The source's label; None in a study without sources."""
    cost: float
    state: str = PENDING
    """One of "pending", "done" and "failed"."""
    outputs: dict[str, float] = field(default_factory=dict)
    reason: str | None = None
    """Why it failed."""
    gain: float | None = None
    """The improvement that was expected of it, over the spread of the values."""
    value: float | None = None
    """The objective's value. It is worked out from the outputs, not stored."""
    seconds: float | None = None
    log: str | None = None
    """The path of what its command printed."""
    owner: str | None = None
    """Who is to finish it: a call of `run`, by its token; any such call, if QUEUED; or whoever asked, if None."""


class Revision(NamedTuple):
    """A trial as it stood before a change."""

    before: Trial
    change: str
    """One of "corrected", "run at other settings", "told again" (after a failure) and "withdrawn"."""
    time: str
    """In UTC, as in 2024-01-31T14:05:00Z."""
    note: str | None


class Prediction(NamedTuple):
    """A point, with the model's mean and standard deviation of the objective there."""

    params: dict[str, Any]
    value: float
    std: float
