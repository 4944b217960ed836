"""From a user's options and tables to a fitted model: one call of `fit` for each output."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data import Dataset, Encoder, Points
from gpfuse.data.frames import as_table, is_frame, to_pandas
from gpfuse.errors import InputError
from gpfuse.estimators import observations
from gpfuse.estimators.fitted import FittedModel, Output
from gpfuse.estimators.options import Options, model_spec, seed_from
from gpfuse.fitting import ModelSpec, fit
from gpfuse.kernels import ARMA


def train(
    options: Options,
    X: Any,
    y: Any,
    source: Any = None,
    y_std: Any = None,
    time: Any = None,
    units: Mapping[str, str] | None = None,
) -> FittedModel:
    """The arguments are those of `MultiFidelityGP.fit`. `units` are by column, for labels."""
    if isinstance(source, str):
        X = as_table(X, "X")
        if is_frame(X) and source in X.columns:
            X, source = X.drop(columns=source), X[source]
    encoder, X = Encoder.learn(X, units)
    y = as_table(y, "y")
    values = observations.output_values(y, len(X))
    return train_encoded(options, encoder, X, values, _output_names(y, values), to_pandas(source), y_std, time, units)


def train_encoded(
    options: Options,
    encoder: Encoder,
    X: Array,
    values: Array,
    names: list[str],
    source: Any = None,
    y_std: Any = None,
    time: Any = None,
    units: Mapping[str, str] | None = None,
) -> FittedModel:
    """The same, once the inputs are encoded and the outputs are checked and named."""
    if type(options.random_state) is not int or options.random_state < 0:
        options = replace(options, random_state=seed_from(options.random_state))
    columns, units = values.reshape(len(X), -1), units or {}
    labels: tuple[Any, ...] = (None,)
    points, clock = Points.at(X), None
    if source is not None:
        labels, numbers = observations.numbered_sources(options, source, columns)
        points = Points(X, numbers)
    spec = model_spec(options, encoder.inputs, labels)
    if time is not None:
        time = observations.as_times(time, len(X))
        clock = observations.clock_for(time)
        points = points.changed(step=observations.steps_at(time, clock))
    elif any(isinstance(each.noise, ARMA) for each in spec.sources):
        points = points.changed(step=observations.steps_in_order(points.source))

    datasets = observations.datasets(points, columns, y_std, names)
    for name, data in zip(names, datasets, strict=True):  # all of them, before the first long fit
        _require_usable(name, data, spec, labels)
    outputs = tuple(
        fit_output(name, units.get(name, ""), spec, data) for name, data in zip(names, datasets, strict=True)
    )
    source_name = source.name if isinstance(getattr(source, "name", None), str) else None
    return FittedModel(options, encoder, outputs, values.ndim == 1, labels, source_name, len(X), clock)


def _output_names(y: Any, values: np.ndarray) -> list[str]:
    if values.ndim == 1:
        return [str(getattr(y, "name", None) or "y")]
    return [str(name) for name in y.columns] if is_frame(y) else observations.default_output_names(values.shape[1])


def _require_usable(name: str, data: Dataset, spec: ModelSpec, labels: tuple[Any, ...]) -> None:
    for label, count in zip(labels, np.bincount(data.source, minlength=len(labels)).tolist(), strict=True):
        if not count:
            whose = "" if label is None else f" from {label!r}"
            raise InputError(f"No run{whose} has a value for {name}; fit that output by itself.")
    observations.require_in_range(name, data, spec)
    if data.step is not None:
        observations.require_distinct_steps(data)
    observations.require_consistent(data, [each.noise for each in spec.sources])


def fit_output(name: str, unit: str, spec: ModelSpec, data: Dataset) -> Output:
    result = fit(spec, data)
    kept, outliers = result.posterior.data, ()
    if len(kept) < len(data):
        assert data.row is not None and kept.row is not None
        outliers = tuple(np.setdiff1d(data.row, kept.row).tolist())
    return Output(name, unit, result.posterior, tuple(result.sources.values()), result.log_likelihood, outliers)
