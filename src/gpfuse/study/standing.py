"""How a study is doing, in a few lines for a terminal or a notebook."""

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gpfuse.intervals import Z95
from gpfuse.study.trial import DONE, FAILED, PENDING, Prediction, Trial

if TYPE_CHECKING:
    from gpfuse.study.study import Study

_SHOWN_FAILURES = 5


def show_values(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {x:.6g}" if isinstance(x, float) else f"{name} = {x}" for name, x in values.items())


def with_interval(predicted: Prediction) -> str:
    return f"{predicted.value:.6g} ± {Z95 * predicted.std:.2g} (95%)"


def describe(study: "Study", trial: Trial) -> str:
    name = f"trial {trial.number}" + ("" if trial.source is None else f" on {trial.source}")
    if trial.state == FAILED:
        return f"{name} failed: {trial.reason}" + (f"; see {trial.log}" if trial.log else "")
    broken = study.goal.broken(trial)
    return f"{name}: {study.goal.objective.text} = {trial.value:.6g}" + (f", breaks {broken[0]}" if broken else "")


def spent_text(study: "Study", budget: float | None) -> str:
    return f"{study.spent:.6g}" + (f" of {budget:g}" if budget else "")


def facts(study: "Study", budget: float | None = None) -> list[tuple[str, str]]:
    trials = study.trials
    rows = [("Spent", spent_text(study, budget) + (f" ({reason})" if (reason := study.stop_reason) else ""))]
    for source in study.costs:
        states = Counter(trial.state for trial in trials if trial.source == source)
        counts = ", ".join(f"{states[state]} {state}" for state in (DONE, FAILED, PENDING))
        rows.append(("Runs", counts + ("" if source is None else f" on {source}")))
    if study.goal.aim != "learn":
        if study.uncertainty:
            rows.append(("Uncertain", f"{', '.join(study.uncertainty.names)}; no single run confirms the answer"))
        elif best := study.best:
            rows.append(("Best", f"{study.quantity} = {best.value:.6g}, confirmed by trial {best.number}"))
            rows += [("", show_values(best.params)), ("", show_values(best.outputs))]
        else:
            rows.append(("Best", "no feasible run on the target yet"))
        if predicted := study.predicted_best:
            rows.append(("Predicted", f"{study.quantity} = {with_interval(predicted)}"))
            rows.append(("", show_values(predicted.params)))
    return rows + [("Failure", describe(study, trial)) for trial in trials if trial.state == FAILED][-_SHOWN_FAILURES:]
