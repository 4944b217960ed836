"""What can be asked of a fitted model. The command line uses this alone, which spares it importing scikit-learn."""

import copy
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.estimators import observations, options
from gpfuse.estimators.fitted import Fitted, Output
from gpfuse.estimators.frames import as_table, is_frame, to_pandas
from gpfuse.inference.model import Data
from gpfuse.inference.posterior import Posterior
from gpfuse.kernels import Kernel
from gpfuse.kernels.domain import ROW, SOURCE
from gpfuse.numerics.memory import require_memory
from gpfuse.numerics.threads import threads_for


class Surrogate:
    """Methods that take a `source` answer for the target unless another is named.

    With several outputs, every result gains a last axis for them.
    """

    fitted_: Fitted
    feature_names_in_: np.ndarray

    def __init__(self, fitted: Fitted) -> None:
        self._adopt(fitted)

    def _adopt(self, fitted: Fitted) -> Self:
        self.fitted_, self.n_features_in_ = fitted, len(fitted.encoder.inputs)
        if hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        if fitted.encoder.has_names:
            self.feature_names_in_ = np.array([each.name for each in fitted.encoder.inputs], dtype=object)
        return self

    @property
    def _state(self) -> Fitted:
        try:
            return self.fitted_
        except AttributeError:
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit first.") from None

    def _source_indices(self, source: Any, rows: int) -> np.ndarray | int:
        if source is None:
            return len(self._state.sources) - 1
        labels = np.asarray(to_pandas(source), dtype=object)
        if labels.shape not in ((), (rows,)):
            raise InputError(f"source must be one label, or one for each of the {rows} rows.")
        return np.broadcast_to([*map(self.fitted_.source_index, labels.ravel())], rows)

    def encode(self, X: Any, source: Any = None) -> Array:
        """Rows in the form that the posteriors in `fitted_` take."""
        if isinstance(source, str) and source not in self._state.sources:
            X = as_table(X, "X")
            source = X[source] if is_frame(X) and source in X.columns else source
        encoded = self._state.encoder.encode(X, type(self).__name__)
        encoded[:, SOURCE] = self._source_indices(source, len(encoded))
        return encoded

    def _each(self, compute: Callable[[Output], Any]) -> Any:
        state = self._state
        return compute(state.outputs[0]) if state.is_flat else np.stack([*map(compute, state.outputs)], axis=-1)

    def predict(
        self, X: Any, return_std: bool = False, return_cov: bool = False, noisy: bool = False, source: Any = None
    ) -> Any:
        """The mean, with the function's standard deviation or covariance if asked; `noisy` adds the noise.

        `source` may be one label for each row, which gives covariances between sources.
        """
        if return_std and return_cov:
            raise InputError("Ask for return_std or return_cov, not both.")
        X = self.encode(X, source)
        sources = -1 if source is None else X[:, SOURCE].astype(int)
        offsets = self._each(lambda output: output.offsets[sources])
        if return_std:
            moments = self._each(lambda output: output.posterior.predict(X, noisy))
            return moments[0] + offsets, np.sqrt(moments[1])
        if not return_cov:
            return self._each(lambda output: output.posterior.predict_mean(X)) + offsets
        self._require_square(len(X), "The covariance of", "use return_std=True")
        both = {output: _with_covariance(output.posterior, X, noisy) for output in self.fitted_.outputs}
        return self._each(lambda output: both[output][0]) + offsets, self._each(lambda output: both[output][1])

    def _require_square(self, rows: int, what: str, remedy: str) -> None:
        require_memory((2 + 2 * len(self._state.outputs)) * rows**2, f"{what} {rows:,} points", remedy)

    def gradient(self, X: Any, return_variance: bool = False, source: Any = None) -> Any:
        """(rows, inputs) slopes of the mean, and of the variance if asked. A category's slope is NaN."""
        X, inputs = self.encode(X, source), self._state.encoder.inputs
        columns, defined = [each.column for each in inputs], [np.nan if each.categories else 1.0 for each in inputs]
        slopes = self._each(lambda output: output.posterior.predict_slopes(X, return_variance)[:, :, columns] * defined)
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
        return draws + self._each(lambda output: output.offsets[X[:, SOURCE].astype(int), None])

    def observed(self, X: Any, y: Any, source: Any = None, y_std: Any = None) -> list[Data]:
        """New rows in the form that the posteriors in `fitted_` take, for each output."""
        state, X = self._state, self.encode(X, source)
        names = [output.name for output in state.outputs]
        y = observations.outputs(observations.in_order(y, names, "y"), len(X)).reshape(len(X), -1)
        if y.shape[1] != len(state.outputs):
            raise InputError(f"y has {y.shape[1]} columns, but the model has {len(state.outputs)} outputs.")
        X[:, ROW] += state.rows
        source_of, outputs = X[:, SOURCE].astype(int), state.outputs
        with_noise = observations.with_known_noise(X, y_std, y, names)
        return [
            Data(rows, values - output.offsets[source_of])
            for output, rows, values in zip(outputs, with_noise, y.T, strict=True)
        ]

    def condition(self, X: Any, y: Any, source: Any = None, y_std: Any = None, time: Any = None) -> Self:
        """A new model that also knows these rows. Nothing is retuned, and this model stays as it is."""
        state, outputs = self._state, []
        if (time is None) != (state.clock is None):
            raise InputError("Give time to condition if, and only if, it was given to fit.")
        for output, new in zip(state.outputs, self.observed(X, y, source, y_std), strict=True):
            times = None if time is None else observations.as_times(time, len(new))
            observations.set_steps(new.X, times, state.clock, output.posterior.data.X)
            given = new.take(~np.isnan(new.y))
            observations.require_consistent(output.posterior.data.plus(given), output.recipes)
            outputs.append(replace(output, posterior=output.posterior.condition(given)) if len(given) else output)
        return copy.copy(self)._adopt(replace(state, outputs=tuple(outputs), rows=state.rows + len(new)))

    def leave_one_out(self) -> tuple[Array, Array]:
        """For each row, the mean and standard deviation of its measurement as the other rows predict it.

        Rows that were set aside as outliers, or that lack this output, get NaN.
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
        return self._state.extrapolating(self.encode(X, source))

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
        return self._per_output(lambda output: np.array(output.outliers, dtype=int))

    def summary(self) -> str:
        """What was learned and how well the model predicts, as text."""
        from gpfuse.estimators.summary import summarise

        return summarise(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one data-only file, which `gpfuse.load` reads. An existing file is replaced only on success."""
        from gpfuse.estimators.saving import save

        save(self._state, path)


def _with_covariance(posterior: Posterior, X: Array, noisy: bool) -> tuple[Array, Array]:
    with threads_for(max(posterior.width, len(X) // 2)):
        site = posterior.at(X)
        (mean, variance), covariance = site.moments, site.covariance(site)
    np.fill_diagonal(covariance, variance + posterior.noise(X) if noisy else variance)
    return mean, covariance
