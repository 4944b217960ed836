import pandas as pd
import pytest
from scipy import stats

import gpfuse as gf
from gpfuse import open_study

INPUTS, LOAD = {"x": (0, 2), "load": (-3, 3)}, {"load": stats.norm(0, 1)}


def loss(params, source=None):
    """At the nominal load the best x is 1.5. The mean, (x − 1.5)² + x², is least at 0.75, where it is 1.125."""
    x, load = params["x"], params["load"]
    exact = (x - 1.5 + x * load) ** 2
    return 0.8 * exact + x if source == "coarse" else exact


@pytest.mark.parametrize(("sources", "budget"), [(None, 22), ({"coarse": 0.5, "fine": 1}, 22)])
def test_the_robust_optimum_is_found(sources, budget):
    study = gf.Study(INPUTS, sources, sources and "fine", uncertain=LOAD)
    answer = study.run(loss, budget)
    assert answer.params == {"x": pytest.approx(0.75, abs=0.1)}
    assert answer.value == pytest.approx(1.125, abs=2 * answer.std) and answer.std < 0.02
    assert study.best is None and "mean of value = 1.1" in study._repr_html_()


def test_a_quantile_is_of_the_objective_when_maximising(tmp_path):
    (path := tmp_path / "s.toml").write_text(
        'maximize = "y"\nstatistic = "quantile"\nlevel = 0.1\n'
        '[inputs]\nx = [0, 2]\nload = [-3, 3]\n[uncertain]\nload = "norm(0,1)"'
    )
    study = open_study(path)
    runs = pd.DataFrame([(x, load) for x in (0, 0.5, 1, 1.5, 2) for load in (-3, -1, 1, 3)], columns=["x", "load"])
    study.add(runs.assign(y=5 + runs.x + (2 * runs.x + 1) * runs.load))
    assert study.predicted_best[:2] == ({"x": 0}, pytest.approx(5 + stats.norm.ppf(0.1), abs=0.03))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"constraints": ["y > 0"]}, "constraints on outputs"),
        ({"constraints": ["load > x"]}, "constrain only the design"),
        ({"inputs": pd.DataFrame({"x": [0, 1], "load": [-3, 3]})}, "table of candidates"),
        ({"learn": "y"}, "with learn"),
        ({"acquisition": "bound"}, "log_ei"),
        ({"uncertain": {"load": stats.norm(0, 3)}}, "32% of the distribution of load"),
        ({"uncertain": LOAD | {"x": 1}}, "nothing left"),
        ({"uncertain": None, "statistic": "std"}, "need uncertain"),
        ({"statistic": "quantile", "level": 0.999}, "0.98"),
        ({}, "stop_at"),
    ],
)
def test_what_is_not_supported_is_refused(options, message):
    with pytest.raises(gf.InputError, match=message):
        gf.Study(**{"inputs": INPUTS, "uncertain": LOAD} | options).run(loss, 1, stop_at=0)
