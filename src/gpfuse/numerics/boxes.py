"""The measure of a union of disjoint boxes under a product of one-dimensional measures, in logarithms."""

import math

import numpy as np

from gpfuse.arrays import Array, Indices
from gpfuse.numerics.jit import compiled

LOWER, UPPER = 0, 1
# In logarithm: a box that is this far behind the sum so far is lost in its rounding.
_NEGLIGIBLE = 37.0
# A side whose measure is a smaller share of its upper end's than this is all rounding error.
_THINNEST = 1e-15


@compiled
def log_measures(cumulative: Array, boxes: Indices, log_weights: Array, slopes: Array) -> Array:
    """For each point, log Σ weight Π (ψₖ(upper) − ψₖ(lower)), over the boxes and the axes k.

    `cumulative` is log ψ, as (points, axes, levels), and `boxes` holds levels, as (boxes, 2, axes). The result's
    derivatives in `cumulative` are added to `slopes`.
    """
    count, axes = len(boxes), cumulative.shape[1]
    out, terms, shares = np.empty(len(cumulative)), np.empty(count), np.empty((count, axes))
    for point in range(len(cumulative)):
        logs, peak = cumulative[point], -math.inf
        for box in range(count):
            term = log_weights[box]
            for axis in range(axes):
                term += logs[axis, boxes[box, UPPER, axis]]
            if term > peak - _NEGLIGIBLE:
                product = 1.0
                for axis in range(axes):
                    fall = logs[axis, boxes[box, LOWER, axis]] - logs[axis, boxes[box, UPPER, axis]]
                    shares[box, axis] = max(-math.expm1(fall), _THINNEST)
                    product *= shares[box, axis]
                term += math.log(product)
                peak = max(peak, term)
            else:
                term = -math.inf
            terms[box] = term
        total = 0.0
        for box in range(count):
            terms[box] = math.exp(terms[box] - peak) if terms[box] > peak - _NEGLIGIBLE else 0.0
            total += terms[box]
        out[point] = peak + math.log(total)
        for box in range(count):
            if terms[box] > 0:
                for axis in range(axes):
                    slope = terms[box] / (total * shares[box, axis])
                    slopes[point, axis, boxes[box, UPPER, axis]] += slope
                    slopes[point, axis, boxes[box, LOWER, axis]] -= slope * (1 - shares[box, axis])
    return out
