"""Each peer as its documentation uses it. A fit returns a function from rows to (mean, standard deviation).

Inputs arrive on the unit cube and outputs standardised. `levels` is [(X, y), …], the target last.
"""

import contextlib
import io
import logging
import warnings

import numpy as np

from benchmarks.harness import remembered

warnings.filterwarnings("ignore")
logging.disable(logging.WARNING)


def gpflash(X, y, noisy=False):
    import gpflash

    model = gpflash.GaussianProcess().fit(X, y, sig2_f_val=-1.0)

    def predict(Z):
        result = model.predict(Z)
        noise = model.hp_val_struct().hp_sig2_f_val if noisy else 0.0
        return result.mean_post_vec, np.sqrt(np.maximum(result.var_post_vec, 0) + noise)

    return predict


def scikit_learn(X, y, noisy=False):
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    kernel = kernels.ConstantKernel() * kernels.Matern(np.ones(X.shape[1]), nu=2.5) + kernels.WhiteKernel(0.1)
    model = GaussianProcessRegressor(kernel, normalize_y=True).fit(X, y)

    def predict(Z):
        mean, std = model.predict(Z, return_std=True)
        noise = 0.0 if noisy else model.kernel_.k2.noise_level * y.var()
        return mean, np.sqrt(np.maximum(std**2 - noise, 0))

    return predict


def extra_trees(X, y, noisy=False):
    """The trees' spread stands for the standard deviation."""
    from sklearn.ensemble import ExtraTreesRegressor

    forest = ExtraTreesRegressor(200, random_state=0).fit(X, y)

    def predict(Z):
        each = np.array([tree.predict(Z) for tree in forest.estimators_])
        return each.mean(axis=0), each.std(axis=0) + 1e-9

    return predict


def fit_botorch(model, noisy=False, tune=True):
    import torch
    from botorch.fit import fit_gpytorch_mll
    from gpytorch.mlls import ExactMarginalLogLikelihood

    if tune:
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))

    def predict(Z):
        with torch.no_grad():
            posterior = model.posterior(torch.tensor(Z), observation_noise=noisy)
            return posterior.mean.numpy().ravel(), posterior.variance.sqrt().numpy().ravel()

    return predict


def botorch(X, y, noisy=False):
    import torch
    from botorch.models import SingleTaskGP

    return fit_botorch(SingleTaskGP(torch.tensor(X), torch.tensor(y)[:, None]), noisy)


def botorch_multitask(levels, noisy, tune=True):
    import torch
    from botorch.models import MultiTaskGP

    X = np.vstack([np.c_[X, np.full(len(X), task)] for task, (X, _) in enumerate(levels)])
    y = np.concatenate([y for _, y in levels])
    model = MultiTaskGP(torch.tensor(X), torch.tensor(y)[:, None], -1, output_tasks=[len(levels) - 1])
    return fit_botorch(model, tune=tune)


def smt_mfk(levels, noisy, tune=True):
    from smt.applications.mfk import MFK

    model = MFK(theta0=[1.0] * levels[0][0].shape[1], eval_noise=noisy, print_global=False)
    if not tune:
        model.options["hyper_opt"] = "NoOp"
    for name, (X, y) in enumerate(levels[:-1]):
        model.set_training_values(X, y, name=name)
    model.set_training_values(*levels[-1])
    with contextlib.redirect_stdout(io.StringIO()):  # it prints every eigenvalue of a matrix that it cannot factorise
        model.train()
    return lambda Z: (model.predict_values(Z).ravel(), np.sqrt(np.abs(model.predict_variances(Z))).ravel())


def _emukit(build, levels, tune=True):
    from emukit.multi_fidelity.convert_lists_to_array import convert_xy_lists_to_arrays

    model = build(*convert_xy_lists_to_arrays([X for X, _ in levels], [y[:, None] for _, y in levels]))
    with contextlib.redirect_stdout(io.StringIO()):
        if tune:
            model.optimize()

    def predict(Z):
        mean, variance = model.predict(np.c_[Z, np.full(len(Z), len(levels) - 1)])
        return mean.ravel(), np.sqrt(np.abs(variance)).ravel()

    return predict


def emukit_linear(levels, noisy, tune=True):
    import GPy
    from emukit.model_wrappers.gpy_model_wrappers import GPyMultiOutputWrapper
    from emukit.multi_fidelity.kernels import LinearMultiFidelityKernel
    from emukit.multi_fidelity.models import GPyLinearMultiFidelityModel

    def build(X, y):
        kernel = LinearMultiFidelityKernel([GPy.kern.RBF(X.shape[1] - 1, ARD=True) for _ in levels])
        model = GPyLinearMultiFidelityModel(X, y, kernel, n_fidelities=len(levels))
        for likelihood in [] if noisy else model.mixed_noise.likelihoods_list:
            likelihood.fix(0)
        return GPyMultiOutputWrapper(model, len(levels), n_optimization_restarts=5)

    return _emukit(build, levels, tune)


def emukit_nonlinear(levels, noisy):
    import GPy
    from emukit.multi_fidelity.models import non_linear_multi_fidelity_model as nonlinear

    def build(X, y):
        kernels = nonlinear.make_non_linear_kernels(GPy.kern.RBF, len(levels), X.shape[1] - 1, ARD=True)
        model = nonlinear.NonLinearMultiFidelityModel(X, y, len(levels), kernels, optimization_restarts=5)
        for level in [] if noisy else model.models:
            level.Gaussian_noise.variance.fix(0)
        return model

    return _emukit(build, levels)


SINGLE = {"gpflash": gpflash, "BoTorch": botorch, "scikit-learn": scikit_learn}
WITH_TREES = SINGLE | {"Extra trees": extra_trees}
SEVERAL = {
    "SMT MFK": smt_mfk,
    "Emukit linear": emukit_linear,
    "Emukit nonlinear": emukit_nonlinear,
    "BoTorch MultiTaskGP": botorch_multitask,
}


def untuned(levels):
    """The models that predict in closed form, at their starting hyperparameters."""
    return {
        name: SEVERAL[name](levels, False, tune=False) for name in ("SMT MFK", "Emukit linear", "BoTorch MultiTaskGP")
    }


@remembered
def predictions(name, arguments, Z):
    """A peer's mean and standard deviation at Z; NaN where the peer fails, which scores as no entry."""
    import torch

    np.random.seed(0)  # noqa: NPY002  (GPy's restarts use the global generator)
    torch.manual_seed(0)
    try:
        return (WITH_TREES | SEVERAL)[name](*arguments)(Z)
    except Exception as error:
        print(f"{name} failed: {error!r:.100}")
        return np.full(len(Z), np.nan), np.full(len(Z), np.nan)
