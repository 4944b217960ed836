"""The plot of what another run of a study would be worth."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.kernels.domain import Input, at_source, find_input
from gpfuse.report.study_runs import checked_study, input_axes
from gpfuse.report.style import (
    ACCENT,
    FAINT,
)
from gpfuse.report.view import place, positions
from gpfuse.search import candidates, learning
from gpfuse.search.dimensions import Real
from gpfuse.search.failures import success_odds
from gpfuse.study.study import Study

_CURVE_POINTS, _ROBUST_POINTS = 200, 41


class Prospects:
    """What a run on the target would be worth. The models are fitted once, for any number of plots."""

    def __init__(self, study: Study) -> None:
        if (outlook := checked_study(study).outlook()) is None:
            raise InputError(
                "The acquisition needs at least two finished runs on the target, and one within the space."
            )
        self._study, self._outlook, rng = study, outlook, np.random.default_rng(0)
        self._cloud = rng.permutation(candidates.scattered(study.space, learning.CANDIDATES, rng))[
            : learning.CANDIDATES
        ]
        self._success = success_odds(study.space.inputs, outlook.history, outlook.history.target, rng=None)
        self.has_best = study.goal.aim != "learn"
        if study.uncertainty:
            robust = study.uncertainty.robust
            self._through, best, _ = robust.leader(outlook)
            self.label, self._worth = "expected improvement", lambda X: robust.worth(outlook, X, best)
            return
        self._worth = self._log_variance_reductions
        if study.goal.aim == "learn":
            self.label = "variance removed"
        else:
            self._worth = outlook.worth(study.acquisition, self._cloud, confirmed=True)
            self.has_best = study.best is not None
            is_gain = study.acquisition in ("log_ei", "thompson")
            self.label = ("expected improvement" if is_gain else "worth") if self.has_best else "chance of feasibility"
        if self.has_best and (confirmed := study.best):
            self._through = study.space.encode({name: [x] for name, x in confirmed.params.items()}, 1)[0]
        else:
            self._through = self._cloud[(self._worth(self._cloud) + self._success(self._cloud)).argmax()]

    def _log_variance_reductions(self, X: Array) -> Array:
        target, posterior = self._outlook.objective.target, self._outlook.hopes(0.0)[0]
        reference = learning.reference_points(self._cloud, target, np.random.default_rng(0))
        removed = learning.variance_reductions(posterior, str(self._study.acquisition), at_source(X, target), reference)
        return np.log(removed + 1e-300)

    def draw(self, each: Input, ax: Axes | None = None) -> Axes:
        study, space = self._study, self._study.space
        kind, points = space.dimensions[each.name], _ROBUST_POINTS if study.uncertainty else _CURVE_POINTS

        def on_axis(X: Array) -> Any:
            return kind.from_unit(X[:, each.column]) if isinstance(kind, Real) else positions(each, X)

        X = self._cloud
        if space.table is None:
            cube = np.tile(space.to_cube(self._through[None]), (points, 1))
            cube[:, space.inputs.index(each)] = np.linspace(0, 1, points)
            grid = np.unique(positions(each, space.from_cube(cube)))
            place(each, X := np.tile(self._through, (len(grid), 1)), grid)
        # A user's utility is ranked by its inverse sinh, which need not be the logarithm of anything finite.
        worth = np.exp(np.minimum(self._worth(X) + self._success(X), 700)) * space.is_allowed(X)
        if callable(study.acquisition):
            worth /= worth.max() or 1.0
        ax = input_axes(study, each, self.label, ax)
        ax.plot(on_axis(X), worth, "-" if each.column in space.real_columns else "o", color=ACCENT, markersize=4)
        if self.has_best:
            ax.axvline(on_axis(self._through[None])[0], color=FAINT, linestyle="--", linewidth=1)
        ax.ticklabel_format(axis="y", scilimits=(-2, 4))
        return ax


def design_inputs(study: Study) -> list[Input]:
    return [each for each in study.space.inputs if not (study.uncertainty and each.name in study.uncertainty.names)]


def acquisition(study: Study, along: Any = None, *, ax: Axes | None = None) -> Axes:
    """The worth of one more run on the target, along one input (by default the first) through the best point.

    For a learning study it is the variance that the run would remove, through the point where that is largest.
    """
    choices = design_inputs(checked_study(study))
    if (each := choices[0] if along is None else find_input(study.space.inputs, along)) not in choices:
        raise InputError(f"{each.name} is uncertain; plot along an input of the design, such as {choices[0].name}.")
    return Prospects(study).draw(each, ax)
