"""One output of a fitted model, in the user's units, as plots and pages need it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data import Input, Points
from gpfuse.data.dataset import RunsByPoint
from gpfuse.data.inputs import find_input
from gpfuse.estimators.assessment import Accuracy, accuracy_of
from gpfuse.estimators.summary import with_unit
from gpfuse.estimators.surrogate import Surrogate, fitted_state


class View:
    """Sources are counted as the model counts them, with the target last; rows are encoded."""

    def __init__(self, model: Surrogate, output: Any = None) -> None:
        state = fitted_state(model)
        self.model, self.inputs = model, state.encoder.inputs
        self.output, self.sources = state.output(output), state.sources
        self.name, self.target = self.output.name, state.target
        self.label = with_unit(self.name, self.output.unit)
        self.varying = [each for each in self.inputs if len(each.categories) > 1 or each.varies]

    def runs(self, source: int) -> tuple[Array, Array]:
        """The inputs and outputs of a source's runs, in the order that they were given."""
        data = self.output.posterior.data.of_source(source)
        assert data.row is not None
        order = np.argsort(data.row)
        return data.X[order], data.y[order]

    def paired(self, X: Array, source: int) -> Array:
        """The output of a run of that source at each row's very inputs; NaN where there is none."""
        return RunsByPoint(self.output.posterior.data, source).outputs_at(X)

    def has_cheap_beyond(self) -> bool:
        """Whether cheap runs reach outside the ranges of the target's."""
        return bool(self.output.beyond(Points.at(self.output.posterior.data.X, self.target)).any())

    def predict(self, X: Array, source: int) -> tuple[Array, Array]:
        """The mean and standard deviation."""
        mean, variance = self.output.posterior.predict(Points.at(X, source))
        return mean, np.sqrt(variance)

    def band(self, X: Array) -> tuple[Array, Array, Array]:
        """The target's mean, and the lower and upper limits of its 95% interval."""
        mean, std = self.predict(X, self.target)
        return mean, *self.output.posterior.support.interval(mean, std)

    def accuracy(self) -> Accuracy:
        return accuracy_of(self.output.posterior, self.target)

    def middle(self, at: Mapping[Any, Any] | None = None) -> Array:
        """One row: the target's median inputs and commonest categories, but for those given in `at`."""
        X = self.runs(self.target)[0]
        row = X[:1].copy()
        for each in self.inputs:
            values = positions(each, X)
            place(each, row, np.bincount(values).argmax() if each.categories else np.median(values))
        table = self.model.fitted_.encoder.decode(row)
        for key, value in (at or {}).items():
            table[find_input(self.inputs, key).name] = [value]
        return self.model.encode(table).X


def positions(each: Input, X: Array) -> np.ndarray:
    """An input's values along an axis; a category's is its index."""
    return X[:, each.columns].argmax(axis=1) if each.categories else X[:, each.column]


def place(each: Input, X: Array, values: Any) -> None:
    """The reverse of `positions`."""
    X[:, each.columns] = np.eye(len(each.categories))[values] if each.categories else np.reshape(values, (-1, 1))
