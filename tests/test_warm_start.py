import numpy as np
import pytest

import gpfuse as gf

SQUARE, SOURCES = {"a": (0.0, 1.0), "b": (0.0, 1.0)}, {"L": 0.1, "H": 1.0}


def dip(params):
    return -np.exp(-8 * ((params["a"] - 0.3) ** 2 + (params["b"] - 0.6) ** 2))


def noise(params):
    return np.sin(1e4 * (params["a"] + params["b"]))


def searched(cheap, seed, budget=25, **options):
    study = gf.Study(SQUARE, SOURCES, "H", random_state=seed)
    study.run(lambda params, source: dip(params) if source == "H" else cheap(params), budget, **options)
    return study


@pytest.mark.parametrize("seed", range(3))
def test_a_good_cheap_source_leads_the_targets_first_run_to_the_best(seed):
    study = searched(lambda params: 0.8 * dip(params) + 0.02 * params["a"], seed, stop_at=-0.98)
    assert study.stop_reason == "goal reached"
    assert (study.runs.source == "H").sum() == 1


@pytest.mark.parametrize("seed", range(3))
def test_after_a_cheap_source_of_noise_the_target_starts_as_it_would_alone(seed):
    runs = searched(noise, seed).runs
    alone = [list(trial.params.values()) for trial in gf.Study(SQUARE, random_state=seed).ask(3)]
    np.testing.assert_allclose(runs[runs.source == "H"][["a", "b"]][:3], alone)


def test_a_misleading_cheap_source_is_overruled():
    assert searched(lambda params: -dip(params), 0).best.value < -0.999


def test_the_cheap_search_keeps_to_constraints_and_survives_failures():
    def simulate(params, source):
        return None if params["b"] < 0.2 else {"y": dip(params), "reach": params["a"]}

    study = gf.Study(SQUARE, SOURCES, "H", minimize="y", constraints=["reach >= 0.5"])
    study.run(simulate, 20)
    assert study.runs[study.runs.source == "H"].a.iloc[0] >= 0.5
    assert study.best.value == pytest.approx(dip({"a": 0.5, "b": 0.6}), abs=1e-2)


def test_a_first_batch_needs_no_results():
    batch = gf.Study(SQUARE, SOURCES, "H").ask(20)
    assert len({(trial.source, *trial.params.values()) for trial in batch}) == 20
