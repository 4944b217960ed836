"""What the study commands print: a study's standing, its progress as it runs, and a trial run of its commands."""

import shlex
import shutil
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.text import Text

from gpfuse.cli.console import say
from gpfuse.search.noise import shown_noise
from gpfuse.study.commands import Runner
from gpfuse.study.front import confirmed_front
from gpfuse.study.status import facts
from gpfuse.study.study import Study
from gpfuse.study.trial import DONE, Trial
from gpfuse.study.views import describe, show_values, spent_text, with_interval

# Idle workers wait while a prediction is made, so that gets about this share of the time, but is never older than this.
_PREDICTING_SHARE, _STALE_SECONDS = 0.05, 30.0
_SHOWN_LOG_LINES, _SHOWN_LOG_WIDTH = 10, 200


def _printable(text: str) -> str:
    """A simulator's control characters must not reach the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def summary(study: Study, budget: float | None) -> str:
    """The lines of `gpfuse status`."""
    return "\n".join(_printable(f"{label:<10} {text}") for label, text in facts(study.state, budget))


class _Standing:
    """One line with the cost spent, and the confirmed and the predicted best."""

    def __init__(self, study: Study, budget: float | None) -> None:
        self._study = study
        self._budget = budget
        self._prediction = ""
        self._best_when_predicted: Trial | None = None
        self._next_prediction = 0.0

    def _predict(self) -> None:
        start = time.monotonic()
        predicted = self._study.predicted_best
        self._prediction = f", predicted {with_interval(predicted)}" if predicted else ""
        self._next_prediction = start + min((time.monotonic() - start) / _PREDICTING_SHARE, _STALE_SECONDS)

    def __call__(self) -> str:
        line = f"spent {spent_text(self._study.state, self._budget)}"
        if self._study.goal.learns:
            return line
        if self._study.goal.is_trade_off:
            return f"{line}, {len(confirmed_front(self._study.state).trials)} on the front"
        best, is_noisy = self._study.best, any(shown_noise(self._study.state.history(self._study.trials)))
        if time.monotonic() >= self._next_prediction:
            self._predict()
            self._best_when_predicted = best
        elif best != self._best_when_predicted and not is_noisy:  # it would contradict the new best
            self._prediction = ""
        if best and is_noisy:
            return f"{line}{self._prediction}, luckiest run {best.value:.6g}"
        if best:
            line += f", best {best.value:.6g}"
        return line + self._prediction


@contextmanager
def live_progress(study: Study, budget: float | None) -> Iterator[Callable[[Trial], None]]:
    """A callback that prints a line for each run that ends.

    On a terminal the standing stays below those lines; in a log it ends each of them.
    """
    standing = _Standing(study, budget)
    live = Console(stderr=True).status(Text(standing())) if sys.stderr.isatty() else None

    def show(trial: Trial) -> None:
        line = _printable(describe(study.state, trial))
        if live:
            live.update(Text(standing()))
            say(line)
        else:
            say(f"{line} | {standing()}")

    with live or nullcontext(), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(_printable(f"warning: {message}"))
        yield show


def _show(label: str, text: object) -> None:
    print(_printable(f"  {label:<8} {text}"), flush=True)


def _try(study: Study, runner: Runner, trial: Trial) -> bool:
    key = f"try-{trial.number}"
    shutil.rmtree(runner.root / key, ignore_errors=True)
    print(_printable(trial.source or "run"))
    _show("command", shlex.join(runner.order(trial, key)["arguments"]))
    _show("folder", runner.root / key)
    with runner.local_executor(1) as executor:
        try:
            outcome = executor.submit(runner.job(trial, key)).result()
        except KeyboardInterrupt:
            runner.interrupt(key)
            raise
    trial = study.goal.judged(replace(trial, state=DONE, outputs=outcome.outputs, reason=outcome.failure))
    _show("time", f"{outcome.seconds:.3g} s")
    _show("outputs", show_values(trial.outputs) or "none")
    if trial.reason is None:
        _show("value", show_values(study.goal.values(trial)))
        return True
    _show("failed", trial.reason)
    _show("log", outcome.log)
    for line in Path(outcome.log or "").read_text(errors="replace").splitlines()[-_SHOWN_LOG_LINES:]:
        _show("", line[:_SHOWN_LOG_WIDTH])
    return False


def try_sources(study: Study, runner: Runner) -> bool:
    """Run each source once in the middle of the space, show what happened, and say whether all of them worked."""
    worked = [_try(study, runner, Trial(at, study.centre, source, 0.0)) for at, source in enumerate(study.costs)]
    return all(worked)
