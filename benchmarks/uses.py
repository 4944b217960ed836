"""What a fitted model is asked for, beside the fastest peer that can do it, or else beside a floor."""

import contextlib
import io
import pickle
import tempfile
from functools import partial
from pathlib import Path

import gpflash
import numpy as np
import pandas as pd
import torch
from botorch.models import SingleTaskGP
from SALib.analyze import sobol as salib_analysis
from SALib.sample import sobol as salib_design
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

import gpfuse as gf
from benchmarks import peers, search_peers
from benchmarks.fits import USUAL_ROWS, drawn, two_sources
from benchmarks.functions import ridges
from benchmarks.harness import latin, show
from benchmarks.race import race, wanted
from benchmarks.sources import fit as fit_sources
from gpfuse.kernels import Matern52

INPUTS = 4


def _points(count):
    return np.random.default_rng(0).random((count, INPUTS))


def _one_kernel(rows, folder):
    X, y, Z, _ = drawn(rows, INPUTS)
    gp, flash = gf.GP(Matern52()).fit(X, y), gpflash.GaussianProcess().fit(X, y, sig2_f_val=-1.0)
    kernel = gp.kernel_.variance * sk.Matern(gp.kernel_.length_scale, nu=2.5)
    scikit = GaussianProcessRegressor(kernel, alpha=gp.noise_std_**2, optimizer=None).fit(X, y)
    bo = SingleTaskGP(torch.tensor(X), torch.tensor(y)[:, None])
    peers.fit_botorch(bo)
    one, million = Z[:1], _points(10**6)

    @torch.no_grad()
    def in_botorch(ask, Z):
        return ask(bo.posterior(torch.tensor(Z)))

    yield "Mean at one point", lambda: gp.predict(one), {"gpflash": lambda: flash.predict(one, return_var=False)}
    yield "Mean and std at one point", lambda: gp.predict(one, True), {"gpflash": lambda: flash.predict(one)}
    yield (
        "Mean at a million",
        lambda: gp.predict(million),
        {"gpflash": lambda: flash.predict(million, return_var=False)},
    )
    yield "Mean and std at a million", lambda: gp.predict(million, True), {"gpflash": lambda: flash.predict(million)}
    slopes = partial(flash.predict, Z, return_mean=False, return_var=False, return_mean_gradient=True)
    yield "Gradient at 1,000", lambda: gp.gradient(Z), {"gpflash": slopes}
    yield (
        "Covariance of 1,000",
        lambda: gp.predict(Z, return_cov=True),
        {
            "scikit-learn": lambda: scikit.predict(Z, return_cov=True),
            "BoTorch": partial(in_botorch, lambda posterior: posterior.covariance_matrix, Z),
        },
    )
    yield (
        "100 draws at 1,000",
        lambda: gp.sample(Z, 100),
        {
            "BoTorch": partial(in_botorch, lambda posterior: posterior.rsample(torch.Size([100])), Z),
            "scikit-learn": lambda: scikit.sample_y(Z, 100),
        },
    )
    value = gp.predict(one)
    more, values = np.vstack([X, one]), np.append(y, value)
    yield (
        "One more row, then a prediction",
        lambda: gp.condition(one, value).predict(one, True),
        {
            "gpflash": lambda: (
                gpflash.GaussianProcess()
                .make_posterior(more, values, flash.hp_val_struct(), sig2_f_val=-1.0)
                .predict(one)
            ),
            "BoTorch": lambda: (
                bo.condition_on_observations(torch.tensor(one), torch.zeros(1, 1).double())
                .posterior(torch.tensor(one))
                .variance
            ),
        },
    )
    ours, theirs, pickled = folder / "gp.gpf", folder / "gp.flash", folder / "gp.pickle"
    savers = {
        "gpflash": lambda: flash.save_precompute(theirs),
        "scikit-learn, pickled": lambda: pickled.write_bytes(pickle.dumps(scikit)),
    }
    for save in (partial(gp.save, ours), *savers.values()):
        save()
    yield "Saving", lambda: gp.save(ours), savers
    yield (
        "Loading, then a prediction",
        lambda: gf.load(ours).predict(one, True),
        {
            "gpflash": lambda: gpflash.GaussianProcess().load_posterior(theirs).predict(one),
            "scikit-learn, pickled": lambda: pickle.loads(pickled.read_bytes()).predict(one, True),
        },
    )

    def salib():
        problem = {"num_vars": INPUTS, "names": list("abcd"), "bounds": [[0, 1]] * INPUTS}
        design = salib_design.sample(problem, 4096, calc_second_order=False)
        return salib_analysis.analyze(
            problem, flash.predict(design, return_var=False).mean_post_vec, calc_second_order=False
        )

    yield "Sobol indices", lambda: gf.sobol(gp), {"SALib on gpflash": salib}
    laws, nodes = {0: stats.norm(0.5, 0.1), 1: stats.uniform(0, 1)}, _points(100 * 2048)
    floor = {"floor: its mean at the nodes": lambda: gp.predict(nodes)}
    yield "Expected value at 100 designs", lambda: gf.expectation(gp, Z[:100, 2:], laws), floor
    floor = {"floor: its mean and std at the nodes": lambda: gp.predict(nodes, True)}
    yield "A quantile at 100 designs", lambda: gf.expectation(gp, Z[:100, 2:], laws, "quantile", level=0.9), floor
    halves = [gf.GP(Matern52()).fit(X[half::2], y[half::2]) for half in (0, 1)]
    floor = {"floor: their own predictions": lambda: [each.predict(nodes, True) for each in halves]}
    yield "Two fused models at 200,000", lambda: gf.fuse(halves).predict(nodes, True), floor


def _default_model(rows, folder):
    """The default averages over kernels and hyperparameters when rows are few; the peer has one of each."""
    X, y, Z, _ = drawn(rows // 2, INPUTS)
    gp, flash, many = gf.GP().fit(X, y), gpflash.GaussianProcess().fit(X, y, sig2_f_val=-1.0), _points(10**5)
    for where, points in (("one point", Z[:1]), ("100,000", many)):
        rivals = {"gpflash": partial(flash.predict, points)}
        yield f"The default on half the rows: mean and std at {where}", partial(gp.predict, points, True), rivals
    floor = {"floor: one of its predictions": lambda: gp.predict(Z[:600], return_cov=True)}
    yield "Suggesting 10 runs", lambda: gf.suggest(gp, 10), floor
    floor = {"floor: the fit": lambda: gf.GP().fit(X, y)}
    yield "A report", lambda: gf.write_report(gp, folder / "page.html"), floor


def _in_chunks(predict, Z):
    return [predict(chunk) for chunk in np.array_split(Z, 1 + len(Z) // 1000)]


def _several_sources(rows, folder):
    levels, Z, _ = two_sources(rows)
    X = levels[0][0]
    four = [
        (
            X[: rows // share],
            (1 + 0.1 * share) * ridges(X[: rows // share]) + 0.3 * ridges(X[: rows // share] / 2, share),
        )
        for share in (1, 2, 4, 8)
    ]
    for name, problem in (("Two sources", levels), ("Four sources", four)):
        if not wanted(f"{name} {rows}"):
            continue
        # A prediction's time does not depend on the values of the hyperparameters, so the peers' are not tuned.
        model, rivals = fit_sources(problem), peers.untuned(problem)
        for where, points in (("one point", Z[:1]), ("20,000", _points(20_000))):
            calls = {who: partial(_in_chunks, predict, points) for who, predict in rivals.items()}
            yield f"{name}: mean and std at {where}", partial(model.predict, points, True), calls


def _long_study(rows, folder):
    X = latin(3 * rows, INPUTS, np.random.default_rng(0))
    runs = pd.DataFrame(X, columns=list("abcd")).assign(value=ridges(X))
    study = gf.Study(dict.fromkeys("abcd", (0.0, 1.0)), path=folder / f"{rows}.db")
    study.add(runs)

    def step():
        trial = study.ask()
        study.tell(trial, ridges(np.array([list(trial.params.values())]))[0])

    def egobox():
        with contextlib.redirect_stdout(io.StringIO()):
            return search_peers.egobox(ridges, X, len(X) + 1, 0)

    rivals = {"Optuna": lambda: search_peers.optuna(ridges, X, len(X) + 1, 0)} | (
        {"egobox": egobox} if rows < 500 else {}
    )
    yield "Ask and tell, after three times as many runs", step, rivals


def run(data):
    with tempfile.TemporaryDirectory() as folder:
        for rows in (USUAL_ROWS, 10 * USUAL_ROWS):
            table = [
                {"Use": name} | race(ours, rivals)
                for group in (_one_kernel, _default_model, _several_sources, _long_study)
                for name, ours, rivals in group(rows, Path(folder))
                if wanted(f"{name} {rows}")
            ]
            show(f"Using a model of {rows:,} rows", table)
