"""The expected gain in hypervolume, against sampling, moocore and finite differences."""

import moocore
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import gpfuse as gf
from gpfuse.data import Points
from gpfuse.numerics.boxes import log_measures
from gpfuse.search import pareto
from gpfuse.search.acquisitions import component_moments, log_lognormal_improvement
from gpfuse.search.hypervolume import HypervolumeImprovement, LocationPrior, Objective


def gains(boxes, points):
    """Of points that are known exactly, whose improvement on a level is a plain difference."""
    cumulative = np.log(np.maximum(boxes.levels - points[:, :, None], 1e-300))
    return np.exp(log_measures(cumulative, boxes.corners, np.log(boxes.weights), np.zeros(cumulative.shape)))


def true_gains(front, points, reference):
    before = moocore.hypervolume(front, ref=reference)
    return np.array([moocore.hypervolume(np.vstack([front, each]), ref=reference) - before for each in points])


def on_a_sphere(rng, count, objectives):
    front = np.abs(rng.normal(size=(count, objectives)))
    return front / np.linalg.norm(front, axis=1, keepdims=True)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(2, 6), st.integers(1, 14), st.booleans(), st.integers(0, 99))
def test_the_boxes_give_a_points_gain(objectives, count, has_ties, seed):
    rng = np.random.default_rng(seed)
    front, points = on_a_sphere(rng, count, objectives), rng.uniform(-0.2, 0.9, (5, objectives))
    front, reference = front.round(1) if has_ties else front, np.full(objectives, 0.9)
    boxes = pareto.undominated_boxes(front, np.full(objectives, -9.0), reference)
    np.testing.assert_allclose(gains(boxes, points), true_gains(front, points, reference), atol=1e-12)


def test_two_reference_points_are_averaged():
    rng = np.random.default_rng(0)
    front, points, near, far = on_a_sphere(rng, 9, 3), rng.random((30, 3)) ** 3, np.full(3, 1.1), np.array([2, 3, 1.1])
    boxes = pareto.undominated_boxes(front, np.full(3, -9.0), near).reaching(far, 0.2)
    expected = 0.8 * true_gains(front, points, near) + 0.2 * true_gains(front, points, far)
    np.testing.assert_allclose(gains(boxes, points), expected, atol=1e-12)


def test_of_too_many_boxes_those_kept_still_rank_the_points():
    rng = np.random.default_rng(0)
    front, points, reference = on_a_sphere(rng, 100, 6), 0.8 * on_a_sphere(rng, 40, 6), np.full(6, 1.1)
    boxes = pareto.undominated_boxes(front, np.full(6, -9.0), reference)
    assert len(boxes.corners) < len(pareto.undominated_boxes(front, np.full(6, -9.0), reference, 10**6).corners) / 4
    found, truth = gains(boxes, points), true_gains(front, points, reference)
    assert (found <= truth + 1e-12).all()
    assert stats.spearmanr(found, truth).statistic > 0.8


@pytest.fixture(scope="module", params=[2, 3])
def acquisition(request):
    """Mixtures of sampled hyperparameters, of which the first is of a logarithm."""
    rng = np.random.default_rng(0)
    X, objectives, values = rng.random((7, 2)), [], []
    for at in range(request.param):
        y = np.sin(4 * X[:, 0] + 2 * at) + X[:, 1] * at
        study = gf.Study({"x": (0.0, 1.0), "y": (0.0, 1.0)})
        for x, value in zip(X, y, strict=True):
            study.add({"x": x[0], "y": x[1]}, value)
        objectives.append(Objective(study.state.search_models(study.trials).objective.posterior, None if at else -1.0))
        values.append(y if at else np.exp(y) - 1)
    front, reference = np.transpose(values), np.full(request.param, 3.0)
    boxes = pareto.undominated_boxes(front, np.full(request.param, -1e3), reference)
    prior = LocationPrior(X, [0, 1], 0.0)
    return HypervolumeImprovement([], objectives=objectives, boxes=boxes, source=0, prior=prior), front, reference


def test_the_expected_gain_is_the_mean_of_sampled_gains(acquisition):
    improvement, front, reference = acquisition
    rng, count = np.random.default_rng(1), 6000
    X = rng.random((60, 2))
    X = X[np.argsort(-improvement(X))[[0, 3, 6]]]
    for x, score in zip(X, improvement(X), strict=True):
        draws = []
        for each in improvement.objectives:
            moments = component_moments(each.posterior, Points.at(x[None]))
            mean, variance = moments[rng.choice(len(moments), count, p=each.posterior.components[1]), :, 0].T
            z = rng.normal(mean, np.sqrt(variance))
            draws.append(z if each.origin is None else each.origin + np.exp(z))
        sampled = true_gains(front, np.transpose(draws), reference)
        assert np.exp(score) == pytest.approx(sampled.mean(), abs=4 * stats.sem(sampled))
        assert stats.sem(sampled) < 0.05 * sampled.mean()


def test_its_gradient_is_that_of_its_values(acquisition):
    improvement = acquisition[0]
    improvement = HypervolumeImprovement(**vars(improvement) | {"prior": improvement.prior._replace(strength=3.0)})
    X, step = np.random.default_rng(2).random((12, 2)), 1e-5
    scores, gradients = improvement.with_gradients(X)
    differences = [(improvement(X + step * axis) - improvement(X - step * axis)) / (2 * step) for axis in np.eye(2)]
    np.testing.assert_allclose(scores, improvement(X))
    np.testing.assert_allclose(gradients, np.transpose(differences), rtol=1e-3, atol=1e-4)


def test_it_keeps_an_order_where_the_gain_underflows(acquisition):
    improvement, front, _ = acquisition
    means = front.max(axis=0)[:, None] + np.arange(1, 5)
    pairs = zip(improvement.objectives, means, strict=True)
    moments = [np.tile([own, np.full(4, 1e-6)], (len(each.posterior.components[1]), 1, 1)) for each, own in pairs]
    scores, slopes = improvement.from_moments(moments)
    assert (np.diff(scores) < 0).all()
    assert -np.inf < scores[-1] < scores[0] < -1000
    assert all(np.isfinite(each).all() for each in slopes)


@pytest.mark.parametrize(("mean", "std"), [(0.0, 1.0), (3.0, 0.5), (-4.0, 0.05), (1.0, 4.0)])
def test_a_lognormal_improvement_is_its_integral(mean, std):
    expected = integrate.quad(lambda z: (1 - np.exp(z)) * stats.norm.pdf(z, mean, std), -40, 0, points=[-4], epsabs=0)[
        0
    ]
    assert np.exp(log_lognormal_improvement(np.array(mean), np.array(std), 0.0)[0]) == pytest.approx(expected)


def test_the_knee_is_the_bulge_or_else_the_middle():
    assert pareto.knee(np.array([[0, 100], [0.1, 40], [0.45, 39], [1, 0]])) == 1
    assert pareto.knee(np.array([[0, 1.2], [0.001, 1], [0.7, 0.7], [1, 0]])) == 2
    angles = np.linspace(0, np.pi / 2, 9)
    assert pareto.knee(np.c_[np.sin(angles), 50 * np.cos(angles)]) == 4
