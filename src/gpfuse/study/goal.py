"""What a study is after, and how a run's outputs are judged by it."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.search.dimensions import Category, Dimension, is_usable_number
from gpfuse.search.expressions import Equality, Expression, Margin, margins
from gpfuse.search.space import Allowed, Params
from gpfuse.study.outcome import SOLE_OUTPUT
from gpfuse.study.trial import DONE, FAILED, PENDING, Trial

Constraints = Sequence[str | Callable[[Params], bool]]

# With more, nearly every run is on the front, which then tells nothing.
_MOST_OBJECTIVES = 6


def columns_of(trials: Sequence[Trial], expression: Expression) -> dict[str, Array]:
    """The values that an expression reads, as one array for each name, from finished trials."""
    rows = [trial.outputs | trial.params for trial in trials]
    return {name: np.array([row[name] for row in rows], dtype=float) for name in expression.names}


def outputs_of(trials: Sequence[Trial], names: Sequence[str]) -> Array:
    """A row for each trial; NaN for those that are not done."""
    rows = [[trial.outputs[name] if trial.state == DONE else np.nan for name in names] for trial in trials]
    return np.array(rows, dtype=float).reshape(len(trials), len(names))


def _require_numbers(expression: Expression, inputs: Mapping[str, Dimension]) -> None:
    for name in sorted(expression.names & inputs.keys()):
        kind = inputs[name]
        if isinstance(kind, Category) and not all(isinstance(choice, numbers.Real) for choice in kind.choices):
            raise InputError(
                f"{expression.text!r:.80} does arithmetic on {name}, whose choices are not all numbers; "
                "return the number as an output, or make the constraint a function of the params."
            )


def _expressions(aim: str, texts: Any) -> list[Expression]:
    if not isinstance(texts, list | tuple):
        return [Expression(texts)]
    if not texts:
        raise InputError(f'{aim} must name one or more outputs, each once, as in ["cl", "cd"].')
    return list(map(Expression, texts))


class Goal:
    """One objective or several, and the constraints.

    Attributes
    ----------
    aims : from "minimize", "maximize" or "learn" to the expressions that were given for it.
    quantities : all of those. `objective` is the first.
    signs : for each of them, −1 if it is maximised, so that sign × objective is always minimised. `sign` is the first.
    learns, is_trade_off, has_best : which one holds: it learns, or optimises several objectives, or a single one.
    allowed : the constraints that name only inputs, or are functions of the params. They narrow the space.
    limits : the constraints on outputs, each as a margin that is at least zero where it holds.
    expressions : the objective, the limits, and then the further quantities.
    needs : the outputs that those read.
    """

    def __init__(
        self, aims: Mapping[str, str | Sequence[str] | None], constraints: Constraints, inputs: Mapping[str, Dimension]
    ) -> None:
        given = {aim: text for aim, text in aims.items() if text is not None} or {"minimize": SOLE_OUTPUT}
        if "learn" in given and len(given) > 1:
            raise InputError("learn does not go with minimize or maximize; give only one of them.")
        self.aims = {aim: _expressions(aim, texts) for aim, texts in given.items()}
        self.quantities = [each for own in self.aims.values() for each in own]
        self.signs = np.array([-1.0 if aim == "maximize" else 1.0 for aim, own in self.aims.items() for _ in own])
        self.learns = "learn" in given
        self.is_trade_off = not self.learns and len(self.quantities) > 1
        self.has_best = not self.learns and not self.is_trade_off
        texts = [each.text for each in self.quantities]
        if twice := [text for text in texts if texts.count(text) > 1]:
            raise InputError(f"{' and '.join(given)} must name the outputs, each once; {twice[0]!r:.80} comes twice.")
        if self.is_trade_off and len(texts) > _MOST_OBJECTIVES:
            raise InputError(
                f"A study may have up to {_MOST_OBJECTIVES} objectives, not {len(texts)}; make the others constraints."
            )
        for quantity in self.quantities:
            _require_numbers(quantity, inputs)
        self.objective, self.sign = self.quantities[0], float(self.signs[0])
        self.allowed: list[Allowed] = []
        self.limits: list[Expression] = []
        for constraint in [constraints] if isinstance(constraints, str) else constraints:
            if callable(constraint):
                self.allowed.append(constraint)
                continue
            for margin in margins(constraint):
                _require_numbers(margin, inputs)
                if margin.names <= inputs.keys():
                    self.allowed.append(margin)
                elif isinstance(margin, Equality):
                    output = min(margin.names - inputs.keys())
                    raise InputError(
                        f"The equality {margin.text!r:.80} names {output}, which is no input; "
                        "no run hits an output exactly, so give it a range, as in 449 <= viscosity <= 451."
                    )
                else:
                    self.limits.append(margin)
        self.expressions = (self.objective, *self.limits, *self.quantities[1:])
        self.needs = {name for expression in self.expressions for name in expression.names} - inputs.keys()

    def in_words(self, label: str | None = None) -> str:
        """As in "minimize mass, cd and maximize cl". A label stands for the objective."""
        return " and ".join(f"{aim} {label or ', '.join(each.text for each in own)}" for aim, own in self.aims.items())

    @property
    def objective_limits(self) -> tuple[float, ...]:
        """For each objective, the most that a constraint such as "mass <= 12" allows of sign × objective."""
        limits = []
        for quantity, sign in zip(self.quantities, self.signs, strict=True):
            bounds = [each.bound_on(quantity, sign) for each in self.limits if isinstance(each, Margin)]
            limits.append(min(bounds, default=np.inf))
        return tuple(limits)

    def columns(self, of: Sequence[Expression]) -> list[int]:
        """The positions of these among `expressions`."""
        return [self.expressions.index(each) for each in of]

    def judge(self, params: Params, outputs: Mapping[str, float]) -> list[float]:
        """One run's value of each of `expressions`."""
        values = {**outputs, **params}
        return [float(expression(values)) for expression in self.expressions]

    def scores(self, trials: Sequence[Trial]) -> Array:
        """What `judge` gives, as a row for each trial; NaN for those that are not done."""
        table = np.full((len(trials), len(self.expressions)), np.nan)
        rows = [at for at, trial in enumerate(trials) if trial.state == DONE]
        for column, expression in enumerate(self.expressions):
            table[rows, column] = expression(columns_of([trials[at] for at in rows], expression))
        return table

    def values(self, trial: Trial) -> dict[str, float]:
        """A finished run's `quantities`, by their text."""
        return {each.text: float(each(trial.outputs | trial.params)) for each in self.quantities}

    def margins(self, trial: Trial) -> list[float]:
        """By how much a finished run meets each limit."""
        return self.judge(trial.params, trial.outputs)[1 : 1 + len(self.limits)]

    def broken(self, trial: Trial) -> list[str]:
        """The constraints on outputs that a finished run misses."""
        return [limit.text for limit, margin in zip(self.limits, self.margins(trial), strict=True) if margin < 0]

    def judged(self, trial: Trial) -> Trial:
        """The trial with the state, reason and value that its outputs have under this goal, which may be newer."""
        if trial.state == PENDING or (trial.reason and not trial.outputs):
            return trial
        if missing := sorted(self.needs - trial.outputs.keys()):
            reason = f"no output {missing[0]!r}; the run gave {', '.join(trial.outputs) or 'none'}"
            return replace(trial, state=FAILED, reason=reason, value=None)
        scores = self.judge(trial.params, trial.outputs)
        for expression, score in zip(self.expressions, scores, strict=True):
            if not is_usable_number(score):
                return replace(trial, state=FAILED, reason=f"{expression.text} is {score}", value=None)
        return replace(trial, state=DONE, reason=None, value=scores[0])
