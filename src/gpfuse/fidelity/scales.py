"""Rough sizes that a link needs before it is fitted: of the inherited columns, the output and ρ."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from gpfuse.arrays import Array
from gpfuse.fidelity.carried import Inheritance
from gpfuse.fidelity.tower import Tower
from gpfuse.inference.model import Data
from gpfuse.kernels.domain import SOURCE, Domain, Input, at_source

_PROBED_ROWS = 200


def inherited_inputs(inheritance: Inheritance) -> tuple[list[Input], list[Input], list[Input]]:
    """The parents' means, slopes and scatter as inputs, each with the range of a uniform variable of its spread."""
    seen, means = inheritance.below.data, []
    first = seen.X.shape[1]
    for column, parent in enumerate(inheritance.parents, start=first):
        values = seen.y[seen.X[:, SOURCE] == parent]
        half = (3 * (values.var() or inheritance.below.domain.output_variance)) ** 0.5
        means.append(Input(f"mean of source {parent}", column, values.mean() - half, values.mean() + half))
    # Scatter counts in the units of its parent's mean, so a weight of 1 carries it over in full.
    columns = enumerate(("seen", "unseen"), start=first + len(means) + len(inheritance.moved))
    scatter = [Input(f"{name} scatter", at, -half, half) for at, name in columns if inheritance.shares_scatter]
    if not inheritance.moved:
        return means, [], scatter
    probes = at_source(seen.X[seen.X[:, SOURCE] == 0], 0)
    probes = probes[np.lexsort([probes[:, each.column] for each in inheritance.moved])]
    # One range for all: an input that the cheap source ignores cannot shift it.
    half = 3**0.5 * np.sqrt(
        np.mean(inheritance.differences(Tower(inheritance.below, probes[:: 1 + len(probes) // _PROBED_ROWS])) ** 2)
    )
    moved = enumerate(inheritance.moved, start=first + len(means))
    return means, [Input(f"slope in {each.name}", column, -half, half) for column, each in moved], scatter


def may_share_scatter(inheritance: Inheritance, own: Data) -> bool:
    """Only if the parent has scatter, and enough points were run on both sources to tell."""
    rows, seen = at_source(own.X, inheritance.parents[-1]), inheritance.below.data
    is_noisy = inheritance.below.noise(rows).mean() > 1e-3 * seen.y[seen.X[:, SOURCE] == rows[0, SOURCE]].var()
    return bool(is_noisy and np.isfinite(inheritance.last_parents_runs.outputs_at(rows)).sum() >= 5)


def with_missed_spread(domain: Domain, means: list[Input], own: Data) -> Domain:
    """A few rows may miss most of the output's range; the parents show how much they miss."""
    variance, rows = domain.output_variance, len(own)
    for mean in (each for each in means if each.varies):
        whole = mean.span**2 / 12
        missed = whole / max(own.X[:, mean.column].var(), whole / 30) if rows > 1 else 1.0
        variance = max(variance, domain.output_variance * missed ** min(1.0, 6 / rows))
        if rows <= 3:  # too few to have a spread of their own, so presume the parent's units
            variance = max(variance, whole if rows < 3 else min(whole, 100 * domain.output_variance))
    return replace(domain, output_variance=variance)


def estimate_links(domain: Domain, means: list[Input], data: Data) -> tuple[Array, Array]:
    """The mean and variance of each ρ, from a Bayesian regression on the parents' means and a plane."""
    spreads, count = np.array([each.span for each in means]) / 12**0.5, len(means)
    parents = (data.X[:, [each.column for each in means]] - [(each.low + each.high) / 2 for each in means]) / spreads
    plane, y = domain.unit_cube(data.X) - 0.5, data.y / domain.output_variance**0.5
    noise = 10.0 ** np.arange(-6, 0.5, 0.5)[:, None]
    evidences, firsts, seconds = [], [], []
    for tilt in (1e-2, 1.0, 4.0):
        basis = np.c_[parents, np.full(len(y), 3.0), plane * tilt / len(domain.inputs) ** 0.5]
        values, axes = np.linalg.eigh(basis.T @ basis)
        values = np.maximum(values, 0)
        weights = (y @ basis @ axes / (values + noise)) @ axes.T
        misfit = ((y - weights @ basis.T) ** 2 / noise).sum(axis=1) + (weights**2).sum(axis=1)
        evidences.append(-0.5 * (misfit + len(y) * np.log(noise[:, 0]) + np.log1p(values / noise).sum(axis=1)))
        firsts.append(weights[:, :count])
        # What the regression leaves unexplained may be a ρ that changes from place to place.
        seconds.append(weights[:, :count] ** 2 + (noise / (values + noise)) @ (axes[:count] ** 2).T + noise / 2)
    odds, unit = softmax(np.concatenate(evidences)), domain.output_variance**0.5 / spreads
    mean = odds @ np.vstack(firsts)
    return mean * unit, np.maximum(odds @ np.vstack(seconds) - mean**2, 0) * unit**2
