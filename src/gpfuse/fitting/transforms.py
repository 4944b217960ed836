"""Which transforms of the output a fit considers.

The likelihood of y under a model of g(y) gains Σ log g′(yᵢ), so models of y and of log y can be compared by evidence.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data import Dataset, Domain
from gpfuse.data.dataset import subset_order
from gpfuse.fitting.spec import ModelSpec
from gpfuse.inference import Tuned, tune
from gpfuse.solvers import Posterior
from gpfuse.solvers.offset import OffsetPosterior, centred, median
from gpfuse.solvers.transformed import Transform, transformed

# Below this ratio of the largest value to the least, a logarithm is all but linear.
_VISIBLE_RATIO = 1.2
# From this ratio of the largest value to the lower quartile, the values crowd towards zero, and the output is taken to
# be one that cannot pass it. A lift that falls to zero in a straight line, and would go on, has a ratio of 4.
_POSITIVE_RATIO = 20.0
# As a multiple of the largest value: where a logarithm turns linear, if the fit chose it and if the user did.
_TOP, _STATED_TOP = 2.0, 1e6
# Outside a stack, a logarithm is tried if on at most so many rows it leads by this evidence. Up to the third number
# of rows it must then win a whole fit too, since y itself may have a simpler kernel or link.
_CHOOSING_ROWS, _MARGIN, _MOST_ROWS_FITTED_TWICE = 250, 3.0, 400
_FEWEST_CHOOSING_ROWS = 8
_SMALLEST_POSITIVE = float(np.finfo(float).tiny)


def log_jacobian(transform: Transform, y: Array) -> float:
    return 0.0 if transform.origin is None else float(np.log(transform.derivative(y)).sum())


def candidates(spec: ModelSpec, y: Array) -> list[Transform]:
    """The plain one first, unless the logarithm was asked for."""
    low, high = spec.output_range
    if spec.transform == "log":
        return [Transform(0.0, _STATED_TOP * y.max(), max(low, _SMALLEST_POSITIVE), high)]
    plain = Transform(low=low, high=high)
    if spec.transform != "auto" or not spec.is_automatic or not 0 < _VISIBLE_RATIO * y.min() < y.max():
        return [plain]
    logarithm = Transform(0.0, _TOP * y.max(), max(low, _SMALLEST_POSITIVE), high)
    if y.max() > _POSITIVE_RATIO * np.quantile(y, 0.25) and low == -math.inf:
        plain = replace(plain, low=_SMALLEST_POSITIVE)
    return [plain, logarithm]


class Scale(NamedTuple):
    """One source's rows under one transform, with a first model of them."""

    transform: Transform
    offsets: Array
    first: Tuned
    """Its data are transformed and centred."""
    log_jacobian: float

    @classmethod
    def of(cls, spec: ModelSpec, transform: Transform, data: Dataset) -> "Scale":
        rows = transform.applied_to(data)
        offsets = np.full(len(spec.sources), median(rows.y))
        domain = Domain(spec.inputs, 1.0, two_level=spec.two_level_inputs(data)).for_output(rows.y)
        model = spec.sources[data.source[0]].first_model(domain)
        return cls(transform, offsets, tune(model, centred(rows, offsets)), log_jacobian(transform, data.y))

    @property
    def evidence(self) -> float:
        return self.first.evidence + self.log_jacobian

    def in_users_units(self, posterior: Posterior, data: Dataset) -> Posterior:
        return transformed(OffsetPosterior(posterior, self.offsets), self.transform, data)

    def moments_in_users_units(self, mean: Array, variance: Array) -> Array:
        return self.transform.moments(np.array([mean + self.offsets[0], variance]))


def shortlist(spec: ModelSpec, data: Dataset) -> list[Transform]:
    """The transforms that deserve a whole fit, by the evidence of one kernel on the source that has the most rows."""
    plain, *others = candidates(spec, data.y)
    own = data.of_source(int(np.bincount(data.source).argmax())) if others else data
    if not others or len(own) < _FEWEST_CHOOSING_ROWS:
        return [plain]
    own = own.take(subset_order(own, spec.inputs)[:_CHOOSING_ROWS])
    lead = Scale.of(spec, others[0], own).evidence - Scale.of(spec, plain, own).evidence
    if lead < _MARGIN:
        return [plain]
    return [plain, *others] if len(data) <= _MOST_ROWS_FITTED_TWICE else others
