import numpy as np
import pandas as pd
import pytest
from problems import coverage, high, lin, low, relative_error, stacked

import gpfuse as gf
from gpfuse import kernels as k
from gpfuse.data import Domain
from gpfuse.estimators import assessment
from gpfuse.fitting.joint import joint_model
from gpfuse.inference import tune
from gpfuse.kernels.model import Model
from gpfuse.kernels.noise import Known
from gpfuse.solvers.recursive import linked

Z = lin(200)
STRUCTURES = ("auto", "linear", "varying", "star", "nonlinear")


def forrester(cheap, accurate, change=lambda y: y, **options):
    runs = stacked(L=(cheap, change(low(cheap))), H=(accurate, high(accurate)))
    return gf.MultiFidelityGP("H", **options).fit(*runs)


def test_the_two_source_reference_case():
    cheap = np.c_[[0.023940, 0.202764, 0.304716, 0.473170, 0.597497, 0.659074, 0.784558, 0.975234]]
    accurate = np.c_[[0.121629, 0.538465, 0.691794]]
    X, y, source = stacked(L=(cheap, low(cheap)), H=(accurate, high(accurate)))
    options = {"kernel": k.Gaussian(1.0, variance=1.0), "mean": "zero", "noise": 1e-4, "hyperparameters": "likelihood"}
    model = gf.MultiFidelityGP("H", "linear", **options).fit((X - X.mean()) / X.std(), (y - y.mean()) / y.std(), source)
    data, inputs = model.fitted_.outputs[0].posterior.data, model.fitted_.encoder.inputs
    domains = {at: Domain(inputs, np.mean(data.of_source(at).y ** 2)) for at in range(2)}
    joint = joint_model({at: Model(options["kernel"], Known(1e-4), domain, "zero") for at, domain in domains.items()})
    # The reference is the optimum with a smooth δ. Another, where δ is white noise, is likelier still.
    start, rho_unit = joint.hyperprior.start.copy(), joint.kernel.rho_unit(1)
    start[joint.positions("rho")] = 2 / rho_unit
    start[joint.positions("length_scale")[1]] = 1.0
    found = tune(joint, data, prior_weight=0, start=start)
    mean = found.posterior.predict_mean(model.encode((Z - X.mean()) / X.std())) * y.std() + y.mean()
    assert found.optimum.loss == pytest.approx(11.7368, abs=2e-4)
    assert found.theta[joint.positions("rho")] * rho_unit == pytest.approx([1.944], abs=2e-3)
    assert np.linalg.norm(mean - high(Z)) / np.linalg.norm(high(Z)) == pytest.approx(0.0999, abs=5e-4)
    assert model.log_marginal_likelihood_ > -11.7370


@pytest.mark.parametrize("points", [[0.5], [0.1], [0.3, 0.6], [0, 1], [0.2, 0.5, 0.9], [0, 0.5, 1]])
def test_the_band_holds_with_very_few_accurate_rows(points):
    model = forrester(lin(50), np.c_[points].astype(float))
    assert coverage(model, Z, high(Z)) > 0.7
    assert "too few accurate rows to tell" in model.summary()


@pytest.mark.parametrize("structure", ["auto", "linear", "varying"])
def test_the_band_widens_where_cheap_data_end(structure):
    model = forrester(lin(20, 0, 0.5), np.c_[[0.04, 0.17, 0.29, 0.43, 0.7, 0.95]], structure=structure)
    std = model.predict([[0.23], [0.82]], return_std=True)[1]
    assert std[1] > (10 if structure == "auto" else 3) * std[0]


@pytest.mark.parametrize("structure", ["auto", "linear"])
@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("noisy", ["L", "H"])
def test_precise_rows_are_followed_and_loose_ones_smoothed(noisy, known, structure):
    cheap, accurate = (lin(60), lin(8)) if noisy == "L" else (lin(25), lin(25, 0.01, 0.99))
    X, truth, source = stacked(L=(cheap, low(cheap)), H=(accurate, high(accurate)))
    y_std = 0.5 * (source == noisy)
    y = truth + y_std * np.random.default_rng(0).normal(size=len(X))
    model = gf.MultiFidelityGP("H", structure, noise={"H": 0} if noisy == "L" else "auto")
    errors = model.fit(X, y, source, y_std=y_std if known else None).predict(X, source=source) - truth
    assert np.abs(errors[source != noisy]).max() < 0.01
    assert errors[source == noisy].std() < 0.35  # least squares on the true form leaves 0.32


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("count", [3, 4])
def test_each_exact_level_reproduces_its_own_data(count, structure):
    levels = [low, lambda X: low(X) + np.sin(4 * X[:, 0]), lambda X: 0.1 * low(X) ** 2, high][-count:]
    designs = [lin(rows, 0.01 * rows % 0.07, 1) for rows in (25, 14, 10, 6)[-count:]]
    X, y, source = stacked(**{f"s{at}": (D, f(D)) for at, (D, f) in enumerate(zip(designs, levels, strict=True))})
    model = gf.MultiFidelityGP(f"s{count - 1}", structure, noise=0).fit(X, y, source)
    np.testing.assert_allclose(model.predict(X, source=source), y, atol=5e-3)
    covariance = model.predict(
        np.tile(lin(7, 0.03, 1.1), (count, 1)), return_cov=True, source=np.repeat(model.sources_, 7)
    )[1]
    assert np.linalg.eigvalsh(covariance).min() > -1e-6 * y.var()


@pytest.mark.parametrize("structure", STRUCTURES)
def test_categories_pass_through_and_their_names_do_not_matter(structure):
    x, kind = np.r_[lin(30), lin(12)][:, 0], np.arange(42) % 2
    source = np.repeat(["L", "H"], [30, 12])
    y = (np.sin(5 * x) + kind) * np.where(source == "H", 2, 1) + (source == "H") * np.cos(3 * x)
    frames = [pd.DataFrame({"x": x, "kind": np.array(names)[kind]}) for names in (["a", "b"], ["z", "c"])]
    first, renamed = (gf.MultiFidelityGP("H", structure, noise=0).fit(frame, y, source) for frame in frames)
    np.testing.assert_allclose(first.predict(frames[0][30:]), y[30:], atol=1e-3)
    np.testing.assert_allclose(first.predict(frames[0]), renamed.predict(frames[1]), atol=0.01)


@pytest.mark.parametrize("structure", ["auto", "linear"])
@pytest.mark.parametrize("change", [lambda y: -y, lambda y: y + 1e6, lambda y: 1e-3 * y, lambda y: 1e5 * y])
def test_the_cheap_sources_units_do_not_matter(change, structure):
    plain, changed = (
        forrester(lin(21), lin(6), each, structure=structure).predict(Z) for each in (lambda y: y, change)
    )
    assert np.abs(plain - changed).max() < 0.01 * high(Z).std()
    assert relative_error(plain, high(Z)) < 0.05


def test_extrapolation_is_judged_by_the_targets_rows():
    model = forrester(lin(30), lin(5, 0.1, 0.8))
    assert model.extrapolating([[0.05], [0.8], [0.9]]).tolist() == [True, False, True]
    assert not model.extrapolating([[0.9]], source="L")[0]


def test_a_nonlinear_link_is_found():
    def wave(X):
        return np.sin(8 * np.pi * X[:, 0])

    accurate = np.random.default_rng(0).random((16, 1))
    model = gf.MultiFidelityGP("H").fit(*stacked(L=(lin(50), wave(lin(50))), H=(accurate, np.exp(wave(accurate)))))
    assert relative_error(model.predict(Z), np.exp(wave(Z))) < 0.05
    assert "nonlinear function of L" in model.summary()
    assert "it helped" in model.summary()


def test_a_useless_source_does_no_harm():
    ratios = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        cheap, accurate, test = rng.random((50, 2)), rng.random((20, 2)), rng.random((200, 2))
        y, truth = (np.sin(4 * X[:, 0]) * np.cos(3 * X[:, 1]) + X[:, 1] for X in (accurate, test))
        model = gf.MultiFidelityGP("H").fit(
            *stacked(L=(cheap, np.sin(11 * cheap[:, 0] + 7 * cheap[:, 1])), H=(accurate, y))
        )
        ratios.append(
            relative_error(model.predict(test), truth) / relative_error(gf.GP().fit(accurate, y).predict(test), truth)
        )
    assert np.exp(np.mean(np.log(ratios))) < 1.1


def test_the_useful_source_is_found_among_unordered_ones():
    accurate, junk = lin(8), lin(20)
    runs = stacked(junk=(junk, np.cos(17 * junk[:, 0])), H=(accurate, high(accurate)), L=(lin(30), low(lin(30))))
    model = gf.MultiFidelityGP("H").fit(*runs)
    assert relative_error(model.predict(Z), high(Z)) < 0.01
    assert "H = a multiple of L (about 2" in model.summary()


def test_scatter_that_both_sources_share_is_used_where_the_cheap_one_was_run():
    rng = np.random.default_rng(0)
    X = rng.random((120, 2))
    cheap = np.sin(3 * X[:, 0]) + 0.3 * rng.normal(size=120)
    model = gf.MultiFidelityGP("H").fit(*stacked(L=(X, cheap), H=(X[:15], 2 * cheap[:15] + 1)))
    assert relative_error(model.predict(X[15:]), 2 * cheap[15:] + 1) < 0.05
    assert model.predict([[0.5, 0.5]], return_std=True)[1][0] == pytest.approx(0.6, rel=0.6)


def test_a_rounded_point_gets_the_answer_of_the_run_that_it_was():
    rng = np.random.default_rng(0)
    X = rng.random((120, 2))
    cheap = np.sin(3 * X[:, 0]) + 0.3 * rng.normal(size=120)
    model = gf.MultiFidelityGP("H").fit(*stacked(L=(X, cheap), H=(X[:15].round(5), 2 * cheap[:15] + 1)))
    for rounded in (X, np.nextafter(X, 2), X.round(3)):
        np.testing.assert_allclose(model.predict(rounded), 2 * cheap + 1, atol=0.05)
    path = X[50] + np.linspace(0, 0.003, 301)[:, None]
    assert np.abs(np.diff(model.predict(path))).max() < 0.02


@pytest.mark.parametrize("link", [np.square, np.exp, lambda m: m**3 - m], ids=["square", "exp", "cubic"])
def test_a_gap_in_the_cheap_runs_reaches_the_target_through_the_local_slope(link):
    def wave(X):
        return np.sin(14 * X[:, 0] ** 1.5 + 1)

    cheap, accurate, gap = (
        np.r_[lin(16, 0, 0.4), lin(12, 0.7, 1)],
        np.r_[lin(9, 0, 0.38), lin(8, 0.72, 1)],
        lin(30, 0.42, 0.68),
    )
    model = gf.MultiFidelityGP("H", transform=None).fit(
        *stacked(L=(cheap, wave(cheap)), H=(accurate, link(wave(accurate))))
    )
    (_, std), (cheap_mean, cheap_std) = (model.predict(gap, return_std=True, source=each) for each in "HL")
    sampled = link(cheap_mean + cheap_std * np.random.default_rng(0).normal(size=(4000, 1))).std(axis=0)
    assert 0.5 < np.median(std / sampled) < 2
    assert coverage(model, gap, link(wave(gap))) > 0.9
    [run] = gf.suggest(model, costs={"L": 1, "H": 5}).itertuples()
    assert run.source == "L" and 0.4 < run.x0 < 0.7


def test_the_band_holds_beside_a_kink_that_both_sources_have():
    def kink(X):
        return np.abs(X[:, 0] - 0.45) + np.sin(3 * X[:, 1])

    held = []
    for rng in map(np.random.default_rng, range(10, 16)):
        cheap, accurate, near = rng.random((120, 2)), rng.random((15, 2)), rng.random((300, 2)) * [0.1, 1] + [0.4, 0]
        runs = stacked(L=(cheap, kink(cheap) - 1), H=(accurate, 1.5 * kink(accurate) + 0.3 * accurate[:, 0]))
        held.append(coverage(gf.MultiFidelityGP("H").fit(*runs), near, 1.5 * kink(near) + 0.3 * near[:, 0]))
    assert np.mean(held) >= 0.8


def test_a_source_that_matters_is_never_said_not_to_and_several_need_no_refit(monkeypatch):
    def fine(X):
        return np.sin(5 * X[:, 0]) + np.cos(7 * X[:, 1])

    models = []
    for rng in map(np.random.default_rng, range(4)):
        A, B, C = (rng.random((rows, 2)) for rows in (50, 25, 8))
        runs = stacked(
            coarse=(A, np.sin(5 * A[:, 0])), medium=(B, fine(B)), fine=(C, fine(C) + 0.03 * rng.normal(size=8))
        )
        models.append(gf.MultiFidelityGP("fine").fit(*runs))
    monkeypatch.delattr(assessment, "fit")
    verdicts = [assessment.assess(model.fitted_)[0].helps[1].verdict for model in models]
    assert set(verdicts) <= {"it helped", "these rows cannot tell"}
    assert verdicts.count("it helped") >= 3


@pytest.mark.parametrize("structure", ["auto", "linear"])
def test_a_cheap_run_informs_the_target(structure):
    model, point = forrester(lin(14, 0, 0.65), lin(6, 0, 0.6), structure=structure), np.array([[0.8]])
    covariance = model.predict(np.r_[point, point], return_cov=True, source=["L", "H"])[1]
    assert covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]) > 0.7
    mean, std = model.condition(point, low(point), source="L").predict(point, return_std=True)
    assert std[0] < 0.6 * np.sqrt(covariance[1, 1])
    assert mean[0] == pytest.approx(high(point)[0], abs=0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "target must be one of 'L', 'H'"),
        ({"target": "h"}, "No row is from the source 'h'"),
        ({"target": "H", "order": ["H", "L"]}, "with the target last"),
        ({"target": "H", "noise": {"M": 0}}, "No row is from the source 'M'"),
        ({"target": "H", "structure": "tree"}, "structure must be one of"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        gf.MultiFidelityGP(**options).fit(lin(4), [1, 2, 3, 4], ["L", "L", "H", "H"])


def test_a_recursive_variance_is_the_diagonal_of_its_covariance_and_its_levels_agree_with_their_kernels():
    rng = np.random.default_rng(0)
    designs = [rng.random((rows, 2)) for rows in (20, 14, 10, 7)]
    runs = {f"s{at}": (X, np.sin(7 * X[:, 0]) * (1 + at) + np.cos(at + 6 * X[:, 1])) for at, X in enumerate(designs)}
    model, points = gf.MultiFidelityGP("s3").fit(*stacked(**runs)), rng.random((9, 2))
    posterior, points = model.fitted_.outputs[0].posterior.inner, model.encode(points)
    np.testing.assert_allclose(np.diag(posterior.covariance(points, points)), posterior.predict(points)[1], rtol=1e-6)
    # The top level by itself, which works its propagated covariance out afresh.
    *below, top = posterior.levels
    own = linked(points.measured(np.zeros(9)), tuple(below), top.link)
    np.testing.assert_allclose(top.posterior.moments(own), posterior.predict(points), rtol=1e-6)


@pytest.mark.parametrize("bad", [[11], [47], [11, 47]], ids=["cheap", "accurate", "both"])
@pytest.mark.parametrize("solver", ["auto", "vecchia"], ids=["jointly", "by level"])
def test_the_linear_structure_sets_gross_outliers_aside(solver, bad):
    X, y, source = stacked(L=(lin(40), 1e3 * low(lin(40))), H=(lin(16), high(lin(16))))
    y[bad] += 300 * np.where(source == "L", 1e3, 1)[bad]
    model = gf.MultiFidelityGP("H", "linear", solver=solver).fit(X, y, source)
    assert model.outliers_.tolist() == bad
    assert relative_error(model.predict(Z), high(Z)) < 0.02


def test_the_linear_structure_checks_a_lone_source_and_trusts_an_exact_one():
    X, y, source = stacked(L=(lin(40), low(lin(40))), H=(lin(16), high(lin(16))))
    y[11] += 300
    assert gf.MultiFidelityGP("L", "linear").fit(X[:40], y[:40], source[:40]).outliers_.tolist() == [11]
    assert 11 not in gf.MultiFidelityGP("H", "linear", noise={"L": 0}).fit(X, y, source).outliers_
