"""Points to choose among: a first design, and the cloud from which an acquisition is maximised."""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist, pdist

from gpfuse.arrays import Array
from gpfuse.data.dataset import point_keys
from gpfuse.errors import InputError
from gpfuse.search.dimensions import SAME_POINT, is_continuous
from gpfuse.search.space import Space, distinct

_MOST_DRAWS = 200_000
_LATIN_HYPERCUBES = 20
# A gap is filled by the farthest of a few free points, from a larger pool. The farthest of many is always a corner.
_FILLING_POOL, _FILLING_CHOICES = 256, 8
# Steps seldom need this many draws to meet linear constraints, if they can at all.
_MOST_DIRECT_DRAWS = 4000
# Beyond this many points, improving a Latin hypercube takes long and gains little.
_MOST_IMPROVED_POINTS = 1000
# The best points by the target's acquisition, of which a cheap run or a Thompson sample picks one.
_SHORTLIST = 200


def gaps(X: Array, others: Array) -> Array:
    """The distance from each point to the nearest of the others."""
    return cdist(X, others).min(axis=1, initial=np.inf)


def is_new(space: Space, X: Array, used: Array) -> np.ndarray:
    X = space.as_run(X)
    return gaps(X, used) > SAME_POINT if space.real_columns else ~np.isin(point_keys(X), point_keys(used))


def not_yet_run(space: Space, ranked: Array, used: Array) -> Array:
    """Those among the first of the ranked points that are new."""
    # Among discrete points, the best may all have been run.
    pool = ranked[: _SHORTLIST if space.real_columns else _SHORTLIST + len(used)]
    return pool[is_new(space, pool, used)]


def scattered(space: Space, count: int, rng: np.random.Generator) -> Array:
    """Allowed points, spread at random; all of them if the space lists them."""
    if space.listed is not None:
        return space.listed
    found: list[Array] = []
    drawn, most = 0, _MOST_DIRECT_DRAWS if space.tied and space.linear else _MOST_DRAWS
    while sum(map(len, found)) < count / 4 and drawn < most:
        X = space.in_box(rng.random((max(count, drawn), len(space.inputs))))
        is_allowed = space.is_allowed(X)
        # Where enough points are allowed by chance they are kept, as they give log scales their due.
        if space.linear is not None and is_allowed.mean() < 1 / 4 and drawn < _MOST_DIRECT_DRAWS:
            X[~is_allowed] = space.within_linear(X[~is_allowed], rng)
            is_allowed = space.is_allowed(X)
        found.append(X[is_allowed])
        drawn += len(X)
    if not sum(map(len, found)):
        raise InputError(_why_none(space, drawn))
    return np.vstack(found)[:count]


def _why_none(space: Space, drawn: int) -> str:
    where = " with the fixed values" if space.fixed else ""
    remedy = "check that the bounds and steps can add up" if space.tied else "check them, or narrow the bounds"
    return f"None of {drawn:,} random points meets the constraints on the inputs{where}; {remedy}."


def sample(space: Space, count: int, rng: np.random.Generator) -> Array:
    """At most `count` allowed points, in random order."""
    return rng.permutation(scattered(space, count, rng))[:count]


def around(space: Space, centres: Array, reach: float, count: int, rng: np.random.Generator) -> Array:
    """Allowed points at many distances from the centres, up to about `reach`, each moved in some inputs only."""
    shape = count, len(space.inputs)
    steps = rng.standard_normal(shape) * reach * 10 ** rng.uniform(-2, 0, (count, 1))
    steps *= rng.random(shape) < rng.uniform(min(2 / shape[1], 1), 1.5, (count, 1))
    cube = space.to_cube(centres)[rng.integers(len(centres), size=count)] + steps
    if len(space.real_columns) < shape[1]:  # a small step would never change a category or an integer
        is_discrete = np.array([each.column not in space.real_columns for each in space.inputs])
        cube = np.where(is_discrete & (rng.random(shape) < 0.5 / is_discrete.sum()), rng.random(shape), cube)
    cube[:, [space.inputs.index(each) for each in space.angles]] %= 1
    X = space.nearest(space.in_box(np.clip(cube, 0, 1)))
    if not any(map(is_continuous, space.dimensions.values())):  # most small moves are then rounded away
        X = distinct(X)
    return X[space.is_allowed(X)]


def latin_design(space: Space, count: int, seed: int) -> Array:
    """The most spread out of several Latin hypercubes."""
    rng, shape = np.random.default_rng(seed), (_LATIN_HYPERCUBES, count, len(space.inputs))
    cubes = (rng.random(shape).argsort(axis=1) + rng.random(shape)) / count
    return space.from_cube(max(cubes, key=lambda cube: pdist(cube).min(initial=np.inf)))


def filling_point(space: Space, wanted: Array, used: Array, every: Array, rng: np.random.Generator) -> Array | None:
    """The first wanted point that is free, or else one far from those `used` on this source; None if none is left."""
    if space.table is not None:  # a candidate that another source has run shows the link soonest
        wanted = every[~is_new(space, every, space.listed)] if len(wanted) and space.listed is not None else wanted[:0]
    if len(wanted):
        free = wanted[space.is_allowed(wanted) & is_new(space, wanted, used)]
        if len(free):
            return free[0]
    pool = scattered(space, _FILLING_POOL, rng)
    pool = rng.permutation(pool[is_new(space, pool, used)])[:_FILLING_CHOICES]
    return pool[gaps(pool, used).argmax()] if len(pool) else None


def space_filling(space: Space, count: int, used: Array, rng: np.random.Generator) -> Array:
    """At most `count` new points: what is allowed of a Latin hypercube of low discrepancy, and points in its gaps."""
    from scipy.stats import qmc  # which is slow to import

    design = used[:0]
    if space.table is None and not space.tied:
        method = "random-cd" if count <= _MOST_IMPROVED_POINTS else None
        X = space.in_box(qmc.LatinHypercube(len(space.inputs), optimization=method, seed=rng).random(count))
        design = distinct(X[space.is_allowed(X) & is_new(space, X, used)])
    if len(design) == count:
        return design
    pool = sample(space, max(4 * _FILLING_CHOICES * count, 4 * _FILLING_POOL), rng)
    distances = KDTree(np.vstack([used, design])).query(pool)[0]
    chosen: list[int] = []
    while len(design) + len(chosen) < count and len(free := np.flatnonzero(distances > SAME_POINT)):
        few = rng.choice(free, _FILLING_CHOICES)
        chosen.append(few[distances[few].argmax()])
        distances = np.minimum(distances, gaps(pool, pool[chosen[-1:]]))
    return np.vstack([design, pool[chosen]])
