import numpy as np
import pytest
from scipy.stats import special_ortho_group

import gpfuse as gf
from gpfuse.data import Points
from gpfuse.search.acquisitions import Acquisition, Factor, log_expected_improvement
from gpfuse.search.curvature import shape_of
from gpfuse.search.frames import Frame
from gpfuse.search.history import History
from gpfuse.search.maximiser import climb
from gpfuse.search.models import QuickSpec, SearchModels
from gpfuse.search.planner import Planner
from gpfuse.search.space import Space
from gpfuse.search.valleys import valley_of

ROOT = special_ortho_group.rvs(3, random_state=0) * [1.0, 30.0, 1000.0]
LEAST = np.array([0.4, 0.55, 0.7])
CUBE = {"a": (0.0, 1.0), "b": (0.0, 1.0), "c": (0.0, 1.0)}


def valley(X):
    """A rotated cone's square, with a ripple so that no polynomial fits it."""
    squares = (((np.asarray(X) - LEAST) @ ROOT) ** 2).sum(axis=-1)
    return squares * (1 + 0.05 * np.sin(np.log(squares + 1e-300)))


def of_params(params):
    return valley([params[name] for name in CUBE])


def history_of(X, values):
    rows = len(X)
    nothing, unknown = np.empty((rows, 0)), np.full((rows, 1), np.nan)
    everywhere = np.ones(rows, dtype=bool)
    return History(X, np.zeros(rows, np.int64), values, nothing, unknown, ~everywhere, everywhere, np.ones(1))


def runs_down_the_valley(count=40):
    rng = np.random.default_rng(0)
    steps = rng.standard_normal((count, 3)) * 10 ** rng.uniform(-2, -1, (count, 1))
    return LEAST + steps @ np.linalg.inv(ROOT)


@pytest.mark.parametrize(("exponent", "power"), [(1.0, 1.0), (0.5, 2.0), (2.0, 0.5)])
def test_the_frame_makes_a_narrow_valley_round(exponent, power):
    moves = runs_down_the_valley() - LEAST
    heights = (((moves @ ROOT) ** 2).sum(axis=1) / 1e-4) ** exponent
    T, found = shape_of(moves, heights, 40, may_bend=True)
    assert found == power
    assert np.linalg.cond(np.linalg.solve(ROOT, T)) < 2  # from 1,000


def test_a_local_model_has_the_gradients_of_its_values_and_keeps_to_its_runs():
    X, space = runs_down_the_valley(), Space(CUBE)
    history = history_of(X, valley(X))
    found = valley_of(SearchModels(QuickSpec(space.inputs, False, False, 0), history), history, 0.0)
    posterior, best = found.models.objective.posterior, history.values.min()
    assert posterior.predict_mean(Points.at(found.region.centre[None])) == pytest.approx(best, rel=1e-2)
    np.testing.assert_allclose(np.sort(posterior.data.X, axis=0), np.sort(X, axis=0), atol=1e-12)

    acquisition = Acquisition([Factor(posterior, log_expected_improvement, best, 0)], region=found.region)
    point, steps = found.region.centre + np.array([[0.6, -0.5, 0.4]]) @ found.region.axes, 1e-3 * found.region.axes
    expected = (acquisition(point + steps) - acquisition(point - steps)) / 2
    np.testing.assert_allclose(steps @ acquisition.with_gradients(point)[1][0], expected, rtol=1e-2)


@pytest.mark.parametrize("count", [3, 20])
def test_a_climb_reaches_the_best_point_on_a_bound(count):
    from scipy.optimize import lsq_linear

    rng = np.random.default_rng(0)
    root, centre = np.eye(count) + 0.3 * rng.standard_normal((count, count)), np.r_[1.6, np.full(count - 1, 0.5)]
    acquisition = Acquisition([], region=Frame(centre, 1.5 * root))
    space = Space({f"x{at}": (0.0, 1.0) for at in range(count)})
    peaks, scores = climb(acquisition, space, np.full((1, count), 0.9), np.ones(1) / 2)
    expected = lsq_linear(root.T, centre @ root, (0, 1)).x
    assert peaks[0, 0] == 1
    assert scores == pytest.approx(acquisition(expected[None]), abs=0.1)


def test_a_proposal_does_not_depend_on_the_order_of_the_runs():
    X, planner = runs_down_the_valley(30), Planner(Space(CUBE), "log_ei", None, 0)
    first, second = (planner.propose(history_of(each, valley(each)), 30, 32, 30) for each in (X, X[::-1]))
    np.testing.assert_array_equal(first.point, second.point)


@pytest.mark.parametrize("batch", [1, 3])
def test_a_rotated_valley_is_followed(batch):
    study = gf.Study(CUBE)
    for _ in range(75 // batch):
        for trial in study.ask(batch):
            study.tell(trial, of_params(trial.params))
    assert study.best.value < 1e-3


def test_a_curved_valley_is_followed():
    def banana(x):
        return 100 * (x[1] - np.sin(1.5 * x[0])) ** 2 + (x[0] - 1) ** 2

    assert gf.minimize(banana, [(-2, 2)] * 2, budget=50).fun < 1e-3


def test_a_valley_with_a_constraint_and_failures():
    def simulate(params):
        return None if params["b"] < 0.15 else {"cost": of_params(params), "along": floor(params)}

    def floor(params):
        return (np.array([params[name] for name in CUBE]) - LEAST) @ ROOT[:, 0]

    best = gf.Study(CUBE, minimize="cost", constraints=["along >= 0.1"]).run(simulate, 80)
    assert best.value == pytest.approx(valley(LEAST + 0.1 * ROOT[:, 0]), rel=0.1)


def test_a_valley_with_a_category_and_an_integer():
    study = gf.Study(CUBE | {"n": gf.Integer(1, 5), "kind": ["p", "q"]})
    best = study.run(lambda p: of_params(p) * (1 + (p["kind"] == "p")) + 1e4 * (p["n"] - 2) ** 2, 120)
    assert best.params["n"] == 2
    assert best.value < 0.05


def test_a_valley_across_the_seam_of_angles():
    def cost(params):
        turns = 2 * np.pi * np.array([params["a"] - 0.003, params["b"] - 0.995])
        return valley(LEAST + np.r_[np.sin(turns) / 6, params["c"] - 0.7]) + 2000 * (1 - np.cos(turns)).sum()

    study = gf.Study(CUBE | dict.fromkeys("ab", gf.Real(0, 1, periodic=True)))
    assert study.run(cost, 75).value < 1e-2
    assert all(0 <= trial.params[name] < 1 for trial in study.trials for name in "ab")


@pytest.mark.parametrize(
    ("inputs", "constraints"),
    [
        ({"a": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8]}, []),
        (dict.fromkeys("abc", gf.Real(0, 1, step=0.01)), []),
        ({"kind": ["p", "q"], "c": gf.Real(0, 1, when={"kind": "q"})}, []),
        ({"d": (0.0, 1.0)}, ["a + b + c + d == 2"]),
        ({}, ["a + b + c <= 1.65"]),
        ({}, ["a * b <= 0.22"]),
    ],
)
def test_a_valley_in_other_spaces(inputs, constraints):
    assert gf.Study(CUBE | inputs, constraints=constraints).run(of_params, 70).value < 1e-2


def test_a_valley_with_noise():
    rng, study = np.random.default_rng(0), gf.Study(CUBE, noise=0.01)
    assert of_params(study.run(lambda params: of_params(params) + 0.01 * rng.normal(), 80).params) < 0.05


def test_a_valley_with_a_cheap_source():
    study = gf.Study(CUBE, {"L": 0.1, "H": 1.0}, "H")
    best = study.run(lambda p, source: of_params(p) if source == "H" else 0.9 * of_params(p) + p["a"], 60)
    assert best.value < 0.05


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_objectives_units_do_not_matter(scale):
    assert gf.minimize(lambda x: scale * valley(x), [(0, 1)] * 3, budget=60).fun / scale < 1e-2


def test_a_search_in_forty_inputs():
    least = np.linspace(0.1, 0.9, 40)
    result = gf.minimize(lambda x: ((x - least) ** 2).sum(), [(0, 1)] * 40, budget=100)
    assert result.fun < 0.5 * ((0.5 - least) ** 2).sum()  # the centre is better than any random point
