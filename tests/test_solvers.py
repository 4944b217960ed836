import numpy as np
import pytest
from problems import cauchy, coverage, relative_error, stacked, wavy

import gpfuse as gf
from gpfuse import kernels as k
from gpfuse.data import Domain, Encoder, Points
from gpfuse.inference import tune
from gpfuse.kernels.model import Model
from gpfuse.solvers.exact import ExactLikelihood
from gpfuse.solvers.inducing import InducingLikelihood

FIXED = k.Matern32(k.Fixed([0.7, 4.0]), variance=k.Fixed(2.0))
LIMITS = [gf.Vecchia(neighbours=60, block=7), gf.Inducing(60, "vfe"), gf.Inducing(60, "fitc")]


def model_and_data(kernel, noise):
    X, y = wavy(60)
    encoder, X = Encoder.learn(X)
    return Model(kernel, noise, Domain(encoder.inputs, y.var())), Points.at(X).measured(y - np.median(y))


@pytest.mark.parametrize("solver", LIMITS, ids=str)
def test_each_approximation_is_exact_in_its_limit(solver):
    (X, y), (Z, _) = wavy(60), wavy(9, seed=1)
    exact, near = (gf.GP(FIXED, noise=0.1, solver=each).fit(X, y) for each in ("exact", solver))
    for mine, expected in zip(near.predict(Z, return_cov=True), exact.predict(Z, return_cov=True), strict=True):
        np.testing.assert_allclose(mine, expected, atol=1e-6)
    np.testing.assert_allclose(near.leave_one_out(), exact.leave_one_out(), atol=1e-6)
    assert near.log_marginal_likelihood_ == pytest.approx(exact.log_marginal_likelihood_, abs=1e-4)


@pytest.mark.parametrize(
    "solver", [*LIMITS, gf.Vecchia(10, 4), gf.Inducing(12, "vfe"), gf.Inducing(12, "fitc")], ids=str
)
def test_approximate_likelihoods_have_the_right_gradient(solver):
    model, data = model_and_data(k.Matern32(warp=[1]), k.Varying())
    theta, free = model.hyperprior.start + 0.1, model.hyperprior.is_free
    likelihood = solver.likelihood(model, theta, data)
    gradient = likelihood.derivatives(theta)[0][free]
    changes = [
        likelihood.loss(theta + step) - likelihood.loss(theta - step) for step in 1e-4 * np.eye(len(theta))[free]
    ]
    np.testing.assert_allclose(gradient, np.array(changes) / 2e-4, rtol=1e-4, atol=1e-4)
    if solver in LIMITS:
        exact = ExactLikelihood(model.compiled, data).derivatives(theta)[0][free]
        np.testing.assert_allclose(gradient, exact, atol=1e-3)


def test_vfe_bounds_the_likelihood_from_below():
    model, data = model_and_data(k.Matern32(), k.White())
    theta = tune(model, data).theta
    losses = [InducingLikelihood(model, data, Points.at(data.X[:count]), "vfe").loss(theta) for count in (5, 20, 50)]
    assert losses[0] > losses[1] > losses[2] > ExactLikelihood(model.compiled, data).loss(theta)


def test_a_large_table_goes_through_the_same_call():
    (X, y), (Z, truth) = wavy(12_000, noise=0.1), wavy(500, seed=1, noise=0)
    y[777] = 1e4
    gp = gf.GP().fit(X, y)
    assert gp.outliers_.tolist() == [777]
    assert relative_error(gp.predict(Z), truth) < 0.015
    assert coverage(gp, Z, truth) > 0.85
    assert "too many to solve exactly" in gp.summary()


@pytest.mark.parametrize("structure", ["auto", "linear"])
def test_many_cheap_rows_and_a_few_accurate_ones(structure):
    (cheap, values), (X, y), (Z, truth) = (
        wavy(11_000, noise=0.02),
        wavy(20, seed=2, noise=0),
        wavy(100, seed=1, noise=0),
    )
    model = gf.MultiFidelityGP("H", structure).fit(*stacked(L=(cheap, 2 * values + cheap[:, 0]), H=(X, y)))
    assert relative_error(model.predict(Z), truth) < 0.02


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": k.Custom(cauchy, {"width": 1.0}), "solver": "vecchia"}, "cannot run a custom kernel"),
        ({"kernel": k.Matern52(), "noise": k.ARMA(), "solver": "vfe"}, "cannot model ARMA"),
        ({"hyperparameters": "sample", "solver": "fitc"}, 'need solver="exact"'),
        ({"solver": "fast"}, "solver must be one of"),
    ],
)
def test_what_an_approximation_cannot_do_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        gf.GP(**options).fit(*wavy(30))
