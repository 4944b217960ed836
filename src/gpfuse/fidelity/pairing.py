"""Finding a source's run at the very inputs of another's."""

import numpy as np

from gpfuse.arrays import Array
from gpfuse.inference.model import Data
from gpfuse.kernels.domain import SOURCE, point_keys


class RunsByPoint:
    def __init__(self, data: Data, source: int) -> None:
        data = data.take(data.X[:, SOURCE] == source)
        self._points, which = np.unique(point_keys(data.X), return_inverse=True)
        self._means = np.bincount(which, data.y) / np.bincount(which)

    def outputs_at(self, X: Array) -> Array:
        """The mean over repeats; NaN where the source was not run."""
        if not len(self._points):
            return np.full(len(X), np.nan)
        keys = point_keys(X)
        at = np.minimum(np.searchsorted(self._points, keys), len(self._points) - 1)
        return np.where(self._points[at] == keys, self._means[at], np.nan)
