"""Models that earlier releases saved. Their fixtures, and what those releases said of them, are never made again."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from problems import cauchy

import gpfuse as gf

FIXTURES = Path(__file__).parent / "fixtures"
EXPECTED = json.loads((FIXTURES / "format-1" / "expected.json").read_text())
FIRST_PREDICTIONS = json.loads((FIXTURES / "models-v1.json").read_text())
# The expected values were written with twelve digits, and an exact model's variance near its rows is mostly rounding.
DIGITS, STD_ROUNDING = 1e-11, 1e-3


@cache
def opened(name):
    return gf.load(FIXTURES / "format-1" / f"{name}.gpf", functions=[cauchy])


def points(name):
    table = pd.DataFrame(EXPECTED[name]["points"])
    return table if EXPECTED[name]["inputs"] else table.to_numpy()


def test_every_fixture_is_checked():
    assert {path.stem for path in (FIXTURES / "format-1").glob("*.gpf")} == set(EXPECTED)


@pytest.mark.parametrize("name", EXPECTED)
def test_means_stay_and_error_bars_get_no_narrower(name):
    for source, released in zip(EXPECTED[name]["sources"], EXPECTED[name]["predictions"], strict=True):
        mean, std = opened(name).predict(points(name), return_std=True, source=source)
        noisy_std = opened(name).predict(points(name), return_std=True, noisy=True, source=source)[1]
        assert (np.abs(mean - released["mean"]) <= 0.1 * np.array(released["std"])).all()
        assert (std >= (1 - STD_ROUNDING) * np.array(released["std"])).all()
        assert (noisy_std >= (1 - STD_ROUNDING) * np.array(released["noisy_std"])).all()


@pytest.mark.parametrize("name", EXPECTED)
def test_rows_names_and_options_stay(name):
    model, released = opened(name), EXPECTED[name]
    state = model.fitted_
    assert type(model).__name__ == released["class"]
    options = {option: repr(value) for option, value in model.get_params(deep=False).items()}
    assert options.items() >= {(option, text.replace("off=", "spike=")) for option, text in released["options"].items()}
    assert list(getattr(model, "feature_names_in_", [])) == (released["inputs"] or [])
    assert [output.name for output in state.outputs] == released["outputs"]
    assert list(state.sources) == released["sources"]
    assert [list(output.outliers) for output in state.outputs] == released["outliers"]
    assert model.log_marginal_likelihood_ == pytest.approx(released["log_likelihood"])

    data = state.outputs[0].posterior.data
    data = data.take(np.argsort(data.row))
    assert state.rows == released["rows"]["count"]
    np.testing.assert_allclose(data.X[:, 0], released["rows"]["a"], rtol=DIGITS)
    np.testing.assert_allclose(data.y, released["rows"]["first_output"], rtol=DIGITS)


@pytest.mark.parametrize("name", EXPECTED)
def test_it_is_saved_again_without_change_and_takes_new_rows(name, tmp_path):
    model, X = opened(name), points(name)
    model.save(tmp_path / "again.gpf")
    again = gf.load(tmp_path / "again.gpf", functions=[cauchy])
    mean, std = model.predict(X, return_std=True)
    np.testing.assert_array_equal(again.predict(X, return_std=True), (mean, std))
    np.testing.assert_array_equal(again.leave_one_out(), model.leave_one_out())

    clock = model.fitted_.clock
    time = None if clock is None else [clock.start + 1000 * clock.step]
    new_std = again.condition(X[-1:], mean[-1:], y_std=0, time=time).predict(X[-1:], return_std=True)[1]
    assert (new_std < std[-1:]).all()


@pytest.mark.parametrize("name", FIRST_PREDICTIONS["predictions"])
def test_the_first_fixtures_open_whole(name):
    model, X = gf.load(FIXTURES / f"{name}-v1.gpf"), pd.DataFrame(FIRST_PREDICTIONS["points"])
    np.testing.assert_allclose(model.predict(X, True, noisy=True), FIRST_PREDICTIONS["predictions"][name], atol=1e-6)
    assert "Leave-one-out" in model.summary()
