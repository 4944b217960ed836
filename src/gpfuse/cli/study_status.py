"""How a study is doing, in words."""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.text import Text

from gpfuse.cli.console import say
from gpfuse.study.standing import describe, facts, spent_text, with_interval
from gpfuse.study.study import Study
from gpfuse.study.trial import Trial

_PREDICTING_SHARE = 0.05  # of the time, roughly: idle workers wait while a prediction is made


def printable(text: str) -> str:
    """A simulator's control characters must not reach the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def summary(study: Study, budget: float | None) -> str:
    return "\n".join(printable(f"{label:<10} {text}") for label, text in facts(study, budget))


class _Standing:
    """Cost spent, and the confirmed and the predicted best."""

    def __init__(self, study: Study, budget: float) -> None:
        self._study, self._budget, self._predicted, self._due = study, budget, "", 0.0
        self._best: int | None = None

    def __call__(self) -> str:
        study, line = self._study, f"spent {spent_text(self._study, self._budget)}"
        if study.goal.aim == "learn":
            return line
        best, start = study.best, time.monotonic()
        if start >= self._due or (best and best.number) != self._best:
            predicted = study.predicted_best
            self._predicted = f", predicted {with_interval(predicted)}" if predicted else ""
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
        say(printable(describe(study, trial)) + ("" if live else f" | {standing()}"))

    with live or nullcontext(), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(printable(f"warning: {message}"))
        yield show
