"""A surrogate as a scikit-learn estimator: what `GP` and `MultiFidelityGP` share."""

from typing import Any, Self

from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin

from gpfuse.estimators.options import Options
from gpfuse.estimators.surrogate import Surrogate
from gpfuse.estimators.training import train

_OPTION_NAMES = frozenset(Options.__dataclass_fields__)


class Estimator(Surrogate, MultiOutputMixin, RegressorMixin, BaseEstimator):
    def _fit(self, X: Any, y: Any, source: Any, y_std: Any, time: Any) -> Self:
        # Not get_params, whose look at the signature would be a tenth of a small fit.
        options = Options(**{name: value for name, value in vars(self).items() if name in _OPTION_NAMES})
        return self._adopt(train(options, X, y, source, y_std, time))

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """In a notebook, a fitted model shows its summary as a table."""
        if "fitted_" not in vars(self):
            return super()._repr_mimebundle_(**options)
        from gpfuse.estimators.summary import as_html

        return {"text/plain": repr(self), "text/html": as_html(self)}
