import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gpfuse as gf
from gpfuse.analysis.notation import parse_distribution
from gpfuse.kernels import Gaussian


@pytest.fixture(scope="module")
def additive():
    X = pd.DataFrame(stats.qmc.Halton(2, seed=0).random(40), columns=["a", "b"]).assign(alloy=["al"] * 20 + ["ti"] * 20)
    X.loc[:1, ["a", "b"]] = [[0.0, 1.0], [1.0, 0.0]]
    y = pd.DataFrame({"sum": X.a + 2 * X.b + (X.alloy == "ti"), "only": X.a})
    return gf.GP(Gaussian(), noise=0).fit(X, y)


def test_ishigami():
    truths, widths = {"first": [0.3139, 0.4424, 0.0], "total": [0.5576, 0.4424, 0.2437]}, []
    for rows in (70, 250):
        X = np.pi * (2 * stats.qmc.Halton(3, seed=0).random(rows) - 1)
        y = np.sin(X[:, 0]) * (1 + 0.1 * X[:, 2] ** 4) + 7 * np.sin(X[:, 1]) ** 2
        table = gf.sobol(gf.GP(Gaussian()).fit(X, y), dict.fromkeys(range(3), stats.uniform(-np.pi, 2 * np.pi)))
        widths.append((table.total_upper - table.total_lower).mean())
    for kind, truth in truths.items():
        np.testing.assert_allclose(table[kind], truth, atol=0.025)
        assert ((table[f"{kind}_lower"] <= truth) & (truth <= table[f"{kind}_upper"])).all()
    assert widths[0] > 2 * widths[1]


def test_outputs_and_categories(additive):
    table = gf.sobol(additive)
    for kind in ("first", "total"):
        np.testing.assert_allclose(table[kind]["sum"], np.array([1, 4, 3]) / 8, atol=0.01)
        np.testing.assert_allclose(table[kind]["only"], [1, 0, 0], atol=0.01)
    assert not table.outside.any()


def test_given_and_fixed_inputs(additive):
    table = gf.sobol(additive, {"b": stats.uniform(0.6, 0.5), "alloy": "ti"}, output="sum")
    np.testing.assert_allclose(table.total, [0.5, 0.5, 0], atol=0.01)
    np.testing.assert_allclose(table.outside, [0, 0.2, 0], atol=0.01)
    with pytest.raises(gf.InputError, match="weights for its categories"):
        gf.sobol(additive, {"alloy": stats.norm()})


def test_notation():
    assert parse_distribution(" Norm(10, scale = 2) ").interval(0.9) == stats.norm(10, 2).interval(0.9)
    assert parse_distribution("-3.5") == -3.5
    for text, message in {
        "describe(1)": "no distribution",
        "norm(1+1)": "not a number",
        "gamma()": "takes a, loc, scale",
        "norm": "such as norm",
    }.items():
        with pytest.raises(gf.InputError, match=message):
            parse_distribution(text)


def test_commands(command, additive):
    additive.save("model.gpf")
    Path("points.csv").write_text("a\n0.25\n1.5\n")
    laws = "--uncertain", "B=norm(0.5,0.1)", "--uncertain", "alloy=al:3,TI:1"
    result = command("expect", "model.gpf", "points.csv", *laws)
    table = pd.read_csv(io.StringIO(result.out))
    np.testing.assert_allclose(table.sum_mean, table.a + 1.25, atol=0.01)
    assert table.extrapolating.tolist() == [False, True]
    assert "1 of 2 points" in result.err
    result = command("expect", "model.gpf", *laws, "--uncertain", "a=0.5", "--statistic", "variance")
    assert pd.read_csv(io.StringIO(result.out)).sum_mean.item() == pytest.approx(0.04 + 3 / 16, abs=0.005)
    assert "other inputs: a" in command("expect", "model.gpf", *laws).err
    table = pd.read_csv(io.StringIO(command("sobol", "model.gpf", "--uncertain", "alloy=al").out), index_col=[0, 1])
    np.testing.assert_allclose(table.total["sum"], [0.2, 0.8, 0], atol=0.01)
