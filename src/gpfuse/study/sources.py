"""The sources of a study, and what a run on each costs."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from gpfuse.errors import InputError
from gpfuse.search.dimensions import is_usable_number, shown
from gpfuse.study.trial import DONE, PENDING, Trial

# The cost of a source that has not been timed: so little that no budget forbids the run that measures it.
_UNTIMED_COST = 1e-3


class Sources:
    """Labels with their costs. A study without sources has one, labelled None.

    Attributes
    ----------
    given : the cost of a run on each source, or None where it is measured in seconds.
    measured : the labels whose cost is measured.
    target : the label of the accurate source.
    """

    def __init__(self, costs: Mapping[Any, float | None] | None, target: Any) -> None:
        if costs and not isinstance(costs, Mapping):
            raise InputError("sources must be a dict from each label to the cost of a run, or to None to measure it.")
        self.given: dict[Any, float | None] = dict(costs or {target: 1.0})
        for label, cost in self.given.items():
            if cost is not None and not (is_usable_number(cost) and cost > 0):
                raise InputError(f"The cost of the source {label!r} must be a number above zero, not {shown(cost)}.")
        self.measured = [label for label, cost in self.given.items() if cost is None]
        self.target = next(iter(self.given)) if target is None and len(self.given) == 1 else target
        if self.target not in self.given:
            raise InputError(f"target must name the accurate source, one of {', '.join(map(repr, self.given))}.")

    def checked(self, label: Any) -> Any:
        """A user's label, where None stands for the target."""
        if label is None or self.target is None:
            return self.target
        if label not in self.given:
            raise InputError(f"There is no source {label!r}; use one of {', '.join(map(repr, self.given))}.")
        return label

    def _measured_cost(self, label: Any, trials: list[Trial]) -> float:
        ended = [trial for trial in trials if trial.source == label and trial.state != PENDING and trial.cost]
        # A run that fails at once says little of what a whole one takes.
        typical = [trial for trial in ended if trial.state == DONE] or ended
        return fmean(trial.cost for trial in typical) if typical else _UNTIMED_COST

    def costs(self, trials: list[Trial]) -> dict[Any, float]:
        """The cost of one run on each source, from the cheapest to the target."""
        costs = {label: float(cost or self._measured_cost(label, trials)) for label, cost in self.given.items()}
        return dict(sorted(costs.items(), key=lambda item: (item[0] == self.target, item[1])))

    def untimed(self, trials: list[Trial]) -> list[Any]:
        """The sources whose cost is to be measured, and on which no run has been started yet."""
        started = {trial.source for trial in trials if trial.cost}
        return [label for label in self.measured if label not in started]
