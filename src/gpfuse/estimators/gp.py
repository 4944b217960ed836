"""The models as scikit-learn estimators: `GP` for one source, and `MultiFidelityGP` for several.

Each spells out its parameters, because scikit-learn reads them from the signature.
"""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score

from gpfuse.arrays import Array
from gpfuse.data import Points
from gpfuse.data.frames import as_table, is_frame
from gpfuse.errors import InputError
from gpfuse.estimators.fitted import FittedModel
from gpfuse.estimators.options import Options
from gpfuse.estimators.summary import as_html
from gpfuse.estimators.surrogate import Surrogate
from gpfuse.estimators.training import train
from gpfuse.fitting.coordinate_descent import CoordinateDescent
from gpfuse.intervals import Z95
from gpfuse.kernels import Kernel, Noise
from gpfuse.solvers import Approximation

if TYPE_CHECKING:
    from gpfuse.estimators.storage import Functions

_OPTION_NAMES = frozenset(field.name for field in fields(Options))
# In a score, a row looks like a cheap source's if that makes it a hundred times as probable. Where the sources'
# values cross, a few of the target's own may.
_DECISIVE_LOG_ODDS = math.log(100)
_TOLERATED_CHEAP_SHARE = 0.2


def _nested_parameters(prefix: str, value: object) -> dict[str, Any]:
    """The fields of a kernel, a noise model or a solver, named as scikit-learn names nested parameters."""
    found: dict[str, Any] = {}
    for field in fields(value) if is_dataclass(value) else ():
        name, part = f"{prefix}__{field.name}", getattr(value, field.name)
        found |= {name: part, **_nested_parameters(name, part)}
    return found


def _with_nested(whole: Any, path: list[str], value: object) -> Any:
    """A copy with one nested field changed. Kernels are immutable, so scikit-learn cannot set it in place."""
    if not path:
        return value
    return replace(whole, **{path[0]: _with_nested(getattr(whole, path[0]), path[1:], value)})


class _Estimator(Surrogate, MultiOutputMixin, RegressorMixin, BaseEstimator):
    @property
    def transform(self) -> Any:
        """An option that can be set but not read: scikit-learn takes whatever has this attribute for a transformer."""
        raise AttributeError('This is no transformer. For the option, see get_params()["transform"].')

    @transform.setter
    def transform(self, value: Any) -> None:
        self._transform = value

    def _options(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name in _OPTION_NAMES} | {
            "transform": self._transform
        }

    def _fit(self, X: Any, y: Any, source: Any, y_std: Any, time: Any) -> Self:
        return self._adopt(train(Options(**self._options()), X, y, source, y_std, time))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The options by name; with `deep`, also their parts, such as `kernel__length_scale`."""
        parameters = dict(sorted(self._options().items()))
        for name, value in list(parameters.items()) if deep else ():
            parameters |= _nested_parameters(name, value)
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        """Set options, or their parts as in `kernel__length_scale=Fixed(2.0)`, and return this estimator."""
        super().set_params(**{name: value for name, value in parameters.items() if "__" not in name})
        for name in sorted((name for name in parameters if "__" in name), key=len):  # a whole before its parts
            if name not in (known := self.get_params()):
                raise InputError(f"{self!r} has no parameter {name!r}; it has {', '.join(known)}.")
            option, *path = name.split("__")
            setattr(self, option, _with_nested(getattr(self, option), path, parameters[name]))
        return self

    def _score(self, points: Points, y: Array, sample_weight: Any) -> float:
        """R² on the target's rows, averaged over the outputs. Each output is scored where it has a value."""
        weights = np.ones(len(points)) if sample_weight is None else np.asarray(sample_weight, dtype=float)
        scores = []
        for output, values in zip(self._state.outputs, y.T, strict=True):
            if (rows := (points.source == self._state.target) & ~np.isnan(values)).any():
                mean = output.posterior.predict_mean(points.take(rows))
                scores.append(r2_score(values[rows], mean, sample_weight=weights[rows]))
        if not scores:
            raise InputError(f"No row is from the target {self._state.sources[-1]!r}, so there is nothing to score.")
        return float(np.mean(scores))

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """In a notebook, a fitted model shows its summary as a table."""
        if "fitted_" not in vars(self):
            return super()._repr_mimebundle_(**options)
        return {"text/plain": repr(self), "text/html": as_html(self.fitted_)}


class GP(_Estimator):
    """Gaussian-process regression, also known as kriging. Everything is in the user's units.

    Parameters
    ----------
    kernel : "auto" or a kernel from `gpfuse.kernels`, default "auto"
        "auto" searches for one.
    noise : "auto", a number or a noise model, default "auto"
        "auto" learns it. A number is its known standard deviation, and 0 means exact data.
    solver : "auto", "exact", "vecchia", "vfe", "fitc", a `Vecchia` or an `Inducing`, default "auto"
        "auto" is exact up to 4,000 rows, and beyond that takes the cheapest that predicts as well.
    random_state : int, generator or None, default 0
        Seeds the sampling of hyperparameters.
    mean : "auto", "constant", "linear" or "zero", default "auto"
        "auto" is constant, unless the kernel search finds a trend.
    hyperparameters : "auto", "point", "likelihood" or "sample", default "auto"
        "point" takes the most probable, "likelihood" uses no priors, and "sample" averages over them. With
        "auto", the kernel "auto" averages several models, and a named kernel gets a point under faint priors.
    outliers : "auto" or bool, default "auto"
        Whether to set gross outliers aside. "auto" does if the kernel is "auto" and the noise is not 0.
    optimizer : "newton" or a `CoordinateDescent`, default "newton"
    transform : "auto", "log" or None, default "auto"
        Whether the output's logarithm is modelled. "auto" finds out, if the kernel, the mean, the hyperparameters and
        any noise are left to the fit. Results are in the output's own units; under a logarithm the mean is the median.
    output_range : (low, high), optional
        No mean, interval or draw leaves it. Either end may be None.
    device : "cpu" or "cuda", default "cpu"
        "cuda" runs the exact solver on an NVIDIA card, through CuPy. The solver "auto" is then exact on more rows.

    Attributes
    ----------
    kernel_, log_marginal_likelihood_, noise_std_, outliers_, trace_

    Examples
    --------
    >>> import numpy as np
    >>> X = np.linspace(0, 3, 12)[:, None]
    >>> mean, std = GP().fit(X, np.sin(X[:, 0])).predict([[1.0]], return_std=True)
    >>> mean.round(2).tolist()
    [0.84]
    """

    def __init__(
        self,
        kernel: Kernel | str = "auto",
        noise: Noise | float | str = "auto",
        solver: Approximation | str = "auto",
        random_state: Any = 0,
        *,
        mean: str = "auto",
        hyperparameters: str = "auto",
        outliers: bool | str = "auto",
        optimizer: CoordinateDescent | str = "newton",
        transform: str | None = "auto",
        output_range: tuple[float | None, float | None] | None = None,
        device: str = "cpu",
    ) -> None:
        self.kernel = kernel
        self.noise = noise
        self.solver = solver
        self.random_state = random_state
        self.mean = mean
        self.hyperparameters = hyperparameters
        self.outliers = outliers
        self.optimizer = optimizer
        self.transform = transform
        self.output_range = output_range
        self.device = device

    def fit(self, X: Any, y: Any, y_std: Any = None, time: Any = None) -> Self:
        """Learn the model from these rows.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, inputs)
            Text columns are categories, and dates are a time axis in days.
        y : array or DataFrame of shape (rows,) or (rows, outputs)
            Each output gets a fit of its own, to the rows in which it is not NaN.
        y_std : number, or array shaped like y or (rows,), optional
            The known standard deviation of each row's noise; NaN where it is not known.
        time : numbers or dates of shape (rows,), optional
            For ARMA noise, in place of the order of the rows.

        Returns
        -------
        This estimator, fitted.
        """
        return self._fit(X, y, None, y_std, time)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination R² of the predicted mean, averaged over the outputs.

        Parameters
        ----------
        X, y : as for `fit`
        sample_weight : array of shape (rows,), optional
        """
        points = self.encode(X)
        return self._score(points, self.measured(y, len(points)), sample_weight)

    @property
    def noise_std_(self) -> Any:
        """The noise's standard deviation: its root mean square over the rows, if it varies."""
        return self._listed(lambda output: float(np.sqrt(output.posterior.noise(output.posterior.data).mean())))

    @property
    def trace_(self) -> Any:
        """After coordinate descent, the best score so far at each evaluation."""
        return self._listed(lambda output: output.descriptions[0].trace)


class MultiFidelityGP(_Estimator):
    """A model of an accurate source that borrows from cheaper ones, also known as co-kriging.

    It has the methods of `GP`, and they answer for the target unless they are given a `source`.

    Parameters
    ----------
    target : label, optional
        The accurate source. It may be left out if `order` is given.
    structure : "auto", "linear", "varying", "star" or "nonlinear", default "auto"
        "auto" averages over all links, and over no link. "linear" is a chain with constant ρ, and "varying" one with
        ρ(x). "star" ties each cheap source to the target only.
    order : list of labels, optional
        From the cheapest to the target. By default, the more rows a source has, the cheaper it is.
    noise : as for `GP`, or a dict from labels to that, default "auto"
        A source that the dict leaves out is "auto".
    kernel, solver, random_state, mean, hyperparameters, outliers, optimizer, transform, output_range, device
        As for `GP`; they apply to each source.

    Attributes
    ----------
    kernel_, log_marginal_likelihood_, outliers_, sources_

    Examples
    --------
    >>> import numpy as np
    >>> x = np.r_[np.linspace(0, 3, 20), 0, 1, 2, 3]
    >>> y = np.sin(2 * x) * np.repeat([1, 2], [20, 4])
    >>> model = MultiFidelityGP("fine").fit(x[:, None], y, source=np.repeat(["coarse", "fine"], [20, 4]))
    >>> model.predict([[0.5]]).round(1).tolist()
    [1.7]
    """

    # With scikit-learn's metadata routing on, both methods get the labels without being asked to.
    __metadata_request__fit: ClassVar = {"source": True}
    __metadata_request__score: ClassVar = {"source": True}

    def __init__(
        self,
        target: Any = None,
        structure: str = "auto",
        order: Sequence[Any] | None = None,
        *,
        kernel: Kernel | str = "auto",
        noise: Mapping[Any, Any] | Noise | float | str = "auto",
        solver: Approximation | str = "auto",
        random_state: Any = 0,
        mean: str = "auto",
        hyperparameters: str = "auto",
        outliers: bool | str = "auto",
        optimizer: CoordinateDescent | str = "newton",
        transform: str | None = "auto",
        output_range: tuple[float | None, float | None] | None = None,
        device: str = "cpu",
    ) -> None:
        self.target = target
        self.structure = structure
        self.order = order
        self.kernel = kernel
        self.noise = noise
        self.solver = solver
        self.random_state = random_state
        self.mean = mean
        self.hyperparameters = hyperparameters
        self.outliers = outliers
        self.optimizer = optimizer
        self.transform = transform
        self.output_range = output_range
        self.device = device

    def fit(self, X: Any, y: Any, source: Any, y_std: Any = None, time: Any = None) -> Self:
        """Learn the model from the rows of all the sources.

        Parameters
        ----------
        X, y, y_std, time : as for `GP.fit`
        source : labels of shape (rows,), or the name of the column of X that holds them

        Returns
        -------
        This estimator, fitted.
        """
        if source is None:
            raise InputError("source must hold one label for each row; for a single source, use GP.")
        return self._fit(X, y, source, y_std, time)

    def score(self, X: Any, y: Any, sample_weight: Any = None, source: Any = None) -> float:
        """The coefficient of determination R² on the target's rows; other sources' rows do not count.

        Parameters
        ----------
        X, y : as for `fit`
        sample_weight : array of shape (rows,), optional
        source : as for `fit`, optional
            It may be left out if X has the column that held the labels in the fit, or if every row is the target's.
        """
        X = as_table(X, "X")
        if source is None and is_frame(X) and self._state.source_name in X.columns:
            source = X[self._state.source_name]
        points = self.encode(X, source)
        y = self.measured(y, len(points))
        if source is None:
            _require_no_cheap_rows(self._state, points, y[:, 0])
        return self._score(points, y, sample_weight)

    @property
    def sources_(self) -> list[Any]:
        """The labels in the order of fitting, with the target last."""
        return list(self._state.sources)


def _require_no_cheap_rows(state: FittedModel, points: Points, y: Array) -> None:
    """Without metadata routing, scikit-learn hands a fold's labels to `fit` and not to `score`."""

    def squared_errors_and_loss(source: int) -> tuple[Array, Array]:
        mean, variance = state.outputs[0].posterior.predict(Points.at(points.X, source), noisy=True)
        squares = (y - mean) ** 2 / variance
        return squares, 0.5 * (squares + np.log(variance))

    target_loss = squared_errors_and_loss(state.target)[1]
    for source, label in enumerate(state.sources[:-1]):
        squares, loss = squared_errors_and_loss(source)
        looks_cheap = (squares < Z95**2) & (loss < target_loss - _DECISIVE_LOG_ODDS)
        if looks_cheap.mean() > _TOLERATED_CHEAP_SHARE:
            raise InputError(
                f"{looks_cheap.sum():,} of the {len(y):,} rows look like runs of {label!r}, and only the target's "
                "count; pass source= to score. In cross-validation, keep the labels in a column of X, or call "
                "sklearn.set_config(enable_metadata_routing=True)."
            )


def estimator_of(fitted: FittedModel) -> GP | MultiFidelityGP:
    """A fitted model as the estimator that would have made it."""
    estimator = GP() if fitted.sources == (None,) else MultiFidelityGP()
    for name in estimator.get_params(deep=False):
        setattr(estimator, name, getattr(fitted.options, name))
    return estimator._adopt(fitted)


def load(path: str | os.PathLike[str], functions: "Functions" = (), device: str = "cpu") -> GP | MultiFidelityGP:
    """Open a model that this or any earlier release saved. No code from the file is run.

    Parameters
    ----------
    path : str or path
    functions : function, list of functions or dict by name, optional
        Those of the model's `Custom` kernels, which the file does not hold.
    device : "cpu" or "cuda", default "cpu"
        Where the exact solver works from now on. The file does not say where the model was fitted.

    Returns
    -------
    A fitted `GP` or `MultiFidelityGP`.

    Examples
    --------
    >>> GP().fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 2.0]).save("small.gpf")
    >>> load("small.gpf").n_features_in_
    1
    """
    from gpfuse.estimators.storage import read_model  # a fit that is not saved need not import the schema

    return estimator_of(read_model(path, functions, device))
