"""What can be asked of a fitted model. The command line uses this alone, which spares it importing scikit-learn."""

import copy
import os
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data import Points
from gpfuse.data.frames import as_table, is_frame, to_pandas
from gpfuse.errors import InputError
from gpfuse.estimators import observations
from gpfuse.estimators.conditioning import conditioned
from gpfuse.estimators.fitted import FittedModel, Output
from gpfuse.estimators.options import seed_from
from gpfuse.estimators.summary import summarise
from gpfuse.kernels import Kernel
from gpfuse.numerics.memory import require_memory
from gpfuse.numerics.threads import threads_for
from gpfuse.solvers import Posterior


class Surrogate:
    """A fitted model. With several outputs, every result gains a last axis for them.

    Wherever a method takes `X`, that is an array of shape (rows, inputs), a DataFrame of any library, or a dict of
    columns or of one row. Named columns are matched by name. Wherever it takes `source`, that is one label, one for
    each row, or the name of a column of X; by default the answer is for the target.
    """

    fitted_: FittedModel
    feature_names_in_: np.ndarray

    def __init__(self, fitted: FittedModel) -> None:
        self._adopt(fitted)

    def _adopt(self, fitted: FittedModel) -> Self:
        self.fitted_ = fitted
        self.n_features_in_ = len(fitted.encoder.inputs)
        vars(self).pop("feature_names_in_", None)
        if fitted.encoder.has_names:
            self.feature_names_in_ = np.array(fitted.encoder.names, dtype=object)
        return self

    @property
    def _state(self) -> FittedModel:
        try:
            return self.fitted_
        except AttributeError:
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit first.") from None

    def encode(self, X: Any, source: Any = None) -> Points:
        """Rows in the form that the posteriors in `fitted_` take."""
        state = self._state
        if source is None:
            return Points.at(state.encoder.encode(X, type(self).__name__), state.target)
        if isinstance(source, str) and source not in state.sources:
            X = as_table(X, "X")
            source = X[source] if is_frame(X) and source in X.columns else source
        X = state.encoder.encode(X, type(self).__name__)
        labels = np.asarray(to_pandas(source), dtype=object)
        if labels.shape == ():
            return Points.at(X, state.source_index(labels.item()))
        if labels.shape != (len(X),):
            raise InputError(f"source must be one label, or one for each of the {len(X)} rows.")
        return Points(X, np.array([state.source_index(label) for label in labels], dtype=np.int64))

    def measured(self, y: Any, rows: int) -> Array:
        """New values of the outputs as (rows, outputs), in the model's order."""
        names = [output.name for output in self._state.outputs]
        values = observations.output_values(observations.in_order(y, names, "y"), rows).reshape(rows, -1)
        if values.shape[1] != len(names):
            raise InputError(f"y has {values.shape[1]} columns, but the model has {len(names)} outputs.")
        return values

    def _stacked(self, compute: Callable[[Posterior], Array]) -> Array:
        """Each output's result along a last axis, unless y had one dimension."""
        state = self.fitted_
        if state.is_flat:
            return compute(state.outputs[0].posterior)
        return np.stack([compute(output.posterior) for output in state.outputs], axis=-1)

    def _listed(self, describe: Callable[[Output], Any]) -> Any:
        """Each output's result in a list, unless y had one dimension."""
        values = [describe(output) for output in self._state.outputs]
        return values[0] if self._state.is_flat else values

    def _require_square(self, rows: int, what: str, remedy: str) -> None:
        require_memory((2 + 2 * len(self._state.outputs)) * rows**2, f"{what} {rows:,} points", remedy)

    def predict(
        self, X: Any, return_std: bool = False, return_cov: bool = False, noisy: bool = False, source: Any = None
    ) -> Any:
        """The posterior mean at each row of X, and its uncertainty if asked.

        Parameters
        ----------
        X : table of shape (rows, inputs)
        return_std : bool, default False
            Whether to give the function's standard deviation too.
        return_cov : bool, default False
            Whether to give its covariance between the rows in place of that.
        noisy : bool, default False
            Whether to add the noise of a new measurement to either.
        source : label, or one for each row, optional
            With one for each row, the covariance is between sources too.

        Returns
        -------
        mean : array of shape (rows,)
        std : array of shape (rows,), or covariance : array of shape (rows, rows); if asked

        Examples
        --------
        >>> from gpfuse import GP
        >>> gp = GP(noise=0).fit([[0.0], [1.0], [2.0], [3.0]], [1.0, 3.0, 5.0, 7.0])
        >>> mean, std = gp.predict([[1.5]], return_std=True)
        >>> mean.round(2).tolist()
        [4.0]
        """
        if return_std and return_cov:
            raise InputError("Ask for return_std or return_cov, not both.")
        points = self.encode(X, source)
        if return_std:
            moments = self._stacked(lambda posterior: posterior.predict(points, noisy))
            return moments[0], np.sqrt(moments[1])
        if not return_cov:
            return self._stacked(lambda posterior: posterior.predict_mean(points))
        self._require_square(len(points), "The covariance of", "use return_std=True")
        both = {each.posterior: _with_covariance(each.posterior, points, noisy) for each in self.fitted_.outputs}
        return self._stacked(lambda posterior: both[posterior][0]), self._stacked(lambda posterior: both[posterior][1])

    def predict_interval(
        self, X: Any, level: float = 0.95, noisy: bool = False, source: Any = None
    ) -> tuple[Array, Array]:
        """The central interval at each row of X. Under a transform or within a range it need not be symmetric.

        Parameters
        ----------
        X : table of shape (rows, inputs)
        level : float, default 0.95
            The probability that it holds.
        noisy : bool, default False
            Whether it is for a new measurement, rather than for the function.
        source : label, or one for each row, optional

        Returns
        -------
        lower, upper : arrays of shape (rows,)

        Examples
        --------
        >>> from gpfuse import GP
        >>> gp = GP(output_range=(0, 100)).fit([[0.0], [1.0], [2.0], [3.0]], [20.0, 70.0, 95.0, 99.0])
        >>> lower, upper = gp.predict_interval([[5.0]])
        >>> upper.tolist()
        [100.0]
        """
        if not (isinstance(level, Real) and 0 < float(level) < 1):
            raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r:.40}.")
        points = self.encode(X, source)

        def limits(posterior: Posterior) -> Array:
            mean, variance = posterior.predict(points, noisy)
            return np.array(posterior.support.interval(mean, np.sqrt(variance), level))

        lower, upper = self._stacked(limits)
        return lower, upper

    def gradient(self, X: Any, return_variance: bool = False, source: Any = None) -> Any:
        """The gradient of the mean at each row of X. It is NaN for a category, and per day for a time.

        Parameters
        ----------
        X : table of shape (rows, inputs)
        return_variance : bool, default False
            Whether to give the gradient of the variance too.
        source : label, or one for each row, optional

        Returns
        -------
        array of shape (rows, inputs), or a pair of them

        Examples
        --------
        >>> from gpfuse import GP
        >>> gp = GP(noise=0).fit([[0.0], [1.0], [2.0], [3.0]], [1.0, 3.0, 5.0, 7.0])
        >>> gp.gradient([[1.5]]).round(2).tolist()
        [[2.0]]
        """
        points, inputs = self.encode(X, source), self._state.encoder.inputs
        columns = [each.column for each in inputs]
        defined = [np.nan if each.categories else 1.0 for each in inputs]
        gradients = self._stacked(lambda each: each.predict_gradients(points, return_variance)[:, :, columns] * defined)
        return tuple(gradients) if return_variance else gradients[0]

    def sample(
        self, X: Any, n_samples: int = 1, random_state: Any = 0, prior: bool = False, source: Any = None
    ) -> Array:
        """Draws of the function, without noise, at all the rows of X together.

        Parameters
        ----------
        X : table of shape (rows, inputs)
        n_samples : int, default 1
        random_state : int, generator or None, default 0
        prior : bool, default False
            Whether to draw from the fitted model's prior, as if it had seen no rows.
        source : label, or one for each row, optional

        Returns
        -------
        array of shape (rows, n_samples)

        Examples
        --------
        >>> from gpfuse import GP
        >>> GP().fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 2.0]).sample([[0.5], [1.5]], 100).shape
        (2, 100)
        """
        if n_samples < 1:
            raise InputError(f"n_samples must be at least 1, not {n_samples}.")
        points, rng = self.encode(X, source), np.random.default_rng(seed_from(random_state))
        self._require_square(len(points), "Sampling at", "sample at fewer points")
        return self._stacked(lambda each: (each.prior() if prior else each).sample(points, n_samples, rng))

    def condition(
        self, X: Any, y: Any, source: Any = None, y_std: Any = None, time: Any = None, retune: bool = True
    ) -> Self:
        """A new model that also knows these rows. This model stays as it is.

        The hyperparameters stay too, unless the rows lie far outside the error bars. Then it warns, and a model that
        chose its own kernel is fitted afresh. So is one that took the output to be positive, if a new value is not.

        Parameters
        ----------
        X : table of shape (rows, inputs)
        y : array of shape (rows,) or (rows, outputs), or a table of named outputs
        source : label, or one for each row, optional
        y_std, time : optional
            As for `fit`. Give `time` if, and only if, the fit had it.
        retune : bool, default True
            With False, rows that contradict the model are taken in as they are, without a warning.

        Returns
        -------
        A fitted model of the same class.

        Examples
        --------
        >>> from gpfuse import GP
        >>> gp = GP().fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 2.0])
        >>> gp.condition([[3.0]], [2.5], y_std=0).predict([[3.0]]).round(2).tolist()
        [2.5]
        """
        state, points = self._state, self.encode(X, source)
        if (time is None) != (state.clock is None):
            raise InputError("Give time to condition if, and only if, it was given to fit.")
        if state.clock is not None:
            points = points.changed(step=observations.steps_at(observations.as_times(time, len(points)), state.clock))
        names = [output.name for output in state.outputs]
        datasets = observations.datasets(points, self.measured(y, len(points)), y_std, names, first_row=state.rows)
        outputs = []
        for output, new in zip(state.outputs, datasets, strict=True):
            outputs.append(conditioned(state, output, new, retune))
        return copy.copy(self)._adopt(replace(state, outputs=tuple(outputs), rows=state.rows + len(points)))

    def leave_one_out(self) -> tuple[Array, Array]:
        """Each row's measurement as the other rows predict it, at the fitted hyperparameters.

        Returns
        -------
        mean, std : arrays of shape (rows,)
            The standard deviation includes the noise. Rows that were set aside as outliers, or that lack this
            output, get NaN.

        Examples
        --------
        >>> from gpfuse import GP
        >>> mean, std = GP().fit([[0.0], [1.0], [2.0], [3.0]], [1.0, 3.0, 5.0, 7.0]).leave_one_out()
        >>> mean.round(1).tolist()
        [1.0, 3.0, 5.0, 7.0]
        """
        rows = self._state.rows

        def in_users_order(posterior: Posterior) -> Array:
            mean, variance = posterior.leave_one_out()
            result = np.full((2, rows), np.nan)
            result[:, posterior.data.row] = mean, np.sqrt(variance)
            return result

        mean, std = self._stacked(in_users_order)
        return mean, std

    def extrapolating(self, X: Any, source: Any = None) -> np.ndarray:
        """Whether each row is away from that source's own runs.

        It may be beyond an input's range, in a hole, beyond the runs of its category, or off the line on which
        inputs that move together lie.

        Parameters
        ----------
        X : table of shape (rows, inputs)
        source : label, or one for each row, optional

        Returns
        -------
        boolean array of shape (rows,); with several outputs, whether it holds for any

        Examples
        --------
        >>> from gpfuse import GP
        >>> GP().fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 2.0]).extrapolating([[1.5], [2.5]]).tolist()
        [False, True]
        """
        return self._state.extrapolating(self.encode(X, source))

    @property
    def log_marginal_likelihood_(self) -> float:
        """log p(y) at the most probable hyperparameters, as fitted; summed over the outputs."""
        return sum(output.log_likelihood for output in self._state.outputs)

    @property
    def kernel_(self) -> Any:
        """The most probable kernel, with its learned values; with several sources, that of the cheapest.

        It can be called, or given to another model as its `kernel`. With several outputs it is a list.
        """

        def of(output: Output) -> Kernel:
            kernel = output.descriptions[0].kernel
            assert kernel is not None
            return kernel.on_inputs(self.fitted_.encoder)

        return self._listed(of)

    @property
    def outliers_(self) -> Any:
        """The positions of the rows that were set aside. With several outputs it is a list of such arrays."""
        return self._listed(lambda output: np.array(output.outliers, dtype=int))

    def summary(self) -> str:
        """What was learned and how well the model predicts, as text.

        With several sources the first call leaves out each cheap one in turn, to say whether it helped.
        """
        return summarise(self._state)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, with its rows, to one file of data that `gpfuse.load` reads.

        Parameters
        ----------
        path : str or path
            An existing file is replaced only once the new one is complete.
        """
        from gpfuse.estimators.storage import save  # a fit that is not saved need not import the schema

        save(self._state, path)


def fitted_state(model: object) -> FittedModel:
    """What a user's model knows, for the functions that take one."""
    if not isinstance(model, Surrogate):
        raise InputError(f"This needs a fitted GP or MultiFidelityGP, not a {type(model).__name__}.")
    return model._state


def _with_covariance(posterior: Posterior, points: Points, noisy: bool) -> tuple[Array, Array]:
    with threads_for(max(posterior.width, len(points) // 2)):
        predictive = posterior.at(points)
        covariance = predictive.covariance(predictive)
    mean, variance = predictive.moments
    np.fill_diagonal(covariance, variance + posterior.noise(points) if noisy else variance)  # never below zero
    return mean, covariance
