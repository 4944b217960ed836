"""A noisy study's answer. Its best measured run is partly luck, so the answer is the model's, with an interval."""

from typing import NamedTuple

from gpfuse.intervals import Z95
from gpfuse.search.noise import SAFE_ODDS, shown_noise
from gpfuse.study.state import StudyState
from gpfuse.study.trial import DONE, Prediction, Trial


class NoisyAnswer(NamedTuple):
    is_shown: bool
    """Whether the noise is stated or repeats have shown it. If not, only a model has found it."""
    predicted: Prediction | None
    """None if the runs are too few, or none is likely to meet the constraints."""
    outputs: dict[str, Prediction]
    """Those from which the objective is worked out, if it is."""
    runs: list[Trial]
    """Those that have finished there on the target, from the most typical on."""
    odds: float | None
    """That the constraints hold there, if there are any."""
    obstacle: str = ""
    """Why nothing is predicted."""

    @property
    def cause(self) -> str:
        return "the runs are noisy" if self.is_shown else "the runs look noisy"

    @property
    def is_likely_feasible(self) -> bool:
        return self.odds is None or self.odds >= SAFE_ODDS

    @property
    def remarks(self) -> list[str]:
        """On the constraints, on what was measured there, and on a noise that is only suspected."""
        remarks = []
        if self.odds is not None:
            odds = "over 99%" if self.odds > 0.99 else f"{self.odds:.0%}"
            remarks.append(f"the constraints hold with a probability of {odds}")
        measured = "the objective was measured there"
        if len(self.runs) == 1:
            remarks.append(f"{measured} once, as {self.runs[0].value:.4g} in trial {self.runs[0].number}")
        elif values := [trial.value or 0.0 for trial in self.runs]:
            remarks.append(f"{measured} {len(values)} times, from {min(values):.4g} to {max(values):.4g}")
        else:
            remarks.append("not yet run on the target")
        if not self.is_shown:
            remarks.append("one repeated run would settle whether there is noise; if there is none, give noise = 0")
        return remarks

    def is_only(self, trial: Trial) -> bool:
        return self.runs == [trial]


def noisy_answer(state: StudyState, shown_only: bool = False) -> NoisyAnswer | None:
    """None if the runs are exact as far as is known, or if the study looks for no best point of its own."""
    if state.uncertainty or not state.goal.has_best:
        return None
    trials = state.trials()
    if not (is_shown := any(shown_noise(state.history(trials)))) and shown_only:
        return None
    models = state.search_models(trials)
    if not is_shown and (models is None or not models.looks_noisy):
        return None
    if models is None or (predicted := state.predicted_best(trials, models)) is None:
        obstacle = "no point that was run is likely to meet the constraints"
        if models is None:
            obstacle = "under noise it takes two finished runs on the target, and one in the space"
        return NoisyAnswer(is_shown, None, {}, [], None, obstacle)
    there = (DONE, state.sources.target, predicted.params)
    runs = [trial for trial in trials if (trial.state, trial.source, trial.params) == there]
    runs.sort(key=lambda trial: abs((trial.value or 0.0) - predicted.value))
    odds = float(models.feasibility(state.space.encode_points([predicted.params]))[0]) if state.goal.limits else None
    return NoisyAnswer(is_shown, predicted, state.predicted_outputs(trials, models, predicted.params), runs, odds)


def has_reached(state: StudyState, goal: float) -> bool:
    """Whether a run is this good and, under noise, the model's whole interval too."""
    best, sign = state.best(), state.goal.sign
    if best is None or best.value is None or sign * (best.value - goal) > 0:
        return False
    if (answer := noisy_answer(state)) is None:
        return True
    return answer.predicted is not None and sign * (answer.predicted.value - goal) + Z95 * answer.predicted.std <= 0
