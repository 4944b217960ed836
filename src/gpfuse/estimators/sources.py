"""From the labels that users give their rows to sources in the order of fitting."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.estimators.options import Options

MOST_SOURCES = 12


def _labels(source: Any, rows: int) -> list[Any]:
    cells = (
        source.to_numpy(dtype=object, na_value=None)
        if hasattr(source, "to_numpy")
        else np.asarray(source, dtype=object)
    )
    if cells.shape != (rows,):
        raise InputError(f"source must hold one label for each of the {rows} rows, not shape {cells.shape}.")
    labels = [cell.item() if isinstance(cell, np.generic) else cell for cell in cells]
    for row, label in enumerate(labels):
        if not isinstance(label, str | int | float) or label != label:
            raise InputError(f"source has {label!r} in row {row}; a label is text or a number.")
    return labels


def _ordered(options: Options, labels: list[Any], y: Array) -> tuple[Any, ...]:
    counts = Counter(labels)
    present = ", ".join(map(repr, list(counts)[:MOST_SOURCES]))
    if len(counts) > MOST_SOURCES:
        raise InputError(f"source has {len(counts):,} different labels ({present}, …); the limit is {MOST_SOURCES}.")
    order = None if options.order is None else list(options.order)
    target = order[-1] if options.target is None and order else options.target
    if target is None and len(counts) > 1:
        raise InputError(f"Say which source is the accurate one: target must be one of {present}.")
    for label in [target, *(order or ()), *(options.noise if isinstance(options.noise, Mapping) else ())]:
        if label is not None and label not in counts:
            raise InputError(f"No row is from the source {label!r}; the sources are {present}.")
    if order is None:
        # Of two sources with as many rows, the one whose outputs lie farther from the target's is the cheaper.
        cells, fullest = np.array(labels, dtype=object), y[:, np.isnan(y).sum(axis=0).argmin()]
        filled = np.where(np.isnan(fullest), np.nanmean(fullest), fullest)
        sizes = {label: np.array([(own := filled[cells == label]).mean(), own.std()]) for label in counts}
        gaps = {label: np.abs(size - sizes.get(target, size)).sum() for label, size in sizes.items()}
        return tuple(sorted(counts, key=lambda label: (label == target, -counts[label], -gaps[label], str(label))))
    if Counter(order) != Counter(set(counts)) or order[-1] != target:
        raise InputError(f"order must list each of {present} once, with the target last.")
    return tuple(sorted(counts, key=order.index))


def numbered(options: Options, source: Any, y: Array) -> tuple[tuple[Any, ...], list[int]]:
    """The labels with the target last, and each row's position among them."""
    labels = _labels(source, len(y))
    sources = _ordered(options, labels, y)
    return sources, [*map({label: index for index, label in enumerate(sources)}.__getitem__, labels)]
