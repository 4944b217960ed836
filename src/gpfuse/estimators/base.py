"""A surrogate as a scikit-learn estimator: what `GP` and `MultiFidelityGP` share."""

from dataclasses import fields, is_dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score

from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.estimators import observations
from gpfuse.estimators.options import Options
from gpfuse.estimators.surrogate import Surrogate
from gpfuse.estimators.training import train

_OPTION_NAMES = frozenset(Options.__dataclass_fields__)


def _nested_parameters(prefix: str, value: Any) -> dict[str, Any]:
    """The fields of a kernel, a noise model or a solver, named as scikit-learn names nested parameters."""
    found: dict[str, Any] = {}
    for field in fields(value) if is_dataclass(value) else ():
        name, part = f"{prefix}__{field.name}", getattr(value, field.name)
        found |= {name: part, **_nested_parameters(name, part)}
    return found


def _with_nested(whole: Any, path: list[str], value: Any) -> Any:
    """A copy with one nested field changed. Kernels are immutable, so scikit-learn cannot set it in place."""
    if not path:
        return value
    return replace(whole, **{path[0]: _with_nested(getattr(whole, path[0]), path[1:], value)})


class Estimator(Surrogate, MultiOutputMixin, RegressorMixin, BaseEstimator):
    def _fit(self, X: Any, y: Any, source: Any, y_std: Any, time: Any) -> Self:
        # Not get_params, whose look at the signature would be a tenth of a small fit.
        options = Options(**{name: value for name, value in vars(self).items() if name in _OPTION_NAMES})
        return self._adopt(train(options, X, y, source, y_std, time))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The options by name; with `deep`, also their parts, such as `kernel__length_scale`."""
        parameters = super().get_params(deep=False)
        for name, value in list(parameters.items()) if deep else ():
            parameters |= _nested_parameters(name, value)
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        """Set options, or their parts as in `kernel__length_scale=Fixed(2.0)`, and return this estimator."""
        super().set_params(**{name: value for name, value in parameters.items() if "__" not in name})
        for name in sorted((name for name in parameters if "__" in name), key=len):
            if name not in (known := self.get_params()):
                raise InputError(f"{self!r} has no parameter {name!r}; it has {', '.join(known)}.")
            option, *path = name.split("__")
            setattr(self, option, _with_nested(getattr(self, option), path, parameters[name]))
        return self

    def _measured(self, y: Any, rows: int) -> Array:
        """(rows, outputs) values to be scored, with the outputs in the model's order."""
        names = [output.name for output in self._state.outputs]
        values = observations.outputs(observations.in_order(y, names, "y"), rows).reshape(rows, -1)
        if values.shape[1] != len(names):
            raise InputError(f"y has {values.shape[1]} columns, but the model has {len(names)} outputs.")
        return values

    def _score(self, X: Array, y: Array, sample_weight: Any, is_scored: np.ndarray) -> float:
        """R² on some of the encoded rows, averaged over the outputs. Each output is scored where it has a value."""
        weights = np.ones(len(X)) if sample_weight is None else np.asarray(sample_weight, dtype=float)
        scores = []
        for output, values in zip(self._state.outputs, y.T, strict=True):
            if (rows := is_scored & ~np.isnan(values)).any():
                mean = output.posterior.predict_mean(X[rows]) + output.offsets[-1]
                scores.append(r2_score(values[rows], mean, sample_weight=weights[rows]))
        return float(np.mean(scores))

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """In a notebook, a fitted model shows its summary as a table."""
        if "fitted_" not in vars(self):
            return super()._repr_mimebundle_(**options)
        from gpfuse.estimators.summary import as_html

        return {"text/plain": repr(self), "text/html": as_html(self)}
