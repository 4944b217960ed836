"""One run on each source, to see that a study's commands work before a budget is spent on them."""

import shlex
import shutil
from dataclasses import replace
from pathlib import Path

from gpfuse.cli.study_status import printable
from gpfuse.study.runner import Runner
from gpfuse.study.standing import show_values
from gpfuse.study.study import Study
from gpfuse.study.trial import DONE, Trial

_SHOWN_LOG_LINES = 10


def _show(label: str, text: object) -> None:
    print(printable(f"  {label:<8} {text}"), flush=True)


def _try(study: Study, runner: Runner, trial: Trial) -> bool:
    key = f"try-{trial.number}"
    shutil.rmtree(runner.root / key, ignore_errors=True)
    print(printable(trial.source or "run"))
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
        _show("value", f"{study.goal.objective.text} = {trial.value:.6g}")
        return True
    _show("failed", trial.reason)
    _show("log", outcome.log)
    for line in Path(outcome.log or "").read_text(errors="replace").splitlines()[-_SHOWN_LOG_LINES:]:
        _show("", line[:200])
    return False


def try_sources(study: Study, runner: Runner) -> bool:
    """Whether all of them worked."""
    worked = [_try(study, runner, Trial(at, study.centre, source, 0.0)) for at, source in enumerate(study.costs)]
    return all(worked)
