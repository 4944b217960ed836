"""The plot of a study's acquisition: what one more run on the target promises."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gpfuse.arrays import Array
from gpfuse.data.inputs import Input, find_input
from gpfuse.errors import InputError
from gpfuse.report.study_runs import checked_study, input_axes
from gpfuse.report.style import ACCENT, FAINT
from gpfuse.report.view import place, positions
from gpfuse.search import candidates, learning
from gpfuse.search.acquisitions import Acquisition
from gpfuse.search.dimensions import Real
from gpfuse.search.failures import success_odds
from gpfuse.study.answers import noisy_answer
from gpfuse.study.front import confirmed_front
from gpfuse.study.study import Study

_CURVE_POINTS, _ROBUST_POINTS = 200, 41
_LARGEST_EXPONENT = 700


class AcquisitionPlots:
    """The search's models are fitted once, for any number of plots."""

    label: str
    has_best: bool
    """Whether the plots pass through a best design, rather than through the most promising point."""
    _log_acquisition: Callable[[Array], Array]

    def __init__(self, study: Study) -> None:
        models = study.state.search_models(study.trials)
        if models is None:
            raise InputError(
                "The acquisition needs at least two finished runs on the target, and one within the space."
            )
        self._study, self._models, rng = study, models, np.random.default_rng(0)
        self._cloud = candidates.sample(study.space, learning.CANDIDATES, rng)
        self._success = success_odds(study.space.inputs, models.history, models.history.target, rng=None)
        through = None
        if study.uncertainty:
            through, best = study.uncertainty.robust.leader(models)
            self._log_acquisition = partial(study.uncertainty.robust.log_expected_improvement, models, best=best)
            self.label = "expected improvement"
        elif study.goal.learns:
            self._log_acquisition, self.label = self._log_variance_reductions, "variance removed"
        elif study.goal.is_trade_off:
            fronts, front = study.state.planner.front_models(models), confirmed_front(study.state)
            self._log_acquisition = fronts.acquisition(study.space, 0.0, None, Acquisition([]))
            self.label = "expected hypervolume gain" if len(fronts.front[0]) else "chance of feasibility"
            if front.params:
                [through] = study.space.encode_points([front.params[front.knee]])
        else:
            self._log_acquisition = models.acquisition(study.acquisition, self._cloud, confirmed=True, rng=rng)
            self.label = "chance of feasibility"
            if confirmed := study.best:
                noisy = noisy_answer(study.state)
                answer = noisy.predicted if noisy and noisy.predicted else confirmed
                [through] = study.space.encode_points([answer.params])
                self.label = "expected improvement" if study.acquisition in ("log_ei", "thompson") else "acquisition"
        self.has_best = through is not None
        self._through = self._cloud[self._scores(self._cloud).argmax()] if through is None else through

    def _log_variance_reductions(self, X: Array) -> Array:
        models, method = self._models, str(self._study.acquisition)
        reference = learning.reference_points(self._cloud, models.history.target, np.random.default_rng(0))
        return np.log(learning.variance_reductions(models.believer, method, models.on_target(X), reference) + 1e-300)

    def _scores(self, X: Array) -> Array:
        return self._log_acquisition(X) + self._success(X)

    def _line_along(self, each: Input) -> Array:
        space = self._study.space
        count = _ROBUST_POINTS if self._study.uncertainty else _CURVE_POINTS
        cube = np.tile(space.to_cube(self._through[None]), (count, 1))
        cube[:, space.inputs.index(each)] = np.linspace(0, 1, count)
        grid = np.unique(positions(each, space.from_cube(cube)))
        X = np.tile(self._through, (len(grid), 1))
        place(each, X, grid)
        return X

    def draw(self, each: Input, ax: Axes | None = None) -> Axes:
        study, space = self._study, self._study.space
        kind = space.dimensions[each.name]

        def on_axis(X: Array) -> Any:
            return kind.from_unit(X[:, each.column]) if isinstance(kind, Real) else positions(each, X)

        X = self._line_along(each) if space.table is None else self._cloud
        # A user's utility is ranked by its inverse sinh, which need not be the logarithm of anything finite.
        values = np.exp(np.minimum(self._scores(X), _LARGEST_EXPONENT)) * space.is_allowed(X)
        if callable(study.acquisition):
            values /= values.max() or 1.0
        ax = input_axes(study, each, self.label, ax)
        ax.plot(on_axis(X), values, "-" if each.column in space.real_columns else "o", color=ACCENT, markersize=4)
        if self.has_best:
            ax.axvline(on_axis(self._through[None])[0], color=FAINT, linestyle="--", linewidth=1)
        ax.ticklabel_format(axis="y", scilimits=(-2, 4))
        return ax


def design_inputs(study: Study) -> list[Input]:
    """Those that are not uncertain."""
    uncertain = study.uncertainty.names if study.uncertainty else ()
    return [each for each in study.space.inputs if each.name not in uncertain]


def acquisition(study: Study, along: Any = None, *, ax: Axes | None = None) -> Axes:
    """The acquisition for one more run on the target, along one input through the best point.

    For a learning study it is the variance that the run would remove, through the point where that is largest.

    Parameters
    ----------
    study : Study
    along : name or position, optional
        The default is the first input.
    ax : Axes, optional

    Examples
    --------
    >>> import gpfuse as gf
    >>> study = gf.minimize(lambda x: (x[0] - 0.3) ** 2, [(0, 1)], budget=6).study
    >>> gf.plots.acquisition(study).get_ylabel()
    'expected improvement'
    """
    choices = design_inputs(checked_study(study))
    each = choices[0] if along is None else find_input(study.space.inputs, along)
    if each not in choices:
        raise InputError(f"{each.name} is uncertain; plot along an input of the design, such as {choices[0].name}.")
    return AcquisitionPlots(study).draw(each, ax)
