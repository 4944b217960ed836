"""Pareto fronts: sets of points, as rows of values to minimise, none of which is as good as another in everything.

moocore is imported on use, since a study of one objective has no need of it.
"""

from typing import NamedTuple

import numpy as np

from gpfuse.arrays import Array, Indices

# Their number grows as a power of the front's size, by one for every two objectives.
_MOST_BOXES = 2000
# Of the front's extent: how far the box that counts for a share of the hypervolume reaches beyond it.
_MARGIN = 0.1
# Of the same: a point that falls this far short in some objective is an end of the front, and no bulge.
_NEAR_AN_END = 0.75


def is_nondominated(values: Array, keep_ties: bool = True) -> np.ndarray:
    import moocore

    return moocore.is_nondominated(values, keep_weakly=keep_ties) if len(values) else np.zeros(0, dtype=bool)


def front_numbers(values: Array) -> Indices:
    """Each point's front, when they are peeled off one by one from the best."""
    import moocore

    return moocore.pareto_rank(values)


def normalised(values: Array, front: Array) -> Array:
    """0 at the front's best in each objective, and 1 at its worst."""
    extent = np.ptp(front, axis=0)
    return (values - front.min(axis=0)) / np.where(extent > 0, extent, 1.0)


def hypervolume_share(values: Array, front: Array) -> float:
    """The volume that these points dominate, over the front's."""
    import moocore

    own, whole = (moocore.hypervolume(normalised(each, front), ref=1 + _MARGIN) for each in (values, front))
    return own / whole


def knee(front: Array) -> int:
    """The point that bulges furthest towards the ideal (Das 1999). On a front with no bulge, the most even one."""
    shortfalls = normalised(front, front)
    furthest = int(shortfalls.sum(axis=1).argmin())
    return furthest if shortfalls[furthest].max() < _NEAR_AN_END else int(shortfalls.max(axis=1).argmin())


def spread_out(front: Array, count: int) -> Indices:
    """At most `count` points: the best in each objective, and then always the one furthest from those taken."""
    points = normalised(front, front)
    taken = list(dict.fromkeys(points.argmin(axis=0).tolist()))
    distances = np.linalg.norm(points[:, None] - points[taken], axis=2).min(axis=1)
    while len(taken) < count and distances.max() > 0:
        taken.append(int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(points - points[taken[-1]], axis=1))
    return np.array(taken)


class Boxes(NamedTuple):
    """Boxes that fill the region below a reference point which a front does not dominate."""

    levels: Array
    """(objectives, levels), ascending: the floor, the front's values, and the reference point's."""
    corners: Indices
    """(boxes, 2, objectives): the lower and the upper ends, as positions among the levels."""
    weights: Array

    def reaching(self, further: Array, weight: float) -> "Boxes":
        """The weighted mean of this region and of the one whose boxes at the reference point go on to a further one."""
        is_open = self.corners == self.levels.shape[1] - 1
        grows = is_open.any(axis=(1, 2))
        weights = np.r_[self.weights * (1 - weight * grows), weight * self.weights[grows]]
        return Boxes(np.c_[self.levels, further], np.vstack([self.corners, (self.corners + is_open)[grows]]), weights)


def undominated_boxes(values: Array, floors: Array, reference: Array, most: int = _MOST_BOXES) -> Boxes:
    """One box for each local upper bound (Lacour, Klamroth and Fonseca 2017). Of too many, the largest are kept.

    The work is in ranks, which breaks ties. `bounds[u, k]` is the point that sets bound u in objective k.
    """
    values = values[(values < reference).all(axis=1)]
    front, axes = values[is_nondominated(values, keep_ties=False)], np.arange(len(reference))
    levels, ranks = np.c_[floors, np.sort(front, axis=0).T, reference], front.argsort(axis=0).argsort(axis=0) + 1
    bounds = np.diag(np.full(len(axes), len(front) + 1))[None]
    for point in ranks:
        is_cut = (point < bounds[:, axes, axes]).all(axis=1)
        cut = bounds[is_cut]
        parents, axis = np.nonzero(point > np.where(axes == axes[:, None], 0, cut).max(axis=1))
        children = cut[parents]
        children[np.arange(len(axis)), axis] = point
        bounds = np.concatenate([bounds[~is_cut], children])
        if len(bounds) > most:
            sides = _corners(bounds)
            bounds = bounds[np.argsort(-(sides[:, 1] - sides[:, 0]).prod(axis=1, dtype=float), kind="stable")[:most]]
    return Boxes(levels, _corners(bounds), np.ones(len(bounds)))


def _corners(bounds: Indices) -> Indices:
    return np.stack([np.triu(bounds, 1).max(axis=1), np.diagonal(bounds, axis1=1, axis2=2)], axis=1)
