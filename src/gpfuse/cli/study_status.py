"""How a study is doing, in words."""

import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

from rich.console import Console
from rich.text import Text

from gpfuse.cli.console import say
from gpfuse.study.study import Study
from gpfuse.study.trial import DONE, FAILED, PENDING, Trial

_SHOWN_FAILURES = 5
_PREDICTING_SHARE = 0.05  # of the time, roughly: idle workers wait while a prediction is made


def printable(text: str) -> str:
    """A simulator's control characters must not reach the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def show_values(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {x:.6g}" if isinstance(x, float) else f"{name} = {x}" for name, x in values.items())


def _describe(study: Study, trial: Trial) -> str:
    name = f"trial {trial.number}" + ("" if trial.source is None else f" on {trial.source}")
    if trial.state == FAILED:
        return printable(f"{name} failed: {trial.reason}" + (f"; see {trial.log}" if trial.log else ""))
    margins = study.goal.judge(trial.params, trial.outputs)[1:]
    broken = [limit.text for limit, margin in zip(study.goal.limits, margins, strict=True) if margin < 0]
    return f"{name}: {study.goal.objective.text} = {trial.value:.6g}" + (f", breaks {broken[0]}" if broken else "")


def _spent(study: Study, budget: float | None) -> str:
    return f"{study.spent:.6g}" + (f" of {budget:g}" if budget else "")


def summary(study: Study, budget: float | None) -> str:
    trials, objective = study.trials, study.goal.objective.text
    rows = [("Spent", _spent(study, budget) + (f" ({reason})" if (reason := study.stop_reason) else ""))]
    for source in study.costs:
        states = Counter(trial.state for trial in trials if trial.source == source)
        counts = ", ".join(f"{states[state]} {state}" for state in (DONE, FAILED, PENDING))
        rows.append(("Runs", counts + ("" if source is None else f" on {source}")))
    if study.goal.aim != "learn":
        if best := study.best:
            rows.append(("Best", f"{objective} = {best.value:.6g}, confirmed by trial {best.number}"))
            rows += [("", show_values(best.params)), ("", show_values(best.outputs))]
        else:
            rows.append(("Best", "no feasible run on the target yet"))
        if predicted := study.predicted_best:
            rows.append(("Predicted", f"{objective} = {predicted.value:.6g} ± {predicted.std:.2g}"))
            rows.append(("", show_values(predicted.params)))
    rows += [("Failure", _describe(study, trial)) for trial in trials if trial.state == FAILED][-_SHOWN_FAILURES:]
    return "\n".join(printable(f"{label:<10} {text}") for label, text in rows)


class _Standing:
    """Cost spent, and the confirmed and the predicted best."""

    def __init__(self, study: Study, budget: float) -> None:
        self._study, self._budget, self._predicted, self._due = study, budget, "", 0.0
        self._best: int | None = None

    def __call__(self) -> str:
        study, line = self._study, f"spent {_spent(self._study, self._budget)}"
        if study.goal.aim == "learn":
            return line
        best, start = study.best, time.monotonic()
        if start >= self._due or (best and best.number) != self._best:
            predicted = study.predicted_best
            self._predicted = f", predicted {predicted.value:.6g} ± {predicted.std:.2g}" if predicted else ""
            self._due = start + min((time.monotonic() - start) / _PREDICTING_SHARE, 2.0)
            self._best = best and best.number
        return line + (f", best {best.value:.6g}" if best else "") + self._predicted


@contextmanager
def live_progress(study: Study, budget: float) -> Iterator[Callable[[Trial], None]]:
    """A line for each run that ends. On a terminal the standing stays below them; in a log it ends each line."""
    standing = _Standing(study, budget)
    live = Console(stderr=True).status(Text(standing())) if sys.stderr.isatty() else None

    def show(trial: Trial) -> None:
        if live:
            live.update(Text(standing()))
        say(_describe(study, trial) + ("" if live else f" | {standing()}"))

    with live or nullcontext(), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(printable(f"warning: {message}"))
        yield show
