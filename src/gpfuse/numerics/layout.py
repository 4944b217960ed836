"""Any kernel as a few tables, so that one set of compiled loops serves them all.

A kernel is a sum of terms. A term is exp(Σ amplitudes) times a product of factors. A factor is a
profile of the squared distance between features, their dot product, or a table that Python fills.
A feature is a map of one column, divided by exp(scale). Parameters are positions in θ; −1 is none.
"""

from typing import NamedTuple

import numpy as np

from gpfuse.arrays import Array, Indices

NONE = -1

# Maps from a column to a feature.
MAP_NAMES = ("plain", "warp", "cosine", "sine", "mask", "gate")
PLAIN, WARPED, COSINE, SINE, MASK, GATE = range(len(MAP_NAMES))

# Kinds of factor. A model file holds the names and not the numbers.
PROFILE_NAMES = ("gaussian", "exponential", "matern32", "matern52", "rational_quadratic", "dot")
GAUSSIAN, EXPONENTIAL, MATERN32, MATERN52, RATIONAL_QUADRATIC, DOT = range(len(PROFILE_NAMES))
TABLE = len(PROFILE_NAMES)


class Layout(NamedTuple):
    features: Indices
    """A row for each feature: map, column, scale parameter, shape parameter."""
    frames: Array
    """A row for each feature: an origin, and a multiplier (PLAIN, GATE) or a width (WARPED, MASK)."""
    factors: Indices
    """A row for each factor: kind, first feature, end of its features, shape parameter.

    A TABLE factor has slots in place of features: its values, then its derivative in each of the
    consecutive parameters that start at the shape parameter.
    """
    terms: Indices
    """A row for each term: first factor, end of its factors, then its amplitude parameters."""


def only_terms(layout: Layout, kept: list[int]) -> Layout:
    """Without the other terms, and the factors and features that only they need."""
    if len(kept) == len(layout.terms):
        return layout
    every, terms = layout.factors.tolist(), layout.terms[kept].tolist()
    factors: list[list[int]] = []
    features: list[int] = []
    for term in terms:
        own, term[:2] = every[term[0] : term[1]], (len(factors), len(factors) + term[1] - term[0])
        for kind, first, end, shape in own:
            if kind != TABLE:
                features += range(first, end)
                first, end = len(features) - (end - first), len(features)
            factors.append([kind, first, end, shape])
    return Layout(
        layout.features[features],
        layout.frames[features],
        np.array(factors, dtype=np.int64).reshape(-1, 4),
        np.array(terms, dtype=np.int64).reshape(-1, layout.terms.shape[1]),
    )
