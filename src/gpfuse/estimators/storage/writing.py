"""From a fitted model to the records of its file."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data import Dataset
from gpfuse.estimators.fitted import FittedModel, Output
from gpfuse.estimators.storage import schema
from gpfuse.estimators.storage.options import OptionWriter
from gpfuse.fitting.spec import SourceDescription
from gpfuse.kernels.compiled import CompiledModel, Table
from gpfuse.kernels.custom import UserFunction
from gpfuse.kernels.gate import Sigmoid
from gpfuse.kernels.noise import Autocovariance
from gpfuse.numerics.layout import GATE, MAP_NAMES, MASK, NONE, PROFILE_NAMES, TABLE, Layout
from gpfuse.solvers.calibration import CalibratedPosterior, Calibration
from gpfuse.solvers.coordinates import Coordinates
from gpfuse.solvers.exact import ExactPosterior
from gpfuse.solvers.inducing import InducingPosterior
from gpfuse.solvers.mixture import Mixture
from gpfuse.solvers.offset import OffsetPosterior
from gpfuse.solvers.recursive import Level, RecursivePosterior
from gpfuse.solvers.repeats import GroupedPosterior
from gpfuse.solvers.transformed import TransformedPosterior
from gpfuse.solvers.vecchia import VecchiaPosterior


def distinct_names(names: Iterable[str]) -> list[str]:
    """A name that comes again gets a number: `matern52.log_variance`, `matern52.log_variance#2`."""
    counts: Counter[str] = Counter()
    distinct: dict[str, None] = {}
    for name in names:
        numbered = name
        while numbered in distinct:
            counts[name] += 1
            numbered = f"{name}#{counts[name] + 1}"
        distinct[numbered] = None
    return list(distinct)


def shared_rows(
    datasets: Sequence[Dataset], count: int, numbers: schema.Numbers
) -> tuple[schema.Rows, list[np.ndarray]]:
    """The inputs of all the outputs' rows, each once and in the user's order; and where each output's lie in them."""
    is_used = np.zeros(count, dtype=bool)
    for data in datasets:
        is_used[data.row] = True
    positions, places = np.flatnonzero(is_used), np.cumsum(is_used) - 1
    X, source = np.empty((len(positions), datasets[0].X.shape[1])), np.empty(len(positions))
    own_places = [places[data.row] for data in datasets]
    for data, own in zip(datasets, own_places, strict=True):
        X[own], source[own] = data.X, data.source
    return schema.Rows(count, numbers.add(positions), numbers.add(X), numbers.add(source)), own_places


def _features(layout: Layout, names: Sequence[str]) -> list[schema.Feature]:
    features = []
    for (kind, column, scale, shape), frame in zip(layout.features.tolist(), layout.frames.tolist(), strict=True):
        log_scale, shape_name = (None if at == NONE else names[at] for at in (scale, shape))
        origin, unit = frame
        column = None if kind in (MASK, GATE) else column
        features.append(schema.Feature(MAP_NAMES[kind], column, origin, unit, log_scale, shape_name))
    return features


class _Writer:
    """A posterior hands itself to the method for its kind."""

    def __init__(self) -> None:
        self.numbers, self.options = schema.Numbers(), OptionWriter()
        self.covariances: list[schema.Covariance] = []
        self._written: dict[CompiledModel, tuple[int, list[str]]] = {}

    def _python_factor(self, table: Table, names: Sequence[str]) -> schema.Factor:
        own, factor = list(names[table.first : table.first + table.parameter_count]), table.factor
        if isinstance(factor, UserFunction):
            keywords = dict(zip(factor.keywords, own, strict=True))
            return schema.CustomFactor(
                self.options.function(factor.function), keywords, factor.columns, factor.pairwise
            )
        if isinstance(factor, Autocovariance):
            return schema.ArmaFactor(own[: factor.p], own[factor.p :])
        if isinstance(factor, Sigmoid):
            return schema.SigmoidFactor(factor.columns, factor.middles, factor.spans, own[0], own[1], own[2:])
        return schema.PropagatedFactor()

    def _covariance(self, model: CompiledModel, names: list[str]) -> schema.Covariance:
        features, tables = _features(model.layout, names), {table.slot: table for table in model.tables}
        factors: list[schema.Factor] = []
        for kind, first, end, shape in model.layout.factors.tolist():
            if kind == TABLE:
                factors.append(self._python_factor(tables[first], names))
            else:
                log_shape = None if shape == NONE else names[shape]
                factors.append(schema.FeatureFactor(PROFILE_NAMES[kind], features[first:end], log_shape))
        terms = [
            schema.Term([names[at] for at in amplitudes if at != NONE], factors[first:end])
            for first, end, *amplitudes in model.layout.terms.tolist()
        ]
        weights = iter(names[len(names) - sum(len(term.basis) for term in model.noise) :])
        noise = [
            schema.NoiseTerm(known_variance, [schema.NoiseBasis(next(weights), *each) for each in basis], source)
            for known_variance, basis, source in model.noise
        ]
        parts = [schema.LinkPart(part.name, part.parent, names[part.position]) for part in model.link_parts]
        signal, correlated = terms[: model.signal_terms], terms[model.signal_terms :]
        return schema.Covariance(signal, correlated, noise, parts, model.domain.output_variance)

    def _prior(self, model: CompiledModel, theta: Array) -> tuple[int, schema.Parameters]:
        """The position of the model's covariance, which members of a mixture share, and the parameters by name."""
        if model not in self._written:
            names = distinct_names(parameter.name for parameter in model.parameters)
            self._written[model] = len(self.covariances), names
            self.covariances.append(self._covariance(model, names))
        position, names = self._written[model]
        return position, dict(zip(names, theta.tolist(), strict=True))  # −∞ is written as null

    def _coordinates(self, coordinates: Coordinates) -> schema.Coordinates:
        names = distinct_names(parameter.name for parameter in coordinates.parameters)
        used = sorted(set(coordinates.layout.features[:, 2:].ravel().tolist()) - {NONE})
        parameters: schema.Parameters = {names[at]: float(coordinates.theta[at]) for at in used}
        return schema.Coordinates(_features(coordinates.layout, names), parameters, coordinates.distortion)

    def exact(self, posterior: ExactPosterior) -> schema.Exact:
        return schema.Exact(*self._prior(posterior.model, posterior.theta), posterior.jitter, posterior.variance_floor)

    def vecchia(self, posterior: VecchiaPosterior) -> schema.Vecchia:
        return schema.Vecchia(
            *self._prior(posterior.model, posterior.theta),
            posterior.jitter,
            posterior.variance_floor,
            self._coordinates(posterior.coordinates),
            posterior.neighbours,
        )

    def inducing(self, posterior: InducingPosterior) -> schema.Inducing:
        return schema.Inducing(
            *self._prior(posterior.model, posterior.theta),
            posterior.jitter,
            "fitc" if posterior.method == "fitc" else "vfe",
            self.numbers.add(posterior.points.X),
            self.numbers.add(posterior.precision),
            self.numbers.add(posterior.shift),
        )

    def mixture(self, posterior: Mixture) -> schema.Mixture:
        reduced = None if posterior.reduced_weights is None else posterior.reduced_weights.tolist()
        return schema.Mixture([member.write(self) for member in posterior.members], posterior.weights.tolist(), reduced)

    def _local(self, local: Calibration) -> schema.LocalCalibration:
        coordinates, scores = self._coordinates(local.coordinates), self.numbers.add(local.scores)
        return schema.LocalCalibration(coordinates, scores, local.bandwidth, float(local.shrinkage), local.tail)

    def calibrated(self, posterior: CalibratedPosterior) -> schema.Calibrated:
        local = None if posterior.calibration is None else self._local(posterior.calibration)
        inner = posterior.inner.write(self)
        return schema.Calibrated(inner, local, posterior.scale, self._optional(posterior.held_out))

    def transformed(self, posterior: TransformedPosterior) -> schema.Transformed:
        each = posterior.transform  # an infinite limit is written as null
        return schema.Transformed(posterior.inner.write(self), each.origin, each.top, each.low, each.high)

    def grouped(self, posterior: GroupedPosterior) -> schema.Grouped:
        groups, is_leader = posterior.inner.data, posterior.data.row == posterior.leader
        first = np.empty(len(groups))
        first[posterior.group[is_leader]] = np.flatnonzero(is_leader)
        group, firsts, y = (self.numbers.add(each) for each in (posterior.group, first, groups.y))
        return schema.Grouped(posterior.inner.write(self), group, firsts, y, self._optional(groups.known_variance))

    def _level(self, level: Level) -> schema.Level:
        link, data, record = level.link, level.posterior.data, None
        if link is not None:
            record = schema.Link(
                list(link.parents),
                link.rho_mean.tolist(),
                link.rho_variance.tolist(),
                [schema.Difference(*each) for each in link.differences],
                link.shares_residuals,
                self.numbers.add(data.features[:, data.X.shape[1] :]),
                tuple(schema.SlopeTerm(*each) for each in link.slope_terms),
                link.residual_reach,
            )
        return schema.Level(level.source, level.posterior.write(self), record)

    def recursive(self, posterior: RecursivePosterior) -> schema.Recursive:
        return schema.Recursive([self._level(level) for level in posterior.levels])

    def offset(self, posterior: OffsetPosterior) -> schema.Offset:
        return schema.Offset(posterior.inner.write(self), posterior.offsets.tolist())

    def _optional(self, values: np.ndarray | None) -> schema.Array | None:
        return None if values is None else self.numbers.add(values)

    def _description(self, description: SourceDescription) -> schema.Description:
        kernel, arma = description.kernel, description.arma
        return schema.Description(
            None if kernel is None else self.options.kernel(kernel),
            description.mean,
            self.options.noise(description.noise),
            description.is_sampled,
            None if arma is None else (arma[0].tolist(), arma[1].tolist()),
            description.rho,
            [schema.Ranked(*each) for each in description.ranking],
            self._optional(description.trace),
            description.solver,
            tuple(schema.Member(*each) for each in description.members),
        )

    def output(self, output: Output, rows: np.ndarray) -> schema.Output:
        data = output.posterior.data
        return schema.Output(
            output.name,
            output.unit,
            self.numbers.add(rows),
            self.numbers.add(data.y),
            self._optional(data.known_variance),
            self._optional(data.step),
            list(output.outliers),
            output.posterior.write(self),
            output.log_likelihood,
            [self._description(each) for each in output.descriptions],
        )


def document_of(model: FittedModel) -> tuple[schema.Document, np.ndarray]:
    """The document, and the numbers that its arrays refer to."""
    writer = _Writer()
    rows, places = shared_rows([output.posterior.data for output in model.outputs], model.rows, writer.numbers)
    outputs = [writer.output(output, own) for output, own in zip(model.outputs, places, strict=True)]
    document = schema.Document(
        format=schema.FORMAT,
        version=schema.VERSION,
        inputs=[
            schema.Input(each.name, each.column, each.low, each.high, list(each.categories), each.is_time, each.unit)
            for each in model.encoder.inputs
        ],
        has_names=model.encoder.has_names,
        is_flat=model.is_flat,
        sources=list(model.sources),
        source_name=model.source_name,
        clock=None if model.clock is None else schema.Clock(*model.clock),
        options=writer.options.options(model.options),
        rows=rows,
        covariances=writer.covariances,
        outputs=outputs,
    )
    return document, writer.numbers.joined()
