import subprocess
import sys
import tracemalloc
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import cauchy, coverage, high, lin, relative_error, wavy
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpfuse as gf
from gpfuse import kernels as k

both = pytest.mark.parametrize("kernel", ["auto", k.Matern52()], ids=["auto", "named"])


@parametrize_with_checks([gf.GP(), gf.GP(k.Matern52())])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@both
def test_repeats_are_noise_unless_the_data_are_exact(kernel):
    X, y = np.c_[[0, 0.25, 0.5, 0.5, 0.75, 1]], [0, 1.2, 1.9, 2.1, 1.2, 0]
    assert gf.GP(kernel).fit(X, y).predict([[0.5]])[0] == pytest.approx(2, abs=0.15)
    with pytest.raises(ValueError, match="Rows 2 and 3"):
        gf.GP(kernel, noise=0).fit(X, y)


@pytest.mark.parametrize("options", [{}, {"kernel": k.Gaussian()}, {"kernel": k.Gaussian(), "noise": 0}])
def test_points_that_nearly_coincide(options):
    X = np.r_[lin(200), 0.5 + 10.0 ** -np.arange(3, 13)[:, None]]
    mean, std = gf.GP(**options).fit(X, np.sin(6 * X[:, 0])).predict(lin(777), return_std=True)
    assert relative_error(mean, np.sin(6 * lin(777)[:, 0])) < 1e-3
    assert (std >= 0).all()


@both
@pytest.mark.parametrize("rows", [1, 12])
@pytest.mark.parametrize("value", [0.0, 0.1, -7e5])
def test_a_constant_output_keeps_doubt_away_from_the_data(kernel, rows, value):
    gp = gf.GP(kernel).fit(lin(rows), np.full(rows, value))
    mean, std = gp.predict([[0.0], [5.0]], return_std=True)
    np.testing.assert_allclose(mean, value)
    assert std[1] > max(100 * std[0], 0.1 * abs(value))
    assert "Leave-one-out" in gp.summary()


@both
def test_an_idle_input_does_no_harm(kernel):
    (X, y), (Z, _) = wavy(30), wavy(9, seed=1)
    padded = gf.GP(kernel).fit(np.c_[X, np.full(30, 7.0)], y).predict(np.c_[Z, np.full(9, 7.0)], return_std=True)
    np.testing.assert_allclose(padded, gf.GP(kernel).fit(X, y).predict(Z, return_std=True), atol=1e-6)


@both
@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.sampled_from([25, 200]), st.integers(-6, 7), st.sampled_from([1e-8, 1.0, 1e8]), st.integers(0, 99))
def test_units_and_row_order_change_nothing(kernel, rows, power, factor, seed):
    (X, y), (Z, _) = wavy(rows, seed), wavy(9, seed=100)
    order, scale = np.random.default_rng(seed).permutation(rows), np.array([10.0**power, 10.0**-power])
    for transform, shift in ((None, 50), ("auto", 0)):  # a logarithm depends on where zero is
        gp = gf.GP(kernel, transform=transform)
        mean, std = gp.fit(X[order] * scale, (y[order] + shift) * factor).predict(Z * scale, return_std=True)
        expected = gp.fit(X, y).predict(Z, return_std=True)
        np.testing.assert_allclose([mean / factor - shift, std / factor], expected, atol=1e-5)


@both
def test_inputs_that_are_timestamps(kernel):
    X, y = np.round(lin(30) * 3600), high(lin(30)) + np.random.default_rng(0).normal(size=30) / 10
    shifted = gf.GP(kernel).fit(X + 1.7e9, y).predict(X + 1.7e9 + 30)
    np.testing.assert_allclose(shifted, gf.GP(kernel).fit(X, y).predict(X + 30), atol=1e-6)


@pytest.mark.parametrize("kernel", ["auto", k.Gaussian()])
def test_error_falls_as_a_grid_is_refined(kernel):
    Z = np.random.default_rng(0).random((300, 2))
    errors = []
    for side in (4, 8, 12, 16, 24):
        X = np.array(np.meshgrid(lin(side), lin(side))).reshape(2, -1).T
        gp = gf.GP(kernel).fit(X, np.sin(6 * X[:, 0]) * np.cos(4 * X[:, 1]))
        errors.append(relative_error(gp.predict(Z), np.sin(6 * Z[:, 0]) * np.cos(4 * Z[:, 1])))
    assert errors[0] > errors[1]
    assert max(errors[2:]) < 1e-3


@both
@pytest.mark.parametrize("slope", [0, 20])
@pytest.mark.parametrize("periods", [6, 20, 80])
def test_a_fast_sine_is_not_written_off_as_noise(kernel, periods, slope):
    X = lin(10 * periods)
    wave = np.sin(2 * np.pi * periods * X[:, 0])
    gp = gf.GP(kernel).fit(X, wave + slope * X[:, 0] + 0.15 * np.random.default_rng(0).normal(size=len(X)))
    assert relative_error(gp.predict(X) - slope * X[:, 0], wave) < 0.2


@both
def test_three_inputs_of_thirty_are_found(kernel):
    X = np.random.default_rng(0).random((500, 30))
    y = np.sin(4 * X[:, 3]) + 3 * X[:, 11] ** 2 * X[:, 20]
    gp = gf.GP(kernel).fit(X[:200], y[:200])
    assert relative_error(gp.predict(X[200:]), y[200:]) < 0.05
    line = next(line for line in gp.summary().splitlines() if line.startswith("Inputs that matter"))
    assert {word for word in line.split() if word.startswith("x")} == {"x3", "x11", "x20"}


@both
def test_noise_is_learned_in_the_users_units(kernel):
    X = lin(150)
    gp = gf.GP(kernel).fit(X, 1000 * np.sin(6 * X[:, 0]) + 50 * np.random.default_rng(1).normal(size=150))
    assert 40 < gp.noise_std_ < 60
    quiet, noisy = (gp.predict(X, return_std=True, noisy=flag)[1] for flag in (False, True))
    np.testing.assert_allclose(noisy**2 - quiet**2, gp.noise_std_**2)


def test_known_noise_for_each_row():
    X, y_std = lin(30), np.where(np.arange(30) % 2, 2.0, 1e-3)
    truth = np.sin(6 * X[:, 0])
    gp = gf.GP().fit(X, truth + y_std * np.random.default_rng(0).normal(size=30), y_std=y_std)
    assert np.abs(gp.predict(X) - truth)[:-1].max() < 0.01


@both
def test_each_output_is_as_good_as_its_own_fit(kernel):
    X = lin(40)
    Y = np.c_[1e6 * X, 1e-3 * np.sin(20 * X)]
    gp = gf.GP(kernel).fit(X, Y)
    mean, std = gp.predict(lin(9), return_std=True)
    for column in range(2):
        alone = gf.GP(kernel).fit(X, Y[:, column]).predict(lin(9), return_std=True)
        np.testing.assert_allclose([mean[:, column], std[:, column]], alone, atol=1e-5 * Y[:, column].std())
    assert gp.predict(lin(9), return_cov=True)[1].shape == (9, 9, 2)
    assert gp.sample(lin(9), 3).shape == (9, 3, 2)
    assert gp.gradient(lin(9))[4, 0, 0] == pytest.approx(1e6, rel=1e-3)


def test_a_million_points_are_chunked_and_their_covariance_is_refused():
    gp, Z = gf.GP(k.Matern52()).fit(*wavy(120)), wavy(10**6)[0]
    tracemalloc.start()
    mean, std = gp.predict(Z, return_std=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6
    np.testing.assert_allclose([mean[-1], std[-1]], np.ravel(gp.predict(Z[-1:], return_std=True)), atol=1e-9)
    with pytest.raises(ValueError, match=r"1,000,000 points needs [\d,.]+ GB"):
        gp.predict(Z, return_cov=True)


def test_an_exact_fit_that_cannot_fit_in_memory_is_refused_at_once():
    with pytest.raises(ValueError, match=r"300,000 rows needs [\d,.]+ GB"):
        gf.GP(k.Matern52(), solver="exact").fit(*wavy(300_000))


def test_peak_memory_is_two_square_arrays():
    X, y = wavy(1500)
    gf.GP(k.Matern52()).fit(X[:50], y[:50]).predict(X, return_std=True)
    tracemalloc.start()
    gf.GP(k.Matern52(), solver="exact").fit(X, y).predict(X[:10], return_std=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.05 * 8 * 1500**2


def test_conditioning_and_leave_one_out_equal_refits_at_fixed_parameters():
    (X, y), (Z, _) = wavy(30), wavy(7, seed=1)
    gp = gf.GP(k.Matern52(k.Fixed([0.7, 4.0]), variance=k.Fixed(2.0)), noise=0.1, mean="zero")
    whole, held_out = gp.fit(X, y).predict(Z, return_cov=True), gp.leave_one_out()
    grown = gp.fit(X[:20], y[:20]).condition(X[20:25], y[20:25]).condition(X[25:], y[25:])
    for mine, expected in zip(grown.predict(Z, return_cov=True), whole, strict=True):
        np.testing.assert_allclose(mine, expected, atol=1e-9)
    np.testing.assert_allclose(grown.leave_one_out(), held_out, atol=1e-8)
    without_first = gp.fit(X[1:], y[1:]).predict(X[:1], return_std=True, noisy=True)
    np.testing.assert_allclose(np.array(held_out)[:, 0], np.ravel(without_first), atol=1e-8)


def test_fixed_and_bounded_parameters_are_respected():
    X, y = wavy(40)
    kernel = k.Matern52([k.Fixed(0.5), k.Bounded(1.0, 2.0)], variance=k.Bounded(0.1, 0.2))
    fitted = gf.GP(kernel, noise=k.White(k.Bounded(0.2, 0.3))).fit(X, y)
    np.testing.assert_allclose([*fitted.kernel_.length_scale, fitted.kernel_.variance], [0.5, 2.0, 0.2])
    assert fitted.noise_std_ == pytest.approx(0.2)


def test_a_custom_kernel_is_tuned_like_its_built_in_twin():
    def one_pair(a, b, width):
        return cauchy(a[None], b[None], width)[0, 0]

    (X, y), (Z, _) = wavy(15), wavy(5, seed=1)
    kernels = k.RationalQuadratic(shared=True, alpha=k.Fixed(1.0)), k.Custom(one_pair, {"width": 2.0}, pairwise=True)
    built_in, custom = (gf.GP(kernel, noise=0.1, hyperparameters="likelihood").fit(X, y) for kernel in kernels)
    np.testing.assert_allclose(custom.predict(Z), built_in.predict(Z), atol=1e-3)
    assert custom.kernel_.parameters["width"] == pytest.approx(2**0.5 * built_in.kernel_.length_scale, rel=1e-2)


def test_columns_are_matched_by_name():
    X, y = wavy(30)
    frame = pd.DataFrame(X, columns=["a", "b"])
    gp = gf.GP(k.Matern52(columns=["a"]) + k.Gaussian(columns="b")).fit(frame, y)
    np.testing.assert_array_equal(gp.predict(frame[["b", "a"]].assign(note="x")), gp.predict(X))
    with pytest.raises(ValueError, match="no column 'b'"):
        gp.predict(frame.rename(columns={"b": "B"}))


@both
def test_categories_work_and_their_names_do_not_matter(kernel):
    x, alloy = np.tile(lin(12)[:, 0], 3), np.repeat(["al", "steel", "ti"], 12)
    y = np.sin(5 * x) + np.repeat([0, 2, -1], 12) + 0.01 * np.random.default_rng(0).normal(size=36)
    frames = [pd.DataFrame({"x": x, "alloy": labels}) for labels in (alloy, np.repeat(["z", "a", "m"], 12))]
    first, renamed = (gf.GP(kernel).fit(frame, y) for frame in frames)
    assert np.abs(first.predict(frames[0]) - y).max() < 0.05
    np.testing.assert_allclose(first.predict(frames[0]), renamed.predict(frames[1]), atol=1e-6)
    with pytest.raises(ValueError, match="'z' in row 0, column alloy"):
        first.predict(frames[1])


X3 = np.arange(6.0).reshape(3, 2)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, (np.where(X3 == 3, np.nan, X3), [1, 2, 3]), "NaN in row 1, column x1"),
        ({}, (X3, [1, 2, np.inf]), "inf in row 2"),
        ({}, (X3, [1, 2]), "3 rows but y has 2"),
        ({}, (X3, [1, 2, 3], [1, -1, 1]), "y_std has -1.0 in row 1"),
        ({}, (pd.DataFrame({"a": ["1", "2", "3O"]}), [1, 2, 3]), "'3O' in row 2, column a"),
        ({}, (pd.DataFrame({"a": ["x", None, "y"]}), [1, 2, 3]), "NaN in row 1, column a"),
        ({}, (pd.DataFrame({"a": pd.to_timedelta([1, 2, 3], "s")}), [1, 2, 3]), "Column a holds dates or durations"),
        ({}, (X3, np.ma.masked_greater([1.0, 999, 3], 100)), "y is masked in row 1"),
        ({}, (pd.DataFrame({"a": ["1,5", "2,5", "3,5"]}), [1, 2, 3]), "'1,5' in row 0, column a"),
        ({}, (X3[:, 0], [1, 2, 3]), "Reshape your data"),
        ({"noise": -1}, (X3, [1, 2, 3]), "noise must be"),
        ({"kernel": "rbf"}, (X3, [1, 2, 3]), "kernel must be"),
        ({"mean": "cubic"}, (X3, [1, 2, 3]), "mean must be one of"),
        ({"kernel": k.Matern52([1, 2, 3])}, (X3, [1, 2, 3]), "length_scale has 3 values, but 2"),
        ({"kernel": k.Matern52(-1.0)}, (X3, [1, 2, 3]), "length_scale must be a positive number"),
        ({"kernel": k.Matern52(columns=[5])}, (X3, [1, 2, 3]), "no input 5"),
        ({"kernel": k.Custom(lambda a, b: 1.0)}, (X3, [1, 2, 3]), "pairwise=True"),
        ({"kernel": k.Custom(lambda a, b: -1e9 * (a @ b.T))}, (X3, [1, 2, 3]), "not positive definite"),
    ],
)
def test_bad_input_names_its_cause(options, arguments, message):
    with pytest.raises(gf.InputError, match=message):
        gf.GP(**options).fit(*arguments)


def test_intervals_hold_with_few_rows():
    rng, Z, held = np.random.default_rng(0), lin(100), []
    for rows in (5, 8, 12, 20) * 6:
        X, (a, b) = rng.random((rows, 1)), rng.uniform(3, 9, 2)
        y = np.sin(a * X[:, 0]) + np.tanh(b * (X[:, 0] - 0.5)) + 0.05 * rng.normal(size=rows)
        held.append(coverage(gf.GP().fit(X, y), Z, np.sin(a * Z[:, 0]) + np.tanh(b * (Z[:, 0] - 0.5))))
    assert 0.88 < np.mean(held) < 0.995


def test_a_later_run_compiles_nothing():
    gf.GP().fit(*wavy(20)).predict([[0, 104]], return_std=True)
    script = (
        "import numpy as np, gpfuse as gf\nfrom numba.core import event\n"
        "with event.install_recorder('numba:compile') as compiled:\n"
        "    X = np.linspace(0, 1, 20)[:, None]; gf.GP().fit(X, np.sin(5 * X[:, 0])).predict(X, return_std=True)\n"
        "print(len(compiled.buffer))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "0"


@pytest.mark.parametrize("rows", [6, 40])
def test_samples_of_an_exact_smooth_model_stay_within_its_error_bars(rows):
    gp = gf.GP(k.Gaussian(), noise=0).fit(lin(rows), np.sin(6 * lin(rows)[:, 0]))
    for Z in (lin(400), lin(400, -0.3, 1.3), np.tile(lin(rows), (3, 1))):
        mean, std = gp.predict(Z, return_std=True)
        assert (np.abs(gp.sample(Z, 50) - mean[:, None]) <= 6 * std[:, None] + 1e-6).all()


def test_an_exact_models_variance_is_right_far_below_the_priors():
    X, scale = lin(30), Fraction(3, 2)

    def kernel(a, b):
        return 1 / (1 + (Fraction(a) - Fraction(b)) ** 2 / scale)

    known = k.RationalQuadratic(k.Fixed(0.75**0.5), alpha=k.Fixed(1.0), variance=k.Fixed(1.0))
    gp, Z = gf.GP(known, noise=1e-6, mean="zero").fit(X, X[:, 0]), np.c_[[0.31, 1.02, 1.1]]
    # Gaussian elimination to 60 digits leaves the posterior covariance in the last rows.
    points = np.r_[X, Z][:, 0].tolist()
    matrix = np.array([[kernel(a, b) for b in points] for a in points]) + np.diag([Fraction(15, 10**13)] * 30 + [0] * 3)
    for _ in X:
        matrix = matrix[1:, 1:] - np.outer(matrix[1:, 0], matrix[0, 1:]) / matrix[0, 0]
        matrix = np.frompyfunc(lambda entry: Fraction(round(entry * 10**60), 10**60), 1, 1)(matrix)
    np.testing.assert_allclose(gp.predict(Z, return_std=True)[1] ** 2, matrix.diagonal().astype(float), rtol=0.01)


def test_named_rows_and_outputs_are_matched_by_name_in_every_form():
    table = pd.DataFrame({"x": lin(9)[:, 0], "kind": list("pqpqpqpqp")})
    gp = gf.GP(k.Matern52(), noise=0).fit(table, {"cl": np.sin(3 * table.x), "cd": table.x**2 / 50})
    expected = gp.predict(table[2:3])
    for row in (table.iloc[2], {"kind": "p", "x": 0.25}, [{"kind": "p", "x": 0.25}]):
        np.testing.assert_array_equal(gp.predict(row), expected)
    point = {"x": 1.5, "kind": "q"}
    np.testing.assert_allclose(
        gp.condition(point, {"cd": 0.05, "cl": -1}, retune=False).predict(point), [[-1, 0.05]], atol=1e-5
    )
    with pytest.raises(gf.InputError, match="y has no column 'cd'"):
        gp.condition(point, {"drag": 0.05, "cl": -1})
    with pytest.raises(gf.InputError, match="NaN in row 0, column cl"):
        gp.condition(point, {"cd": np.nan, "cl": np.nan})
    one = gf.GP(k.Matern52(), noise=0).fit(table, np.sin(3 * table.x))
    assert one.condition(point, -1).predict(point) == pytest.approx([-1], abs=1e-5)
