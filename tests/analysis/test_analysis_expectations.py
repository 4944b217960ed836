import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gpfuse as gf
from gpfuse.analysis.draws import error_draws
from gpfuse.kernels import Gaussian, Matern32

LOAD = {"load": stats.norm(0.5, 0.1)}
POINTS = pd.DataFrame({"x": [0.2, 0.7]}, index=["a", "b"])
# f = x² + (1 + x) load is normal, given x.
MEAN, STD = POINTS.x**2 + 0.5 * (1 + POINTS.x), 0.1 * (1 + POINTS.x)


def design(rows):
    return pd.DataFrame(stats.qmc.Halton(2, seed=0).random(rows), columns=["x", "load"])


def f(X):
    return X.x**2 + (1 + X.x) * X.load


@pytest.fixture(scope="module")
def model():
    return gf.GP(Gaussian(), noise=0).fit(design(40), f(design(40)))


@pytest.fixture(scope="module")
def unsure():
    return gf.GP(Matern32(), noise=0).fit(design(7), f(design(7)))


@pytest.mark.parametrize(
    ("options", "truth"),
    [
        ({}, MEAN),
        ({"statistic": "variance"}, STD**2),
        ({"statistic": "std"}, STD),
        ({"statistic": "quantile", "level": 0.9}, stats.norm.ppf(0.9, MEAN, STD)),
        ({"statistic": "exceedance", "limit": 0.8}, stats.norm.sf(0.8, MEAN, STD)),
        ({"statistic": np.exp}, np.exp(MEAN + STD**2 / 2)),
    ],
)
def test_closed_forms(model, options, truth):
    table = gf.expectation(model, POINTS, LOAD, **options)
    np.testing.assert_allclose(table["mean"], truth, rtol=0.01)
    assert ((table.lower <= truth) & (truth <= table.upper)).all()
    assert (table.upper - table.lower < 0.04 * truth).all()
    assert not table.extrapolating.any()


def test_the_error_bar_is_that_of_the_posterior(unsure):
    grid = pd.DataFrame({"x": 0.2, "load": LOAD["load"].ppf((np.arange(400) + 0.5) / 400)})
    exact = np.sqrt(unsure.predict(grid, return_cov=True)[1].mean())
    assert gf.expectation(unsure, POINTS, LOAD)["std"]["a"] == pytest.approx(exact, rel=0.03)
    assert gf.expectation(unsure, POINTS, LOAD, lambda y: y)["std"]["a"] == pytest.approx(exact, rel=0.15)


def test_draws_beyond_the_anchors_have_the_right_variance(unsure):
    posterior, X = unsure.fitted_.outputs[0].posterior, unsure.encode(design(40)[7:])
    draws = error_draws(posterior, X, *np.random.default_rng(0).standard_normal((2, 5, 20_000)))
    np.testing.assert_allclose(draws.var(axis=1), posterior.moments(X)[1], rtol=0.06)


def test_quadrature_error_is_counted(model):
    few, many = (gf.expectation(model, POINTS, LOAD, nodes=nodes)["std"] for nodes in (256, 8192))
    assert (few > 5 * many).all()
    never = gf.expectation(model, POINTS, LOAD, "exceedance", limit=50)
    assert (never.lower == 0).all()
    assert never.upper.between(1e-3, 2e-3).all()


@pytest.mark.parametrize("statistic", ["mean", "variance"])
def test_an_answer_depends_on_its_own_point_only(unsure, statistic):
    both = gf.expectation(unsure, POINTS, LOAD, statistic).to_numpy(float)
    for X in ([0.7], [[0.7, np.nan]], {"x": [0.7], "note": ["text"]}):
        assert (gf.expectation(unsure, X, {1: LOAD["load"]}, statistic).to_numpy(float) == both[1:]).all()


def test_a_discrete_input_is_not_overconfident(model):
    truth = 0.04 + 1.2 * 0.3
    for seed in range(20):
        table = gf.expectation(model, [0.2], {"load": stats.bernoulli(0.3)}, random_state=seed)
        assert table.lower.item() <= truth <= table.upper.item() < truth + 0.005


def test_reaching_outside_the_data_is_flagged(model):
    table = gf.expectation(model, [0.5, 2.0], {"load": stats.norm(design(40).load.max(), 0.05)})
    np.testing.assert_allclose(table.outside, [0.5, 1.0], atol=0.01)
    assert table.extrapolating.all()


def test_sources_outputs_and_categories():
    X = design(60).assign(alloy=["al", "ti"] * 15 + ["ti", "al"] * 15)
    is_cheap = np.arange(60) % 5 < 3
    y = f(X) + (X.alloy == "ti") + 10 * is_cheap
    model = gf.MultiFidelityGP("fine", "linear", kernel=Gaussian(), noise=0)
    model.fit(X, pd.DataFrame({"up": y, "down": -y}), np.where(is_cheap, "cheap", "fine"))
    uncertain = {"x": 0.2, **LOAD, "alloy": {"al": 3, "ti": 1}}
    for source, truth in ((None, MEAN["a"] + 0.25), ("cheap", MEAN["a"] + 10.25)):
        table = gf.expectation(model, uncertain=uncertain, source=source)
        np.testing.assert_allclose(table[["up_mean", "down_mean"]], [[truth, -truth]], atol=0.01)
    table = gf.expectation(model, POINTS.assign(alloy="ti"), LOAD)
    np.testing.assert_allclose(table.up_mean, MEAN + 1, atol=0.01)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"uncertain": {"lod": 1.0}}, "no input 'lod'"),
        ({"uncertain": {}}, "at least one"),
        ({"uncertain": {"load": 1.0, 1: 1.0}}, "twice"),
        ({"uncertain": {"load": "norm"}}, "SciPy distribution"),
        ({"uncertain": {"load": stats.gamma}}, "SciPy distribution"),
        ({"uncertain": {"load": stats.norm(0, -1)}}, "no finite values"),
        ({"X": None}, "not uncertain: x"),
        ({"X": np.ones((2, 3))}, "3 columns"),
        ({"X": np.ones(5000), "nodes": 2**16}, "limit is 4,096 points"),
        ({"nodes": 1000}, "power of two"),
        ({"statistic": "median"}, "must be one of"),
        ({"statistic": "quantile"}, "needs a number as its level"),
        ({"statistic": "quantile", "level": 0.9999}, "80,000 nodes"),
        ({"limit": 1.0}, "only with the statistic exceedance"),
        ({"statistic": np.sum}, "one number for each"),
    ],
)
def test_bad_input(model, changes, message):
    with pytest.raises(gf.InputError, match=message):
        gf.expectation(model, **{"X": POINTS, "uncertain": LOAD, **changes})
