import numba
import numpy as np
import pandas as pd
import pytest
from problems import every_kind_of_model, three_sources, wavy
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

import gpfuse as gf
from gpfuse import kernels as k
from gpfuse.data import Domain
from gpfuse.inference import Effort, sample, tune
from gpfuse.kernels import Fixed, arma
from gpfuse.kernels.model import Model
from gpfuse.numerics.jit import decay, logarithm
from gpfuse.solvers.exact import ExactLikelihood


def test_vector_exp_and_log_are_accurate_to_rounding():
    both = numba.njit(lambda xs: [(decay(x), logarithm(1 + x**3)) for x in xs])
    x = np.r_[0, np.geomspace(1e-9, 99, 3000)]
    np.testing.assert_allclose(both(x), np.c_[np.exp(-x), np.log(1 + x**3)], rtol=2e-15, atol=1e-15)
    assert both(np.array([500.0]))[0][0] == 0


SCALES, TWO = [0.7, 4.0], Fixed(2.0)
TWINS = {
    "gaussian": (k.Gaussian(Fixed(SCALES), variance=TWO), 2.0 * sk.RBF(SCALES)),
    "exponential": (k.Exponential(Fixed(SCALES), variance=TWO), 2.0 * sk.Matern(SCALES, nu=0.5)),
    "matern32": (k.Matern32(Fixed(SCALES), variance=TWO), 2.0 * sk.Matern(SCALES, nu=1.5)),
    "matern52": (k.Matern52(Fixed(SCALES), variance=TWO), 2.0 * sk.Matern(SCALES, nu=2.5)),
    "rational": (
        k.RationalQuadratic(Fixed(1.5), shared=True, alpha=Fixed(0.8), variance=TWO),
        2.0 * sk.RationalQuadratic(1.5, 0.8),
    ),
    "periodic": (k.Periodic(Fixed(0.9), period=Fixed(1.3), variance=TWO), 2.0 * sk.ExpSineSquared(0.9, 1.3)),
    "linear": (k.Linear(Fixed(1.0), origin=0, variance=Fixed(1e-3)), 1e-3 * sk.DotProduct(0.0)),
    "composite": (
        (k.Gaussian(Fixed(3.0), variance=TWO) + k.Constant(Fixed(0.5))) * k.Matern32(Fixed(SCALES), variance=TWO),
        (2.0 * sk.RBF(3.0) + 0.5) * 2.0 * sk.Matern(SCALES, nu=1.5),
    ),
}


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("rows", [37, 300])
@pytest.mark.parametrize("name", TWINS)
def test_fixed_parameters_match_scikit_learn(name, rows):
    (X, y), (Z, _), (ours, theirs) = wavy(rows), wavy(20, seed=1), TWINS[name]
    if name == "periodic":  # scikit-learn's is only a covariance in one dimension
        X, Z = X[:, :1], Z[:, :1]
    gp = gf.GP(ours, noise=0.3, mean="zero").fit(X, y)
    peer = GaussianProcessRegressor(theirs, alpha=0.09, optimizer=None).fit(X, y)
    for option in ("return_std", "return_cov"):
        for mine, expected in zip(gp.predict(Z, **{option: True}), peer.predict(Z, **{option: True}), strict=True):
            np.testing.assert_allclose(mine, expected, rtol=0, atol=1e-8)
    assert gp.log_marginal_likelihood_ == pytest.approx(peer.log_marginal_likelihood_value_, rel=1e-8)


@pytest.mark.parametrize("name", TWINS)
def test_a_called_kernel_matches_scikit_learn(name):
    (A, _), (B, _), (ours, theirs) = wavy(7), wavy(4, seed=1), TWINS[name]
    if name == "periodic":
        A, B = A[:, :1], B[:, :1]
    np.testing.assert_allclose(ours(A, B), theirs(A, B), rtol=1e-12, atol=1e-14)
    np.testing.assert_allclose(ours(A), theirs(A), rtol=1e-12, atol=1e-14)


def test_a_fitted_kernel_gives_the_models_own_predictions():
    X, y = wavy(30)
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "alloy": ["al", "ti", "fe"] * 10})
    gp = gf.GP(k.Matern52(warp=["b"]) + k.Linear(columns=["a"]), noise=0.1, mean="zero").fit(table[:24], y[:24])
    new = table[24:].iloc[:, ::-1]
    expected = gp.kernel_(new, table[:24]) @ np.linalg.solve(gp.kernel_(table[:24]) + 0.01 * np.eye(24), y[:24])
    np.testing.assert_allclose(gp.predict(new), expected, rtol=1e-7)


@pytest.mark.parametrize("rows", [13, 270])
@pytest.mark.parametrize("index", range(len(every_kind_of_model(three_sources(3)[0]))))
def test_likelihood_gradient_matches_finite_differences(index, rows):
    domain, data = three_sources(rows)
    model = every_kind_of_model(domain)[index]
    likelihood = ExactLikelihood(model.compiled, data)
    theta = model.hyperprior.start + 0.3 * np.random.default_rng(index).normal(size=len(model.parameters))
    gradient, curvature = likelihood.derivatives(theta)
    steps = 1e-5 * np.eye(len(theta))
    expected = (likelihood.losses(theta + steps) - likelihood.losses(theta - steps)) / 2e-5
    np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=2e-4)
    assert np.linalg.eigvalsh(curvature).min() > -1e-8 * np.abs(curvature).max()


def test_constant_mean_is_the_limit_of_generalised_least_squares():
    X, y = wavy(30)
    gp = gf.GP(k.Matern52(Fixed(SCALES), variance=Fixed(0.1)), noise=0.1).fit(X, y)
    weights = np.linalg.solve((0.1 * sk.Matern(SCALES, nu=2.5))(X) + 0.01 * np.eye(30), np.ones(30))
    assert gp.predict([[1e3, 1e3]])[0] == pytest.approx(weights @ y / weights.sum(), abs=0.01)


def test_arma_autocovariance_has_the_reference_values():
    np.testing.assert_allclose(
        arma.autocovariance(np.r_[0.7], np.r_[0.4], 3), [3.372549, 2.760784, 1.932549], atol=1e-6
    )


@pytest.mark.parametrize(("p", "q"), [(0, 2), (2, 0), (1, 3), (3, 1)])
def test_arma_autocovariance_is_that_of_the_impulse_response(p, q):
    from scipy.signal import lfilter

    ar, ma = arma.coefficients_from(np.r_[0.6, -0.4, 0.3][:p]), np.r_[0.5, -0.3, 0.2][:q]
    response = lfilter(np.r_[1, ma], np.r_[1, -ar], np.eye(1, 500)[0])
    np.testing.assert_allclose(
        arma.autocovariance(ar, ma, 9), np.correlate(response, response, "full")[499:508], atol=1e-12
    )


def test_sampler_matches_quadrature():
    domain, data = three_sources(6)
    kernel = k.Matern52(Fixed(SCALES), variance=k.Prior(1.0, 1.5))
    model = Model(kernel, k.White(k.Prior(0.2, 1.0)), Domain(domain.inputs, 1.0))
    likelihood, space = ExactLikelihood(model.compiled, data), model.hyperprior
    normal = stats.norm.ppf((np.arange(150) + 0.5) / 150)
    grid = np.tile(space.start, (150**2, 1))
    grid[:, [0, -1]] = (
        space.centre[[0, -1]] + space.spread[[0, -1]] * np.array(np.meshgrid(normal, normal)).reshape(2, -1).T
    )
    weights = np.exp(-likelihood.losses(grid))
    for near in (None, tune(model, data).optimum):
        samples = sample(likelihood, space, Effort(4000, 4), np.random.default_rng(0), near)
        assert samples.evidence == pytest.approx(np.log(weights.mean()), abs=0.06)
        np.testing.assert_allclose(samples.thetas.mean(axis=0), weights @ grid / weights.sum(), atol=0.1)


@pytest.mark.parametrize("index", [3, -5, -4, -3, -1])
def test_the_estimated_gradient_is_off_by_a_small_share_of_its_sampling_error(index):
    domain, data = three_sources(520)
    model = every_kind_of_model(domain)[index]
    theta = tune(model, data, most_steps=4).optimum.theta
    exact, curvature = ExactLikelihood(model.compiled, data).derivatives(theta)
    estimate, same_curvature = ExactLikelihood(model.compiled, data, may_estimate=True).derivatives(theta)
    np.testing.assert_allclose(same_curvature, curvature, atol=1e-6 * np.abs(curvature).max())
    # What a Newton step loses in log-likelihood; theory says the number of parameters over 96.
    error = estimate - exact
    assert 0 < 0.5 * error @ np.linalg.solve(curvature + np.diag(model.hyperprior.spread**-2), error) < len(theta) / 24
