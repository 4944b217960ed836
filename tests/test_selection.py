from dataclasses import replace

import numpy as np
import pytest
from problems import coverage, high, lin, relative_error, wavy
from scipy.signal import lfilter
from sklearn.gaussian_process import kernels as sk

import gpfuse as gf
from gpfuse import kernels as k

SOURCES = {
    "Gaussian": sk.RBF(0.1),
    "Exponential": sk.Matern(0.3, nu=0.5),
    "Matern32": sk.Matern(0.15, nu=1.5),
    "Matern52": sk.Matern(0.15, nu=2.5),
    "RationalQuadratic": sk.RationalQuadratic(0.05, 0.3),
    "Periodic": sk.ExpSineSquared(1.0, 0.17),
    "Linear": sk.DotProduct(1.0),
}


@pytest.mark.parametrize("name", SOURCES)
def test_data_from_a_kernel_mostly_elect_it(name):
    elected = []
    for seed in range(7):
        rng = np.random.default_rng(seed)
        X = rng.random((150, 1))
        y = np.linalg.cholesky(SOURCES[name](X) + 1e-6 * np.eye(150)) @ rng.normal(size=150)
        elected.append(gf.GP().fit(X, y).kernel_.formula().split("(")[0].split("[")[0])
    assert elected.count(name) >= 4, elected


def test_trend_and_season_are_carried_forward():
    years = np.arange(0, 40, 1 / 12)
    truth = 300 + 0.8 * years + 0.012 * years**2 + 3 * np.sin(2 * np.pi * years) + np.cos(4 * np.pi * years)
    y = truth + 0.2 * np.random.default_rng(0).normal(size=len(years))
    gp = gf.GP().fit(years[:400, None], y[:400])
    assert np.abs(gp.predict(years[400:, None]) - truth[400:]).max() < 1


@pytest.mark.parametrize("rows", [8, 30, 200])
def test_an_exact_plane_is_continued(rows):
    X, far = np.random.default_rng(0).random((rows, 3)), np.array([[5.0, -4, 3]])
    assert gf.GP().fit(X, X @ [1, -2, 3] + 4).predict(far)[0] == pytest.approx(26, abs=1e-3)


def test_a_skewed_input_is_warped():
    X = np.geomspace(1, 1000, 60)[:, None]
    y = np.sin(2 * np.log(X[:, 0])) + 0.02 * np.random.default_rng(0).normal(size=60)
    Z = np.geomspace(1, 1000, 200)[:, None]
    assert relative_error(gf.GP().fit(X, y).predict(Z), np.sin(2 * np.log(Z[:, 0]))) < 0.03


@pytest.mark.parametrize("by_time", [False, True])
def test_arma_coefficients_are_recovered(by_time):
    rng = np.random.default_rng(0)
    X, noise = rng.random((400, 1)), 0.1 * lfilter([1, 0.4], [1, -0.7], rng.normal(size=400))
    order = rng.permutation(400) if by_time else np.arange(400)
    y, time = np.sin(6 * X[:, 0]) + noise, 50 + 0.25 * order if by_time else None
    gp = gf.GP(k.Matern52(), noise=k.ARMA(1, 1)).fit(X[order], y[order], time=time)
    np.testing.assert_allclose(np.ravel(gp.fitted_.outputs[0].descriptions[0].arma), [0.7, 0.4], atol=0.1)
    assert gp.noise_std_ == pytest.approx(0.1 * 3.372549**0.5, rel=0.2)


@pytest.mark.parametrize("noise", ["auto", k.Varying()])
def test_a_varying_noise_level_is_recovered(noise):
    X = lin(400)
    level = 0.02 + 0.3 * X[:, 0] ** 2
    gp = gf.GP(noise=noise).fit(X, np.sin(6 * X[:, 0]) + level * np.random.default_rng(0).normal(size=400))
    quiet, noisy = (gp.predict(X[20::60], return_std=True, noisy=flag)[1] for flag in (False, True))
    np.testing.assert_allclose(np.sqrt(noisy**2 - quiet**2), level[20::60], rtol=0.3)


@pytest.mark.parametrize("noise", [0, 0.03])
@pytest.mark.parametrize("size", [2, 1e4])
@pytest.mark.parametrize(("rows", "bad"), [(15, [6]), (40, [11]), (120, [5, 50, 90])])
def test_gross_outliers_are_named_and_do_no_harm(rows, bad, size, noise):
    X = lin(rows)
    y = np.sin(6 * X[:, 0]) + noise * np.random.default_rng(0).normal(size=rows)
    y[bad] += size
    gp = gf.GP().fit(X, y)
    assert gp.outliers_.tolist() == bad
    assert f"row {bad[0]}" in gp.summary()
    assert relative_error(gp.predict(X), np.sin(6 * X[:, 0])) < 0.002 + 1.5 * noise


FEATURES = {
    "step": lambda x: 1.0 * (x > 0.52),
    "kink": lambda x: np.abs(x - 0.5),
    "stall": lambda x: np.where(x < 0.9, x, 0.5),
    "stall at the last row": lambda x: np.where(x < 0.99, x, 0.5),
    "peak": lambda x: np.exp(-(((x - 0.5) / 0.06) ** 2)),
    "forrester": lambda x: high(x[:, None]),
}


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("rows", [21, 60])
@pytest.mark.parametrize("name", FEATURES)
def test_real_features_are_not_outliers(name, rows, noise):
    y = FEATURES[name](lin(rows)[:, 0]) + noise * np.random.default_rng(0).normal(size=rows)
    assert not len(gf.GP().fit(lin(rows), y).outliers_)


def test_the_comparison_scores_what_it_says():
    (X, y), (Z, truth) = wavy(60), wavy(40, seed=1)
    table = gf.compare_kernels(X, y, [k.Exponential(), k.Gaussian()], Z, truth)
    assert table.index.tolist() == ["Gaussian", "Exponential"]
    gp, inside = gf.GP(k.Gaussian()).fit(X, y), ((X.min(axis=0) <= Z) & (X.max(axis=0) >= Z)).all(axis=1)
    mean, std = gp.predict(Z[inside], return_std=True)
    held, spread = gp.leave_one_out()
    density = -0.5 * np.sum(((y - held) / spread) ** 2 + np.log(2 * np.pi * spread**2))
    expected = [gp.log_marginal_likelihood_, np.abs(mean - truth[inside]).sum(), (std**2).sum(), density]
    np.testing.assert_allclose(table.loc["Gaussian"], expected)


def test_the_vote_prefers_the_right_smoothness():
    kernels = [k.Exponential(), k.Gaussian()]
    winner, tally = gf.vote_kernels(*wavy(60, noise=0.005), kernels, splits=5)
    assert winner is kernels[1]
    assert tally.to_dict() == {"Gaussian": 5, "Exponential": 0}


def test_coordinate_descent_reaches_newtons_optimum_within_its_budget():
    X, y = wavy(40)
    gp = gf.GP(k.Matern52(), optimizer=gf.CoordinateDescent(budget=900)).fit(X, y)
    best = gf.GP(k.Matern52(), hyperparameters="likelihood").fit(X, y).log_marginal_likelihood_
    assert len(gp.trace_) == 900
    assert (np.diff(gp.trace_) >= 0).all()
    assert gp.trace_[-1] == pytest.approx(gp.log_marginal_likelihood_)
    assert best - 0.3 < gp.log_marginal_likelihood_ < best + 1e-3


@pytest.mark.parametrize("metric", ["error", "variance"])
def test_coordinate_descent_lowers_held_out_metrics(metric):
    trace = gf.GP(k.Matern52(), optimizer=gf.CoordinateDescent(metric, 60)).fit(*wavy(40)).trace_
    assert trace[-1] < 0.8 * trace[0]


@pytest.mark.parametrize("seed", [6, 80])
def test_a_plateau_is_not_called_noise(seed):
    X = np.random.default_rng(seed).random((80 + 40 * (seed == 6), 3))
    y = 1.0 * ((X[:, 0] > 0.7) & (X[:, 1] > 0.7)) + 0.2 * X[:, 0]
    assert gf.GP().fit(X, y).predict([[0.9, 0.9, 0.5]])[0] == pytest.approx(1.18, abs=0.25)


@pytest.mark.parametrize("rows", [8, 12, 20])
@pytest.mark.parametrize(("decades", "power"), [(4, -0.2), (3, -1.0), (6, 0.1)])
def test_a_sweep_over_decades_is_not_read_as_noise(decades, power, rows):
    X, Z = (np.logspace(2, 2 + decades, count)[:, None] for count in (rows, 100))
    assert relative_error(gf.GP().fit(X, X[:, 0] ** power).predict(Z), Z[:, 0] ** power) < 0.05


@pytest.mark.parametrize("rows", [10, 12, 25])
def test_the_top_of_a_steep_climb_is_not_an_outlier(rows):
    X = lin(rows, 0.1, 10)
    assert not len(gf.GP().fit(X, 24 / X[:, 0]).outliers_)


@pytest.mark.parametrize("rows", [60, 100])
def test_a_nearly_exact_model_keeps_error_bars_that_hold(rows):
    X, Z = np.random.default_rng(0).random((rows, 1)), lin(300, 0.05, 0.95)
    gp = gf.GP().fit(X, np.exp(-5 * X[:, 0]) * np.cos(30 * X[:, 0]))
    assert gp.predict(Z, return_std=True)[1].min() > 0
    assert coverage(gp, Z, np.exp(-5 * Z[:, 0]) * np.cos(30 * Z[:, 0])) > 0.85


def test_sampling_does_not_lose_a_sharp_optimum():
    X = np.random.default_rng(0).random((260, 10))
    y = np.sin(4 * X[:, 3]) + 3 * X[:, 1] ** 2 * X[:, 2]
    assert relative_error(gf.GP().fit(X[:60], y[:60]).predict(X[60:]), y[60:]) < 0.003


@pytest.mark.parametrize(("rows", "reason"), [(120, "Gate"), (410, "times as wide")])
def test_error_bars_widen_near_a_kink(rows, reason):
    def kinked(X):
        return np.abs(X[:, 0] + 0.5 * X[:, 1] - 0.7) + np.sin(2 * X[:, 1])

    held = []
    for seed in range(5):
        X, Z = np.split(np.random.default_rng(seed).random((3000 + rows, 2)), [rows])
        near, gp = Z[np.abs(Z[:, 0] + 0.5 * Z[:, 1] - 0.7) < 0.05], gf.GP().fit(X, kinked(X))
        own = gf.GP(gp.kernel_).fit(X, kinked(X))
        held.append([coverage(model, near, kinked(near)) for model in (gp, own)])
    widened, plain = np.mean(held, axis=0)
    assert widened > 1.5 * plain
    assert reason in gp.summary()


def test_a_right_model_is_seldom_widened():
    fits = [gf.GP().fit(*wavy(90, seed=seed)).fitted_.outputs[0] for seed in range(20)]
    assert sum(output.posterior.diagnostics().largest_inflation > 1 for output in fits) <= 2


@pytest.mark.parametrize("seed", range(4))
def test_a_few_members_predict_as_the_whole_mixture_does(seed):
    gp = gf.GP().fit(*wavy(14, seed=seed))
    few, Z = gp.fitted_.outputs[0].posterior.inner, gp.encode(wavy(200, seed=9)[0])
    (mean, variance), (exact_mean, exact_variance) = few.predict(Z), replace(few, reduced_weights=None).predict(Z)
    assert len(few.components[0]) <= 12 < len(few.members)
    assert np.sqrt(np.mean((mean - exact_mean) ** 2 / exact_variance)) < 0.1
    assert np.sqrt(np.mean((np.sqrt(variance / exact_variance) - 1) ** 2)) < 0.1


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_a_quadratic_on_a_coarse_grid_is_found(unit):
    def truth(X):
        return 5 + X[:, 0] ** 2 + (2 * X[:, 0] + 1) * X[:, 1]

    X = np.array([(a, b) for a in np.linspace(0, 2, 5) for b in (-3, -1, 1, 3)])
    between = np.array([[0.2, 0.0], [1.3, 2.0], [1.9, -2.1]])
    mean, std = np.divide(gf.GP().fit(X, unit * truth(X)).predict(between, return_std=True), unit)
    np.testing.assert_allclose(mean, truth(between), atol=1e-4)
    assert std.max() < 1e-3
