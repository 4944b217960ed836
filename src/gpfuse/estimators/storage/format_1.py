"""Format 1, converted to today's records. Nothing else knows that format.

It stored the program's objects by class name, and θ by position. Its X began with four columns of bookkeeping. Several
numbers that predictions depend on were constants of the code. So the order of θ and those constants are repeated
here as the first release had them, and must never follow a change elsewhere.
"""

import math
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from gpfuse.data import Dataset
from gpfuse.estimators.storage import schema
from gpfuse.estimators.storage.writing import distinct_names, shared_rows
from gpfuse.kernels import arma

_ROW, _STEP, _SOURCE, _KNOWN_VARIANCE, _FIRST_INPUT = range(5)
_DIFFERENCE_STEP = 0.01
_DISTORTION = 1e-6
_CALIBRATION_TAIL = 4.0
_INDUCING_JITTER = 1e-11
_EXACT_FLOOR, _VECCHIA_FLOOR = 0.25, 1e-13

_STATIONARY = {
    "Gaussian": "gaussian",
    "Exponential": "exponential",
    "Matern32": "matern32",
    "Matern52": "matern52",
    "RationalQuadratic": "rational_quadratic",
}
_KERNELS = _STATIONARY | {"Periodic": "periodic", "Linear": "linear", "Constant": "constant"}
_SETTINGS = ("variance", "length_scale", "bend", "alpha", "period", "origin")
_PARTS = {
    "scale": "scale",
    "varying scale": "varying_scale",
    "curve": "nonlinear",
    "nonlinear": "varying_nonlinear",
    "shift": "input_shift",
    "stretch": "input_stretch",
    "scatter": "shared_residual",
    "plane": "linear_trend",
    "bowl": "quadratic_trend",
    "echo": "smooth_discrepancy",
    "difference": "discrepancy",
}


class _Object:
    """One saved object: the name of its class, and its fields as attributes."""

    def __init__(self, class_name: str, fields: Mapping[str, Any]) -> None:
        vars(self).update(fields)
        self.class_name = class_name

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)


def _is(value: Any, *class_names: str) -> bool:
    return isinstance(value, _Object) and value.class_name in class_names


def _root(document: Mapping[str, Any], arrays: Mapping[str, Any]) -> _Object:
    objects: list[_Object] = []

    def decoded(value: Any) -> Any:
        match value:
            case [*items] | {"tuple": items}:
                return [decoded(item) for item in items]
            case {"dict": pairs}:
                return dict(decoded(pairs))
            case {"numbers": numbers}:
                return np.array(numbers)
            case {"array": name}:
                return arrays[name]
            case {"record": position}:
                return objects[position]
            case {"function": name}:
                return name
        return value

    for class_name, fields in document["records"]:
        objects.append(_Object(class_name, {name: decoded(value) for name, value in fields.items()}))
    return decoded(document["fitted"])


# Options.


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray) else value


def _setting(value: Any) -> Any:
    if _is(value, "Fixed"):
        return schema.Fixed(_plain(value.value))
    if _is(value, "Bounded"):
        return schema.Bounded(_plain(value.low), _plain(value.high), _plain(value.start))
    if _is(value, "Prior"):
        return schema.Prior(_plain(value.median), _plain(value.spread), _plain(value.off))
    return [_setting(each) for each in value] if isinstance(value, list) else _plain(value)


def _kernel(kernel: _Object) -> schema.Kernel:
    if _is(kernel, "Sum", "Product"):
        pair = schema.KernelSum if _is(kernel, "Sum") else schema.KernelProduct
        return pair(_kernel(kernel.left), _kernel(kernel.right))
    if _is(kernel, "Custom"):
        settings = {name: _setting(each) for name, each in kernel.parameters.items()}
        columns = _plain(kernel.columns)
        return schema.CustomKernel(kernel.function, _setting(kernel.variance), settings, columns, kernel.pairwise)
    given = vars(kernel)
    settings = {name: _setting(given[name]) for name in _SETTINGS if given.get(name) is not None}
    columns, warp = _plain(given.get("columns")), _plain(given.get("warp"))
    return schema.BuiltInKernel(_KERNELS[kernel.class_name], settings, columns, given.get("shared", False), warp)


def _noise(noise: Any) -> Any:
    if isinstance(noise, dict):
        return [schema.SourceNoise(source, _noise(each)) for source, each in noise.items()]
    if _is(noise, "White"):
        return schema.WhiteNoise(_setting(noise.std))
    if _is(noise, "Varying"):
        return schema.VaryingNoise(_setting(noise.std), _plain(noise.columns))
    if _is(noise, "ARMA"):
        return schema.ArmaNoise(noise.p, noise.q)
    return noise.std if _is(noise, "Known") else noise


def _options(options: _Object) -> schema.Options:
    solver, optimizer = options.solver, options.optimizer
    if _is(solver, "Vecchia"):
        solver = schema.VecchiaSolver(solver.neighbours, solver.block)
    elif _is(solver, "Inducing"):
        solver = schema.InducingSolver(solver.points, solver.method)
    if _is(optimizer, "CoordinateDescent"):
        optimizer = schema.CoordinateDescent(optimizer.metric, optimizer.budget, optimizer.scan)
    return schema.Options(
        kernel=_kernel(options.kernel) if isinstance(options.kernel, _Object) else "auto",
        noise=_noise(options.noise),
        solver=solver,
        random_state=options.random_state,
        mean=options.mean,
        hyperparameters=options.hyperparameters,
        outliers=options.outliers,
        optimizer=optimizer,
        target=options.target,
        structure=options.structure,
        order=_plain(options.order),
    )


# Covariances.


def _columns(each: _Object) -> range:
    first = each.column - _FIRST_INPUT
    return range(first, first + max(len(each.categories), 1))


def _span(each: _Object) -> float:
    return each.high - each.low or abs(each.low) or 1.0


def _plain_features(each: _Object, scale: str, origin: float) -> list[schema.Feature]:
    if each.categories:
        return [schema.Feature("plain", column, 0.0, math.sqrt(0.5), scale) for column in _columns(each)]
    return [schema.Feature("plain", _columns(each)[0], origin, 1.0, scale)]


def _source_factor(kind: str, origin: int, unit: float, shape: str | None = None) -> schema.Factor:
    return schema.FeatureFactor("dot", [schema.Feature(kind, None, origin, unit, None, shape)])


class _Layout:
    """A saved model's covariance, with a name for each entry of its θ in the order that format 1 gave them."""

    def __init__(self, model: _Object) -> None:
        self._inputs = model.domain.inputs
        self.names: list[str] = []
        self.learned: dict[_Object, dict[str, list[str]]] = {}
        """For each leaf of the kernel, the names of each field's parameters."""
        self.rhos: list[tuple[str, float]] = []
        self.partials: list[list[str]] = []
        self._parts: list[schema.LinkPart] = []
        terms = self._terms(model.kernel)
        if model.mean != "zero":
            terms.append(schema.Term([self._next("mean.log_variance")], []))
        if model.mean == "linear":
            terms += self._terms(_Object("Linear", {"columns": None, "shared": False, "origin": None}))
        noises = list(enumerate(model.noise.noises)) if _is(model.noise, "BySource") else [(None, model.noise)]
        correlated = [self._arma_term(noise, source) for source, noise in noises if _is(noise, "ARMA")]
        independent = [self._noise_term(noise, source) for source, noise in noises if not _is(noise, "ARMA")]
        self.covariance = schema.Covariance(terms, correlated, independent, self._parts, model.domain.output_variance)

    def _next(self, name: str) -> str:
        self.names = distinct_names([*self.names, name])
        return self.names[-1]

    def _select(self, columns: Any) -> list[_Object]:
        if columns is None:
            return self._inputs
        by_name = {each.name: each for each in reversed(self._inputs)}
        keys = [columns] if isinstance(columns, int | str) else _plain(columns)
        return [by_name[key] if isinstance(key, str) else self._inputs[key] for key in keys]

    def _terms(self, kernel: _Object) -> list[schema.Term]:
        if _is(kernel, "Sum"):
            return self._terms(kernel.left) + self._terms(kernel.right)
        if _is(kernel, "Product"):
            lefts, rights = self._terms(kernel.left), self._terms(kernel.right)
            return [
                schema.Term(a.log_variances + b.log_variances, a.factors + b.factors) for a in lefts for b in rights
            ]
        if _is(kernel, "Chain"):
            return self._chain_terms(kernel)
        self.learned[kernel] = {}
        variance = self._parameter(kernel, "variance")
        if _is(kernel, "Part"):
            self._parts.append(schema.LinkPart(_PARTS[kernel.name], kernel.parent, variance))
        return [schema.Term([variance], [] if _is(kernel, "Constant", "Part") else [self._factor(kernel)])]

    def _chain_terms(self, chain: _Object) -> list[schema.Term]:
        terms = self._terms(chain.levels[0])
        for source in range(1, len(chain.levels)):
            own = self._terms(chain.levels[source])
            self.rhos.append((self._next("link.rho"), math.sqrt(chain.variances[source] / chain.variances[source - 1])))
            gate = _source_factor("gate", source, self.rhos[-1][1], self.rhos[-1][0])
            mask = _source_factor("mask", source, len(chain.levels))
            terms = [schema.Term(term.log_variances, [*term.factors, gate]) for term in terms]
            terms += [schema.Term(term.log_variances, [*term.factors, mask]) for term in own]
        return terms

    def _parameter(self, leaf: _Object, field: str, of: _Object | None = None) -> str:
        owner = _PARTS[leaf.name] if _is(leaf, "Part") else _KERNELS.get(leaf.class_name, "custom")
        owner = "propagated" if _is(leaf, "Carried") else owner
        name = self._next(f"{owner}.{field if field == 'bend' else f'log_{field}'}" + (f".{of.name}" if of else ""))
        self.learned[leaf].setdefault(field, []).append(name)
        return name

    def _factor(self, leaf: _Object) -> schema.Factor:
        if _is(leaf, "Carried"):
            return schema.PropagatedFactor()
        inputs = self._select(leaf.columns)
        if _is(leaf, "Custom"):
            keywords = {name: self._parameter(leaf, f"parameters.{name}") for name in leaf.parameters}
            columns = [column for each in inputs for column in _columns(each)]
            return schema.CustomFactor(leaf.function, keywords, columns, leaf.pairwise)
        shared = self._parameter(leaf, "length_scale") if leaf.shared else None
        scaled = [(each, shared or self._parameter(leaf, "length_scale", each)) for each in inputs]
        if _is(leaf, "Linear"):
            return self._linear(leaf, scaled)
        return self._periodic(leaf, scaled) if _is(leaf, "Periodic") else self._stationary(leaf, scaled)

    def _linear(self, leaf: _Object, scaled: list[tuple[_Object, str]]) -> schema.Factor:
        features = []
        origins = np.broadcast_to(np.array(leaf.origin, dtype=object), len(scaled))
        for (each, scale), origin in zip(scaled, origins, strict=True):
            features += _plain_features(each, scale, (each.low + each.high) / 2 if origin is None else origin)
        return schema.FeatureFactor("dot", features)

    def _periodic(self, leaf: _Object, scaled: list[tuple[_Object, str]]) -> schema.Factor:
        features = []
        for each, scale in scaled:
            if each.categories:
                features += _plain_features(each, scale, 0.0)
                continue
            column, period = _columns(each)[0], self._parameter(leaf, "period", each)
            features += [schema.Feature(wave, column, each.low, 1.0, scale, period) for wave in ("cosine", "sine")]
        return schema.FeatureFactor("gaussian", features)

    def _stationary(self, leaf: _Object, scaled: list[tuple[_Object, str]]) -> schema.Factor:
        warped = [] if leaf.warp is None else self._select(leaf.warp)
        bends = {each.column: self._parameter(leaf, "bend", each) for each in warped}
        features = []
        for each, scale in scaled:
            if each.column in bends:
                column, bend = _columns(each)[0], bends[each.column]
                features.append(schema.Feature("warp", column, each.low, _span(each), scale, bend))
            else:
                features += _plain_features(each, scale, each.low)
        alpha = self._parameter(leaf, "alpha") if _is(leaf, "RationalQuadratic") else None
        return schema.FeatureFactor(_STATIONARY[leaf.class_name], features, alpha)

    def _arma_term(self, noise: _Object, source: int | None) -> schema.Term:
        variances = [self._next("arma.log_variance")]
        self.partials.append([self._next("arma.partial") for _ in range(noise.p + noise.q)])
        factors: list[schema.Factor] = [schema.ArmaFactor(self.partials[-1][: noise.p], self.partials[-1][noise.p :])]
        if source is not None:
            variances.append(self._next("only_source.log_variance"))
            factors.append(_source_factor("mask", source, 1))
        return schema.Term(variances, factors)

    def _noise_term(self, noise: _Object, source: int | None) -> schema.NoiseTerm:
        if _is(noise, "Known"):
            return schema.NoiseTerm(noise.std**2, [], source)
        basis = [schema.NoiseBasis(self._next("noise.log_noise"), "constant")]
        inputs = [each for each in self._select(noise.columns) if each.high > each.low] if _is(noise, "Varying") else []
        for each in inputs:
            for at in range(len(each.categories) or max(2, 6 // len(inputs))):
                weight = self._next(f"noise.noise_weight.{each.name}")
                if each.categories:
                    basis.append(schema.NoiseBasis(weight, "indicator", _columns(each)[at]))
                else:
                    basis.append(schema.NoiseBasis(weight, "cosine", _columns(each)[0], each.low, _span(each), at + 1))
        return schema.NoiseTerm(0.0, basis, source)

    def parameters(self, theta: np.ndarray) -> dict[str, Any]:
        return dict(zip(self.names, theta.tolist(), strict=True))

    def coordinates(self, theta: np.ndarray) -> schema.Coordinates:
        """Each column as the first stationary factor on it saw it, or else on the unit cube."""
        features: list[schema.Feature] = []
        for factor in (factor for term in self.covariance.terms for factor in term.factors):
            if isinstance(factor, schema.FeatureFactor) and factor.profile != "dot":
                seen = {feature.column for feature in features}
                features += [feature for feature in factor.features if feature.column not in seen]
        seen = {feature.column for feature in features}
        for each in self._inputs:
            rest = [column for column in _columns(each) if column not in seen]
            features += [schema.Feature("plain", column, each.low, 1 / _span(each)) for column in rest]
        return schema.Coordinates(features, self.parameters(theta), _DISTORTION)

    def learned_kernel(self, kernel: _Object, parameters: Mapping[str, float]) -> schema.Kernel:
        """A part of the model's kernel, with what is not fixed set to its learned values."""
        record = _kernel(kernel)
        if isinstance(record, schema.KernelSum | schema.KernelProduct):
            return type(record)(
                self.learned_kernel(kernel.left, parameters), self.learned_kernel(kernel.right, parameters)
            )
        for field, names in self.learned[kernel].items():
            values = [parameters[name] if field == "bend" else math.exp(parameters[name]) for name in names]
            value: Any = values[0] if len(values) == 1 else values
            if isinstance(record, schema.CustomKernel) and field == "variance":
                record.variance = record.variance if isinstance(record.variance, schema.Fixed) else value
            elif not isinstance(record.settings.get(field := field.removeprefix("parameters.")), schema.Fixed):
                record.settings[field] = value
        return record


# Posteriors.


def _rows(posterior: _Object) -> tuple[np.ndarray, np.ndarray]:
    """Its X, with any columns that a link added, and its centred y."""
    if _is(posterior, "Mixture"):
        return _rows(posterior.members[0])
    if _is(posterior, "Widened"):
        return _rows(posterior.inner)
    if _is(posterior, "Stacked"):
        (below_X, below_y), (top_X, top_y) = _rows(posterior.below), _rows(posterior.top)
        return np.vstack([below_X, top_X[:, : below_X.shape[1]]]), np.concatenate([below_y, top_y])
    return posterior.data.X, posterior.data.y


class _Converter:
    def __init__(self) -> None:
        self.numbers = schema.Numbers()
        self.covariances: list[schema.Covariance] = []
        self._layouts: dict[_Object, _Layout] = {}
        self._positions: dict[_Object, int] = {}

    def _layout(self, model: _Object) -> _Layout:
        if model not in self._layouts:
            self._layouts[model] = _Layout(model)
        return self._layouts[model]

    def _prior(self, posterior: _Object) -> tuple[int, dict[str, Any]]:
        layout = self._layout(posterior.model)
        if posterior.model not in self._positions:
            self._positions[posterior.model] = len(self.covariances)
            self.covariances.append(layout.covariance)
        return self._positions[posterior.model], layout.parameters(posterior.theta)

    def _posterior(self, old: _Object) -> schema.Posterior:
        if _is(old, "ExactPosterior"):
            return schema.Exact(*self._prior(old), old.jitter, _EXACT_FLOOR)
        if _is(old, "VecchiaPosterior"):
            jitter, coordinates = 1e-14 * max(old.neighbours, 50), self._layout(old.model).coordinates(old.theta)
            return schema.Vecchia(*self._prior(old), jitter, _VECCHIA_FLOOR / jitter, coordinates, old.neighbours)
        if _is(old, "InducingPosterior"):
            points, precision, shift = map(self.numbers.add, (old.points[:, _FIRST_INPUT:], old.precision, old.shift))
            return schema.Inducing(*self._prior(old), _INDUCING_JITTER, old.method, points, precision, shift)
        if _is(old, "Mixture"):
            members = [self._posterior(member) for member in old.members]
            return schema.Mixture(members, old.weights.tolist(), _plain(old.stand_in_weights))
        if _is(old, "Widened"):
            local = old.surprise
            coordinates, scores = self._layout(local.model).coordinates(local.theta), self.numbers.add(local.scores)
            inner = self._posterior(old.inner)
            return schema.Calibrated(
                inner, schema.LocalCalibration(coordinates, scores, local.reach, local.pull, _CALIBRATION_TAIL)
            )
        return schema.Recursive(self._levels(old))

    def _levels(self, old: _Object) -> list[schema.Level]:
        if not _is(old.below, "Stacked"):
            below = [schema.Level(0, self._posterior(old.below), None)]
        else:
            below = self._levels(old.below)
        link, inherited = None, old.inheritance
        if inherited is not None:
            link = schema.Link(
                inherited.parents,
                inherited.links.tolist(),
                inherited.link_variances.tolist(),
                [schema.Difference(_columns(each)[0], _DIFFERENCE_STEP * _span(each)) for each in inherited.moved],
                inherited.shares_scatter,
                self.numbers.add(_rows(old.top)[0][:, _rows(old.below)[0].shape[1] :]),
            )
        return [*below, schema.Level(old.source, self._posterior(old.top), link)]

    def _descriptions(self, choice: _Object, recipes: list[_Object]) -> list[schema.Description]:
        """One for the source that it fitted, or one for each if it is a joint model."""
        model, layout = choice.model, self._layout(choice.model)
        parameters, partials = layout.parameters(choice.theta), iter(layout.partials)
        levels = [(model.kernel, model.mean, model.noise, None)]
        if _is(model.kernel, "Chain"):
            rhos = [None, *(parameters[name] * unit for name, unit in layout.rhos)]
            means = [recipe.mean or "constant" for recipe in recipes]
            kernels = [_without_mean(level, mean) for level, mean in zip(model.kernel.levels, means, strict=True)]
            levels = list(zip(kernels, means, model.noise.noises, rhos, strict=True))
        is_linked = any(_is(leaf, "Carried") for leaf in layout.learned)
        descriptions = []
        for kernel, mean, noise, rho in levels:
            coefficients = None
            if _is(noise, "ARMA"):
                a, b = arma.coefficients(np.array([parameters[name] for name in next(partials)]), noise.p)
                coefficients = a.tolist(), b.tolist()
            descriptions.append(
                schema.Description(
                    kernel=None if is_linked else layout.learned_kernel(kernel, parameters),
                    mean=mean,
                    noise=_noise(noise),
                    is_sampled=_is(choice.posterior, "Mixture"),
                    arma=coefficients,
                    rho=rho,
                    ranking=[schema.Ranked(each.formula, each.evidence) for each in choice.ranking],
                    trace=None if choice.trace is None else self.numbers.add(choice.trace),
                    solver=choice.solver,
                )
            )
        return descriptions

    def output(self, old: _Object, data: Dataset, rows: np.ndarray) -> schema.Output:
        assert data.known_variance is not None and data.step is not None
        return schema.Output(
            name=old.name,
            unit="",
            rows=self.numbers.add(rows),
            y=self.numbers.add(data.y),
            known_variance=None if np.isnan(data.known_variance).all() else self.numbers.add(data.known_variance),
            step=self.numbers.add(data.step),
            outliers=old.outliers,
            posterior=schema.Offset(self._posterior(old.posterior), old.offsets.tolist()),
            log_likelihood=sum(choice.log_likelihood for choice in old.choices),
            descriptions=[each for choice in old.choices for each in self._descriptions(choice, old.recipes)],
        )


def _without_mean(kernel: _Object, mean: str) -> _Object:
    for _ in range({"zero": 0, "constant": 1, "linear": 2}[mean]):
        kernel = kernel.left
    return kernel


def _dataset(output: _Object) -> Dataset:
    X, y = _rows(output.posterior)
    row, step, source = X[:, [_ROW, _STEP, _SOURCE]].T.astype(np.int64)
    return Dataset(X[:, _FIRST_INPUT:], source, X[:, _KNOWN_VARIANCE], step, y=y + output.offsets[source], row=row)


def converted(document: Mapping[str, Any], arrays: Mapping[str, Any]) -> tuple[schema.Document, np.ndarray]:
    """Today's document and numbers, from a document of format 1 and its archive's arrays."""
    old, converter = _root(document, arrays), _Converter()
    datasets = [_dataset(output) for output in old.outputs]
    rows, places = shared_rows(datasets, old.rows, converter.numbers)
    outputs = [converter.output(*each) for each in zip(old.outputs, datasets, places, strict=True)]
    new = schema.Document(
        format=schema.FORMAT,
        version=schema.VERSION,
        inputs=[schema.Input(e.name, _columns(e)[0], e.low, e.high, e.categories) for e in old.encoder.inputs],
        has_names=old.encoder.has_names,
        is_flat=old.is_flat,
        sources=old.sources,
        source_name=old.source_name,
        clock=None if old.clock is None else schema.Clock(*old.clock),
        options=_options(old.options),
        rows=rows,
        covariances=converter.covariances,
        outputs=outputs,
    )
    # Through JSON, so that it meets the same checks as a file of today.
    return msgspec.json.decode(msgspec.json.encode(new), type=schema.Document), converter.numbers.joined()
