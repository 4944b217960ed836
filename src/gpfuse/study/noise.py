"""The noise that a user states for a study's outputs, carried through to the objective and the constraints."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.estimators.options import is_auto
from gpfuse.search.dimensions import is_usable_number, shown
from gpfuse.search.expressions import Expression
from gpfuse.study.goal import Goal, columns_of, outputs_of
from gpfuse.study.trial import DONE, Trial

NoiseOption = float | str | Mapping[str, float | str]

# Noise that is carried through an expression is rounded to this many digits, so that equal noise stays equal.
_DIGITS = 6


def _checked(std: float | str, what: str) -> float:
    """A standard deviation, or NaN for one that is to be learned."""
    if is_auto(std):
        return math.nan
    if not is_usable_number(std) or float(std) < 0:
        raise InputError(f'{what} must be "auto" or a standard deviation, not {shown(std)}.')
    return float(std)


def _unless_disproved(variances: Array, values: Array, trials: Sequence[Trial]) -> Array:
    """A column that is said to be exact has its noise learned after all, if repeats of a run differ in it."""
    firsts: dict[str, int] = {}
    done = [at for at, trial in enumerate(trials) if trial.state == DONE]
    first = [firsts.setdefault(repr((trials[at].source, trials[at].params)), at) for at in done]
    return np.where((variances == 0) & (values[done] != values[first]).any(axis=0), np.nan, variances)


class KnownNoise:
    """A study's `noise`: a number is that of the objective, or of all that is learned, and a dict is by output.

    The noise of an expression is known if that of all its outputs is. They are taken to be independent.
    """

    def __init__(self, noise: NoiseOption, goal: Goal) -> None:
        self._goal = goal
        self._of_objective = math.nan
        self._of_outputs: dict[str, float] = {}
        if not isinstance(noise, Mapping):
            self._of_objective = _checked(noise, "noise")
            if goal.is_trade_off and self._of_objective > 0:
                example = ", ".join(f'"{name}": …' for name in sorted(goal.needs)[:2])
                raise InputError(f"Several objectives differ in their units, so give noise by output: {{{example}}}.")
            return
        for name, std in noise.items():
            if name not in goal.needs:
                raise InputError(
                    f"noise names {name!r}, which is no output of the objective or the constraints; "
                    f"use {', '.join(sorted(goal.needs))}."
                )
            if not math.isnan(known := _checked(std, f"The noise of {name}")):
                self._of_outputs[name] = known

    def variances(self, trials: Sequence[Trial]) -> Array:
        """For each trial, the variance of each of the goal's expressions; NaN where it is not known."""
        expressions = self._goal.expressions
        table = np.full((len(trials), len(expressions)), np.nan)
        table[:, self._goal.columns(self._goal.quantities)] = self._of_objective**2
        done = [at for at, trial in enumerate(trials) if trial.state == DONE]
        for column, expression in enumerate(expressions):
            if self._of_outputs and expression.names & self._goal.needs <= self._of_outputs.keys():
                values = columns_of([trials[at] for at in done], expression)
                table[done, column] = self._propagated(expression, values)
        return _unless_disproved(table, self._goal.scores(trials), trials) if (table == 0).any() else table

    @property
    def suits_outputs(self) -> bool:
        """Whether the objective's outputs can be modelled without ignoring the noise that is stated for it."""
        return not self._of_objective > 0 or self._goal.objective.sole_slope is not None

    def of_outputs(self, trials: Sequence[Trial], names: Sequence[str]) -> Array:
        """As `variances`, for these outputs. The objective's own noise passes to its outputs if it can."""
        known, objective = dict(self._of_outputs), self._goal.objective
        if self._of_objective == 0 or objective.sole_slope:
            known = dict.fromkeys(objective.names, self._of_objective / (objective.sole_slope or 1.0)) | known
        table = np.tile([known.get(name, math.nan) ** 2 for name in names], (len(trials), 1))
        return _unless_disproved(table, outputs_of(trials, names), trials)

    def _propagated(self, expression: Expression, values: dict[str, Array]) -> Array:
        """The delta method, with a whole deviation's step to each side so that it also holds at a kink."""
        centre = expression(values)
        total = np.zeros(np.shape(centre))
        for name in sorted(expression.names & self._goal.needs):
            std = self._of_outputs[name]
            up, down = (np.abs(expression(values | {name: values[name] + step}) - centre) for step in (std, -std))
            # A step may leave the domain of a logarithm or a root; then the other side stands for both.
            up, down = np.where(np.isfinite(up), up, down), np.where(np.isfinite(down), down, up)
            total += (up**2 + down**2) / 2
        return np.array([float(f"{std:.{_DIGITS}g}") ** 2 for std in np.sqrt(total).ravel()])
