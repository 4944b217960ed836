from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import coverage, lin, relative_error
from scipy.optimize import minimize

import gpfuse as gf

POINT = [[0.0]]


def beliefs(means, variances):
    return [
        SimpleNamespace(predict=lambda X, return_std, m=m, v=v: (np.full(len(X), m), np.full(len(X), v**0.5)))
        for m, v in zip(means, variances, strict=True)
    ]


@pytest.mark.parametrize(
    ("means", "variances", "expected"),
    [((0, 1), (1, 4), (-0.2419437715, 0.8816552060)), ((0, 1, 3), (1, 4, 0.25), (2.3508285443, 0.2031976981))],
)
def test_reification_has_the_reference_values(means, variances, expected):
    fusion = gf.fuse(beliefs(means, variances), literal=True).explain(POINT)
    np.testing.assert_allclose([fusion.mean[0], fusion.std[0] ** 2], expected, atol=1e-9)
    assert fusion.correlations[0, 0, 1] == pytest.approx(0.7445708631)


def test_a_given_correlation_has_the_closed_form():
    std = gf.fuse(beliefs((0, 0.1), (1, 4)), 0.3).predict(POINT, return_std=True)[1]
    assert std[0] ** 2 == pytest.approx((1 - 0.09) * 4 / (5 - 2 * 0.3 * 2))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.floats(-3, 3), st.floats(0.1, 4)), min_size=2, max_size=5))
def test_weights_are_the_best_that_are_not_negative(pairs):
    means, variances = np.array(pairs).T
    fusion = gf.fuse(beliefs(means, variances)).explain(POINT)
    weights, covariance = fusion.weights[0], fusion.correlations[0] * np.sqrt(np.outer(variances, variances))
    on_simplex = {"bounds": [(0, 1)] * len(means), "constraints": {"type": "eq", "fun": lambda w: w.sum() - 1}}
    best = minimize(lambda w: w @ covariance @ w, np.full(len(means), 1 / len(means)), **on_simplex)
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)
    assert weights @ covariance @ weights <= best.fun + 1e-6


def test_disagreement_widens_the_result():
    assert gf.fuse(beliefs((0, 10), (1, 1))).predict(POINT, return_std=True)[1][0] > 4


def _pair(seed):
    rng = np.random.default_rng(seed)
    designs = rng.random((2, 12, 1))
    return [gf.GP().fit(X, np.sin(9 * X[:, 0]) + 0.08 * rng.normal(size=12)) for X in designs]


def test_the_default_beats_the_better_model_and_holds():
    Z, truth, ratios, held = lin(100), np.sin(9 * lin(100)[:, 0]), [], []
    for seed in range(60):
        models = _pair(seed)
        fused = gf.fuse(models)
        ratios.append(
            relative_error(fused.predict(Z), truth) / min(relative_error(m.predict(Z), truth) for m in models)
        )
        held.append(coverage(fused, Z, truth))
    assert np.exp(np.mean(np.log(ratios))) < 0.95
    assert np.mean(held) >= 0.9


@pytest.mark.parametrize("correlation", ["reification", "residuals", "curves", "segments", "crossings", 0.5])
def test_a_point_does_not_depend_on_its_company(correlation):
    held_out = (lin(9), np.sin(9 * lin(9)[:, 0])) if correlation == "residuals" else ()
    fused = gf.fuse(_pair(0), correlation, *held_out)
    among = np.array(fused.predict(np.r_[[[1e9]], lin(11)], return_std=True))
    np.testing.assert_allclose(np.ravel(fused.predict([[0.3]], return_std=True)), among[:, 4], atol=1e-9)


def test_curve_and_residual_correlations_are_what_they_say():
    models, Z = _pair(0), lin(40)
    means = np.array([model.predict(Z) for model in models])
    assert gf.fuse(models, "curves", Z, literal=True).correlations(POINT)[0, 0, 1] == pytest.approx(
        np.corrcoef(means)[0, 1]
    )
    first_half = gf.fuse(models, "segments", Z, segments=2, literal=True).correlations(POINT)[0, 0, 1]
    assert first_half == pytest.approx(np.corrcoef(means[:, :20])[0, 1])
    a, b = means - np.sin(9 * Z[:, 0])
    residual = gf.fuse(models, "residuals", Z, np.sin(9 * Z[:, 0]), literal=True).correlations(POINT)[0, 0, 1]
    assert residual == pytest.approx(a @ b / np.sqrt((a @ a) * (b @ b)))
