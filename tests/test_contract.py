"""What every kernel, noise model, solver and structure must satisfy."""

import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from problems import cauchy, relative_error, stacked, wavy

import gpfuse as gf
from gpfuse import kernels as k
from gpfuse.kernels.compiled import Covariance
from gpfuse.solvers.calibration import CalibratedPosterior, Calibration
from gpfuse.solvers.coordinates import Coordinates

KERNELS = {
    **{kind.__name__: kind() for kind in (k.Gaussian, k.Exponential, k.Matern32, k.Matern52, k.RationalQuadratic)},
    "periodic": k.Periodic(period=[6.0, 40.0]),
    "linear": k.Linear() * k.Linear() + k.Linear() + k.Constant() + k.Matern52(columns=[0]),
    "shared": k.Matern52(shared=True) + k.Gaussian(),
    "warped": k.Matern52(warp=[1]),
    "product": k.Matern32(columns=[0]) * k.Gaussian(columns=[1]),
    "custom": k.Custom(cauchy, {"width": 2.0}, columns=[0]) * k.Gaussian(columns=[1]),
}
MODELS = {
    **{name: gf.GP(kernel) for name, kernel in KERNELS.items()},
    "auto": gf.GP(),
    "calibrated": gf.GP(hyperparameters="sample"),
    "logarithm": gf.GP(k.Matern52(), transform="log"),
    "within a range": gf.GP(k.Matern52(), output_range=(0, 9)),
    "rows twice": gf.GP(),
    "logarithm of sources": gf.MultiFidelityGP("fine", transform="log"),
    "linear mean": gf.GP(k.Matern52(), mean="linear"),
    "zero mean": gf.GP(k.Matern52(), mean="zero"),
    "known noise": gf.GP(k.Matern52(), noise=0.05),
    "varying noise": gf.GP(k.Matern52(), noise=k.Varying()),
    "student-t noise": gf.GP(k.Matern52(), noise=k.StudentT()),
    "arma noise": gf.GP(k.Matern52(), noise=k.ARMA(1, 1)),
    "sampled": gf.GP(k.Matern32(), hyperparameters="sample"),
    "vecchia": gf.GP(solver=gf.Vecchia(neighbours=25, block=4)),
    "vfe": gf.GP(k.Matern52(), solver="vfe"),
    "fitc": gf.GP(k.Matern52(), solver=gf.Inducing(30, "fitc")),
    "sources on vecchia": gf.MultiFidelityGP("fine", solver=gf.Vecchia(neighbours=200)),
    "descent": gf.GP(k.Matern52(), optimizer=gf.CoordinateDescent(budget=120)),
    **{
        f"{structure} sources": gf.MultiFidelityGP("fine", structure)
        for structure in ("auto", "linear", "varying", "star", "nonlinear")
    },
    "sources with noise models": gf.MultiFidelityGP("fine", "linear", noise={"coarse": k.ARMA(), "fine": k.Varying()}),
}
Z, TRUTH = wavy(25, seed=9, noise=0)


@cache
def _fitted(name):
    X, y = wavy(40)
    if name == "calibrated":  # as if the rows at one end had been missed by three error bars
        state = MODELS[name].fit(X, y).fitted_
        offset = state.outputs[0].posterior
        member = offset.inner.components[0][0]
        coordinates = Coordinates.of(Covariance(member.model, member.theta))
        calibration = Calibration(coordinates, member.data.X, np.where(np.arange(40) < 10, 9.0, 1.1), 1.0, 0.1)
        posterior = replace(offset, inner=CalibratedPosterior(offset.inner, calibration))
        output = replace(state.outputs[0], posterior=posterior)
        return MODELS[name]._adopt(replace(state, outputs=(output,)))
    if name == "rows twice":
        return MODELS[name].fit(np.r_[X, X[:5]], np.r_[y, y[:5]])
    if "sources" not in name:
        return MODELS[name].fit(X, y)
    cheap, values = wavy(50, seed=3)
    values = values**2 if "logarithm" in name else 5 - 2 * values + cheap[:, 0]
    return MODELS[name].fit(*stacked(fine=(X[:15], y[:15]), coarse=(cheap, values)))


@pytest.fixture(params=MODELS)
def model(request):
    return _fitted(request.param)


def test_it_learns_the_function(model):
    assert relative_error(model.predict(Z), TRUTH) < 0.35


def test_mean_std_and_covariance_agree(model):
    (mean, std), (same_mean, covariance) = model.predict(Z, return_std=True), model.predict(Z, return_cov=True)
    np.testing.assert_allclose([same_mean, model.predict(Z)], [mean, mean], rtol=1e-10)
    # The diagonal is set from the variances, so ask for each point twice and look between its two copies.
    between_copies = np.diag(model.predict(np.r_[Z, Z], return_cov=True)[1], len(Z))
    np.testing.assert_allclose(between_copies, std**2, rtol=1e-5, atol=1e-9)
    np.testing.assert_allclose(covariance, covariance.T, atol=1e-9)
    assert np.linalg.eigvalsh(covariance).min() > -1e-8
    noisy = model.predict(Z, return_std=True, noisy=True)[1]
    assert (noisy > std).all()
    # Two measurements at one point share the function's variance, and each has its own noise.
    twice = model.predict(np.r_[Z, Z], return_cov=True, noisy=True)[1]
    np.testing.assert_allclose(np.diag(twice, len(Z)), std**2, rtol=1e-5, atol=1e-9)
    np.testing.assert_allclose(np.diag(twice)[: len(Z)], noisy**2, atol=1e-9)


def test_a_point_does_not_depend_on_its_company(model):
    alone, among = model.predict(Z[:1], return_std=True), model.predict(np.r_[[[1e9, 1e9]], Z], return_std=True)
    np.testing.assert_allclose(np.ravel(alone), np.array(among)[:, 1], atol=1e-7)


def test_gradients_match_finite_differences(model):
    gradients = np.array(model.gradient(Z[:6], return_variance=True))
    for column, step in enumerate(np.diag([2e-4, 1e-3])):
        (ahead, ahead_std), (behind, behind_std) = (model.predict(Z[:6] + s, return_std=True) for s in (step, -step))
        expected = np.array([ahead - behind, ahead_std**2 - behind_std**2]) / (2 * step[column])
        np.testing.assert_allclose(gradients[:, :, column], expected, rtol=2e-3, atol=1e-5)


def test_samples_have_the_predicted_moments(model):
    points = np.r_[Z[:2], Z[:2] + np.array([0.02, 0.1])]  # in pairs that are strongly correlated
    mean, covariance = model.predict(points, return_cov=True)
    draws, scale = model.sample(points, 6000), np.sqrt(np.diag(covariance))
    np.testing.assert_allclose((draws.mean(axis=1) - mean) / scale, 0, atol=0.07)
    np.testing.assert_allclose((np.cov(draws) - covariance) / np.outer(scale, scale), 0, atol=0.15)
    assert (model.sample(points, 300, prior=True).std(axis=1) > 2 * scale).all()


def test_conditioning_follows_precise_rows_and_leaves_the_original(model):
    before = model.predict(Z, return_std=True)
    wanted = before[0][:2] + before[1][:2]
    mean, std = model.condition(Z[:2], wanted, y_std=0).predict(Z[:2], return_std=True)
    if not isinstance(model.noise, k.ARMA):  # there the correlated noise stays
        np.testing.assert_allclose(mean, wanted, atol=1e-5)
    assert (std < before[1][:2]).all()
    np.testing.assert_array_equal(model.predict(Z, return_std=True), before)


def test_leave_one_out_errors_match_their_error_bars(model):
    mean, std = model.leave_one_out()
    rows = 40 if isinstance(model, gf.GP) else 15
    assert 0.4 < np.std((wavy(40)[1][:rows] - mean[:rows]) / std[:rows]) < 1.6


def test_it_survives_saving_and_pickling(model, tmp_path):
    model.save(tmp_path / "model.gpf")
    loaded = gf.load(tmp_path / "model.gpf", functions=[cauchy])
    for copy in (loaded, pickle.loads(pickle.dumps(model))):
        assert type(copy) is type(model)
        np.testing.assert_allclose(copy.predict(Z, return_std=True), model.predict(Z, return_std=True), atol=1e-10)
    assert loaded.log_marginal_likelihood_ == model.log_marginal_likelihood_
    assert loaded.summary() == model.summary()
    assert "Leave-one-out" in model.summary()
