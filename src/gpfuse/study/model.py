"""A study's model of its objective: the default one, in the user's units.

Every prediction that a study shows comes from it, so that the study has one opinion of a point.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data import Encoder, Points
from gpfuse.errors import InputError
from gpfuse.estimators.fitted import FittedModel
from gpfuse.estimators.options import Options
from gpfuse.estimators.training import train_encoded
from gpfuse.kernels import Matern52
from gpfuse.search.angles import with_angles
from gpfuse.search.composite import ComposedPosterior, Part
from gpfuse.search.space import Params, Space
from gpfuse.study.goal import Goal, outputs_of
from gpfuse.study.noise import KnownNoise
from gpfuse.study.sources import Sources
from gpfuse.study.trial import DONE, Prediction, Trial


class StudyModel:
    """It keeps its latest fit, until other runs have finished or one is corrected."""

    def __init__(self, space: Space, goal: Goal, sources: Sources, noise: KnownNoise) -> None:
        self._space, self._goal, self._sources, self._noise = space, goal, sources, noise
        self._latest: dict[tuple[str, ...], tuple[str, FittedModel]] = {}

    def encode(self, points: Sequence[Params]) -> Array:
        """X as the model takes it: the search's columns, with numbers in their own units."""
        X = self._space.encode_points(points)
        for each in self._space.inputs:
            if not each.categories:
                X[:, each.column] = [point[each.name] for point in points]
        return X

    def of(self, trials: list[Trial], outputs: tuple[str, ...] = ()) -> FittedModel:
        """Of the goal's quantities, or else of these outputs."""
        done = [trial for trial in trials if trial.state == DONE]
        runs, latest = repr([(trial.params, trial.source, trial.outputs) for trial in done]), self._latest.get(outputs)
        if latest is None or latest[0] != runs:
            latest = self._latest[outputs] = runs, self._fit(done, outputs)
        return latest[1]

    def outputs_at(self, trials: list[Trial], outputs: tuple[str, ...], params: Params) -> dict[str, Prediction]:
        model = self.of(trials, outputs)
        point = Points.at(self.encode([params]), model.target)
        moments = [each.posterior.predict(point)[:, 0].tolist() for each in model.outputs]
        return {name: Prediction(params, mean, var**0.5) for name, (mean, var) in zip(outputs, moments, strict=True)}

    def best_by_outputs(self, trials: list[Trial], composed: ComposedPosterior, points: list[Params]) -> Prediction:
        """The search's formula, applied to this model of its outputs."""
        model = self.of(trials, composed.formula.outputs)
        composed = replace(composed, parts=tuple(Part(each.posterior, ()) for each in model.outputs))
        in_own_units, on_cube = Points.at(self.encode(points), model.target), self._space.encode_points(points)
        terms = [part.posterior.predict(in_own_units) for part in composed.parts]
        terms += [each.predict(Points.at(on_cube)) for each in composed.settings]
        means, variances = composed.moments_from(np.array(terms))
        best = int(means.argmin())
        return Prediction(dict(points[best]), float(self._goal.sign * means[best]), float(variances[best] ** 0.5))

    def _measured(self, done: list[Trial], outputs: tuple[str, ...]) -> tuple[list[str], Array, Array]:
        """The names, and a column for each of the values and of their known variances."""
        if outputs:
            return list(outputs), outputs_of(done, outputs), self._noise.of_outputs(done, outputs)
        names, columns = [each.text for each in self._goal.quantities], self._goal.columns(self._goal.quantities)
        return names, self._goal.scores(done)[:, columns], self._noise.variances(done)[:, columns]

    def _fit(self, done: list[Trial], outputs: tuple[str, ...]) -> FittedModel:
        if not any(trial.source == self._sources.target for trial in done):
            raise InputError("No run on the target has finished yet.")
        X = self.encode([trial.params for trial in done])
        low, high = X.min(axis=0).tolist(), X.max(axis=0).tolist()
        # These inputs have every category of the space, whether or not it has been run.
        inputs = tuple(replace(each, low=low[each.column], high=high[each.column]) for each in self._space.inputs)

        options, y_std, source = Options(), None, None
        names, y, variances = self._measured(done, outputs)
        stds = np.sqrt(variances)
        if np.ptp(stds) == 0:
            options = replace(options, noise=float(stds[0, 0]))
        elif not np.isnan(stds).all():
            y_std = stds
        if len(self._sources.given) > 1:
            options, source = replace(options, target=self._sources.target), [trial.source for trial in done]
        if periods := self._space.periods:
            options = replace(options, kernel=with_angles(Matern52(), inputs, periods), hyperparameters="point")
        y = y[:, 0] if len(names) == 1 else y
        return train_encoded(options, Encoder(inputs, has_names=True), X, y, names, source, y_std)
