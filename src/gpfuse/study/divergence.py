"""Runs whose solver diverged, or returned a penalty such as 1e30, and did not say so. They count as failed.

One such value would hide every real difference from a model. It is recognised by a jump in magnitude that nothing in
the other runs of its source prepares for. A function that truly spans many decades climbs them step by step, and is
left alone. The verdict is drawn afresh from all the runs each time, so a later run that fills the gap undoes it.
"""

import re
from dataclasses import replace

import numpy as np

from gpfuse.arrays import Array
from gpfuse.search.dimensions import Real
from gpfuse.search.expressions import Expression
from gpfuse.search.space import Space
from gpfuse.study.goal import Goal, columns_of
from gpfuse.study.trial import DONE, FAILED, Trial

# Smaller values are never suspected: the tail of a narrow peak also lies many decades below its top.
_LEAST_DIVERGED = 1e6
# A model resolves about four decades below its largest value, so a smaller jump does little harm.
_LEAST_JUMP = 1e4
# A value that was evidently typed into a program needs less of a jump.
_LEAST_PENALTY_JUMP = 1e2
# From this size up it is a penalty even if the other runs are too few to show how the function varies.
_PLAIN_PENALTY = 9e9
_TYPED_NUMBER = re.compile(r"(1\.0|9\.9+)0*e")
# Runs that are closer than this share of the range are at one point: its square is a float's precision.
_LEAST_EXTENT = 1e-8


def _is_typed(size: float) -> bool:
    return bool(_TYPED_NUMBER.match(f"{size:.14e}"))


def _is_penalty(sizes: Array) -> bool:
    """Whether these magnitudes, in ascending order, are one repeated constant or all like 1e30 and 9.99e99."""
    is_repeated = len(sizes) > 1 and sizes[0] == sizes[-1]
    return is_repeated or all(map(_is_typed, sizes))


def _is_jump(values: Array, points: Array, count: int) -> bool:
    """Whether all but the first `count` of the values, which ascend in magnitude, have diverged."""
    sizes = np.abs(values)
    largest = sizes[count - 1]
    # Values that already grow by decades may go on doing so.
    lower = sizes[max(count - 3, 0) : count]
    growth = largest / lower[lower > 0][0] if largest else 1.0
    spread = np.ptp(values[:count])
    if _is_penalty(sizes[count:]) and (spread or sizes[count] >= _PLAIN_PENALTY):
        is_plateau = count + 1 < len(sizes) and sizes[count] == sizes[-1]
        return bool(sizes[count] - largest > _LEAST_PENALTY_JUMP * (spread or largest) * (1 if is_plateau else growth))
    if not largest:
        return False
    # Runs that huddle around a minimum are small for that reason: a parabola grows with the square of the distance.
    ranges = np.ptp(points, axis=0)
    extent = (np.ptp(points[:count], axis=0)[ranges > 0] / ranges[ranges > 0]).min(initial=1.0)
    return bool(sizes[count] > largest * _LEAST_JUMP * growth / max(extent, _LEAST_EXTENT) ** 2)


def diverged(values: Array, points: Array) -> np.ndarray:
    """Which values of one quantity on one source have diverged. `points` holds the runs' numeric inputs."""
    order = np.argsort(np.abs(values), kind="stable")
    values, points = values[order], points[order]
    sizes = np.abs(values)
    found = np.zeros(len(values), dtype=bool)
    if len(sizes) > 1 and sizes[0] >= _PLAIN_PENALTY and all(map(_is_typed, sizes)):
        return ~found  # no run has worked yet
    is_step = (sizes[1:] >= _LEAST_DIVERGED) & (sizes[1:] > 2 * sizes[:-1])
    with np.errstate(over="ignore"):
        for count in np.flatnonzero(is_step) + 1:
            if _is_jump(values, points, int(count)):
                found[order[count:]] = True
                break
    return found


def _numeric_inputs(trials: list[Trial], space: Space) -> Array:
    columns = [
        kind.to_unit([trial.params[name] for trial in trials])
        for name, kind in space.dimensions.items()
        if isinstance(kind, Real)
    ]
    return np.reshape(columns, (len(columns), len(trials))).T


def screened(trials: list[Trial], space: Space, goal: Goal) -> list[Trial]:
    """The trials, with those failed whose objective, or an output that the goal reads, has diverged."""
    by_number = {trial.number: trial for trial in trials}
    checked: list[str | Expression] = [*sorted(goal.needs), *goal.quantities]  # the objectives come last
    for source in {trial.source for trial in trials}:
        for output in checked:
            done = [trial for trial in by_number.values() if trial.state == DONE and trial.source == source]
            if isinstance(output, str):
                name, values = output, np.array([trial.outputs[output] for trial in done])
            else:
                name, values = output.text, np.broadcast_to(output(columns_of(done, output)), len(done))
            if not (np.abs(values) >= _LEAST_DIVERGED).any():
                continue
            # An expression may be finite where one of its outputs is not, as 1 / cd is.
            values = np.nan_to_num(values)
            for at in np.flatnonzero(diverged(values, _numeric_inputs(done, space))):
                reason = f"{name} is {values[at]:.3g}, which is taken for a diverged run"
                by_number[done[at].number] = replace(done[at], state=FAILED, reason=reason, value=None)
    return list(by_number.values())
