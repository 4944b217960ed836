"""Features drawn at random together. Each combination works or is refused clearly, and gives the same result
whatever the units, the order of the rows and the labels.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

import gpfuse as gf
from gpfuse import kernels as k

OPTIONS = st.fixed_dictionaries(
    {
        "kernel": st.sampled_from(["auto", "auto", k.Matern52(), k.Gaussian() + k.Linear(), k.Periodic()]),
        "noise": st.sampled_from(["auto", "auto", 0, 0.05, k.Varying(), k.ARMA(1, 1), k.StudentT()]),
        "solver": st.sampled_from(["auto", "auto", gf.Vecchia(15, 4), gf.Inducing(20), gf.Inducing(20, "fitc")]),
        "mean": st.sampled_from(["auto", "auto", "linear", "zero"]),
        "hyperparameters": st.sampled_from(["auto", "auto", "point", "likelihood", "sample"]),
        "outliers": st.sampled_from(["auto", True, False]),
    }
)
STRUCTURES = st.sampled_from([None, None, "auto", "auto", "linear", "varying", "star", "nonlinear"])
COUNTS = st.lists(st.sampled_from([1, 2, 5, 14, 30]), min_size=2, max_size=3)
REFUSALS = ("cannot run a custom kernel or ARMA", "cannot model ARMA", 'need solver="exact"')
SEEDED = {"deadline": None, "derandomize": True, "suppress_health_check": [HealthCheck.function_scoped_fixture]}


@dataclass(frozen=True)
class Dress:
    """The same runs as another user would write them."""

    shift: float = 0.0
    stretch: float = 1.0
    offset: float = 0.0
    scale: float = 1.0
    is_shuffled: bool = False
    kinds: tuple = ("p", "q", "r")
    sources: tuple = (0, 1, 2)

    def inputs(self, X):
        X = X.assign(a=self.shift + self.stretch * X.a, b=X.b / self.stretch)
        return X.assign(kind=np.array(self.kinds)[X.kind]) if "kind" in X else X


CHANGES = {
    "units": Dress(shift=3e4, stretch=700.0, offset=-0.2, scale=3e-3),
    "order": Dress(is_shuffled=True),
    "labels": Dress(kinds=("z", "b", "m"), sources=("z", "b", "m")),
}


def runs(counts, has_category, is_grid, seed):
    rng, rows = np.random.default_rng(seed), sum(counts)
    X, source = pd.DataFrame({"a": rng.random(rows), "b": rng.normal(size=rows)}), np.repeat(range(len(counts)), counts)
    if is_grid:  # ties in every input, and in the distances
        cells = np.concatenate([rng.permutation(max(count, 36))[:count] for count in counts])
        X = pd.DataFrame({"a": cells % 6 / 5, "b": cells // 6 / 2})
    y = np.sin(4 * X.a) * (1 + source) + 0.3 * X.b + source + 0.02 * rng.normal(size=rows)
    if has_category:
        X["kind"] = rng.integers(3, size=rows)
        y += np.cos(2 * X.kind)
    return X, y.to_numpy(), source


def fitted(options, structure, X, y, source, dress):
    rows = np.random.default_rng(0).permutation(len(y)) if dress.is_shuffled else np.arange(len(y))
    noise, labels = options["noise"], np.array(dress.sources, dtype=object)
    options = options | {"noise": noise * dress.scale if isinstance(noise, float) else noise}
    extras = {"time": rows} if isinstance(noise, k.ARMA) else {}
    X, y = dress.inputs(X).iloc[rows], dress.offset + dress.scale * y[rows]
    if structure is None:
        return gf.GP(**options).fit(X, y, **extras)
    return gf.MultiFidelityGP(labels[source[-1]], structure, **options).fit(X, y, labels[source[rows]], **extras)


def discrepancy(options, structure, X, y, source, dress):
    """The largest change in a mean or a standard deviation, in units of the latter."""
    dress, results = replace(dress, offset=0.0) if options["mean"] == "zero" else dress, []
    for each in (Dress(), dress):
        Z = each.inputs(X[:8].assign(a=X.a[:8] + 0.0713, b=X.b[:8] - 0.137))
        mean, std = fitted(options, structure, X, y, source, each).predict(Z, return_std=True, noisy=True)
        results.append(np.array([mean - each.offset, std]) / each.scale)
    return (np.abs(results[1] - results[0]) / (results[0][1] + 1e-4)).max()


@settings(max_examples=40, **SEEDED)
@given(OPTIONS, STRUCTURES, COUNTS, st.booleans(), st.booleans(), st.integers(0, 9))
def test_a_combination_works_or_is_refused(tmp_path, options, structure, counts, has_category, is_grid, seed):
    X, y, source = runs(counts if structure else counts[:1], has_category, is_grid, seed)
    try:
        model = fitted(options, structure, X, y, source, Dress())
    except gf.InputError as error:
        assert any(refusal in str(error) for refusal in REFUSALS)
        return
    Z = Dress().inputs(X[:3].assign(a=X.a[:3] + 0.01))
    mean, std = model.predict(Z, return_std=True, noisy=True)
    assert np.isfinite([mean, std]).all()
    assert np.isfinite(model.sample(Z, 2)).all()
    assert np.isfinite(model.gradient(Z)[:, :2]).all()
    assert "Leave-one-out" in model.summary()
    assert len(gf.suggest(model, 2).drop_duplicates()) == min(len(X), 2)
    model.save(tmp_path / "model.gpf")
    np.testing.assert_allclose(gf.load(tmp_path / "model.gpf").predict(Z, True, noisy=True), [mean, std], atol=1e-7)
    later = {"time": [len(y)]} if isinstance(options["noise"], k.ARMA) else {}
    assert np.isfinite(model.condition(Z[:1], mean[:1], **later).predict(Z, return_std=True)).all()


@pytest.mark.parametrize("change", CHANGES)
@settings(max_examples=30, **SEEDED)
@given(OPTIONS, STRUCTURES, COUNTS, st.booleans(), st.booleans(), st.integers(0, 9))
def test_how_the_runs_are_written_changes_nothing(change, options, structure, counts, has_category, is_grid, seed):
    table = runs(counts if structure else counts[:1], has_category, is_grid, seed)
    if change == "units":
        assume(table[0][["a", "b"]].nunique().min() > 1)  # what never varies has no range to give it a scale
        # Where optima tie, rounding chooses: with no priors, and among a grid's aliases.
        assume(options["hyperparameters"] != "likelihood")
        assume(not (is_grid and isinstance(options["kernel"], k.Periodic)))
        assume(options["noise"] != 0)  # the likelihood is then exact to few digits, and rounding can turn the sampler
    try:
        assert discrepancy(options, structure, *table, CHANGES[change]) < 0.01
    except gf.InputError as error:
        assert any(refusal in str(error) for refusal in REFUSALS)


STUDIES = st.fixed_dictionaries(
    {
        "aim": st.sampled_from(["minimize", "maximize", "learn"]),
        "noise": st.sampled_from(["auto", 0.0, 0.05]),
        "is_constrained": st.booleans(),
        "has_failures": st.booleans(),
    }
)


def next_run(path, options, X, y, source, dress):
    """What a study asks for once it has these runs and has been opened again, as the plain user would write it."""
    low, high = (dress.inputs(pd.DataFrame({"a": [a], "b": [b]})).iloc[0] for a, b in ((0.0, -4.0), (1.0, 4.0)))
    inputs = {name: (low[name], high[name]) for name in "ab"} | ({"kind": list(dress.kinds)} if "kind" in X else {})
    costs = {dress.sources[at]: 10.0 ** (at - source[-1]) for at in range(source[-1] + 1)}

    def study():
        return gf.Study(
            inputs,
            costs,
            dress.sources[source[-1]],
            path,
            **{options["aim"]: "y"},
            noise=options["noise"] if options["noise"] == "auto" else options["noise"] * dress.scale,
            constraints=[f"load <= {dress.offset + dress.scale}"] * options["is_constrained"],
        )

    table = dress.inputs(X).assign(
        y=np.where(options["has_failures"] & (X.a > 0.8), np.nan, dress.offset + dress.scale * y),
        load=dress.offset + dress.scale * (X.a + X.b),
        source=np.array(dress.sources, dtype=object)[source],
    )
    study().add(table.sample(frac=1, random_state=0) if dress.is_shuffled else table)
    trial = study().ask()
    a, b, kind = (trial.params.get(name, dress.kinds[0]) for name in ("a", "b", "kind"))
    return (
        (a - dress.shift) / dress.stretch,
        b * dress.stretch,
        dress.kinds.index(kind),
        dress.sources.index(trial.source),
    )


@settings(max_examples=20, **SEEDED)
@given(STUDIES, st.sampled_from([[4], [12], [30], [20, 9], [30, 14, 9]]), st.booleans(), st.integers(0, 9))
def test_how_a_study_is_written_changes_nothing(tmp_path_factory, options, counts, has_category, seed):
    folder, table = tmp_path_factory.mktemp("studies"), runs(counts, has_category, False, seed)
    plain = next_run(folder / "plain.db", options, *table, Dress())
    for change, dress in CHANGES.items():
        if change == "units" and options["noise"] == 0:  # as above
            continue
        assert next_run(folder / f"{change}.db", options, *table, dress) == pytest.approx(plain, abs=1e-3), change
