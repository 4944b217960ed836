import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import gpfuse as gf
from gpfuse.kernels import Gaussian


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.fixture(scope="module")
def plane():
    X = pd.DataFrame(stats.qmc.Halton(2, seed=0).random(30), columns=["a", "b"]).assign(kind=["p"] * 18 + ["q"] * 12)
    y = 10 + X.a + 3 * X.b + (X.kind == "q")
    return gf.GP(Gaussian(), noise=0.01).fit(X, y), X, y


def test_slices_hold_the_other_inputs(plane, ax):
    model, X, _ = plane
    assert gf.plots.slice_along(model, "a", ax=ax) is ax
    a, y = ax.lines[0].get_data()
    np.testing.assert_allclose(y, 10 + a + 3 * X.b.median(), atol=0.02)
    ax.clear()
    gf.plots.slice_along(model, "kind", at={"a": 0.5, 1: 0.2}, ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_ydata().astype(float), [11.1, 12.1], atol=0.02)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["p", "q"]


def test_contour(plane, ax):
    model, X, _ = plane
    [filled] = gf.plots.contour(model, "a", "b", at={"kind": "q"}, ax=ax).collections
    assert filled.zmax == pytest.approx(11 + X.a.max() + 3 * X.b.max(), abs=0.03)


def test_parity_and_calibration_are_leave_one_out(plane, ax):
    model, _, y = plane
    mean, std = model.leave_one_out()
    dots = np.vstack([line.get_xydata() for line in gf.plots.parity(model, ax=ax).lines if line.get_marker() == "o"])
    np.testing.assert_allclose(dots[np.argsort(dots[:, 0])], np.c_[y, mean][np.argsort(y)])
    ax.clear()
    claimed, held = gf.plots.calibration(model, ax=ax).lines[0].get_data()
    assert np.interp(0.05, claimed, held) == pytest.approx(np.mean(np.abs(y - mean) <= stats.norm.ppf(0.525) * std))


def test_sensitivities(plane, ax):
    gf.plots.sensitivities(table := gf.sobol(plane[0]), ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a", "kind", "b"]
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches[:3]], table.total.sort_values())


def test_sources_are_shown_and_thinned(ax):
    x = np.r_[np.linspace(0, 1, 450), np.linspace(0.2, 0.8, 6)]
    y = np.sin(4 * x) * np.repeat([2, 1], [450, 6])
    model = gf.MultiFidelityGP("fine", "linear", kernel=Gaussian(), noise=0.01)
    model.fit(x[:, None], y, ["_cheap"] * 450 + ["fine"] * 6)
    labels = [text.get_text() for text in gf.plots.fit(model, ax=ax).get_legend().get_texts()]
    assert labels[1:] == ["extrapolating", "_cheap (400 of 450)", "fine"]
    np.testing.assert_allclose(ax.lines[2].get_xydata(), np.c_[x, y][450:])
    ax.clear()
    cheap, accurate = gf.plots.cheap_against_accurate(model, ax=ax).lines[0].get_data()
    np.testing.assert_allclose(cheap, 2 * accurate, atol=0.01)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (gf.plots.fit, "which input"),
        (gf.plots.cheap_against_accurate, "no cheap source"),
        (lambda model: gf.plots.contour(model, "a", "kind"), "that are numbers"),
        (lambda model: gf.plots.parity(model, output="lift"), "no output 'lift'"),
    ],
)
def test_bad_input(plane, draw, message):
    with pytest.raises(gf.InputError, match=message):
        draw(plane[0])
