"""Models of the runs near the best one, which follow a valley that is narrow, rotated or curved.

A length scale for each input cannot describe a valley that runs across the axes. So two models compete by their
evidence with a stationary one, which suits a well whose sides level off. With u = (z, 1):

    a bowl,     (u·u')² (a + b·Matérn(z, z')),   in the frame and for the power of the heights that `curvature` finds;
    a surface,  a (u·u')⁴ + b·Gaussian(z, z'),   in the box that the runs span.

The bowl is a quadratic whose coefficients drift, so its error grows with the height, however many decades that spans.
The surface's trend is the polynomial of least degree that has a curved valley. Where the runs are too few to show a
quadratic, as with dozens of inputs, the one model is a round bowl with a slope, plus a Matérn kernel.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data import Dataset, Input
from gpfuse.fitting import FitResult, ModelSpec, SourceSpec, fit
from gpfuse.kernels import Constant, Fixed, Gaussian, Kernel, Linear, Matern52, Prior, White
from gpfuse.kernels.noise import Known
from gpfuse.kernels.standard import Stationary
from gpfuse.search.curvature import RELATIVE_ERROR, powered, remoteness, shape_of
from gpfuse.search.frames import Frame, FramedPosterior, unwrapped
from gpfuse.search.history import History
from gpfuse.search.models import QuickSpec, SearchModels
from gpfuse.solvers.offset import OffsetPosterior, median

# For each coefficient of a quadratic: the runs that must exist to shape a frame, that shape it, and that are modelled.
_FEWEST_RUNS, _SHAPING_RUNS, _MODELLED_RUNS = 0.5, 3, 5
_SPARE_RUNS, _MOST_RUNS = 4, 200
# One run for each column sets the valley's height and the trust radius, up to this many.
_MOST_NEIGHBOURS = 10
# Beyond this many columns the trust radius shrinks as their root: a step then teaches less about the whole.
_COLUMNS_AT_FULL_RADIUS = 6
# On the unit cube.
_LEAST_REACH = 1e-7
_DOT = Linear(Fixed(1.0), shared=True, origin=0.0, variance=Fixed(1.0))

Form = Callable[[tuple[Input, ...], Dataset], tuple[Kernel, float]]
"""From the inputs (z, 1, ‖z‖²) and the heights there: a kernel, and the size of a negligible noise."""


def _bowl(inputs: tuple[Input, ...], data: Dataset) -> tuple[Kernel, float]:
    width, size = len(inputs) - 2, median(np.abs(data.y) / (1 + data.X[:, -1])) or _root_mean_square(data)
    dot = replace(_DOT, columns=inputs[:-1])
    quadratic = replace(dot, variance=Prior(size**2 * 2 / (width + 2), 2.0)) * dot
    drift = Matern52(Prior(width**0.5, 0.7), shared=True, columns=inputs[:-2], variance=Prior(0.1 * size**2, 3.0))
    return quadratic + drift * dot * dot, 1e-3 * size


def _surface(inputs: tuple[Input, ...], data: Dataset, rest: type[Stationary]) -> tuple[Kernel, float]:
    size, dot = _root_mean_square(data), replace(_DOT, columns=inputs[:-1])
    quartic = replace(dot, variance=Prior(0.1 * size**2, 3.0)) * dot * dot * dot
    return quartic + rest(Prior(1.5, 1.0), columns=inputs[:-2], variance=Prior(0.05 * size**2, 5.0)), 1e-4 * size


def _round_bowl(inputs: tuple[Input, ...], data: Dataset) -> tuple[Kernel, float]:
    size = _root_mean_square(data)
    trend = replace(_DOT, variance=Prior(0.1 * size**2, 3.0))
    return trend + Matern52(Prior(1.5, 1.0), columns=inputs[:-2], variance=Prior(0.05 * size**2, 5.0)), 1e-4 * size


def _stationary(inputs: tuple[Input, ...], data: Dataset) -> tuple[Kernel, float]:
    size = _root_mean_square(data)
    shape = Gaussian(Prior(1.0, 1.0), columns=inputs[:-2], variance=Prior(0.3 * size**2, 2.0))
    return Constant(Fixed(4 * size**2)) + shape, 1e-4 * size


def _root_mean_square(data: Dataset) -> float:
    return float(data.y @ data.y / len(data)) ** 0.5 or 1.0


def _box_frame(X: Array) -> Frame:
    """The mean of ‖z‖² over the box is at most 1, however many columns it has."""
    low, high = X.min(axis=0), X.max(axis=0)
    return Frame((low + high) / 2, np.diag(2 / np.maximum(high - low, _LEAST_REACH) / max(len(low) / 3, 1) ** 0.5))


@dataclass(frozen=True)
class ValleySpec(QuickSpec):
    """Its posteriors are asked at points of the space. Near the best run, their values are the objective's own."""

    frame: Frame
    height: float
    power: float | None
    """None if the runs were too few to shape the frame."""

    def fitted(self, history: History, quantity: int) -> FitResult:
        data, noise = history.dataset(quantity), history.noise(quantity)
        # Heights that need a power are not those of a smooth bowl.
        rest = Gaussian if self.power == 1 else Matern52
        form: Form = _round_bowl if self.power is None else partial(_surface, rest=rest)
        plain = self._fit(data, noise, len(history.costs), form, _box_frame(data.X), 1.0)
        if quantity or self.power is None:  # the frame says nothing of a constraint
            return plain
        bowl = self._fit(data, noise, len(history.costs), _bowl, self.frame, self.power)
        stationary = self._fit(data, noise, len(history.costs), _stationary, _box_frame(data.X), 1.0)
        return max(plain, bowl, stationary, key=lambda each: each.evidence)

    def _fit(
        self, data: Dataset, noise: float | None, sources: int, form: Form, frame: Frame, power: float
    ) -> FitResult:
        """Each source's values are taken from that of its run nearest the best one."""
        distances, data = self.frame.distances(data.X), frame.features(data)
        inputs = tuple(Input(f"z{column}", column, -1.0, 1.0) for column in range(data.X.shape[1]))
        offsets, specs, log_jacobian = np.zeros(sources), [SourceSpec()] * sources, 0.0
        present = [source for source in range(sources) if source in data.source]
        for source in present:
            offsets[source] = data.y[np.where(data.source == source, distances, np.inf).argmin()]
        data = data.changed(y=data.y - offsets[data.source])
        if power != 1:
            log_jacobian = (power - 1) * np.log1p(data.y / self.height).sum()
            data = data.changed(y=self.height * powered(data.y / self.height, power))
        for source in present:
            kernel, negligible = form(inputs, data.of_source(source) if sources > 1 else data)
            own_noise = White(Prior(negligible, 3.0)) if noise is None else Known(noise)
            specs[source] = SourceSpec(kernel, own_noise, "zero", "point", outliers=False, solver="exact")
        found = fit(ModelSpec(inputs, tuple(specs), "linear", drops_useless_sources=True, transform=None), data)
        posterior = FramedPosterior(OffsetPosterior(found.posterior, offsets), frame)
        return found._replace(posterior=posterior, evidence=found.evidence + log_jacobian)


class Valley(NamedTuple):
    models: SearchModels
    region: Frame
    """The trust region is its unit ball."""
    height: float
    """How much worse than the best run the next few are."""
    gentlest_relief: float
    """How much the objective would rise over the side of the unit cube, along the valley's floor."""


def valley_of(models: SearchModels, history: History, noise: float, angles: tuple[Input, ...] = ()) -> Valley | None:
    """Round the target's best feasible run, given its noise. None if there are too few runs, or all are alike.

    Its models take `angles` as they are `unwrapped` round that run.
    """
    finished, width = history.done & history.of(history.target), history.X.shape[1]
    neighbours = min(max(width, 2), _MOST_NEIGHBOURS)
    feasible = np.flatnonzero(history.feasible & finished)
    if not len(feasible) or finished.sum() <= 2 * neighbours + _SPARE_RUNS:
        return None
    best = feasible[history.values[feasible].argmin()]
    centre = history.X[best]
    if angles:
        history = replace(history, X=unwrapped(history.X, centre, angles))
    moves, heights = history.X[finished] - centre, history.values[finished] - history.values[best]
    levels = np.sort(np.abs(heights[(heights != 0) & moves.any(axis=1)]))
    if len(levels) <= neighbours:
        return None
    height = max(float(levels[neighbours]), noise / RELATIVE_ERROR)
    heights, coefficients = heights / height, (width + 1) * (width + 2) // 2
    count = min(_MODELLED_RUNS * coefficients + _SPARE_RUNS, _MOST_RUNS, len(heights))

    T, power, is_shaped = np.eye(width), None, count >= _FEWEST_RUNS * coefficients
    if is_shaped:
        # Stated noise, and a link between sources, hold in the objective's own units.
        may_bend = bool(not noise and heights.min() == 0 and history.of(history.target).all())
        T, power = shape_of(moves, heights, min(_SHAPING_RUNS * coefficients + _SPARE_RUNS, count), may_bend)
    frame = Frame(centre, T)
    distances = frame.distances(history.X)
    away = distances**2
    if power is not None:
        away[finished] = remoteness(moves @ T, powered(heights, power))
    near = history.take(away <= np.sort(away[finished])[count - 1])

    frame = frame.scaled(np.sort(distances[finished & (distances > 0)])[neighbours - 1])
    spec = ValleySpec(
        _narrowed(models.spec.inputs, centre, near.X), False, False, models.spec.seed, frame, height, power
    )
    region = frame.scaled(min(_COLUMNS_AT_FULL_RADIUS / width, 1.0) ** 0.5)
    relief = height * (T * T).sum(axis=0).min() if is_shaped else np.inf
    return Valley(replace(models, spec=spec, history=near), region, height, relief)


def _narrowed(inputs: tuple[Input, ...], centre: Array, X: Array) -> tuple[Input, ...]:
    """To the reach of these runs, which sets the scale on which failures among them are classified."""
    reach = np.maximum(np.abs(X - centre).max(axis=0), _LEAST_REACH)
    low, high = centre - reach, centre + reach
    return tuple(
        each if each.categories else Input(each.name, each.column, low[each.column], high[each.column])
        for each in inputs
    )
