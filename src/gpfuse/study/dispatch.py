"""Keeping workers busy: a run is committed, handed out, and recorded as soon as it ends."""

import hashlib
import numbers
from collections import Counter
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from gpfuse.errors import InputError
from gpfuse.study import owners
from gpfuse.study.executors import Processes
from gpfuse.study.log import to_json
from gpfuse.study.outcome import Outcome
from gpfuse.study.simulators import Simulator
from gpfuse.study.stopping import check_failures, reason_to_stop
from gpfuse.study.trial import PENDING, Trial

if TYPE_CHECKING:
    from gpfuse.study.study import Study

_MOST_CRASHES = 2


def _worker_count(workers: int | None, executor: Executor | None) -> int:
    if executor is not None and not hasattr(executor, "submit"):
        raise InputError(f"executor must be a concurrent.futures executor, not {executor!r:.40}.")
    if workers is None and (workers := 1 if executor is None else getattr(executor, "_max_workers", None)) is None:
        raise InputError("Give workers too: the number of runs to keep going on this executor.")
    if not (isinstance(workers, numbers.Integral) and int(workers) >= 1):
        raise InputError(f"workers must be a whole number from 1 up, not {workers!r}.")
    return int(workers)


class Dispatcher:
    """One call of `Study.run`."""

    def __init__(
        self,
        study: "Study",
        simulator: Simulator,
        budget: float,
        stop_at: float | None,
        callback: Callable[[Trial], object] | None,
    ) -> None:
        self._study, self._log, self._simulator = study, study._log, simulator
        self._budget, self._stop_at, self._callback = budget, stop_at, callback
        self._running: dict[Future[Outcome], Trial] = {}
        self._ended: list[Trial] = []
        self._crashes: Counter[int] = Counter()
        self._reason: str | None = None

    def run(self, workers: int | None, executor: Executor | None) -> None:
        workers = _worker_count(workers, executor)
        with ExitStack() as stack:
            self._token = stack.enter_context(owners.present(self._log))
            self._executor = executor or stack.enter_context(self._simulator.local_executor(workers))
            try:
                self._keep_busy(workers)
            except BaseException as error:
                self._wind_up(error)
                raise
        self._study.stop_reason = self._reason

    def _keep_busy(self, workers: int) -> None:
        reported = 0
        while True:
            while len(self._running) < workers and (trial := self._next()):
                self._start(trial)
                if any(future.done() for future in self._running):
                    break  # a result in hand makes the next proposal better
            if not self._running:
                return
            finished = wait(self._running, return_when=FIRST_COMPLETED).done
            for future in sorted(finished, key=lambda future: self._running[future].number):
                self._collect(future)
            while reported < len(self._ended):
                reported += 1
                if self._callback:
                    self._callback(self._ended[reported - 1])
                check_failures(self._study, self._ended[:reported])

    def _next(self) -> Trial | None:
        with self._log.transaction():
            trials = self._study.trials
            self._reason = reason_to_stop(self._study, trials, self._ended, self._stop_at)
            if self._reason:
                return None
            trial = self._take_up(trials) or self._study._propose(self._budget, self._token, trials)
            self._reason = self._study.stop_reason
            if self._running:  # their results may yet give more to run
                self._study.stop_reason = None
            return trial

    def _take_up(self, trials: list[Trial]) -> Trial | None:
        """The first run that was queued or whose owner has died, if the budget allows it."""
        waiting = [trial for trial in trials if trial.state == PENDING and trial.owner not in (None, self._token)]
        alive = owners.living(self._log) if waiting else set()
        if not (free := [trial for trial in waiting if trial.owner not in alive]):
            return None
        committed = sum(trial.cost for trial in trials) - sum(trial.cost for trial in free[1:])
        if committed > self._budget * (1 + 1e-9):
            return None
        self._log.write(trial := replace(free[0], owner=self._token))
        self._study.stop_reason = None
        return trial

    def _key(self, trial: Trial) -> str:
        """No other study's run has it, so what an earlier study left in this folder is never believed."""
        identity = to_json([self._log.note("id"), trial.params, trial.source])
        return f"{trial.number:04d}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"

    def _start(self, trial: Trial) -> None:
        try:
            job = self._simulator.job(trial, self._key(trial))
        except OSError as error:
            raise InputError(f"Cannot start trial {trial.number}: {error}; mend that and repeat this.") from error
        self._running[self._executor.submit(job)] = trial

    def _collect(self, future: Future[Outcome]) -> None:
        trial = self._running.pop(future)
        try:
            outcome = future.result()
        except InputError:
            raise
        except Exception as error:
            if not (isinstance(error, BrokenExecutor) and isinstance(self._executor, Processes)):
                raise InputError(
                    f"The executor could not run trial {trial.number} ({error!r:.200}); mend that and run again."
                ) from error
            self._crashes[trial.number] += 1
            if self._crashes[trial.number] < _MOST_CRASHES:
                return self._start(trial)
            outcome = Outcome({}, f"its process died {_MOST_CRASHES} times")
        self._ended.append(self._study._record(trial, outcome))
        self._simulator.recorded(self._key(trial))

    def _wind_up(self, error: BaseException) -> None:
        """Ctrl-C stops what is running. After an error, runs under way are worth more than a prompt exit."""
        is_interrupt = not isinstance(error, Exception)
        try:
            if not is_interrupt:
                wait(self._running)
        finally:
            for future, trial in list(self._running.items()):
                with suppress(InputError, OSError):  # a result that cannot be recorded is in its receipt
                    if not future.done():
                        future.cancel()
                        self._simulator.interrupt(self._key(trial))
                    elif not future.cancelled() and future.exception() is None:
                        self._collect(future)
        with suppress(InputError):
            self._study.stop_reason = "interrupted" if is_interrupt else "stopped by an error"
        if is_interrupt:
            kept = f"saved in {self._log.path}" if self._log.path else "kept in the study"
            error.add_note(f"Finished runs are {kept}; call run again to go on.")
