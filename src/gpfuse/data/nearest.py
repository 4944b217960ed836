"""Which run a point repeats, when a file may have rounded its inputs."""

from dataclasses import replace

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data.dataset import Dataset, point_keys
from gpfuse.data.inputs import Domain

# Three digits of an input's range survive any rounding that leaves a table usable.
_ROUNDING = 1e-3
# Runs that are closer than that are still told apart, as the reach is at most this share of their usual spacing.
_SHARE_OF_SPACING = 0.1


class NearestRuns:
    """One source's distinct points, each with the mean of its repeats. A distance is the largest over the inputs."""

    def __init__(self, data: Dataset, domain: Domain) -> None:
        from scipy.spatial import KDTree  # slow to import

        _, first, which = np.unique(point_keys(data.X), return_index=True, return_inverse=True)
        self._domain = replace(domain, derived=())
        self._tree = KDTree(self._domain.unit_cube(data.X[first]))
        self._means = np.append(np.bincount(which, data.y) / np.bincount(which), 0.0)  # the last stands for no run

    def reach(self) -> float:
        """How far, on the unit cube, rounding may have moved a run."""
        spacings = self._tree.query(self._tree.data, [2], p=np.inf)[0]
        return min(_ROUNDING, _SHARE_OF_SPACING * float(np.median(spacings)))

    def near(self, X: Array, reach: float) -> tuple[Array, Array]:
        """The nearest run's output, and its likeness: 1 within the reach, and falling to 0 at twice that."""
        reach = max(reach, np.finfo(float).eps)
        distances, nearest = self._tree.query(self._domain.unit_cube(X), p=np.inf, distance_upper_bound=2 * reach)
        return self._means[nearest], np.clip(2 - distances / reach, 0.0, 1.0)
