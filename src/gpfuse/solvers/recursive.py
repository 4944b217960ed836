"""Recursive co-kriging: a posterior for each source, on top of the cheaper ones. It costs Σnₜ³, not (Σnₜ)³.

A linked source takes its parents' posterior means mⱼ as further inputs (Le Gratiet and Garnier 2014; Perdikaris et
al. 2017). Using those in place of the true values fⱼ makes an error, which to first order is

    e(x) = Σⱼ ρⱼ(x) (fⱼ − mⱼ),

where ρⱼ is the link's local slope. Its covariance, the propagated covariance, is a term of the source's kernel. Where
the link is curved, ½ ∂ρⱼ/∂mⱼ (fⱼ − mⱼ)² adds to that. With a linear link the top level is exact for any design and any
noise. Each level's error is then its own plus a share of e, so every covariance between sources follows from those
below it.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import count, product
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigvalsh

from gpfuse.arrays import Array
from gpfuse.data.dataset import ALL, Dataset, Points, Rows
from gpfuse.data.inputs import Domain
from gpfuse.data.nearest import NearestRuns
from gpfuse.solvers.posterior import Diagnostics, LinkDiagnostics, Posterior, Predictive, Writer

# Above this, the eigenvalue that repairs a propagated covariance would cost more than the fit.
_MOST_REPAIRED_ROWS = 1000
_serial_numbers = count()


class Difference(NamedTuple):
    """The central difference m(x + step) − m(x − step) of the cheapest source's mean, along one column."""

    column: int
    step: float


class SlopeTerm(NamedTuple):
    """weight·((feature − origin)/unit)^power: how one parent's ρ changes with an input, or with that parent's mean."""

    parent: int
    column: int
    origin: float
    unit: float
    power: int
    weight: float


@dataclass(frozen=True, eq=False)
class Link:
    """What a source takes from the sources below it.

    Its features are X, each parent's mean, the `differences`, and two columns for the residuals if they are shared.
    """

    parents: tuple[int, ...]
    rho_mean: Array
    rho_variance: Array
    """Of the constant part of each ρⱼ. They are independent of each other."""
    differences: tuple[Difference, ...] = ()
    """With these, a kernel can shift the cheap source's inputs: m(x + Δ) ≈ m(x) + Δ·∇m."""
    shares_residuals: bool = False
    """What looks like noise in a simulator is often the effect of inputs that the table lacks, and recurs in the
    accurate run at the same point. The columns hold the last parent's residual where it was run, and elsewhere the
    standard deviation of its noise."""
    residual_reach: float = 0.0
    """On the unit cube. A point this close to a run is that run, rounded; at twice that it is another."""
    slope_terms: tuple[SlopeTerm, ...] = ()

    @property
    def feature_count(self) -> int:
        """Beyond the columns of X."""
        return len(self.parents) + len(self.differences) + 2 * self.shares_residuals

    def difference_columns(self, width: int) -> range:
        first = width + len(self.parents)
        return range(first, first + len(self.differences))

    def slopes(self, features: Array) -> dict[int, "Slope"]:
        """By parent, at the rows of these features."""
        rows, width = len(features), features.shape[1] - self.feature_count
        slopes = {
            parent: Slope(np.full(rows, mean), variance, np.zeros(rows))
            for parent, mean, variance in zip(self.parents, self.rho_mean, self.rho_variance.tolist(), strict=True)
        }
        for parent, column, origin, unit, power, weight in self.slope_terms:
            position, (rho, _, curvature) = (features[:, column] - origin) / unit, slopes[parent]
            rho += weight * position**power
            if column >= width:
                curvature += weight * power / unit * position ** (power - 1)
        return slopes


class Slope(NamedTuple):
    """Of a link in one parent's mean, at some points."""

    rho: Array
    variance: float
    curvature: Array
    """∂ρ/∂m."""


@dataclass(frozen=True, eq=False)
class Level:
    """One source's posterior. If it has a link, its data have `parents`."""

    source: int
    posterior: Posterior
    link: Link | None = None

    @cached_property
    def runs(self) -> NearestRuns:
        return NearestRuns(self.posterior.data, self.posterior.domain)

    @cached_property
    def needs_differences(self) -> bool:
        width = self.posterior.data.X.shape[1]
        return self.link is not None and self.posterior.uses_columns(self.link.difference_columns(width))

    @cached_property
    def below_at_data(self) -> "JointPredictive":
        """The sources below it, at its own rows."""
        parents: Any = self.posterior.data.parents
        return parents.joint

    def __getstate__(self) -> dict[str, Any]:
        return {"source": self.source, "posterior": self.posterior, "link": self.link}


Levels = tuple[Level, ...]


class JointPredictive:
    """Every source at the same points, and the covariances between sources.

    Results are remembered, or their cost would grow exponentially with the number of sources. What concerns two of
    these is kept by the younger one, so that a model does not hold on to the points that it was asked about.
    """

    def __init__(self, levels: Levels, X: Array, serial_number: int | None = None) -> None:
        self.X = X
        self._levels = {level.source: level for level in levels}
        self._cheapest = levels[0]
        self._serial_number = next(_serial_numbers) if serial_number is None else serial_number
        self._known: dict[tuple[Any, ...], Any] = {}

    def _remembered(self, key: tuple[Any, ...], compute: Callable[[], Any], other: Any = None) -> Any:
        """The result is shared, so no caller may change it."""
        known = self._known
        if other is not None:
            key = (*key, self._serial_number, other._serial_number)
            known = known if self._serial_number >= other._serial_number else other._known
        if key not in known:
            known[key] = compute()
        return known[key]

    def of(self, source: int) -> Predictive:
        """One source's own posterior at these points."""

        def compute() -> Predictive:
            level, points = self._levels[source], Points.at(self.X, source)
            if level.link is None:
                return level.posterior.at(points)
            # Through a weak reference: a cycle would keep large arrays alive.
            parents = _ParentsAtQuery(
                weakref.proxy(self), level.link, self.features(level.link, level.needs_differences)
            )
            return level.posterior.at(Points(self.X, points.source, parents=parents))  # type: ignore[arg-type]

        return self._remembered(("of", source), compute)

    def features(self, link: Link, with_differences: bool = True) -> Array:
        """X, and the columns that a link derives from its parents."""
        rows, width = self.X.shape
        features = np.zeros((rows, width + link.feature_count))
        features[:, :width] = self.X
        if not rows:
            return features
        for column, parent in enumerate(link.parents, start=width):
            features[:, column] = self.of(parent).moments[0]
        if with_differences and link.differences:
            features[:, link.difference_columns(width)] = self.differences(link.differences)
        if link.shares_residuals:
            last = self._levels[link.parents[-1]]
            outputs, likeness = last.runs.near(self.X, link.residual_reach)
            noise_std = np.sqrt(last.posterior.noise(Points.at(self.X, last.source)))
            features[:, -2] = likeness * (outputs - self.of(last.source).moments[0])
            features[:, -1] = np.sqrt(1 - likeness**2) * noise_std
        return features

    def differences(self, differences: tuple[Difference, ...]) -> Array:
        """(points, differences) of the cheapest source's mean."""

        def compute() -> Array:
            steps = np.zeros((2, len(differences), 1, self.X.shape[1]))
            for position, (column, step) in enumerate(differences):
                steps[:, position, 0, column] = step, -step
            moved, cheapest = (self.X + steps).reshape(-1, self.X.shape[1]), self._cheapest
            means = [
                cheapest.posterior.moments(Points.at(moved[chunk], cheapest.source), False)
                for chunk in cheapest.posterior.chunks(len(moved))
            ]
            ahead, behind = np.hstack(means).reshape(2, len(differences), -1)
            return (ahead - behind).T

        return self._remembered(("differences", differences), compute)

    def slopes(self, link: Link) -> dict[int, Slope]:
        return self._remembered(("slopes", link), lambda: link.slopes(self.features(link, with_differences=False)))

    def propagated_covariance(self, link: Link, other: "JointPredictive") -> Array:
        """Of the error e, between these points and the other's."""

        def compute() -> Array:
            pairs = product(self.slopes(link).items(), other.slopes(link).items())
            parts = [
                _passed_on(self.covariance(j, other, k), here, there, j == k, np.outer)
                for (j, here), (k, there) in pairs
            ]
            return np.ascontiguousarray(sum(parts[1:], parts[0]))

        return self._remembered(("propagated", link), compute, other)

    def propagated_variance(self, link: Link) -> Array:
        def compute() -> Array:
            parts = [
                _passed_on(self._at_each_point(max(j, k), min(j, k)), first, second, j == k, np.multiply)
                for (j, first), (k, second) in product(self.slopes(link).items(), repeat=2)
            ]
            return np.maximum(sum(parts[1:], parts[0]), 0.0)

        return self._remembered(("propagated variance", link), compute)

    def covariance(self, source: int, other: "JointPredictive", its_source: int) -> Array:
        """Between this source here and that source there."""
        if (source, self._serial_number) < (its_source, other._serial_number):
            return other.covariance(its_source, self, source).T

        def compute() -> Array:
            level = self._levels[source]
            if source == its_source:
                return self.of(source).covariance(other.of(source))
            if level.link is None:
                return np.zeros((len(self.X), len(other.X)))
            slopes = self.slopes(level.link).items()
            inherited = sum(slope.rho[:, None] * self.covariance(j, other, its_source) for j, slope in slopes)
            share, weights = self._parent_weights(source)
            return share * inherited - weights.T @ other._with_errors_at_data(level, its_source)

        return self._remembered(("covariance", source, its_source), compute, other)

    def _at_each_point(self, source: int, lower: int) -> Array:
        """The diagonal of `covariance` with itself."""

        def compute() -> Array:
            level = self._levels[source]
            if source == lower:
                return self.of(source).moments[1]
            if level.link is None:
                return np.zeros(len(self.X))
            slopes = self.slopes(level.link).items()
            inherited = sum(slope.rho * self._at_each_point(max(j, lower), min(j, lower)) for j, slope in slopes)
            share, weights = self._parent_weights(source)
            return share * inherited - np.einsum("ij,ij->j", weights, self._with_errors_at_data(level, lower))

        return self._remembered(("diagonal", source, lower), compute)

    def _parent_weights(self, source: int) -> tuple[float, Array]:
        return self._remembered(("parent weights", source), self.of(source).parent_weights)

    def _with_errors_at_data(self, level: Level, lower: int) -> Array:
        """The covariance between a level's error e at its own rows, and a lower source here."""
        assert level.link is not None
        total = np.zeros((len(level.posterior.data), len(self.X)))
        for parent, slope in level.below_at_data.slopes(level.link).items() if len(total) else ():
            total += slope.rho[:, None] * level.below_at_data.covariance(parent, self, lower)
        return total


def _passed_on(
    covariance: Array, first: Slope, second: Slope, is_one_parent: bool, times: Callable[[Array, Array], Array]
) -> Array:
    """What a covariance between two parents adds to that of e. `times` pairs the points as the covariance does."""
    factor = times(first.rho, second.rho)
    if is_one_parent:
        factor += first.variance
        if first.curvature.any():  # the fourth moment of a normal error is 3σ⁴
            factor += times(0.75 * first.curvature, second.curvature) * covariance
    factor *= covariance
    return factor


class _ParentsAtQuery:
    """The `Points.parents` of points that a linked source is asked about."""

    def __init__(self, joint: JointPredictive, link: Link, features: Array) -> None:
        self.joint, self._link, self.features = joint, link, features

    def covariance(self, other: Any) -> Array:
        return self.joint.propagated_covariance(self._link, other.joint)

    def variance(self) -> Array:
        return self.joint.propagated_variance(self._link)


class ParentsAtData:
    """The `Points.parents` of a linked source's own rows. The sources below are asked only once that is needed."""

    def __init__(self, levels: Levels, link: Link, features: Array) -> None:
        self.levels, self.link, self.features = levels, link, features
        self._serial_number = next(_serial_numbers)
        self._joined_to: dict[ParentsAtData, ParentsAtData] = {}

    @classmethod
    def of(cls, levels: Levels, link: Link, X: Array) -> "ParentsAtData":
        joint = JointPredictive(levels, X)
        return cls(levels, link, joint.features(link))._sharing(joint)

    def _sharing(self, joint: JointPredictive) -> "ParentsAtData":
        vars(self)["joint"] = joint
        return self

    def with_slopes(self, link: Link) -> "ParentsAtData":
        """The link must differ from the present one in its ρ alone."""
        return ParentsAtData(self.levels, link, self.features)._sharing(self.joint)

    def __reduce__(self) -> tuple[Any, ...]:
        return ParentsAtData, (self.levels, self.link, self.features)

    @cached_property
    def joint(self) -> JointPredictive:
        X = np.ascontiguousarray(self.features[:, : -self.link.feature_count])
        return JointPredictive(self.levels, X, self._serial_number)

    def __getitem__(self, rows: Rows) -> "ParentsAtData":
        return ParentsAtData(self.levels, self.link, self.features[rows])

    def plus(self, other: "ParentsAtData") -> "ParentsAtData":
        """The members of a mixture each join the same rows, and share the result."""
        if self not in other._joined_to:
            other._joined_to[self] = ParentsAtData(self.levels, self.link, np.vstack([self.features, other.features]))
        return other._joined_to[self]

    @cached_property
    def _own_covariance(self) -> Array:
        matrix = self.joint.propagated_covariance(self.link, self.joint).copy()
        if len(matrix) <= _MOST_REPAIRED_ROWS:  # near exact data it is all rounding error, of either sign
            matrix.flat[:: len(matrix) + 1] -= 2 * min(eigvalsh(matrix, subset_by_index=(0, 0))[0], 0.0)
        return matrix

    def covariance(self, other: Any) -> Array:
        return self._own_covariance if other is self else self.joint.propagated_covariance(self.link, other.joint)

    def variance(self) -> Array:
        return self.joint.propagated_variance(self.link)


def linked(data: Dataset, levels: Levels, link: Link | None) -> Dataset:
    """One source's rows, with what its link takes from the levels below."""
    return data if link is None else data.changed(parents=ParentsAtData.of(levels, link, data.X))


class RecursivePredictive(Predictive):
    def __init__(self, levels: Levels, points: Points) -> None:
        self.moments = np.empty((2, len(points)))
        self._groups = []
        for source in set(points.source.tolist()):
            rows = np.flatnonzero(points.source == source)
            joint = JointPredictive(levels, points.X[rows])
            self.moments[:, rows] = joint.of(source).moments
            self._groups.append((rows, joint, source))

    def covariance(self, other: "RecursivePredictive") -> Array:
        out = np.empty((self.moments.shape[1], other.moments.shape[1]))
        for rows, joint, source in self._groups:
            for columns, its_joint, its_source in other._groups:
                out[np.ix_(rows, columns)] = joint.covariance(source, its_joint, its_source)
        return out


@dataclass(frozen=True, eq=False)
class RecursivePosterior(Posterior):
    levels: Levels
    """From the cheapest source up."""

    @cached_property
    def data(self) -> Dataset:  # type: ignore[override]
        """Level after level."""
        data = self.levels[0].posterior.data
        for level in self.levels[1:]:
            data = data.plus(level.posterior.data.changed(parents=None))
        return data

    @property
    def domain(self) -> Domain:
        return self.levels[0].posterior.domain

    @property
    def width(self) -> int:
        return sum(level.posterior.width for level in self.levels)

    @property
    def suits_threads(self) -> bool:
        return all(level.posterior.suits_threads for level in self.levels)

    @property
    def has_fixed_covariances(self) -> bool:
        """No: the uncertainty about ρ multiplies the parent's."""
        return False

    def at(self, points: Points) -> RecursivePredictive:
        return RecursivePredictive(self.levels, points)

    def moments(self, points: Points, with_variance: bool = True) -> Array:
        cheapest = self.levels[0]
        if points.source.max() == cheapest.source:
            return cheapest.posterior.moments(points, with_variance)
        return super().moments(points, with_variance)

    def noise(self, points: Points) -> Array:
        noise = np.empty(len(points))
        for level in self.levels:
            if (own := points.source == level.source).any():
                noise[own] = level.posterior.noise(points.take(own))
        return noise

    def condition(self, new: Dataset) -> "RecursivePosterior":
        levels: Levels = ()
        has_changed_below = False
        for level in self.levels:
            posterior, own = level.posterior, new.of_source(level.source)
            if has_changed_below and level.link is not None:
                posterior = posterior.with_data(linked(posterior.data, levels, level.link))
            if len(own):
                posterior = posterior.condition(linked(own, levels, level.link))
                has_changed_below = True
            levels += (level if posterior is level.posterior else Level(level.source, posterior, level.link),)
        return RecursivePosterior(levels)

    def with_data(self, data: Dataset) -> "RecursivePosterior":
        levels: Levels = ()
        for level in self.levels:
            own = linked(data.of_source(level.source), levels, level.link)
            levels += (Level(level.source, level.posterior.with_data(own), level.link),)
        return RecursivePosterior(levels)

    def leave_one_out(self, rows: Rows = ALL) -> tuple[Array, Array]:
        wanted = np.arange(len(self.data))[rows]
        moments, first = np.empty((2, len(wanted))), 0
        for level in self.levels:
            if (own := self.data.source[wanted] == level.source).any():
                moments[:, own] = level.posterior.leave_one_out(wanted[own] - first)
            first += len(level.posterior.data)
        return moments[0], moments[1]

    def diagnostics(self) -> Diagnostics:
        links = [
            LinkDiagnostics(
                level.source,
                dict(zip(level.link.parents, level.link.rho_mean.tolist(), strict=True)),
                level.posterior.diagnostics().parts,
            )
            for level in self.levels
            if level.link is not None
        ]
        return Diagnostics(links=links)

    def write(self, writer: Writer) -> Any:
        return writer.recursive(self)
