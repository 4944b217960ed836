"""Objectives and constraints that are worked out from models of their outputs."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gpfuse import Study
from gpfuse.search import acquisitions
from gpfuse.search.composite import ComposedPosterior
from gpfuse.search.outputs import log_probability_between

SQUARE = {"a": (0.0, 1.0), "b": (0.0, 1.0)}


def smooth(params, source=None):
    a, b = params["a"], params["b"]
    return {"u": np.sin(3 * a) + b + 0.1 * a * (source == "rough"), "v": 1 + (a - b) ** 2}


def sampled(simulate, count, **options):
    """The search's models after a plain design."""
    study = Study(SQUARE, **options)
    for trial in study.sample(count):
        study.tell(trial, simulate(trial.params))
    return study.state.search_models(study.trials)


def test_a_value_is_hit_far_better_than_from_its_distance_alone():
    by_outputs = Study(SQUARE, minimize="abs(u - 1.2)").run(smooth, 14).value
    by_value = Study(SQUARE).run(lambda params: abs(smooth(params)["u"] - 1.2), 14).value
    assert by_outputs < 1e-4 and by_outputs < by_value / 10


def test_the_expression_itself_is_modelled_where_that_predicts_better():
    def rough(params):
        shared = 50 * np.sin(90 * params["a"] * params["b"])
        return {"u": shared + params["a"] ** 2 + params["b"], "v": shared}

    assert not isinstance(sampled(rough, 20, minimize="u - v").objective.posterior, ComposedPosterior)
    assert isinstance(sampled(smooth, 20, minimize="abs(u - v)").objective.posterior, ComposedPosterior)


def test_the_moments_and_the_improvement_are_those_of_a_folded_normal():
    models = sampled(smooth, 7, minimize="abs(u - 1.2)")
    X, posterior = np.random.default_rng(0).random((200, 2)), models.objective.posterior
    mean, variance = posterior.parts[0].posterior.predict(models.on_target(X))
    folded = stats.foldnorm(np.abs(mean - 1.2) / variance**0.5, scale=variance**0.5)
    assert models.predict(X)[0] == pytest.approx(folded.mean(), rel=0.02)
    assert models.predict(X)[1] == pytest.approx(folded.var(), rel=0.05)

    acquisition = models.acquisition("log_ei", X, True, np.random.default_rng(0))
    best = acquisition.factors[0].best
    expected = best * folded.cdf(best * (np.arange(400)[:, None] + 0.5) / 400).mean(axis=0)
    promising = expected > 0.1 * expected.max()
    assert np.exp(acquisition(X))[promising] == pytest.approx(expected[promising], rel=0.15)


def test_the_acquisitions_gradient_is_that_of_its_differences():
    models = sampled(smooth, 7, minimize="(u - 1.2)**2 / v + a", constraints=["u * v <= 1.9", "1.01 <= v <= 1.3"])
    X = np.random.default_rng(1).random((20, 2))
    acquisition = models.acquisition("log_ei", X, True, np.random.default_rng(0))
    assert isinstance(acquisition.factors[0].posterior, ComposedPosterior)
    differences = np.transpose([(acquisition(X + step) - acquisition(X - step)) / 2e-5 for step in 1e-5 * np.eye(2)])
    assert acquisition.with_gradients(X)[1] == pytest.approx(differences, rel=0.01, abs=0.01)


def test_the_chance_of_lying_between_two_limits():
    mean, std = np.array([-1.0, 0.3, -6.0, 40.0]), np.array([1.0, 0.2, 2.0, 1.0])
    scores = log_probability_between(mean, std, 0.0, width=2.0)[0]
    assert np.exp(scores[:3]) == pytest.approx(np.diff(stats.norm(mean, std).cdf([[-2], [0]]), axis=0)[0, :3])
    assert scores[3] == pytest.approx(stats.norm.logcdf(-40))


@pytest.mark.parametrize("band", ["1.199 <= u <= 1.201", "abs(u - 1.2) <= 0.001"])
def test_a_narrow_band_is_met_at_its_best_end(band):
    best = Study(SQUARE, minimize="b", constraints=[band]).run(smooth, 22)
    assert best.value == pytest.approx(0.199, abs=0.003)


@pytest.mark.parametrize("choice", [*list(acquisitions.BY_NAME)[1:], lambda mean, std, best: 2 * std - mean])
def test_every_acquisition_takes_an_expression(choice):
    assert Study(SQUARE, maximize="-abs(u - 1.2)", acquisition=choice).run(smooth, 14).value > -0.01


def test_a_batch_spreads_out_and_failures_are_avoided():
    study = Study(SQUARE, minimize="(u - 1.2)**2 + log(v)")
    for _ in range(5):
        batch = study.ask(4)
        assert len({tuple(trial.params.values()) for trial in batch}) == 4
        for trial in batch:
            study.tell(trial, smooth(trial.params) if trial.params["a"] < 0.7 else None)
    assert study.best.value < 1e-4


def test_a_cheap_source_informs_the_outputs():
    study = Study(SQUARE, {"rough": 0.1, "fine": 1}, "fine", minimize="(u - 1.2)**2 + v")
    assert study.run(smooth, 9).value < 1.001
    assert (study.runs.source == "rough").sum() > 5


def test_candidates_whose_columns_are_in_the_expression():
    table = pd.DataFrame(np.random.default_rng(0).random((200, 2)), columns=["a", "b"])
    truth = (abs(smooth(table)["u"] - 1.2) + table.b).min()
    assert Study(table, minimize="abs(u - 1.2) + b").run(smooth, 16).value == pytest.approx(truth)
