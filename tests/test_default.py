"""What the default must get right on data as simulators and laboratories give them."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import relative_error, stacked
from scipy import integrate, stats

import gpfuse as gf
from gpfuse import kernels as k
from gpfuse.fitting.heavy_tails import _tails
from gpfuse.fitting.stacking import _crps, _weights


def points(rows, inputs=2, seed=0):
    return np.random.default_rng(seed).random((rows, inputs))


def noise(rows, seed=0):
    return np.random.default_rng([seed, 1]).normal(size=rows)


def wave(X):
    return np.sin(5 * X[:, 0]) + X[:, 1] ** 2


def decay(X):
    return np.exp(-8 * X[:, 0] + 2 * X[:, 1])


def covered(model, Z, truth, **options):
    lower, upper = model.predict_interval(Z, **options)
    return np.mean((lower <= truth) & (truth <= upper))


# Stacking.


def test_the_score_is_the_crps_and_has_its_derivatives():
    def crps(mean, variance, y=0.7):
        below = integrate.quad(lambda t: stats.norm.cdf(t, mean, variance**0.5) ** 2, -np.inf, y)[0]
        return below + integrate.quad(lambda t: stats.norm.sf(t, mean, variance**0.5) ** 2, y, np.inf)[0]

    expected = (
        crps(0.2, 0.3),
        (crps(0.201, 0.3) - crps(0.199, 0.3)) / 2e-3,
        (crps(0.2, 0.301) - crps(0.2, 0.299)) / 2e-3,
    )
    np.testing.assert_allclose(np.ravel(_crps(np.array([[0.2], [0.3]]), np.array([0.7]))), expected, atol=1e-4)


def test_weights_go_to_those_whose_errors_cancel_and_not_to_a_hopeless_one():
    error, variance = noise(500), np.full(500, 0.1)
    weights = _weights(np.array([[error, variance], [-error, variance], [1e3 + error, variance]]), np.zeros(500))
    np.testing.assert_allclose(weights, [0.5, 0.5, 0], atol=0.01)


def test_intervals_hold_and_the_summary_is_honest_on_a_function_that_no_kernel_suits():
    def rough(X):
        return np.abs(X[:, 0] - X[:, 1]) + np.maximum(X[:, 2], X[:, 3]) + 0.3 * np.sin(9 * X[:, 4] * X[:, 0]) - 1

    Z, coverages, optimism = points(1000, 5, seed=99), [], []
    for seed in range(8):
        X = points(40, 5, seed)
        gp = gf.GP().fit(X, rough(X))
        coverages.append(covered(gp, Z, rough(Z), noisy=True))
        optimism.append(relative_error(gp.predict(Z), rough(Z)) / relative_error(gp.leave_one_out()[0], rough(X)))
    assert 0.91 < np.mean(coverages) < 0.985
    assert np.median(optimism) < 1.3
    assert "Stacked models" in gp.summary()


def test_on_a_grid_the_default_is_as_good_as_a_plain_kernel_and_claims_no_more():
    def additive(X):
        return X[:, 0] ** 2 + np.sin(3 * X[:, 1]) + np.exp(X[:, 2])

    X, Z = np.array(list(itertools.product(np.linspace(0, 1, 7), repeat=3))), points(300, 3)
    gp = gf.GP().fit(X, additive(X))
    error = relative_error(gp.predict(Z), additive(Z))
    assert error < 2 * relative_error(gf.GP(k.Gaussian()).fit(X, additive(X)).predict(Z), additive(Z))
    assert relative_error(gp.leave_one_out()[0], additive(X)) > error


@pytest.mark.parametrize("rows", [12, 40, 450])
def test_the_band_between_two_levels_admits_curvature(rows):
    def curved(X):
        return np.sin(3 * X[:, 0]) + (X[:, 1] - 0.3) ** 2

    X, Z = np.c_[points(rows, 1), np.arange(rows) % 2], np.c_[np.linspace(0.1, 0.9, 9), np.full(9, 0.5)]
    gp = gf.GP().fit(X, curved(X))
    mean, std = gp.predict(Z, return_std=True)
    assert (np.abs(mean - curved(Z)) < 2.5 * std).all()
    assert gp.predict([[0.5, 1.0]], return_std=True)[1] < 0.1 * std.min()


@pytest.mark.parametrize("shape", [np.abs, lambda across: 1.0 * (across > 0)], ids=["kink", "step"])
def test_a_kink_or_step_at_an_angle_is_found(shape):
    def truth(X):
        return shape(0.6 * X[:, 0] + 0.8 * X[:, 1] - 0.8) + np.cos(3 * X[:, 0])

    Z, ratios = points(1000, seed=99), []
    for seed in range(5):
        X = points(100, seed=seed)
        default, plain = (np.abs(gp.fit(X, truth(X)).predict(Z) - truth(Z)) for gp in (gf.GP(), gf.GP(k.Matern52())))
        ratios.append(default.mean() / plain.mean())
    assert stats.gmean(ratios) < 0.6


def test_the_mean_follows_a_stall():
    angle = np.repeat(np.r_[-4:17:1.5, 18, 19], 3) + 0.05 * noise(48)
    lift = np.where(angle < 17, 0.1 * angle + 0.005 * noise(48, 1), 1.1 + 0.08 * noise(48, 2))
    mean = gf.GP().fit(angle[:, None], lift).predict(np.linspace(18, 19, 11)[:, None])
    assert (np.abs(mean - 1.1) < 0.25).all()


def test_the_band_at_a_stall_is_as_wide_as_the_scatter_there_and_drag_stays_positive():
    angle = np.repeat(np.r_[-4:17:1.5, 18, 19], 3) + 0.05 * noise(48)
    lift = np.where(angle < 17, 0.1 * angle + 0.005 * noise(48, 1), 1.1 + 0.08 * noise(48, 2))
    drag = np.where(angle < 17, 0.008 + 6e-5 * angle**2, 0.2) * np.exp(np.where(angle < 17, 0.02, 0.2) * noise(48, 3))
    gp = gf.GP().fit(angle[:, None], np.c_[lift, drag])
    stalled, attached = gp.predict([[18.5], [5.7]], return_std=True, noisy=True)[1][:, 0]
    assert 0.5 < stalled / lift[angle > 17].std() < 3
    assert attached < stalled / 3
    assert gp.predict_interval(np.linspace(-4, 19, 100)[:, None], noisy=True)[0][:, 1].min() > 0


def test_the_band_holds_beside_a_step_along_an_input():
    def step(X):
        return X[:, 1] + (X[:, 0] > 0.5)

    Z = points(400, seed=99) * [0.1, 1] + [0.45, 0]
    designs = [points(120, seed=seed) for seed in range(4)]
    assert np.mean([covered(gf.GP().fit(X, step(X)), Z, step(Z)) for X in designs]) >= 0.85


def test_a_large_table_keeps_a_second_scale():
    def ripple(X):
        smooth = np.sin(4 * X[:, 0] + 3 * X[:, 1]) * np.cos(3 * X[:, 2] + X[:, 3])
        return smooth + 0.05 * np.sin(25 * X[:, 0]) * np.sin(22 * X[:, 1])

    X, Z = points(1300, 4), points(300, 4, seed=1)
    gp = gf.GP(solver=gf.Vecchia(150)).fit(X, ripple(X) + 0.003 * noise(1300))
    assert np.std(gp.predict(Z) - ripple(Z)) < 0.0125  # the ripple's own is 0.025


@pytest.mark.parametrize("slope", [0.0, 0.2])
def test_the_band_of_a_cycle_grows_when_it_is_forecast_as_far_again(slope):
    def cycle(t):
        return np.sin(2 * np.pi * t[:, 0]) + 0.5 * np.cos(4 * np.pi * t[:, 0] + 1) + slope * t[:, 0]

    future, held = np.linspace(5, 10, 100)[:, None], []
    for seed in range(5):
        t = 5 * points(70, 1, seed)
        gp = gf.GP().fit(t, cycle(t) + 0.2 * noise(70, seed))
        std = gp.predict(future, return_std=True)[1]
        assert std[-20:].mean() > 1.2 * std[:20].mean()
        assert relative_error(gp.predict(future), cycle(future)) < 0.8
        held.append(covered(gp, future, cycle(future)))
    assert np.mean(held) > 0.9


# Student-t noise.


def test_a_rows_variance_moves_the_mean_as_the_student_t_likelihood_does():
    y, variance = 0.1 * stats.t.rvs(3, size=400, random_state=0), 0.002
    found = _tails(k.StudentT(3), 0.01, y.std(), y, np.zeros(400), np.full(400, variance))
    assert found.scale == pytest.approx(0.1, rel=0.2)
    f = np.linspace(-0.4, 0.4, 2001)[:, None]
    density = stats.norm.pdf(f, 0, variance**0.5) * stats.t.pdf(y - f, 3, scale=found.scale)
    pulled = found.y * variance / (variance + found.variances * (3 + 1) / (3 + 3))  # without the Fisher factor
    np.testing.assert_allclose(pulled, (f * density).sum(axis=0) / density.sum(axis=0), rtol=0.01)


@pytest.mark.parametrize("wild", [1.5, 1000.0])
@pytest.mark.parametrize("options", [{}, {"kernel": k.Matern52()}, {"kernel": k.Matern52(), "solver": "vecchia"}])
def test_with_student_t_noise_wild_rows_stay_and_do_no_harm(wild, options):
    X, Z, is_wild = points(60), points(200, seed=1), np.arange(60) < 6
    y = wave(X) + 0.05 * noise(60)
    gp = gf.GP(noise=k.StudentT(), **options).fit(X, y + wild * is_wild)
    clean = gf.GP(**options).fit(X[~is_wild], y[~is_wild])
    assert not len(gp.outliers_)
    assert relative_error(gp.predict(Z), wave(Z)) < 1.5 * relative_error(clean.predict(Z), wave(Z))
    mean, std = gp.leave_one_out()
    assert np.ptp(std) < 1, "a row's own weight may not widen its band"
    assert np.abs(mean - y).max() < 0.4


def test_student_t_noise_does_no_harm_to_normal_noise_or_to_a_real_peak():
    X, Z = points(80), points(200, seed=1)
    for truth in (wave, lambda X: np.exp(6 * X[:, 0] * X[:, 1])):
        y = truth(X) + 0.1 * noise(80)
        heavy, plain = (gf.GP(noise=each).fit(X, y) for each in (k.StudentT(), k.White()))
        assert relative_error(heavy.predict(Z), truth(Z)) < 1.3 * relative_error(plain.predict(Z), truth(Z))


def test_student_t_noise_serves_one_source_of_two_and_the_command(command):
    cheap, accurate, Z = points(60), points(8, seed=1), points(100, seed=2)
    X, y, source = stacked(
        L=(cheap, wave(cheap) + 0.02 * stats.cauchy.rvs(size=60, random_state=0)), H=(accurate, 2 * wave(accurate))
    )
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "source": source, "y": y}).to_csv("runs.csv", index=False)
    options = ["--inputs", "a,b", "--output", "y", "--source", "source", "--target", "H", "--noise", "L=student-t"]
    assert "Student-t with 1" in command("fit", "runs.csv", *options, "--save", "m.gpf").out
    assert relative_error(gf.load("m.gpf").predict(Z), 2 * wave(Z)) < 0.05
    with pytest.raises(gf.InputError, match="1 to 30 degrees"):
        k.StudentT(0)


# Conditioning.


def test_rows_that_contradict_the_model_retune_it_with_a_warning():
    def stalling(X):
        return wave(X) - 3 * np.abs(np.sin(20 * X[:, 0])) * (X[:, 0] > 0.7)

    X, new, Z = points(40) * [0.7, 1], *(points(rows, seed=rows) * [0.3, 1] + [0.7, 0] for rows in (20, 200))
    gp = gf.GP().fit(X, stalling(X))
    with pytest.warns(UserWarning, match="contradict the model of y: row .* fitted afresh") as caught:
        later = gp.condition(new, stalling(new))
    assert caught[0].filename == __file__
    assert covered(later, Z, stalling(Z), noisy=True) > 0.8
    assert covered(gp.condition(new, stalling(new), retune=False), Z, stalling(Z), noisy=True) < 0.3


def test_a_marker_that_comes_by_conditioning_is_set_aside():
    gp, Z = gf.GP().fit(points(30), wave(points(30))), points(50, seed=1)
    with pytest.warns(UserWarning, match="set row 30 aside"):
        later = gp.condition([[0.5, 0.5]], [-999])
    np.testing.assert_allclose(later.predict(Z), gp.predict(Z), atol=1e-6)


@pytest.mark.filterwarnings("error")
def test_ordinary_rows_and_named_kernels_are_not_retuned():
    X, y = points(60), wave(points(60)) + 0.1 * noise(60)
    gp, named = gf.GP().fit(X[:40], y[:40]), gf.GP(k.Matern52()).fit(X, y)
    assert repr(gp.condition(X[40:], y[40:]).kernel_) == repr(gp.kernel_)
    with pytest.warns(UserWarning, match="named, so it was not retuned"):
        assert repr(named.condition([[0.5, 0.5]], [9.0]).kernel_) == repr(named.kernel_)


# Transforms and ranges.


def test_a_stated_logarithm_is_the_model_of_the_logarithm():
    X, Z = points(30), points(20, seed=1)
    y = decay(X) * np.exp(0.2 * noise(30))
    logged, plain = gf.GP(k.Matern52(), transform="log").fit(X, y), gf.GP(k.Matern52()).fit(X, np.log(y))
    np.testing.assert_allclose(logged.predict(Z), np.exp(plain.predict(Z)), rtol=1e-6)
    for options in ({}, {"level": 0.5, "noisy": True}):
        expected = np.exp(plain.predict_interval(Z, **options))
        np.testing.assert_allclose(logged.predict_interval(Z, **options), expected, rtol=1e-6)
    np.testing.assert_allclose(logged.sample(Z, 3), np.exp(plain.sample(Z, 3)), rtol=1e-4)
    assert logged.log_marginal_likelihood_ == pytest.approx(plain.log_marginal_likelihood_ - np.log(y).sum())


def test_a_plain_interval_is_normal():
    gp = gf.GP(k.Matern52()).fit(points(15), wave(points(15)))
    mean, std = gp.predict(points(9, seed=1), return_std=True)
    np.testing.assert_allclose(gp.predict_interval(points(9, seed=1), 0.8), stats.norm.interval(0.8, mean, std))


@pytest.mark.parametrize("rows", [14, 40, 450])
def test_data_that_span_decades_stay_positive_and_keep_their_digits(rows):
    X, Z = points(rows), points(300, seed=1)
    gp = gf.GP().fit(X, decay(X) * np.exp(0.1 * noise(rows)))
    assert gp.predict_interval(3 * Z - 1, noisy=True)[0].min() > 0
    assert gp.sample(Z[:50], 20).min() > 0
    assert np.median(np.abs(np.log(gp.predict(Z) / decay(Z)))) < 0.15  # the noise is 0.1
    assert "logarithm" in gp.summary()
    assert gf.GP(transform=None).fit(X, decay(X)).predict_interval(3 * Z - 1)[0].min() < 0


@pytest.mark.parametrize("rows", [12, 40, 450])
def test_an_output_that_falls_straight_to_zero_may_go_below(rows):
    X = points(rows)
    X[0] = 0.0
    gp = gf.GP().fit(X, 0.005 + X[:, 0] + 0.2 * X[:, 1] + 0.001 * noise(rows))
    assert gp.predict([[-0.3, 0.0]]) == pytest.approx(-0.295, abs=0.03)


def test_several_sources_find_a_power_law():
    def stress(X):
        return (0.2 + X[:, 0]) ** -2.5 * (0.3 + X[:, 1]) ** 1.5 / (0.2 + X[:, 2])

    cheap, accurate, Z = points(40, 3), points(8, 3, seed=1), points(200, 3, seed=2)
    runs = stacked(coarse=(cheap, 0.8 * stress(cheap) ** 0.95), fine=(accurate, stress(accurate)))
    found, plain = (gf.MultiFidelityGP("fine", transform=each).fit(*runs).predict(Z) for each in ("auto", None))
    assert relative_error(found, stress(Z)) < 0.5 * relative_error(plain, stress(Z))


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.sampled_from([8, 30]), st.sampled_from([(0, 100), (0, None), (None, 100)]), st.integers(0, 99))
def test_nothing_leaves_a_stated_range(rows, limits, seed):
    X, Z = points(rows, seed=seed), 2 * points(60) - 0.5
    y = np.clip(50 + 90 * wave(X) + 5 * noise(rows, seed), 0, 100)
    gp = gf.GP(output_range=limits).fit(X, y)
    expected = gf.expectation(gp, Z[:3, :1], {1: stats.norm(0.5, 0.5)}, "quantile", level=0.9, nodes=256)["mean"]
    every = np.concatenate([gp.predict(Z), *gp.predict_interval(Z, noisy=True), *gp.sample(Z, 5).T, expected])
    assert limits[0] is None or every.min() >= 0
    assert limits[1] is None or every.max() <= 100 + 1e-9


def test_a_negative_value_undoes_a_logarithm_that_the_fit_chose():
    X = points(30)
    gp = gf.GP().fit(X, decay(X))
    later = gp.condition([[1.3, 0.5]], [-0.5], y_std=0)
    assert later.predict([[1.3, 0.5]]) == pytest.approx(-0.5, abs=0.01)
    assert len(later.leave_one_out()[0]) == 31
    with pytest.raises(gf.InputError, match=r"Row 30 has -0\.5 for y, which has no logarithm"):
        gf.GP(transform="log").fit(X, decay(X)).condition([[1.3, 0.5]], [-0.5])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transform": "log"}, "Row 0 has 0 for y, which has no logarithm"),
        ({"transform": "sqrt"}, "transform must be one of"),
        ({"transform": "log", "noise": 0.1}, "give known noise as y_std"),
        ({"output_range": (0, 2)}, "Row 3 has 3 for y, outside the output's range of 0 to 2"),
        ({"output_range": (2, 0)}, "output_range must be"),
        ({"output_range": "01"}, "output_range must be"),
    ],
)
def test_what_a_transform_or_range_rules_out_is_refused(options, message):
    with pytest.raises(gf.InputError, match=message):
        gf.GP(**options).fit(points(4), [0.0, 1.0, 2.0, 3.0])


def test_the_commands_keep_a_range(command):
    pd.DataFrame({"t": np.arange(8), "yield": [2, 9, 40, 78, 95, 99, 99.5, 100]}).to_csv("runs.csv", index=False)
    pd.DataFrame({"t": [-2, 3.5, 9]}).to_csv("points.csv", index=False)
    assert "kept up to 100" in command("fit", "runs.csv", "--output-range", "0:100", "--save", "m.gpf").out
    assert command("predict", "m.gpf", "points.csv", "-o", "out.csv").ok
    table, model = pd.read_csv("out.csv"), gf.load("m.gpf")
    np.testing.assert_allclose(table[["lower", "upper"]].T, model.predict_interval(table))
    assert table.lower.min() >= 0 and table.upper.max() == 100
    assert model.get_params()["output_range"] == (0, 100)
    assert "line 9 has 100 for yield" in command("fit", "runs.csv", "--output-range", ":99.9").err
    assert "LOW:HIGH" in command("fit", "runs.csv", "--output-range", "0-100").err


# Repeats, markers and peaks.


@pytest.mark.parametrize("rows", [15, 40])
def test_rows_that_are_entered_twice_count_once(rows):
    X, Z = points(rows), points(20, seed=1)
    y, twice = wave(X) + 0.1 * noise(rows), np.r_[:rows, :8]
    once, gp = gf.GP().fit(X, y), gf.GP().fit(X[twice], y[twice])
    np.testing.assert_allclose(gp.predict(Z, True, noisy=True), once.predict(Z, True, noisy=True), atol=1e-9)
    np.testing.assert_allclose(gp.leave_one_out(), np.array(once.leave_one_out())[:, twice], atol=1e-9)
    assert not len(gp.outliers_)


def test_equal_values_among_true_repeats_all_count():
    x = np.repeat(np.linspace(0, 1, 12), 4)[:, None]
    assert gf.GP().fit(x, np.tile([0, 0, 0, 1.0], 12)).predict([[0.5]]) == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("wrong", [-999, 50])
def test_an_outlier_among_many_repeats_is_set_aside(wrong):
    x = np.repeat(np.linspace(0, 1, 12), 10)[:, None]
    gp = gf.GP().fit(x, np.where(np.arange(120) == 45, wrong, np.sin(6 * x[:, 0]) + 0.1 * noise(120)))
    assert gp.outliers_.tolist() == [45]
    assert gp.noise_std_ == pytest.approx(0.1, rel=0.25)


@pytest.mark.parametrize("transform", ["auto", "log"])
def test_many_repeats_keep_noise_that_grows_with_the_output(transform):
    x = np.repeat(np.linspace(0, 1, 12), 10)[:, None]
    gp = gf.GP(transform=transform).fit(x, np.exp(6 * x[:, 0] + 0.2 * noise(120)))
    np.testing.assert_allclose(np.ravel(gp.predict_interval([[0.0]], noisy=True)), np.exp([-0.4, 0.4]), rtol=0.2)


@pytest.mark.parametrize(("rows", "markers"), [(15, 1), (100, 10), (450, 5)])
def test_nines_are_markers_even_when_they_are_not_far_off(rows, markers):
    X = points(rows)
    gp = gf.GP().fit(X, np.where(np.arange(rows) < markers, -999, 50 * decay(X) * np.exp(0.1 * noise(rows))))
    assert gp.outliers_.tolist() == list(range(markers))
    assert "logarithm" in gp.summary()


def test_many_repeats_are_as_good_as_their_means():
    X, Z = points(30), points(200, seed=1)
    y = wave(X)[:, None] + 0.3 * noise(12_000).reshape(30, 400)
    gp = gf.GP().fit(np.repeat(X, 400, axis=0), y.ravel())
    of_means = gf.GP().fit(X, y.mean(axis=1))
    assert relative_error(gp.predict(Z), wave(Z)) < 1.5 * relative_error(of_means.predict(Z), wave(Z))
    assert gp.noise_std_ == pytest.approx(0.3, rel=0.03)
    mean, std = gp.leave_one_out()
    assert np.std((y.ravel() - mean) / std) == pytest.approx(1, abs=0.05)
    assert "(from the repeats)" in gp.summary()
    assert len(gp.condition(Z[:2], wave(Z[:2])).leave_one_out()[0]) == 12_002


@pytest.mark.parametrize(("marker", "rows"), [(-999, [3, 11, 20, 33]), (9999, list(range(8))), (-1234.5, [3, 11, 20])])
def test_several_markers_are_named_and_harmless(marker, rows):
    X, Z = points(40), points(100, seed=1)
    X = X[np.argsort(X[:, 0])] if marker == 9999 else X  # a whole region that failed
    y = 2 + wave(X) + 0.02 * noise(40)
    gp = gf.GP().fit(X, np.where(np.isin(np.arange(40), rows), marker, y))
    assert gp.outliers_.tolist() == rows
    without = gf.GP().fit(np.delete(X, rows, axis=0), np.delete(y, rows))
    assert relative_error(gp.predict(Z), without.predict(Z)) < 0.02


@pytest.mark.parametrize("seed", [1, 10])
def test_a_region_of_huge_values_is_real(seed):
    X = points(60, seed=seed)
    assert not len(gf.GP().fit(X, wave(X) + 5000 * (X[:, 0] > 0.85)).outliers_)


def test_a_peak_that_two_sources_both_measure_is_kept():
    def peak(X):
        return 1 + 0.1 * X[:, 0] + 4 * (X[:, 0] == 0.5)

    cheap = np.linspace(0, 1, 21)[:, None]
    model = gf.MultiFidelityGP("H").fit(*stacked(L=(cheap, 0.9 * peak(cheap)), H=(cheap[::2], peak(cheap[::2]))))
    assert not len(model.outliers_)
    assert model.predict([[0.5]]) == pytest.approx(5.05, abs=0.05)


# Extrapolating.


def flags(X, Z):
    return gf.GP(k.Matern52()).fit(X, noise(len(X))).extrapolating(Z)


@pytest.mark.parametrize("inputs", [1, 2, 3])
def test_a_hole_is_extrapolation(inputs):
    X = points(60 * inputs**2, inputs)
    X = X[np.linalg.norm(X - 0.5, axis=1) > 0.2 + 0.05 * inputs]
    assert flags(X, [[0.5] * inputs, X[0]]).tolist() == [True, False]


def test_a_category_beyond_its_own_runs_is_extrapolation():
    X = pd.DataFrame(
        {"load": np.r_[np.linspace(0, 1, 20), np.linspace(0, 0.4, 15)], "alloy": 20 * ["al"] + 15 * ["ti"]}
    )
    assert flags(X, {"load": [0.9, 0.9, 0.3], "alloy": ["ti", "al", "ti"]}).tolist() == [True, False, False]


@pytest.mark.parametrize("scatter", [0, 0.03])
def test_leaving_the_line_of_inputs_that_move_together_is_extrapolation(scatter):
    X, Z = points(60, 8), np.full((2, 8), 0.5)
    X[:, 1], Z[0, :2] = X[:, 0] + scatter * noise(60), (0.3, 0.7)
    assert flags(X, Z).tolist() == [True, False]


DESIGNS = {
    **{
        f"{rows} in {inputs}": points(rows, inputs) for rows, inputs in ((10, 1), (20, 2), (200, 2), (40, 8), (2000, 3))
    },
    "grid": np.array(list(itertools.product([0, 0.5, 1], np.linspace(0, 1, 25)))),
    "two levels": np.array(list(itertools.product([0, 1], repeat=6))),
    "decades": np.geomspace(1e-3, 1, 13)[:, None],
}


@pytest.mark.parametrize("name", DESIGNS)
def test_an_ordinary_design_is_rarely_flagged_inside(name):
    X = DESIGNS[name]
    Z = X.min(axis=0) + np.ptp(X, axis=0) * points(2000, X.shape[1], seed=5)
    assert flags(X, np.r_[X, Z])[len(X) :].mean() < 0.02
    assert not flags(X, X).any()
