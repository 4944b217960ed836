"""Rows as points in a space where distance is what a kernel makes of it: in length scales, after any warp."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpfuse.arrays import Array
from gpfuse.kernels.compiled import Covariance, Named
from gpfuse.numerics.features import VALUE, map_features
from gpfuse.numerics.layout import DOT, NONE, PLAIN, TABLE, Layout

# The features of this many rows, with their derivatives, take a few megabytes.
_BLOCK_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Coordinates:
    layout: Layout
    """Only its features count: one for each coordinate."""
    parameters: Sequence[Named]
    theta: Array
    distortion: float = 1e-6
    """Coordinate j, of value u, becomes u(1 + distortion·sin(u + j)), or on a grid rounding would break the ties."""

    @classmethod
    def of(cls, kernel: Covariance) -> "Coordinates":
        """Each column as the first stationary factor on it sees it, or else on the unit cube."""
        layout = kernel.layout
        columns = layout.features[:, 1].tolist()
        chosen: list[int] = []
        for kind, first, end, _ in layout.factors.tolist():
            seen = {columns[feature] for feature in chosen}
            if kind not in (DOT, TABLE):
                chosen += [feature for feature in range(first, end) if columns[feature] not in seen]
        features, frames = layout.features[chosen].tolist(), layout.frames[chosen].tolist()
        seen = {columns[feature] for feature in chosen}
        for each in kernel.model.domain.inputs:
            for column in (column for column in each.columns if column not in seen):
                features.append([PLAIN, column, NONE, NONE])
                frames.append([each.low, 1 / each.span])
        return cls(
            layout._replace(features=np.array(features), frames=np.array(frames)), kernel.model.parameters, kernel.theta
        )

    def __call__(self, X: Array) -> Array:
        """(rows, coordinates), in C order."""
        out = np.empty((len(X), len(self.layout.features)))
        for start in range(0, len(X), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            values = map_features(self.layout, self.theta, X[rows])[VALUE].T
            out[rows] = values * (1 + self.distortion * np.sin(values + np.arange(values.shape[1])))
        return out
