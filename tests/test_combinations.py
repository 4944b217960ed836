"""Features drawn at random together: each combination works, or is refused clearly."""

import numpy as np
import pandas as pd
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import gpfuse as gf
from gpfuse import kernels as k

OPTIONS = st.fixed_dictionaries(
    {
        "kernel": st.sampled_from(["auto", k.Matern52(), k.Gaussian(shared=True) + k.Linear(), k.Periodic()]),
        "noise": st.sampled_from(["auto", 0, 0.05, k.Varying(), k.ARMA(1, 1)]),
        "solver": st.sampled_from(["auto", "exact", gf.Vecchia(15, 4), gf.Inducing(20), gf.Inducing(20, "fitc")]),
        "mean": st.sampled_from(["auto", "linear", "zero"]),
        "hyperparameters": st.sampled_from(["auto", "auto", "point", "likelihood", "sample"]),
        "outliers": st.sampled_from(["auto", True, False]),
    }
)
STRUCTURES = st.sampled_from([None, None, "auto", "auto", "linear", "varying", "star", "nonlinear"])
COUNTS = st.lists(st.sampled_from([1, 2, 5, 14, 30]), min_size=2, max_size=3)
REFUSALS = ("cannot run a custom kernel or ARMA", "cannot model ARMA", 'need solver="exact"')


def runs(counts, has_category, seed):
    rng, rows = np.random.default_rng(seed), sum(counts)
    X, source = pd.DataFrame({"a": rng.random(rows), "b": rng.normal(size=rows)}), np.repeat(range(len(counts)), counts)
    y = np.sin(4 * X.a) * (1 + source) + 0.3 * X.b + source + 0.02 * rng.normal(size=rows)
    if has_category:
        X["kind"] = rng.choice(["p", "q"], rows)
        y += X.kind == "p"
    return X, y, source


@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(OPTIONS, STRUCTURES, COUNTS, st.booleans(), st.integers(0, 9))
def test_a_combination_works_or_is_refused(tmp_path, options, structure, counts, has_category, seed):
    X, y, source = runs(counts if structure else counts[:1], has_category, seed)
    try:
        model = gf.MultiFidelityGP(len(counts) - 1, structure, **options) if structure else gf.GP(**options)
        model.fit(X, y, *([source] if structure else []))
    except gf.InputError as error:
        assert any(refusal in str(error) for refusal in REFUSALS)
        return
    Z = X[:3].assign(a=X.a[:3] + 0.01)
    mean, std = model.predict(Z, return_std=True, noisy=True)
    assert np.isfinite([mean, std]).all()
    assert np.isfinite(model.sample(Z, 2)).all()
    assert np.isfinite(model.gradient(Z)[:, :2]).all()
    assert "Leave-one-out" in model.summary()
    model.save(tmp_path / "model.gpf")
    np.testing.assert_allclose(gf.load(tmp_path / "model.gpf").predict(Z, True, noisy=True), [mean, std], atol=1e-7)
    assert np.isfinite(model.condition(Z[:1], mean[:1]).predict(Z, return_std=True)).all()
