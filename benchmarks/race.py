"""One job, timed in gpfuse and in every peer that can do it."""

import math
import os
import re
import signal
from contextlib import contextmanager

from benchmarks.harness import timed

# A peer is stopped once it has taken this many times as long as gpfuse, but never before a second has passed.
PATIENCE = 12


class _TooSlow(BaseException):
    """Not an Exception, which optimisers catch and carry on from."""


@contextmanager
def _stopped_after(seconds):
    def stop(*_):
        raise _TooSlow

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds, 0.5)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def wanted(name):
    """ROWS=pattern in the environment runs only the rows whose names match."""
    return re.search(os.environ.get("ROWS", ""), name) is not None


def steady(call, limit=math.inf):
    """The least time of calls that fill about a second, or of one longer call; infinite if it passes `limit`."""
    try:
        with _stopped_after(min(limit + 0.25, 3600)):
            first, result = timed(call)
    except _TooSlow:
        return math.inf, None
    return (min(first, timed(call, min(math.ceil(0.5 / first), 200))[0]) if first < 1.5 else first), result


def race(ours, rivals, error=None):
    """Cells of a table. `rivals` maps names to calls, and `error` scores a call's result."""
    seconds, result = steady(ours)
    best, name, theirs = max(PATIENCE * seconds, 1.0), None, None
    for rival, call in rivals.items():
        taken, outcome = steady(call, max(2 * best, 1.0) if name else best)
        if taken < best:
            best, name, theirs = taken, rival, outcome
    cells = {"gpfuse, s": seconds, "Fastest other": name or ", ".join(rivals)}
    cells["Speed-up"] = best / seconds if name else f"over {best / seconds:.0f}"
    if error:
        cells |= {"Error": error(result), "Its error": error(theirs) if name else math.nan}
    return cells
