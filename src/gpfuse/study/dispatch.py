"""One call of `Study.run`: a run is committed, handed to a worker, and recorded as soon as it ends.

Several calls may share a study. Each holds a lock on a small file beside the study's, and marks its pending runs
with that file's token. A run whose owner's lock is free was interrupted, and any call may take it up.
"""

import hashlib
import numbers
import re
import secrets
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from gpfuse.errors import InputError
from gpfuse.search.planner import can_pay
from gpfuse.study.answers import has_reached
from gpfuse.study.executors import Processes, has_killed_its_workers
from gpfuse.study.locks import holding, try_lock
from gpfuse.study.log import RunLog, to_json
from gpfuse.study.outcome import Outcome
from gpfuse.study.simulators import Simulator
from gpfuse.study.state import StudyState
from gpfuse.study.trial import DONE, PENDING, Trial

# A process may die by chance, but hardly twice.
_MOST_CRASHES = 2
# Over the spread of the values.
_NEGLIGIBLE_GAIN = 1e-10
# Failures without any success: after the first count the user is told, and after the second the study stops.
_SUSPICIOUS_FAILURES, _HOPELESS_FAILURES = 3, 20
# These come from a mistake in the simulator's code or in the study, not from a difficult point.
_MISTAKE = re.compile(
    r"\b(Attribute|Import|Indentation|Key|ModuleNotFound|Name|Syntax|Type)Error\b|can't open file|the run gave (?!none)"
)
_OWNER_INFIX = "-owner-"

_owners_in_memory: set[str] = set()


def _living_owners(log: RunLog) -> set[str]:
    """The tokens of the calls that are alive. The files of the dead are cleared away."""
    if log.path is None:
        return _owners_in_memory
    prefix = log.path.name + _OWNER_INFIX
    living = set()
    with log.transaction():  # or two that look at once would take each other for the owner
        for file in [each for each in log.path.parent.iterdir() if each.name.startswith(prefix)]:
            if (lock := try_lock(file)) is None:
                living.add(file.name.removeprefix(prefix))
            else:
                lock.close()
                file.unlink(missing_ok=True)
    return living


@contextmanager
def _as_owner(log: RunLog) -> Iterator[str]:
    """A token that is among the living until this block or its process ends."""
    token = secrets.token_hex(6)
    with ExitStack() as stack:
        if log.path is None:
            _owners_in_memory.add(token)
            stack.callback(_owners_in_memory.discard, token)
        else:
            file = log.path.with_name(log.path.name + _OWNER_INFIX + token)
            stack.callback(file.unlink, missing_ok=True)
            with log.transaction():
                _living_owners(log)
                stack.enter_context(holding(file))
        yield token


def _worker_count(workers: int | None, executor: Executor | None) -> int:
    if executor is not None and not hasattr(executor, "submit"):
        raise InputError(f"executor must be a concurrent.futures executor, not {executor!r:.40}.")
    if workers is None:
        workers = 1 if executor is None else getattr(executor, "_max_workers", None)
    if workers is None:
        raise InputError("Give workers too: the number of runs to keep going on this executor.")
    if not (isinstance(workers, numbers.Integral) and int(workers) >= 1):
        raise InputError(f"workers must be a whole number from 1 up, not {workers!r}.")
    return int(workers)


class Dispatcher:
    """Keeps workers busy until it is time to stop. The arguments are those of `Study.run`."""

    def __init__(
        self,
        state: StudyState,
        simulator: Simulator,
        budget: float | None,
        stop_at: float | None,
        callback: Callable[[Trial], object] | None,
    ) -> None:
        self._state = state
        self._log = state.log
        self._study_id = state.log.note("id")
        self._simulator = simulator
        self._budget = budget
        self._stop_at = stop_at
        self._callback = callback
        self._cleanup = ExitStack()
        self._running: dict[Future[Outcome], Trial] = {}
        self._ended: list[Trial] = []
        self._reason: str | None = None
        self._crashes: Counter[int] = Counter()
        # A worker's death takes down every run that shared it, so those are tried again one at a time.
        self._had_company: set[int] = set()
        self._suspects: list[Trial] = []
        self._is_trying_a_suspect = False

    def run(self, workers: int | None, executor: Executor | None) -> None:
        """Run on the user's executor, or else on the simulator's own, and record why it stopped."""
        workers = _worker_count(workers, executor)
        with self._cleanup:
            self._token = self._cleanup.enter_context(_as_owner(self._log))
            self._executor = executor or self._cleanup.enter_context(self._simulator.local_executor(workers))
            try:
                self._keep_busy(workers)
            except BaseException as error:
                self._wind_up(error)
                raise
        self._state.set_stop_reason(self._reason)

    def _keep_busy(self, workers: int) -> None:
        reported = 0
        while True:
            self._start_runs(workers)
            if not self._running:
                return
            finished = wait(self._running, return_when=FIRST_COMPLETED).done
            for future in sorted(finished, key=lambda future: self._running[future].number):
                self._collect(future)
            while reported < len(self._ended):
                reported += 1
                if self._callback:
                    self._callback(self._state.as_judged(self._ended[reported - 1]))
                self._check_failures(self._ended[:reported])

    def _start_runs(self, workers: int) -> None:
        if self._running and (self._suspects or self._is_trying_a_suspect):
            return
        self._is_trying_a_suspect = bool(self._suspects)
        if self._suspects:
            self._start(self._suspects.pop(0))
            return
        while len(self._running) < workers and (trial := self._next()):
            self._start(trial)
            if any(future.done() for future in self._running):
                break  # a result in hand makes the next proposal better

    def _next(self) -> Trial | None:
        with self._log.transaction():
            trials = self._state.trials()
            self._reason = self._reason_to_stop(trials)
            if self._reason:
                return None
            trial = self._take_up(trials)
            if self._budget is None:
                self._reason = "no run is waiting"
                return trial
            trial = trial or self._state.propose(self._budget, self._token, trials)
            self._reason = self._state.stop_reason()
            if self._running:  # their results may yet give more to run
                self._state.set_stop_reason(None)
            return trial

    def _reason_to_stop(self, trials: list[Trial]) -> str | None:
        """Why the study should end before its budget does, if it should."""
        # Only the runs of this call count, so that a mended simulator gets a fresh chance.
        if len(self._ended) >= _HOPELESS_FAILURES and not any(trial.state == DONE for trial in trials):
            return "every run failed"
        if self._stop_at is not None and has_reached(self._state, self._stop_at):
            return "goal reached"
        patience = (5 + 2 * len(self._state.space.dimensions)) * self._state.planner.replicates
        gains = [trial.gain for trial in trials[-patience:]]
        is_idle = len(gains) == patience and all(gain is not None and gain < _NEGLIGIBLE_GAIN for gain in gains)
        return "expected gain is negligible" if is_idle else None

    def _check_failures(self, ended: list[Trial]) -> None:
        """Speak up if the source of the latest run has never worked. The search may yet find where it does."""
        source = ended[-1].source
        own = [trial for trial in ended if trial.source == source]
        if len(own) != _SUSPICIOUS_FAILURES:
            return
        if any(trial.state == DONE and trial.source == source for trial in self._state.trials()):
            return
        last = self._state.as_judged(ended[-1])
        where = "" if source is None else f" on {source}"
        message = f"All {len(own)} runs{where} have failed, the last with {last.reason}"
        if last.log:
            message += f" (see {last.log})"
        if all(_MISTAKE.search(trial.reason or "") for trial in own):
            raise InputError(f"{message}; mend that and run again.")
        warnings.warn(f"{message}; the search goes on in case other inputs work.", stacklevel=2)

    def _take_up(self, trials: list[Trial]) -> Trial | None:
        """The first run that was queued or whose owner has died, if the budget allows it."""
        waiting = [trial for trial in trials if trial.state == PENDING and trial.owner not in (None, self._token)]
        living = _living_owners(self._log) if waiting else set()
        free = [trial for trial in waiting if trial.owner not in living]
        if not free:
            return None
        committed = sum(trial.cost for trial in trials) - sum(trial.cost for trial in free[1:])
        if self._budget is not None and not can_pay(0.0, committed, self._budget):
            return None
        trial = replace(free[0], owner=self._token)
        self._log.write(trial)
        self._state.set_stop_reason(None)
        return trial

    def _key(self, trial: Trial) -> str:
        """A name that no other study's run has, so that what an earlier study left in this folder is never believed."""
        identity = to_json([self._study_id, trial.params, trial.source])
        return f"{trial.number:04d}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"

    def _start(self, trial: Trial) -> None:
        try:
            job = self._simulator.job(trial, self._key(trial))
        except OSError as error:
            raise InputError(f"Cannot start trial {trial.number}: {error}; mend that and repeat this.") from error
        try:
            future = self._executor.submit(job)
        except BrokenProcessPool:
            self._replace_broken_pool()
            future = self._executor.submit(job)
        self._running[future] = trial
        self._had_company.discard(trial.number)
        if len(self._running) > 1:
            self._had_company.update(each.number for each in self._running.values())

    def _replace_broken_pool(self) -> None:
        """A user's pool is of no more use once one of its processes has died."""
        if not isinstance(self._executor, Processes):
            self._executor = self._cleanup.enter_context(Processes(like=self._executor))

    def _collect(self, future: Future[Outcome]) -> None:
        trial = self._running.pop(future)
        outcome = self._outcome(future, trial)
        if outcome is not None:
            self._ended.append(self._state.record(trial, outcome))
            self._simulator.recorded(self._key(trial))

    def _outcome(self, future: Future[Outcome], trial: Trial) -> Outcome | None:
        """What came of a run; None if its worker died and it is to be tried again."""
        try:
            return future.result()
        except InputError:
            raise
        except BrokenProcessPool:
            self._replace_broken_pool()
            self._crashes[trial.number] += 1
            if self._crashes[trial.number] >= _MOST_CRASHES:
                return Outcome({}, f"its process died {_MOST_CRASHES} times")
            self._start(trial)
        except Exception as error:
            if not has_killed_its_workers(error):
                raise InputError(
                    f"The executor could not run trial {trial.number} ({error!r:.200}); mend that and run again."
                ) from error
            if trial.number not in self._had_company:
                return Outcome({}, "its process died on every worker that Dask tried")
            self._suspects.append(trial)
        return None

    def _wind_up(self, error: BaseException) -> None:
        """Ctrl-C stops what is running. After an error, runs under way are worth more than a prompt exit."""
        is_interrupt = not isinstance(error, Exception)
        try:
            if not is_interrupt:
                wait(self._running)
        finally:
            for future, trial in list(self._running.items()):
                # A result that cannot be recorded at once is in its receipt.
                with suppress(InputError, OSError), self._log.briefly():
                    if not future.done():
                        future.cancel()
                        self._simulator.interrupt(self._key(trial))
                    elif not future.cancelled() and future.exception() is None:
                        self._collect(future)
        with suppress(InputError), self._log.briefly():
            self._state.set_stop_reason("interrupted" if is_interrupt else "stopped by an error")
        if is_interrupt:
            kept = f"saved in {self._log.path}" if self._log.path else "kept in the study"
            error.add_note(f"Finished runs are {kept}; call run again to go on.")
