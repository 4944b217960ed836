"""What a study is after, and how a run's outputs are judged by it."""

import math
import numbers
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from gpfuse.errors import InputError
from gpfuse.search.expressions import Expression, margins
from gpfuse.search.space import Allowed, Params

# The name of the output when a run returns a bare number.
SOLE_OUTPUT = "value"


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
        self.needs = set().union(*(each.names for each in (self.objective, *self.limits))) - set(inputs)

    def outputs_from(self, result: Any) -> dict[str, float]:
        """A number stands for the one output that is needed."""
        if not isinstance(result, Mapping):
            if len(self.needs) > 1:
                raise InputError(f"A run must return a dict with {', '.join(sorted(self.needs))}, not {result!r:.40}.")
            result = {min(self.needs, default=SOLE_OUTPUT): result}
        outputs = {}
        for name, value in result.items():
            value = value.item() if getattr(value, "size", None) == 1 else value
            if value is None or isinstance(value, numbers.Real):
                outputs[str(name)] = math.nan if value is None else float(value)
            elif name in self.needs:
                raise InputError(f"The output {name!r} must be a number, not {value!r:.40}.")
        return outputs

    def judge(self, params: Params, outputs: Mapping[str, float]) -> list[float]:
        """The objective, then each constraint's margin."""
        values = {**outputs, **params}
        return [float(expression(values)) for expression in (self.objective, *self.limits)]

    def fault(self, params: Params, outputs: Mapping[str, float]) -> str | None:
        """Why these outputs make a failed run, if they do."""
        if missing := sorted(self.needs - outputs.keys()):
            return f"no output {missing[0]!r}; the run gave {', '.join(outputs) or 'none'}"
        for expression, value in zip((self.objective, *self.limits), self.judge(params, outputs), strict=True):
            if not abs(value) < 1e100:
                return f"{expression.text} is {value}"
        return None
