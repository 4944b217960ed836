"""When a study should end before its budget does."""

import re
import warnings
from typing import TYPE_CHECKING

from gpfuse.errors import InputError
from gpfuse.study.trial import DONE, Trial

if TYPE_CHECKING:
    from gpfuse.study.study import Study

_NEGLIGIBLE_GAIN = 1e-10
_SUSPICIOUS_FAILURES, _HOPELESS_FAILURES = 3, 20
# These come from a mistake in the simulator's code or in the study, not from a difficult point.
_MISTAKE = re.compile(
    r"\b(Attribute|Import|Indentation|Key|ModuleNotFound|Name|Syntax|Type)Error\b|can't open file|the run gave (?!none)"
)


def reason_to_stop(study: "Study", trials: list[Trial], ended: list[Trial], stop_at: float | None) -> str | None:
    """`ended` holds only the runs of this call, so that a mended simulator gets a fresh chance."""
    if len(ended) >= _HOPELESS_FAILURES and not any(trial.state == DONE for trial in trials):
        return "every run failed"
    if stop_at is not None and (best := study.best) is not None and study.goal.sign * (best.value - stop_at) <= 0:
        return "goal reached"
    patience = 5 + 2 * len(study.space.dimensions)
    gains = [trial.gain for trial in trials[-patience:]]
    is_idle = len(gains) == patience and all(gain is not None and gain < _NEGLIGIBLE_GAIN for gain in gains)
    return "expected gain is negligible" if is_idle else None


def check_failures(study: "Study", ended: list[Trial]) -> None:
    """Speak up if the source of the latest run has never worked. The search may yet find where it does."""
    last = ended[-1]
    own = [trial for trial in ended if trial.source == last.source]
    if len(own) != _SUSPICIOUS_FAILURES or any(t.state == DONE and t.source == last.source for t in study.trials):
        return
    where = "" if last.source is None else f" on {last.source}"
    message = f"All {len(own)} runs{where} have failed, the last with {last.reason}"
    message += f" (see {last.log})" if last.log else ""
    if all(_MISTAKE.search(trial.reason or "") for trial in own):
        raise InputError(f"{message}; mend that and run again.")
    warnings.warn(f"{message}; the search goes on in case other inputs work.", stacklevel=2)
