"""From a user's options and rows to a fitted model. One source is the special case of several."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.estimators import observations
from gpfuse.estimators.encoding import Encoder
from gpfuse.estimators.fitted import Fitted, Output
from gpfuse.estimators.frames import as_table, is_frame, to_pandas
from gpfuse.estimators.options import Options, one_of, recipe_for, seed_from
from gpfuse.estimators.sources import numbered
from gpfuse.fidelity.levels import fit_sources
from gpfuse.fidelity.links import STRUCTURES
from gpfuse.inference.fitting import canonical_order
from gpfuse.inference.model import Data
from gpfuse.kernels.domain import KNOWN_VARIANCE, ROW, SOURCE, Domain


def _middle(values: Array) -> float:
    """The median: a gross outlier must not move the offset."""
    ordered = np.sort(values)
    return (ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2


def _spread(options: Options, own: Array, every: Array) -> float:
    """A source whose output never varies is presumed to be like the others; failing that, its size is all there is."""
    for values in () if options.mean == "zero" else (own, every):
        if values.min() < values.max():
            return float(values.var())
    return float(np.mean(own**2)) or 1.0


def _train_output(
    options: Options, name: str, encoder: Encoder, X: Array, y: Array, sources: tuple[Any, ...]
) -> Output:
    order = canonical_order(Data(X, y), encoder.inputs)  # so that not even rounding depends on the user's
    X, y = X[order], y[order]
    source_of, recipes, domains, offsets = X[:, SOURCE].astype(int), [], [], np.zeros(len(sources))
    for index, label in enumerate(sources):
        own = source_of == index if len(sources) > 1 else slice(None)
        if not len(values := y[own]):
            whose = "" if label is None else f" from {label!r}"
            raise InputError(f"No run{whose} has a value for {name}; fit that output by itself.")
        recipes.append(recipe_for(options, label, X[own, KNOWN_VARIANCE]))
        if options.mean != "zero":
            offsets[index] = _middle(values)
        domains.append(Domain(encoder.inputs, _spread(options, values, y)))
    data = Data(X, y - offsets[source_of])
    observations.require_consistent(data, recipes)
    posterior, choices = fit_sources(options.structure, tuple(recipes), domains, data, options.order is not None)
    kept = posterior.data.X[:, ROW]
    outliers = () if len(kept) == len(X) else tuple(np.setdiff1d(X[:, ROW], kept).astype(int).tolist())
    return Output(name, posterior, offsets, tuple(recipes), choices, outliers)


def train(
    options: Options,
    X: Any,
    y: Any,
    source: Any = None,
    y_std: Any = None,
    time: Any = None,
    units: Mapping[str, str] | None = None,
) -> Fitted:
    """A NaN in one of several outputs leaves the row out of that one's fit. `units` are by column, for labels."""
    one_of("structure", options.structure, list(STRUCTURES))
    options = replace(options, random_state=seed_from(options.random_state))
    if isinstance(source, str) and is_frame(X := as_table(X, "X")) and source in X.columns:
        X, source = X.drop(columns=source), X[source]
    encoder, X = Encoder.learn(X, units)
    source = to_pandas(source)
    y = as_table(y, "y")
    names = [str(name) for name in y.columns] if is_frame(y) else None
    own_name = getattr(y, "name", None) if names is None else None
    y = observations.outputs(y, len(X))
    columns = y.reshape(len(y), -1)
    names = names or ([str(own_name or "y")] if y.ndim == 1 else [f"y{at}" for at in range(y.shape[1])])
    sources: tuple[Any, ...] = (None,)
    if source is not None:
        sources, X[:, SOURCE] = numbered(options, source, columns)
    clock = None
    if time is not None:
        time = observations.as_times(time, len(X))
        clock = float(time.min()), observations.time_step(time)
    observations.set_steps(X, time, clock, X[:0])
    outputs = []
    with_noise = observations.with_known_noise(X, y_std, columns, names)
    for name, rows, values in zip(names, with_noise, columns.T, strict=True):
        given = ~np.isnan(values) if len(names) > 1 else slice(None)
        output = _train_output(options, name, encoder, rows[given], values[given], sources)
        outputs.append(replace(output, unit=units.get(name, "")) if units else output)
    source_name = source.name if isinstance(getattr(source, "name", None), str) else None
    return Fitted(options, encoder, tuple(outputs), y.ndim == 1, sources, source_name, len(X), clock)
