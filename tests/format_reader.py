"""A reader of model files that follows docs/model-format.md and shares no code with the library.

It is written to be compared with that page, not to be quick: it forms whole matrices where a diagonal would do.
"""

import json
from dataclasses import dataclass, fields, replace
from functools import cache
from itertools import product

import numpy as np
from scipy.linalg import cho_factor, cho_solve, cholesky, solve_discrete_lyapunov, solve_triangular
from scipy.spatial.distance import cdist
from scipy.special import expit

LEAST_WARP = 1e-5
MOST_REPAIRED_ROWS = 1000


class ModelFile:
    """A model of format 2. `functions` are those that its custom factors name."""

    def __init__(self, path, functions=()):
        with np.load(path) as archive:
            text, numbers = archive["document"].tobytes(), archive["numbers"]

        def with_arrays(record):
            if set(record) != {"start", "shape"}:
                return record
            return numbers[record["start"] :][: np.prod(record["shape"])].reshape(record["shape"])

        self.document = json.loads(text, object_hook=with_arrays)
        if (self.document["format"], self.document["version"]) != ("gpfuse model", 2):
            raise ValueError(f"{path} is not a model file of format 2.")
        self.functions = {function.__name__: function for function in functions}
        inputs = [each for each in self.document["inputs"] for _ in each["categories"] or [None]]
        self.spans = np.array([each["high"] - each["low"] or abs(each["low"]) or 1.0 for each in inputs])
        outputs = self.document["outputs"]
        self.posteriors = [self.posterior(output["posterior"], self.data(output)) for output in outputs]

    def data(self, output):
        rows, used = self.document["rows"], output["rows"].astype(int)
        missing = np.full(len(used), np.nan)
        step = missing if output["step"] is None else output["step"]
        known_variance = missing if output["known_variance"] is None else output["known_variance"]
        return Rows(rows["X"][used], rows["source"][used].astype(int), step, known_variance, output["y"])

    def posterior(self, record, data, link=None):
        return POSTERIORS[record["type"]](self, record, data, link)

    def encode(self, table):
        """X, from a mapping of the inputs' names to their values. Times are given as days since 1970."""
        columns = []
        for entry in self.document["inputs"]:
            values = np.asarray(table[entry["name"]])
            if entry["categories"]:
                columns += [values == category for category in entry["categories"]]
            else:
                columns.append(values)
        return np.column_stack(columns).astype(float)

    def predict(self, X, source=None):
        """The mean, standard deviation and noisy standard deviation, each with a column for every output."""
        sources = self.document["sources"]
        number = len(sources) - 1 if source is None else sources.index(source)
        points = Rows.at(X, number)
        mean, variance, noise = np.stack([posterior.predict(points) for posterior in self.posteriors], axis=-1)
        return mean, np.sqrt(variance), np.sqrt(variance + noise)


@dataclass(eq=False)
class Rows:
    """Training rows, or new points, which are all of one source and have no y."""

    X: np.ndarray
    source: np.ndarray
    step: np.ndarray
    known_variance: np.ndarray
    y: np.ndarray

    @classmethod
    def at(cls, X, source):
        missing = np.full(len(X), np.nan)
        return cls(X, np.full(len(X), source), np.zeros(len(X)), missing, missing)

    def take(self, chosen):
        return Rows(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def column(self, position):
        return self.source if position is None else self.X[:, position]


# Prior covariances


def read_parameters(record):
    return {name: -np.inf if value is None else value for name, value in record["parameters"].items()}


def warp(t, c):
    if abs(c) <= LEAST_WARP:
        c = LEAST_WARP
    inside = np.clip(t, 0, 1)
    slope = np.expm1(c) / (c * (1 + inside * np.expm1(c)))
    return np.log1p(inside * np.expm1(c)) / c + slope * (t - inside)


MAPS = {
    "plain": lambda x, unit, c: x * unit,
    "warp": lambda x, unit, c: unit * warp(x / unit, c),
    "cosine": lambda x, unit, c: np.cos(2 * np.pi * x / np.exp(c)),
    "sine": lambda x, unit, c: np.sin(2 * np.pi * x / np.exp(c)),
    "mask": lambda x, unit, c: np.where((x >= 0) & (x < unit), 1.0, 0.0),
    "gate": lambda x, unit, c: np.where(x >= 0, c * unit, 1.0),
}
PROFILES = {
    "gaussian": lambda r: np.exp(-(r**2) / 2),
    "exponential": lambda r: np.exp(-r),
    "matern32": lambda r: (1 + np.sqrt(3) * r) * np.exp(-np.sqrt(3) * r),
    "matern52": lambda r: (1 + np.sqrt(5) * r + 5 * r**2 / 3) * np.exp(-np.sqrt(5) * r),
}


def features(records, parameters, rows):
    u = np.empty((len(rows.X), len(records)))
    for j, feature in enumerate(records):
        x = rows.column(feature["column"]) - feature["origin"]
        u[:, j] = MAPS[feature["map"]](x, feature["unit"], parameters.get(feature["shape"]))
        if feature["log_scale"] is not None:
            u[:, j] /= np.exp(parameters[feature["log_scale"]])
    return u


def coordinates(record, rows):
    u = features(record["features"], read_parameters(record), rows)
    return u * (1 + record["distortion"] * np.sin(u + np.arange(u.shape[1])))


def durbin_levinson(partial_autocorrelations):
    coefficients = np.empty(0)
    for partial in partial_autocorrelations:
        coefficients = np.append(coefficients - partial * coefficients[::-1], partial)
    return coefficients


def autocovariance(a, b, lags):
    """γ of an ARMA process at whole lags, from its state-space form."""
    size = max(len(a), len(b) + 1)
    transition = np.eye(size, k=1)
    transition[: len(a), 0] = a
    shock = np.zeros(size)
    shock[: len(b) + 1] = [1, *b]
    state_covariance = solve_discrete_lyapunov(transition, np.outer(shock, shock))
    distinct = np.unique(lags)
    gamma = np.array([(np.linalg.matrix_power(transition, int(lag)) @ state_covariance)[0, 0] for lag in distinct])
    return gamma[np.searchsorted(distinct, lags)]


class Prior:
    """A covariance at the parameters of one posterior."""

    def __init__(self, file, posterior, link):
        self.record = file.document["covariances"][posterior["covariance"]]
        self.parameters = read_parameters(posterior)
        self.functions = file.functions
        self.link = link

    def values(self, names):
        return np.array([self.parameters[name] for name in names])

    def term_variance(self, term):
        return np.exp(self.values(term["log_variances"]).sum())

    def sum_of(self, terms, A, B):
        total = np.zeros((len(A.X), len(B.X)))
        for term in terms:
            factors = [self.factor(factor, A, B) for factor in term["factors"]]
            total += self.term_variance(term) * np.prod(factors, axis=0)
        return total

    def factor(self, factor, A, B):
        match factor["type"]:
            case "features":
                u, v = (features(factor["features"], self.parameters, rows) for rows in (A, B))
                if factor["profile"] == "dot":
                    return u @ v.T
                if factor["profile"] == "rational_quadratic":
                    alpha = np.exp(self.parameters[factor["log_shape"]])
                    return (1 + cdist(u, v) ** 2 / (2 * alpha)) ** -alpha
                return PROFILES[factor["profile"]](cdist(u, v))
            case "custom":
                function = self.functions[factor["function"]]
                keywords = {word: np.exp(self.parameters[name]) for word, name in factor["log_keywords"].items()}
                u, v = A.X[:, factor["columns"]], B.X[:, factor["columns"]]
                return cdist(u, v, function, **keywords) if factor["pairwise"] else function(u, v, **keywords)
            case "arma":
                a = durbin_levinson(np.tanh(self.values(factor["autoregressive"])))
                b = -durbin_levinson(-np.tanh(self.values(factor["moving_average"])))
                return autocovariance(a, b, np.abs(A.step[:, None] - B.step))
            case "sigmoid":
                w, b = self.values(factor["direction"]), self.parameters[factor["offset"]]
                u, v = ((rows.X[:, factor["columns"]] - factor["middles"]) / factor["spans"] for rows in (A, B))
                s = np.exp(self.parameters[factor["log_sharpness"]])
                return np.outer(*(expit(s * (each @ w / np.linalg.norm(w) - b)) for each in (u, v)))
            case "propagated":
                return self.link.error_covariance(A, B)
        raise ValueError(f"There is no factor of type {factor['type']}.")

    def k(self, A, B):
        return self.sum_of(self.record["terms"], A, B)

    def propagated_variance(self):
        terms = [term for term in self.record["terms"] if {"type": "propagated"} in term["factors"]]
        return sum(map(self.term_variance, terms))

    def correlated_noise(self, rows):
        return self.sum_of(self.record["correlated_noise"], rows, rows)

    def independent_noise(self, rows):
        variance = np.zeros(len(rows.X))
        for entry in self.record["independent_noise"]:
            value = entry["known_variance"]
            if entry["basis"]:
                value += np.exp(sum(self.parameters[part["weight"]] * basis(part, rows) for part in entry["basis"]))
            variance = np.where(entry["source"] is None or rows.source == entry["source"], value, variance)
        return np.where(np.isnan(rows.known_variance), variance, rows.known_variance)

    def of_measurements(self, rows, jitter):
        """C, the covariance of the rows' y."""
        correlated = self.k(rows, rows) + self.correlated_noise(rows)
        return with_jitter(correlated, jitter) + np.diag(self.independent_noise(rows))

    def noise(self, points):
        return np.diag(self.correlated_noise(points)) + self.independent_noise(points)


def basis(record, rows):
    x, harmonic = rows.column(record["column"]), record["harmonic"]
    match record["function"]:
        case "constant":
            return np.ones(len(x))
        case "indicator":
            return x
        case "cosine":
            return np.cos(np.pi * harmonic * np.clip((x - record["low"]) / record["span"], 0, 1)) / harmonic
    raise ValueError(f"There is no basis function {record['function']}.")


def with_jitter(matrix, jitter):
    return matrix + jitter * np.diag(np.diag(matrix))


# Posteriors. `predict` gives the mean, the variance and the noise; a link also needs its parents' `covariance`.


class Offset:
    def __init__(self, file, record, data, link):
        self.offsets = np.array(record["offsets"])
        self.inner = file.posterior(record["inner"], replace(data, y=data.y - self.offsets[data.source]), link)

    def predict(self, points):
        mean, variance, noise = self.inner.predict(points)
        return mean + self.offsets[points.source], variance, noise

    def covariance(self, A, B):
        return self.inner.covariance(A, B)


class Exact:
    def __init__(self, file, record, data, link):
        self.prior = Prior(file, record, link)
        self.data = data
        self.floor = record["variance_floor"] * record["jitter"]
        self.factor = cho_factor(self.prior.of_measurements(data, record["jitter"]))

    def row_weights(self, points):
        """kᵀC⁻¹, with a row for each point."""
        return cho_solve(self.factor, self.prior.k(self.data, points)).T

    def predict(self, points):
        least = self.floor * np.diag(self.prior.k(points, points))
        variance = np.maximum(np.diag(self.covariance(points, points)), least)
        return self.row_weights(points) @ self.data.y, variance, self.prior.noise(points)

    def covariance(self, A, B):
        return self.prior.k(A, B) - self.row_weights(A) @ self.prior.k(self.data, B)

    def covariance_with_lower(self, points, at_points, at_rows):
        """The covariance with a lower source, from that source's covariance with ē at the points and the rows."""
        return np.sqrt(self.prior.propagated_variance()) * (at_points - self.row_weights(points) @ at_rows)


class Vecchia:
    def __init__(self, file, record, data, link):
        self.file = file
        self.record = record
        self.data = data
        self.prior = Prior(file, record, link)

    def neighbourhoods(self, points):
        """For each point: the point alone, the positions of its nearest rows, and the exact posterior from those."""
        distances = cdist(*(coordinates(self.record["coordinates"], rows) for rows in (points, self.data)))
        for i, nearest in enumerate(np.argsort(distances)[:, : self.record["neighbours"]]):
            yield points.take([i]), nearest, Exact(self.file, self.record, self.data.take(nearest), None)

    def row_weights(self, points):
        weights = np.zeros((len(points.X), len(self.data.X)))
        for i, (point, nearest, local) in enumerate(self.neighbourhoods(points)):
            weights[i, nearest] = local.row_weights(point)[0]
        return weights

    def predict(self, points):
        return np.hstack([local.predict(point) for point, _, local in self.neighbourhoods(points)])

    def covariance(self, A, B):
        k, C = self.prior.k, self.prior.of_measurements(self.data, self.record["jitter"])
        a, b = self.row_weights(A), self.row_weights(B)
        return k(A, B) - a @ k(self.data, B) - k(A, self.data) @ b.T + a @ C @ b.T


class Inducing:
    def __init__(self, file, record, data, link):
        self.prior = Prior(file, record, link)
        self.points = Rows.at(record["points"], 0)
        self.L = cholesky(with_jitter(self.prior.k(self.points, self.points), record["jitter"]), lower=True)
        self.precision = cho_factor(record["precision"])
        self.shift = record["shift"]

    def v(self, points):
        return solve_triangular(self.L, self.prior.k(self.points, points), lower=True)

    def predict(self, points):
        v = self.v(points)
        weights = cho_solve(self.precision, v)
        unexplained = np.maximum(np.diag(self.prior.k(points, points) - v.T @ v), 0)
        return weights.T @ self.shift, unexplained + np.diag(v.T @ weights), self.prior.noise(points)

    def covariance(self, A, B):
        u, v = self.v(A), self.v(B)
        return self.prior.k(A, B) - u.T @ v + u.T @ cho_solve(self.precision, v)


class Mixture:
    def __init__(self, file, record, data, link):
        weights = np.array(record["reduced_weights"] or record["weights"])
        used = np.flatnonzero(weights)
        self.weights = weights[used]
        self.members = [file.posterior(record["members"][m], data, link) for m in used]

    def average(self, values):
        return np.tensordot(self.weights, values, axes=1)

    def deviations(self, points):
        means = np.array([member.predict(points)[0] for member in self.members])
        return means - self.average(means)

    def predict(self, points):
        means, variances, noises = np.stack([member.predict(points) for member in self.members], axis=1)
        mean = self.average(means)
        return mean, self.average(variances + (means - mean) ** 2), self.average(noises)

    def covariance(self, A, B):
        within = self.average([member.covariance(A, B) for member in self.members])
        return within + (self.deviations(A).T * self.weights) @ self.deviations(B)

    def covariance_with_lower(self, points, at_points, at_rows):
        return self.average([member.covariance_with_lower(points, at_points, at_rows) for member in self.members])


class Calibrated:
    def __init__(self, file, record, data, link):
        self.scale, self.record = record["scale"], record["local"]
        self.scored = self.record and data.take(slice(len(self.record["scores"])))
        self.inner = file.posterior(record["inner"], data, link)

    def widening(self, points):
        if (record := self.record) is None:
            return 1.0
        r = cdist(coordinates(record["coordinates"], points), coordinates(record["coordinates"], self.scored))
        w = (1 + (r / record["bandwidth"]) ** 2) ** -record["tail"]
        return np.maximum(1, (w @ record["scores"] + record["shrinkage"]) / (w.sum(axis=1) + record["shrinkage"]))

    def predict(self, points):
        mean, variance, noise = self.inner.predict(points)
        widening = self.scale * self.widening(points)
        return mean, widening * variance, widening * noise

    def covariance(self, A, B):
        return self.scale * np.sqrt(np.outer(self.widening(A), self.widening(B))) * self.inner.covariance(A, B)


class Transformed:
    def __init__(self, file, record, data, link):
        self.origin, self.top = record["origin"], record["top"] or np.inf
        self.low = -np.inf if record["low"] is None else record["low"]
        self.high = np.inf if record["high"] is None else record["high"]
        if self.origin is not None:
            height = np.minimum(data.y, self.top) - self.origin
            z = np.log(height) + np.maximum(data.y - self.top, 0) / height
            data = replace(data, y=z, known_variance=np.log1p(data.known_variance / height**2))
        self.inner = file.posterior(record["inner"], data, link)

    def h(self, z):
        if self.origin is not None:
            knee = np.log(self.top - self.origin)
            z = self.origin + np.exp(np.minimum(z, knee)) * (1 + np.maximum(z - knee, 0))
        return np.clip(z, self.low, self.high)

    def variance(self, mean, variance):
        std = np.sqrt(variance)
        least = 1e-6 * std if self.origin is None else 0
        return np.maximum((self.h(mean + 2 * std) - self.h(mean - 2 * std)) / 4, least) ** 2

    def predict(self, points):
        mean, variance, noise = self.inner.predict(points)
        own = self.variance(mean, variance)
        return self.h(mean), own, self.variance(mean, variance + noise) - own


class Grouped:
    def __init__(self, file, record, data, link):
        groups = data.take(record["first"].astype(int))
        known = np.full(len(record["y"]), np.nan) if record["known_variance"] is None else record["known_variance"]
        self.predict = file.posterior(
            record["inner"], replace(groups, y=record["y"], known_variance=known), link
        ).predict


class Recursive:
    def __init__(self, file, record, data, link):
        self.levels = {}
        for level in record["levels"]:
            source = level["source"]
            self.levels[source] = Level(file, level, data.take(data.source == source), self.levels)

    def predict(self, points):
        return self.levels[points.source[0]].predict(points)


POSTERIORS = {
    "offset": Offset,
    "exact": Exact,
    "vecchia": Vecchia,
    "inducing": Inducing,
    "mixture": Mixture,
    "calibrated": Calibrated,
    "transformed": Transformed,
    "grouped": Grouped,
    "recursive": Recursive,
}


# Links


class Level:
    """One source of a recursive posterior, with its link to the cheaper ones among the `levels`."""

    def __init__(self, file, record, data, levels):
        self.source = record["source"]
        self.link = record["link"]
        self.levels = levels
        self.spans = file.spans
        self.width = data.X.shape[1]
        # Every member of a mixture asks the same of the parents. Rows are told apart by identity.
        self.extended = cache(self.extended)
        self.error_covariance = cache(self.error_covariance)
        self.data = data
        if self.link:
            self.parents = [levels[source] for source in self.link["parents"]]
            self.data = replace(data, X=np.hstack([data.X, self.link["derived"]]))
        self.posterior = file.posterior(record["posterior"], self.data, self)

    def extended(self, points):
        """The points as this level's kernel reads them: with the derived columns in place of any other level's."""
        X = points.X[:, : self.width]
        if not self.link:
            return Rows.at(X, self.source)
        columns = [parent.predict(points)[0] for parent in self.parents]
        for difference in self.link["differences"]:
            step = difference["step"] * np.eye(self.width)[difference["column"]]
            above, below = (self.levels[0].predict(Rows.at(moved, 0))[0] for moved in (X + step, X - step))
            columns.append(above - below)
        if self.link["shares_residuals"]:
            columns += self.parents[-1].residual_columns(X, self.link["residual_reach"], self.spans)
        return Rows.at(np.column_stack([X, *columns]), self.source)

    def residual_columns(self, X, reach, spans):
        mean, _, noise = self.predict(Rows.at(X, self.source))
        distances = cdist(X / spans, self.data.X[:, : self.width] / spans, "chebyshev")
        least = distances.min(axis=1)
        nearest = distances == least[:, None]
        likeness = np.clip(2 - least / max(reach, 2.0**-52), 0, 1)
        return [likeness * (nearest @ self.data.y / nearest.sum(axis=1) - mean), np.sqrt((1 - likeness**2) * noise)]

    def slopes(self, rows):
        """For each parent, ρ and its derivative in that parent's mean."""
        features = rows.X if rows is self.data else self.extended(rows).X
        for parent, constant in zip(self.link["parents"], self.link["rho_mean"], strict=True):
            rho, curvature = np.full(len(features), constant), np.zeros(len(features))
            for term in (each for each in self.link["slope_terms"] if each["parent"] == parent):
                t = (features[:, term["column"]] - term["origin"]) / term["unit"]
                rho += term["weight"] * t ** term["power"]
                if term["column"] >= self.width:
                    curvature += term["weight"] * term["power"] * t ** (term["power"] - 1) / term["unit"]
            yield rho, curvature

    def predict(self, points):
        return self.posterior.predict(self.extended(points))

    def error_covariance(self, A, B):
        here, there, matrix = list(self.slopes(A)), list(self.slopes(B)), 0
        for (j, first), (k, second) in product(enumerate(self.parents), repeat=2):
            c = first.covariance(A, second, B)
            matrix += np.outer(here[j][0], there[k][0]) * c
            if j == k:
                matrix += self.link["rho_variance"][j] * c + 0.75 * np.outer(here[j][1], there[j][1]) * c**2
        if A is B is self.data and len(matrix) <= MOST_REPAIRED_ROWS:
            matrix += 2 * max(0, -np.linalg.eigvalsh(matrix)[0]) * np.eye(len(matrix))
        return matrix

    def covariance(self, A, other, B):
        """The posterior covariance of this source at A with the `other` level's at B."""
        if other is self:
            return self.posterior.covariance(self.extended(A), self.extended(B))
        if other.source > self.source:
            return other.covariance(B, self, A).T
        if not self.link:
            return np.zeros((len(A.X), len(B.X)))

        def with_mean_error(rows):
            shares = zip(self.slopes(rows), self.parents, strict=True)
            return sum(rho[:, None] * parent.covariance(rows, other, B) for (rho, _), parent in shares)

        return self.posterior.covariance_with_lower(self.extended(A), with_mean_error(A), with_mean_error(self.data))
