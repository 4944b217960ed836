"""What a study is after, and how a run's outputs are judged by it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from gpfuse.errors import InputError
from gpfuse.search.expressions import Expression, margins
from gpfuse.search.space import Allowed, Params
from gpfuse.study.outcome import SOLE_OUTPUT
from gpfuse.study.trial import DONE, FAILED, PENDING, Trial


class Goal:
    """A constraint that names only inputs, or is a function of the params, narrows the space."""

    def __init__(
        self,
        aims: Mapping[str, str | None],
        constraints: Sequence[str | Callable[[Params], bool]],
        inputs: Collection[str],
    ) -> None:
        given = {aim: text for aim, text in aims.items() if text is not None} or {"minimize": SOLE_OUTPUT}
        if len(given) > 1:
            raise InputError(f"Give only one of {', '.join(aims)}.")
        ((self.aim, text),) = given.items()
        self.objective, self.sign = Expression(text), -1.0 if self.aim == "maximize" else 1.0
        self.allowed: list[Allowed] = []
        self.limits: list[Expression] = []
        for constraint in [constraints] if isinstance(constraints, str) else constraints:
            if callable(constraint):
                self.allowed.append(constraint)
                continue
            for margin in margins(constraint):
                (self.allowed if margin.names <= set(inputs) else self.limits).append(margin)
        self.expressions = (self.objective, *self.limits)
        self.needs = set().union(*(each.names for each in (self.objective, *self.limits))) - set(inputs)

    def judge(self, params: Params, outputs: Mapping[str, float]) -> list[float]:
        """The objective, then each constraint's margin."""
        values = {**outputs, **params}
        return [float(expression(values)) for expression in (self.objective, *self.limits)]

    def broken(self, trial: Trial) -> list[str]:
        """The constraints on outputs that a finished run misses."""
        margins = self.judge(trial.params, trial.outputs)[1:]
        return [limit.text for limit, margin in zip(self.limits, margins, strict=True) if margin < 0]

    def judged(self, trial: Trial) -> Trial:
        """With the state, reason and value that its outputs have under this goal, which may be newer than the run."""
        if trial.state == PENDING or (trial.reason and not trial.outputs):
            return trial
        if missing := sorted(self.needs - trial.outputs.keys()):
            reason = f"no output {missing[0]!r}; the run gave {', '.join(trial.outputs) or 'none'}"
            return replace(trial, state=FAILED, reason=reason)
        scores = self.judge(trial.params, trial.outputs)
        for expression, score in zip((self.objective, *self.limits), scores, strict=True):
            if not abs(score) < 1e100:
                return replace(trial, state=FAILED, reason=f"{expression.text} is {score}")
        return replace(trial, state=DONE, reason=None, value=scores[0])
