"""From the records of a model file to a fitted model.

Compiled loops check no bounds, so every shape, column and position that comes from a file is checked here. A fault
raises ValueError or LookupError, which `archive` reports as damage. Nothing is factorised until it is needed.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple

from gpfuse.arrays import Array, Indices
from gpfuse.data import Dataset, Domain, Encoder, Input, Points
from gpfuse.estimators.fitted import Clock, FittedModel, Output
from gpfuse.estimators.storage import schema
from gpfuse.estimators.storage.options import Function, OptionReader
from gpfuse.fitting.spec import Member, Ranked, SourceDescription
from gpfuse.kernels import Noise
from gpfuse.kernels.builder import Builder, Factor, Feature, Term
from gpfuse.kernels.compiled import CompiledModel, LinkPart, NoiseBasis, NoiseTerm, PropagatedCovariance
from gpfuse.kernels.custom import UserFunction
from gpfuse.kernels.gate import Sigmoid
from gpfuse.kernels.noise import Autocovariance, Known
from gpfuse.numerics.layout import DOT, MAP_NAMES, NONE, PROFILE_NAMES
from gpfuse.numerics.memory import require_memory
from gpfuse.solvers import Posterior
from gpfuse.solvers.calibration import CalibratedPosterior, Calibration
from gpfuse.solvers.coordinates import Coordinates
from gpfuse.solvers.exact import ExactPosterior
from gpfuse.solvers.inducing import InducingPosterior
from gpfuse.solvers.mixture import Mixture
from gpfuse.solvers.offset import OffsetPosterior, centred
from gpfuse.solvers.recursive import Difference, Level, Levels, Link, ParentsAtData, RecursivePosterior, SlopeTerm
from gpfuse.solvers.repeats import GroupedPosterior
from gpfuse.solvers.transformed import Transform, TransformedPosterior
from gpfuse.solvers.vecchia import VecchiaPosterior


def _require(holds: bool | np.bool_, what: str) -> None:
    if not holds:
        raise ValueError(f"The file's {what} do not agree with the rest of it.")


class _SavedParameter(NamedTuple):
    name: str


class _Compiler:
    """Lays one covariance out for the compiled loops, giving each parameter its place in θ as it is met."""

    def __init__(self, domain: Domain, columns: int, options: OptionReader) -> None:
        self._builder, self._columns, self._options = Builder(domain), columns, options
        self._positions: dict[str, int] = {}
        self._tables: list[tuple[schema.Factor, Factor]] = []

    @property
    def parameters(self) -> list[_SavedParameter]:
        return [_SavedParameter(name) for name in self._positions]

    def _position(self, name: str | None) -> int:
        return NONE if name is None else self._positions.setdefault(name, len(self._positions))

    def _consecutive(self, names: Sequence[str]) -> list[int]:
        first, positions = len(self._positions), [self._position(name) for name in names]
        _require(positions == list(range(first, first + len(names))), "parameters")
        return positions

    def _feature(self, record: schema.Feature) -> Feature:
        if record.column is None:
            _require(self._columns == self._builder.source_column(), "sources")
        else:
            _require(record.column < self._columns, "columns")
        column = self._columns if record.column is None else record.column
        scale, shape = self._position(record.log_scale), self._position(record.shape)
        return MAP_NAMES.index(record.map), column, scale, shape, record.origin, record.unit

    def _factor(self, record: schema.Factor) -> Factor:
        if isinstance(record, schema.FeatureFactor):
            features = [self._feature(each) for each in record.features]
            return self._builder.factor(PROFILE_NAMES.index(record.profile), features, self._position(record.log_shape))
        for earlier, factor in self._tables:  # several terms may share one
            if earlier == record:
                return factor
        self._tables.append((record, self._table(record)))
        return self._tables[-1][1]

    def _table(self, record: schema.Factor) -> Factor:
        width = self._builder.domain.inputs[-1].columns.stop
        if isinstance(record, schema.CustomFactor):
            _require(all(column < width for column in record.columns), "columns")
            function = self._options.function(record.function)
            custom = UserFunction(function, list(record.log_keywords), record.columns, record.pairwise)
            return self._builder.table(custom, self._consecutive(list(record.log_keywords.values())))
        if isinstance(record, schema.ArmaFactor):
            positions = self._consecutive(record.autoregressive + record.moving_average)
            return self._builder.table(Autocovariance(len(record.autoregressive)), positions)
        if isinstance(record, schema.SigmoidFactor):
            sizes = {len(each) for each in (record.columns, record.middles, record.spans, record.direction)}
            _require(len(sizes) == 1 and max(record.columns) < width, "columns")
            positions = self._consecutive([record.log_sharpness, record.offset, *record.direction])
            return self._builder.table(Sigmoid(record.columns, record.middles, record.spans), positions)
        _require(self._columns > width, "links")
        return self._builder.table(PropagatedCovariance(), [])

    def _term(self, record: schema.Term) -> Term:
        return Term(tuple(map(self._position, record.log_variances)), tuple(map(self._factor, record.factors)))

    def _noise(self, record: schema.NoiseTerm) -> NoiseTerm:
        self._consecutive([each.weight for each in record.basis])
        _require(all(each.column < self._builder.domain.inputs[-1].columns.stop for each in record.basis), "columns")
        basis = tuple(
            NoiseBasis(each.function, each.column, each.low, each.span, each.harmonic) for each in record.basis
        )
        return NoiseTerm(record.known_variance, basis, record.source)

    def model(self, record: schema.Covariance) -> CompiledModel:
        signal = [self._term(each) for each in record.terms]
        correlated = [self._term(each) for each in record.correlated_noise]
        noise = [self._noise(each) for each in record.independent_noise]  # last, as its weights must be in θ
        for part in record.link_parts:
            self._builder.link_parts.append(LinkPart(part.name, part.parent, self._positions[part.log_variance]))
        return self._builder.compiled(signal, correlated, noise, self.parameters)

    def coordinates(self, record: schema.Coordinates) -> Coordinates:
        _require(all(each.column is not None for each in record.features), "coordinates")
        factor = self._builder.factor(DOT, [self._feature(each) for each in record.features])
        layout, parameters = self._builder.layout([Term((), (factor,))]), self.parameters
        return Coordinates(layout, parameters, _theta(parameters, record.parameters), record.distortion)


def _theta(parameters: Sequence[_SavedParameter], values: schema.Parameters) -> Array:
    entries = [values[parameter.name] for parameter in parameters]
    return np.array([-math.inf if entry is None else entry for entry in entries], dtype=float)


class _Reader:
    def __init__(
        self, document: schema.Document, numbers: Array, functions: Mapping[str, Function], device: str
    ) -> None:
        _require(numbers.dtype == np.float64 and numbers.ndim == 1, "numbers")
        self._document, self._numbers, self.options = document, numbers, OptionReader(functions)
        self._device = device
        self._models: dict[tuple[int, int], CompiledModel] = {}
        self.inputs = tuple(
            Input(each.name, each.column, each.low, each.high, tuple(each.categories), each.is_time, each.unit)
            for each in document.inputs
        )
        ends = [each.columns.stop for each in self.inputs]
        _require([each.column for each in self.inputs] == [0, *ends[:-1]], "inputs")
        rows = document.rows
        require_memory(rows.count, "Its rows", "it cannot be opened here")
        self._positions = self._indices(rows.position, None, rows.count)
        self._X = self._array(rows.X, len(self._positions), ends[-1])
        self._sources = self._indices(rows.source, len(self._positions), len(document.sources))

    def _array(self, record: schema.Array, *shape: int | None) -> Array:
        """It must have this shape, in which None stands for any length."""
        _require(all(wanted in (None, length) for wanted, length in zip(shape, record.shape, strict=True)), "arrays")
        return self._numbers[record.start : record.start + math.prod(record.shape)].reshape(record.shape)

    def _indices(self, record: schema.Array, length: int | None, limit: int) -> Indices:
        values = self._array(record, length)
        _require(values.min() >= 0 and values.max() < limit, "rows")
        return values.astype(np.int64)

    def _prior(
        self, record: schema.Exact | schema.Vecchia | schema.Inducing, data: Dataset
    ) -> tuple[CompiledModel, Array]:
        key = record.covariance, data.features.shape[1]
        if key not in self._models:
            covariance = self._document.covariances[record.covariance]
            domain = Domain(self.inputs, covariance.output_variance, device=self._device)
            self._models[key] = _Compiler(domain, key[1], self.options).model(covariance)
        model = self._models[key]
        _require(data.step is not None or not model.has_correlated_noise, "steps")
        return model, _theta(model.parameters, record.parameters)  # type: ignore[arg-type]

    def _coordinates(self, record: schema.Coordinates) -> Coordinates:
        return _Compiler(Domain(self.inputs, 1.0), self._X.shape[1], self.options).coordinates(record)

    def posterior(self, record: schema.Posterior, data: Dataset) -> Posterior:
        # A linked source is solved exactly.
        is_scaled = isinstance(record, schema.Calibrated) and record.local is None
        _require(data.parents is None or is_scaled or isinstance(record, schema.Exact | schema.Mixture), "links")
        match record:
            case schema.Exact():
                return ExactPosterior(*self._prior(record, data), data, record.jitter, record.variance_floor)
            case schema.Vecchia():
                return self._vecchia(record, data)
            case schema.Inducing():
                return self._inducing(record, data)
            case schema.Mixture():
                return self._mixture(record, data)
            case schema.Calibrated():
                return self._calibrated(record, data)
            case schema.Recursive():
                return self._recursive(record, data)
            case schema.Transformed():
                return self._transformed(record, data)
            case schema.Grouped():
                return self._grouped(record, data)
            case schema.Offset():
                _require(len(record.offsets) == len(self._document.sources), "offsets")
                offsets = np.array(record.offsets)
                return OffsetPosterior(self.posterior(record.inner, centred(data, offsets)), offsets)

    def _vecchia(self, record: schema.Vecchia, data: Dataset) -> Posterior:
        model, theta = self._prior(record, data)
        _require(not model.tables and not model.uses_source, "solver and kernel")
        coordinates = self._coordinates(record.coordinates)
        return VecchiaPosterior(
            model, theta, data, coordinates, record.neighbours, record.jitter, record.variance_floor
        )

    def _inducing(self, record: schema.Inducing, data: Dataset) -> Posterior:
        points = Points.at(self._array(record.points, None, data.X.shape[1]))
        precision, shift = (
            self._array(record.precision, len(points), len(points)),
            self._array(record.shift, len(points)),
        )
        return InducingPosterior(
            *self._prior(record, data), data, points, record.method, precision, shift, record.jitter
        )

    def _mixture(self, record: schema.Mixture, data: Dataset) -> Posterior:
        weights = np.array(record.weights)
        reduced = None if record.reduced_weights is None else np.array(record.reduced_weights)
        for each in [weights] if reduced is None else [weights, reduced]:
            _require(len(each) == len(record.members) and each.min() >= 0 and abs(each.sum() - 1) < 1e-6, "weights")
        return Mixture(tuple(self.posterior(member, data) for member in record.members), weights, reduced)

    def _local(self, record: schema.LocalCalibration, data: Dataset) -> Calibration:
        scores = self._array(record.scores, None)
        _require(0 < len(scores) <= len(data) and record.bandwidth > 0 and record.tail > 0, "scores")
        coordinates, X = self._coordinates(record.coordinates), data.X[: len(scores)]
        return Calibration(coordinates, X, scores, record.bandwidth, record.shrinkage, record.tail)

    def _calibrated(self, record: schema.Calibrated, data: Dataset) -> Posterior:
        _require(record.scale > 0, "scale")
        local = None if record.local is None else self._local(record.local, data)
        held_out = None if record.held_out is None else self._array(record.held_out, 2, len(data))
        return CalibratedPosterior(self.posterior(record.inner, data), local, record.scale, held_out)

    def _transformed(self, record: schema.Transformed, data: Dataset) -> Posterior:
        limits = {"top": record.top, "low": record.low, "high": record.high}
        transform = Transform(record.origin, **{name: limit for name, limit in limits.items() if limit is not None})
        return TransformedPosterior(self.posterior(record.inner, transform.applied_to(data)), transform, data)

    def _grouped(self, record: schema.Grouped, data: Dataset) -> Posterior:
        first = self._indices(record.first, None, len(data))
        known = None if record.known_variance is None else self._array(record.known_variance, len(first))
        groups = data.take(first).changed(y=self._array(record.y, len(first)), known_variance=known)
        assert groups.row is not None
        leader = groups.row[self._indices(record.group, len(data), len(first))]
        return GroupedPosterior(self.posterior(record.inner, groups), data, leader)

    def _link(self, record: schema.Link, below: Levels) -> Link:
        _require(set(record.parents) <= {level.source for level in below}, "links")
        _require(len(record.rho_mean) == len(record.rho_variance) == len(record.parents), "links")
        _require(all(each.column < self._X.shape[1] for each in record.differences), "columns")
        differences = tuple(Difference(each.column, each.step) for each in record.differences)
        rho_mean, rho_variance = np.array(record.rho_mean), np.array(record.rho_variance)
        terms = tuple(SlopeTerm(*astuple(each)) for each in record.slope_terms)
        columns = self._X.shape[1] + len(record.parents)
        _require(all(each.parent in record.parents and each.column < columns for each in terms), "slopes")
        residuals = record.shares_residuals, record.residual_reach
        return Link(tuple(record.parents), rho_mean, rho_variance, differences, *residuals, terms)

    def _recursive(self, record: schema.Recursive, data: Dataset) -> Posterior:
        _require([level.source for level in record.levels] == list(range(len(self._document.sources))), "levels")
        levels: Levels = ()
        for level in record.levels:
            own, link = data.of_source(level.source), None
            if level.link is not None:
                link = self._link(level.link, levels)
                features = np.hstack([own.X, self._array(level.link.derived, len(own), link.feature_count)])
                own = own.changed(parents=ParentsAtData(levels, link, features))
            levels += (Level(level.source, self.posterior(level.posterior, own), link),)
        return RecursivePosterior(levels)

    def _description(self, record: schema.Description) -> SourceDescription:
        noise = self.options.noise(record.noise)
        return SourceDescription(
            None if record.kernel is None else self.options.kernel(record.kernel, is_learned=True),
            record.mean,
            noise if isinstance(noise, Noise) else Known(float(noise)),
            record.is_sampled,
            None if record.arma is None else (np.array(record.arma[0]), np.array(record.arma[1])),
            record.rho,
            tuple(
                Ranked(each.formula, -math.inf if each.evidence is None else each.evidence) for each in record.ranking
            ),
            None if record.trace is None else self._array(record.trace, None),
            record.solver,
            tuple(Member(each.formula, each.is_logarithmic, each.weight) for each in record.members),
        )

    def output(self, record: schema.Output) -> Output:
        rows = self._indices(record.rows, None, len(self._positions))
        data = Dataset(
            self._X[rows],
            self._sources[rows],
            None if record.known_variance is None else self._array(record.known_variance, len(rows)),
            None if record.step is None else self._array(record.step, len(rows)).astype(np.int64),
            y=self._array(record.y, len(rows)),
            row=self._positions[rows],
        )
        sources = len(self._document.sources)
        _require(len(record.descriptions) == sources and np.bincount(data.source, minlength=sources).all(), "sources")
        descriptions = tuple(self._description(each) for each in record.descriptions)
        _require(descriptions[0].kernel is not None, "descriptions")
        posterior = self.posterior(record.posterior, data)
        return Output(record.name, record.unit, posterior, descriptions, record.log_likelihood, tuple(record.outliers))


def model_from(
    document: schema.Document, numbers: Array, functions: Mapping[str, Function], device: str
) -> FittedModel:
    reader = _Reader(document, numbers, functions, device)
    return FittedModel(
        options=replace(reader.options.options(document.options), device=device),
        encoder=Encoder(reader.inputs, document.has_names),
        outputs=tuple(reader.output(each) for each in document.outputs),
        is_flat=document.is_flat,
        sources=tuple(document.sources),
        source_name=document.source_name,
        rows=document.rows.count,
        clock=None if document.clock is None else Clock(document.clock.start, document.clock.step),
    )
