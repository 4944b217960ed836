"""The card gives the processor's answers. Without a card NumPy stands in for CuPy, so that the rest is tested."""

import pickle
import sys
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from problems import every_kind_of_model, stacked, three_sources, wavy
from sklearn.base import clone

import gpfuse as gf
from gpfuse import kernels as k
from gpfuse import numerics
from gpfuse.fitting import SourceSpec, large
from gpfuse.numerics import devices
from gpfuse.solvers.exact import ExactLikelihood


def _has_card():
    try:
        devices.device_named("cuda")
    except gf.InputError:
        return False
    return True


HAS_CARD = _has_card()
Z = wavy(30, seed=9)[0]


def _forget_cupy():
    sys.modules.pop("gpfuse.numerics.cuda", None)
    vars(numerics).pop("cuda", None)
    devices.device_named.cache_clear()


def _stand_ins():
    own = {
        "asnumpy": np.array,
        "asarray": np.array,
        "fuse": lambda **_: lambda function: function,
        "cuda": SimpleNamespace(Device=lambda: SimpleNamespace(mem_info=(8e9, 16e9))),
        "get_default_memory_pool": lambda: SimpleNamespace(free_bytes=lambda: 0),
    }
    cupyx = SimpleNamespace(errstate=lambda linalg: nullcontext())
    return {"cupy": SimpleNamespace(**vars(np) | own), "cupyx": cupyx, "cupyx.scipy.linalg": scipy.linalg}


@pytest.fixture
def card(monkeypatch):
    """It takes even a few rows, in several blocks. The list gets the size of each matrix that it factorises."""
    if not HAS_CARD:
        for name, module in _stand_ins().items():
            monkeypatch.setitem(sys.modules, name, module)
    from gpfuse.numerics import cuda

    sizes, factorise = [], cuda._factorise
    monkeypatch.setattr(cuda, "_factorise", lambda *given: sizes.append(len(given[-1])) or factorise(*given))
    monkeypatch.setattr(cuda, "_BLOCK_ENTRIES", 2500)
    monkeypatch.setattr(devices, "_MOST_ROWS_KEPT_ON_THE_CPU", 50)
    yield sizes
    if not HAS_CARD:
        _forget_cupy()


def _assert_same(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-8 * np.abs(expected).max())


@pytest.mark.parametrize("index", range(len(every_kind_of_model(three_sources(3)[0]))))
@pytest.mark.parametrize("may_estimate", [False, True])
def test_the_likelihood_and_its_derivatives_are_the_processors(card, monkeypatch, index, may_estimate):
    monkeypatch.setattr("gpfuse.solvers.exact._FEWEST_ROWS_FOR_PROBES", 0)
    domain, data = three_sources(83)
    results = []
    for device in ("cuda", "cpu"):
        model = every_kind_of_model(replace(domain, device=device))[index]
        theta = model.hyperprior.start + 0.3 * np.random.default_rng(index).normal(size=len(model.parameters))
        # So large a jitter that its own share of the gradient shows.
        likelihood = ExactLikelihood(model.compiled, data, 1e-3, may_estimate)
        results.append([likelihood.loss(theta), likelihood.alpha.copy(), *likelihood.derivatives(theta)])
    assert card == [83]
    for found, expected in zip(*results, strict=True):
        _assert_same(found, expected)


def _answers(model):
    return [
        *model.predict(Z, return_std=True, noisy=True),
        *model.predict(Z[:1], return_std=True),
        model.predict(Z),
        model.predict(Z, return_cov=True)[1],
        *model.gradient(Z, return_variance=True),
        *model.leave_one_out(),
        model.log_marginal_likelihood_,
    ]


def _assert_same_answers(model, expected):
    for found, wanted in zip(_answers(model), _answers(expected), strict=True):
        _assert_same(found, wanted)


MODELS = {
    "named": gf.GP(k.Matern52()),
    "maximum likelihood": gf.GP(k.Matern32(), hyperparameters="likelihood"),
    "searched": gf.GP(hyperparameters="point"),
    "logarithm with varying noise": gf.GP(k.Matern32(), noise=k.Varying(), transform="log"),
    "joint sources": gf.MultiFidelityGP("fine", "linear", kernel=k.Matern52()),
    "linked sources": gf.MultiFidelityGP("fine", "varying", kernel=k.Matern52(), hyperparameters="point"),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_fit_gives_the_processors_answers(card, name):
    rows = wavy(70, noise=0.1)
    if "sources" in name:
        cheap, values = wavy(90, seed=3, noise=0.1)
        rows = stacked(fine=rows, coarse=(cheap, 5 - 2 * values + cheap[:, 0]))
    expected = clone(MODELS[name]).fit(*rows)
    assert not card
    model = clone(MODELS[name]).set_params(device="cuda").fit(*rows)
    assert max(card) >= 70
    _assert_same_answers(model, expected)


@pytest.mark.parametrize("first", [45, 60])
def test_new_rows_join_a_factor_on_either_device(card, first):
    X, y = wavy(70)
    on_card, on_cpu = (
        gf.GP(k.Matern52(), device=device).fit(X[:first], y[:first]).condition(X[first:], y[first:])
        for device in ("cuda", "cpu")
    )
    assert on_card.fitted_.outputs[0].posterior.inner.solution.device == "cuda"
    _assert_same_answers(on_card, on_cpu)


def test_a_saved_model_opens_on_either_device(card, tmp_path):
    model = gf.GP(k.Matern52(), device="cuda").fit(*wavy(70))
    model.save(tmp_path / "model.gpf")
    card.clear()
    on_cpu = gf.load(tmp_path / "model.gpf")
    _assert_same_answers(on_cpu, model)
    assert (on_cpu.device, card) == ("cpu", [])
    on_card = gf.load(tmp_path / "model.gpf", device="cuda")
    _assert_same_answers(on_card, model)
    assert (on_card.device, card) == ("cuda", [70])
    _assert_same_answers(pickle.loads(pickle.dumps(model)), model)


def test_the_commands_use_the_card(card, command):
    X, y = wavy(70)
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y}).to_csv("runs.csv", index=False)
    fit = ["fit", "runs.csv", "--inputs", "a,b", "--output", "y", "--kernel", "Matern52", "--save", "model.gpf"]
    for arguments in (fit, ["predict", "model.gpf", "runs.csv"], ["check", "model.gpf", "runs.csv"]):
        card.clear()
        assert command(*arguments, "--device", "CUDA").ok
        assert 70 in card


def test_a_matrix_that_cannot_be_factorised_is_reported(card):
    no_covariance = k.Custom(lambda A, B: 1 - np.abs(A[:, :1] - B[:, 0]) ** 3, {}, variance=k.Fixed(1.0))
    with pytest.raises(gf.InputError, match="not positive definite"):
        gf.GP(no_covariance, noise=0.01, mean="zero", device="cuda").fit(*wavy(70))
    assert card


def test_the_automatic_solver_is_exact_while_the_card_has_room(card, monkeypatch):
    monkeypatch.setattr("gpfuse.numerics.cuda.total_bytes", lambda: 16e9)
    on_card = SourceSpec(device="cuda")
    assert [large.is_exact(on_card, rows) for rows in (100, 20_000, 30_000)] == [True, True, False]
    assert not large.is_exact(SourceSpec(), 20_000)


def test_a_fit_too_large_for_the_card_is_refused_at_once(card):
    with pytest.raises(gf.InputError, match=r"200,000 rows on the card needs 640\.0 GB"):
        gf.GP(k.Matern52(), solver="exact", device="cuda").fit(*wavy(200_000))
    assert not card


@pytest.mark.skipif(HAS_CARD, reason="this machine has a card")
def test_without_a_card_even_a_small_fit_says_what_it_needs():
    with pytest.raises(gf.InputError, match="NVIDIA card, and CuPy"):
        gf.GP(device="cuda").fit(*wavy(10))


def test_an_unknown_device_is_refused():
    with pytest.raises(gf.InputError, match="device must be one of 'cpu', 'cuda', not 'gpu'"):
        gf.GP(device="gpu").fit(*wavy(10))
