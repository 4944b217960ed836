"""What `GP` and `MultiFidelityGP` share. One source is the special case of several."""

import copy
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import NotFittedError

from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.estimators import observations, options
from gpfuse.estimators.encoding import Encoder, is_frame
from gpfuse.estimators.fitted import Fitted, Output
from gpfuse.inference.model import Data
from gpfuse.inference.posterior import Posterior
from gpfuse.kernels import Kernel
from gpfuse.kernels.domain import FIRST_INPUT, KNOWN_VARIANCE, ROW, SOURCE, STEP, Domain
from gpfuse.kernels.noise import Known
from gpfuse.numerics.memory import require_memory
from gpfuse.selection.recipe import Choice, Recipe


class Surrogate(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Methods that take a `source` answer for the target unless another is named.

    With several outputs, every result gains a last axis for them.
    """

    mean: str
    random_state: Any
    fitted_: Fitted
    feature_names_in_: np.ndarray

    def _noise_option(self, source: Any) -> Any:
        raise NotImplementedError

    def learn(
        self, recipes: tuple[Recipe, ...], domains: list[Domain], data: Data
    ) -> tuple[Posterior, tuple[Choice, ...]]:
        """Fit one encoded output, given a recipe and a domain for each source."""
        raise NotImplementedError

    def _fit(
        self,
        encoder: Encoder,
        X: Array,
        y: Any,
        y_std: Any,
        time: Any,
        sources: tuple[Any, ...] = (None,),
        source_name: str | None = None,
    ) -> Self:
        names = [str(name) for name in y.columns] if is_frame(y) else None
        own_name = getattr(y, "name", None) if names is None else None
        y = observations.outputs(y, len(X), type(self).__name__)
        columns = y.reshape(len(y), -1)
        names = names or ([str(own_name or "y")] if y.ndim == 1 else [f"y{at}" for at in range(y.shape[1])])
        clock = None
        if time is not None:
            time = observations.as_times(time, len(X))
            clock = float(time.min()), observations.time_step(time)
        _set_steps(X, time, clock, X[:0])
        known = observations.known_variances(y_std, columns)
        outputs = tuple(
            self._fit_output(name, encoder, _with_known(X, known[:, at]), columns[:, at], sources)
            for at, name in enumerate(names)
        )
        return self._adopt(Fitted(encoder, outputs, y.ndim == 1, sources, source_name, len(X), clock))

    def _fit_output(self, name: str, encoder: Encoder, X: Array, y: Array, sources: tuple[Any, ...]) -> Output:
        source_of, recipes, domains, offsets = X[:, SOURCE].astype(int), [], [], np.zeros(len(sources))
        for index, label in enumerate(sources):
            own = source_of == index
            noise = options.noise_model(self._noise_option(label), X[own, KNOWN_VARIANCE])
            recipes.append(options.recipe_for(self, noise))
            values = y[own]
            if self.mean != "zero":
                offsets[index] = _middle(values)
            spread = values.var() if self.mean != "zero" and np.ptp(values) else np.mean(values**2)
            domains.append(Domain(encoder.inputs, float(spread) or 1.0))
        data = Data(X, y - offsets[source_of])
        _require_consistent(data, tuple(recipes))
        posterior, choices = self.learn(tuple(recipes), domains, data)
        return Output(name, posterior, offsets, tuple(recipes), choices)

    def _adopt(self, fitted: Fitted) -> Self:
        self.fitted_, self.n_features_in_ = fitted, len(fitted.encoder.inputs)
        if hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        if fitted.encoder.has_names:
            self.feature_names_in_ = np.array([each.name for each in fitted.encoder.inputs], dtype=object)
        return self

    @property
    def _state(self) -> Fitted:
        if "fitted_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit first.")
        return self.fitted_

    def _source_indices(self, source: Any, rows: int) -> np.ndarray:
        sources = self._state.sources
        if source is None:
            return np.full(rows, len(sources) - 1)
        labels = np.asarray(source, dtype=object)
        if labels.shape not in ((), (rows,)):
            raise InputError(f"source must be one label, or one for each of the {rows} rows.")
        index_of = {label: index for index, label in enumerate(sources)}
        try:
            return np.broadcast_to([index_of[label] for label in labels.ravel()], rows)
        except KeyError as error:
            known = f"its sources are {', '.join(map(repr, sources))}" if len(sources) > 1 else "it has only one"
            raise InputError(f"The model has no source {error.args[0]!r}; {known}.") from None

    def encode(self, X: Any, source: Any = None) -> Array:
        """Rows in the form that the posteriors in `fitted_` take."""
        encoded = self._state.encoder.encode(X, type(self).__name__)
        encoded[:, SOURCE] = self._source_indices(source, len(encoded))
        return encoded

    def _each(self, compute: Callable[[Output], Any]) -> Any:
        results = [compute(output) for output in self._state.outputs]
        return results[0] if self._state.is_flat else np.stack(results, axis=-1)

    def _offsets(self, X: Array) -> Array:
        return self._each(lambda output: output.offsets[X[:, SOURCE].astype(int)])

    def predict(
        self, X: Any, return_std: bool = False, return_cov: bool = False, noisy: bool = False, source: Any = None
    ) -> Any:
        """The mean, with the function's standard deviation or covariance if asked; `noisy` adds the noise.

        `source` may be one label for each row, which gives covariances between sources.
        """
        if return_std and return_cov:
            raise InputError("Ask for return_std or return_cov, not both.")
        X = self.encode(X, source)
        if return_std:
            mean, variance = self._each(lambda output: output.posterior.predict(X, noisy))
            return mean + self._offsets(X), np.sqrt(variance)
        if return_cov:
            self._require_square(len(X), "The covariance of", "use return_std=True")
        mean = self._each(lambda output: output.posterior.predict_mean(X)) + self._offsets(X)
        return (mean, self._each(lambda output: _covariance(output.posterior, X, noisy))) if return_cov else mean

    def _require_square(self, rows: int, what: str, remedy: str) -> None:
        require_memory((2 + 2 * len(self._state.outputs)) * rows**2, f"{what} {rows:,} points", remedy)

    def gradient(self, X: Any, return_variance: bool = False, source: Any = None) -> Any:
        """(rows, inputs) slopes of the mean, and of the variance if asked. A category's slope is NaN."""
        X, inputs = self.encode(X, source), self._state.encoder.inputs
        columns, defined = [each.column for each in inputs], [np.nan if each.categories else 1.0 for each in inputs]
        slopes = self._each(lambda output: np.array(output.posterior.predict_slopes(X))[:, :, columns] * defined)
        return tuple(slopes) if return_variance else slopes[0]

    def sample(
        self, X: Any, n_samples: int = 1, random_state: Any = 0, prior: bool = False, source: Any = None
    ) -> Array:
        """(rows, n_samples) draws of the function: from the posterior, or from the fitted model's `prior`."""
        if n_samples < 1:
            raise InputError(f"n_samples must be at least 1, not {n_samples}.")
        X, rng = self.encode(X, source), np.random.default_rng(options.seed_from(random_state))
        self._require_square(len(X), "Sampling at", "sample at fewer points")
        draws = self._each(lambda o: (o.posterior.prior() if prior else o.posterior).sample(X, n_samples, rng))
        return draws + self._offsets(X)[:, None]

    def observed(self, X: Any, y: Any, source: Any = None, y_std: Any = None) -> list[Data]:
        """New rows in the form that the posteriors in `fitted_` take, for each output."""
        state, X = self._state, self.encode(X, source)
        y = observations.outputs(y, len(X), type(self).__name__).reshape(len(X), -1)
        if y.shape[1] != len(state.outputs):
            raise InputError(f"y has {y.shape[1]} columns, but the model has {len(state.outputs)} outputs.")
        X[:, ROW] += state.rows
        known, source_of = observations.known_variances(y_std, y), X[:, SOURCE].astype(int)
        return [
            Data(_with_known(X, known[:, at]), y[:, at] - output.offsets[source_of])
            for at, output in enumerate(state.outputs)
        ]

    def condition(self, X: Any, y: Any, source: Any = None, y_std: Any = None, time: Any = None) -> Self:
        """A new model that also knows these rows. Nothing is retuned, and this model stays as it is."""
        state, outputs = self._state, []
        if (time is None) != (state.clock is None):
            raise InputError("Give time to condition if, and only if, it was given to fit.")
        for output, new in zip(state.outputs, self.observed(X, y, source, y_std), strict=True):
            times = None if time is None else observations.as_times(time, len(new))
            _set_steps(new.X, times, state.clock, output.posterior.data.X)
            _require_consistent(output.posterior.data.plus(new), output.recipes)
            outputs.append(replace(output, posterior=output.posterior.condition(new)))
        return copy.copy(self)._adopt(replace(state, outputs=tuple(outputs), rows=state.rows + len(new)))

    def leave_one_out(self) -> tuple[Array, Array]:
        """For each row, the mean and standard deviation of its measurement as the other rows predict it.

        Rows that were set aside as outliers get NaN.
        """

        def of(output: Output) -> Array:
            X, result = output.posterior.data.X, np.full((2, self._state.rows), np.nan)
            mean, variance = output.posterior.leave_one_out()
            result[:, X[:, ROW].astype(int)] = mean + output.offsets[X[:, SOURCE].astype(int)], np.sqrt(variance)
            return result

        mean, std = self._each(of)
        return mean, std

    def extrapolating(self, X: Any, source: Any = None) -> np.ndarray:
        """Whether each row has an input beyond the range of that source's own data, or a category not in it."""
        X, seen = self.encode(X, source), self._state.outputs[0].posterior.data.X
        flags = np.zeros(len(X), dtype=bool)
        for index in np.unique(X[:, SOURCE]):
            rows, own = X[:, SOURCE] == index, seen[seen[:, SOURCE] == index, FIRST_INPUT:]
            low, high, inputs = own.min(axis=0), own.max(axis=0), X[rows, FIRST_INPUT:]
            slack = 1e-9 * (high - low)
            flags[rows] = ((inputs < low - slack) | (inputs > high + slack)).any(axis=1)
        return flags

    def _per_output(self, describe: Callable[[Output], Any]) -> Any:
        values = [describe(output) for output in self._state.outputs]
        return values[0] if self._state.is_flat else values

    @property
    def log_marginal_likelihood_(self) -> float:
        """log p(y) at the most probable hyperparameters, as fitted; summed over the outputs."""
        return sum(choice.log_likelihood for output in self._state.outputs for choice in output.choices)

    @property
    def kernel_(self) -> Kernel | list[Kernel]:
        """The most probable kernel, with its learned values; a list if there are several outputs."""
        return self._per_output(lambda output: output.choices[-1].model.kernel_at(output.choices[-1].theta))

    @property
    def outliers_(self) -> Any:
        """The positions of the rows that were set aside."""
        every = np.arange(self._state.rows)
        return self._per_output(lambda output: np.setdiff1d(every, output.posterior.data.X[:, ROW].astype(int)))

    def summary(self) -> str:
        """What was learned and how well the model predicts, as text."""
        from gpfuse.estimators.summary import summarise

        return summarise(self)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """In a notebook, a fitted model shows its summary as a table."""
        if "fitted_" not in vars(self):
            return super()._repr_mimebundle_(**options)
        from html import escape

        from gpfuse.estimators.assessment import assess
        from gpfuse.estimators.summary import facts

        # These classes keep notebooks from reading dollar signs in names as mathematics.
        table = '<table class="tex2jax_ignore mathjax_ignore">{}</table>'
        row = '<tr><th style="text-align:left">{}</th><td style="text-align:left">{}</td></tr>'
        tables = []
        for output, assessment in zip(self.fitted_.outputs, assess(self), strict=True):
            lines = facts(self.fitted_, output, assessment, "row {}".format)
            tables.append(table.format("".join(row.format(escape(key), escape(text)) for key, text in lines if text)))
        return {"text/plain": repr(self), "text/html": "".join(tables)}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one data-only file, which `gpfuse.load` reads. An existing file is replaced only on success."""
        from gpfuse.estimators.saving import save

        save(self, path)


def _middle(values: Array) -> float:
    """The median: a gross outlier must not move the offset."""
    half = len(values) // 2
    low, high = np.partition(values, (len(values) - 1 - half, half))[[len(values) - 1 - half, half]]
    return (low + high) / 2


def _with_known(X: Array, variances: Array) -> Array:
    if np.isnan(variances).all():
        return X
    X = X.copy()
    X[:, KNOWN_VARIANCE] = variances
    return X


def _set_steps(X: Array, time: Array | None, clock: tuple[float, float] | None, earlier: Array) -> None:
    """Without times, each source's rows are one step apart and follow the `earlier` ones."""
    if time is not None and clock is not None:
        X[:, STEP] = np.rint((time - clock[0]) / clock[1])
        every = np.vstack([earlier, X])
        observations.require_distinct_steps(every, every[:, STEP])
    elif len(earlier) or X[:, SOURCE].any():
        for source in np.unique(X[:, SOURCE]):
            rows, last = X[:, SOURCE] == source, earlier[earlier[:, SOURCE] == source, STEP].max(initial=-1)
            X[rows, STEP] = last + 1 + np.arange(rows.sum())


def _require_consistent(data: Data, recipes: tuple[Recipe, ...]) -> None:
    known, is_exact = data.X[:, KNOWN_VARIANCE], np.array([recipe.noise == Known(0.0) for recipe in recipes])
    rows = (known == 0) | (np.isnan(known) & is_exact[data.X[:, SOURCE].astype(int)])
    observations.require_consistent(data.X, data.y, rows)


def _covariance(posterior: Posterior, X: Array, noisy: bool) -> Array:
    covariance = posterior.covariance(X, X)
    np.fill_diagonal(covariance, posterior.predict(X, noisy)[1])
    return covariance
