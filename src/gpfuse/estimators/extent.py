"""Where one source's runs lie, so that a point elsewhere can be flagged as extrapolating.

Within the inputs' ranges there are three ways to be away from the runs: in a hole, beyond the runs of the point's own
category, and off the line or plane on which inputs that move together lie.
"""

import math
from functools import cached_property

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data import Input
from gpfuse.data.dataset import point_keys
from gpfuse.numerics.threads import threads_for

# As a share of the range. A point that was written to a file and read again may lie this far outside it.
_ROUNDING = 1e-9
# Holes are sought among at most so many runs, which keeps the check cheaper than a prediction.
_MOST_RUNS, _BLOCK = 500, 1000
# A hole is this much wider than all but that share of the gaps in a random design of the same size...
_HOLE, _RARE, _PROBES = 1.15, 0.005, 1000
# ...and than the distance from the run at its edge to its second neighbour, as runs may thin out by design.
_LOCAL_NEIGHBOUR = 2
# An input has levels if each of its values serves so many runs on average.
_RUNS_PER_LEVEL = 3
# Inputs move together along a direction if its variance is this share of the least that chance gives. A point is off
# the runs if it lies beyond theirs by the second share of their range in that direction.
_THIN, _OFF = 0.3, 0.25


def _nearest(points: Array, runs: Array) -> tuple[Array, np.ndarray]:
    """The distance from each point to the nearest run, and which run that is."""
    half_norms, nearest = 0.5 * np.einsum("ij,ij->i", runs, runs), np.empty(len(points), dtype=np.int64)
    with threads_for(len(runs)):
        for start in range(0, len(points), _BLOCK):
            closeness = points[start : start + _BLOCK] @ runs.T
            closeness -= half_norms
            nearest[start : start + _BLOCK] = closeness.argmax(axis=1)
    return np.linalg.norm(points - runs[nearest], axis=1), nearest


class Extent:
    def __init__(self, inputs: tuple[Input, ...], X: Array) -> None:
        low, high = X.min(axis=0), X.max(axis=0)
        self._low, self._high = low - _ROUNDING * (high - low), high + _ROUNDING * (high - low)
        self._X, self._origin, self._span = X, low, high - low
        self._numeric = [each.column for each in inputs if not each.categories and self._span[each.column]]
        self._indicators = [column for each in inputs if each.categories for column in each.columns]

    def beyond_ranges(self, X: Array) -> np.ndarray:
        """For each entry of X."""
        return (self._low > X) | (self._high < X)

    def excludes(self, X: Array) -> np.ndarray:
        """For each row of X."""
        is_outside = np.asarray(self.beyond_ranges(X).any(axis=1))
        if self._numeric and not is_outside.all():
            rest = X[~is_outside]
            cube = self._on_cube(rest)
            is_outside[~is_outside] = self._beyond_category(rest, cube) | self._off_plane(cube) | self._in_hole(cube)
        return is_outside

    def _on_cube(self, X: Array) -> Array:
        return (X[:, self._numeric] - self._origin[self._numeric]) / self._span[self._numeric]

    @cached_property
    def _cube(self) -> Array:
        return self._on_cube(self._X)

    @cached_property
    def _category_ranges(self) -> list[tuple[int, Array, Array]]:
        """Each is widened by the gap that its few runs could leave by chance."""
        ranges = []
        for column in self._indicators:
            if len(own := self._cube[self._X[:, column] == 1]):
                margin = 1 - (_RARE / len(self._numeric)) ** (1 / len(own))
                ranges.append((column, own.min(axis=0) - margin, own.max(axis=0) + margin))
        return ranges

    def _beyond_category(self, X: Array, cube: Array) -> np.ndarray:
        is_beyond = np.zeros(len(X), dtype=bool)
        for column, low, high in self._category_ranges:
            own = X[:, column] == 1
            is_beyond[own] |= ((cube[own] < low) | (cube[own] > high)).any(axis=1)
        return is_beyond

    @cached_property
    def _thin_directions(self) -> tuple[Array, Array, Array]:
        """As columns, with the limits along each."""
        rows, inputs = self._cube.shape
        variances, directions = np.linalg.eigh(np.atleast_2d(np.corrcoef(self._cube.T)))
        by_chance = max(1 - math.sqrt((inputs + 2) / rows), 0.0) ** 2  # after Marchenko and Pastur
        directions = directions[:, np.abs(variances) < _THIN * by_chance] / self._cube.std(axis=0)[:, None]
        along = self._cube @ directions
        margin = _OFF * np.ptp(along, axis=0) + math.sqrt(_ROUNDING)
        return directions, along.min(axis=0) - margin, along.max(axis=0) + margin

    def _off_plane(self, cube: Array) -> np.ndarray:
        directions, low, high = self._thin_directions
        along = cube @ directions
        return np.asarray(((along < low) | (along > high)).any(axis=1))

    @cached_property
    def _design(self) -> tuple[Array, Array]:
        """Some distinct runs, and how far from each a point may lie."""
        rng = np.random.default_rng(0)
        runs = self._cube[np.unique(point_keys(self._cube), return_index=True)[1]]
        runs = rng.permutation(runs[np.lexsort(runs.T)])[:_MOST_RUNS]
        gaps = _nearest(rng.random((_PROBES, runs.shape[1])), rng.random(runs.shape))[0]
        squares = np.einsum("ij,ij->i", runs, runs)
        apart = np.sort(squares[:, None] + squares - 2 * runs @ runs.T, axis=1)[:, min(_LOCAL_NEIGHBOUR, len(runs) - 1)]
        return runs, np.maximum(_HOLE * np.quantile(gaps, 1 - _RARE), np.sqrt(np.abs(apart)))

    @cached_property
    def _levels(self) -> dict[int, Array]:
        runs = self._design[0]
        values = {at: np.unique(column) for at, column in enumerate(runs.T)}
        return {at: levels for at, levels in values.items() if _RUNS_PER_LEVEL * len(levels) <= len(runs)}

    def _in_hole(self, cube: Array) -> np.ndarray:
        """The ordinary gap between two levels of an input is no hole, so a point there moves to the nearer one."""
        (runs, reach), cube = self._design, cube.copy()
        for at, levels in self._levels.items():
            nearest = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, cube[:, at])]
            usual_gap = np.median(np.diff(levels)) if len(levels) > 1 else 0.0
            cube[:, at] = np.where(np.abs(nearest - cube[:, at]) <= usual_gap, nearest, cube[:, at])
        distances, nearest_run = _nearest(cube, runs)
        return distances > reach[nearest_run]
