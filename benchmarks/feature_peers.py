"""The peers that have a kernel, noise model or solver of gpfuse's. A fit returns a function from rows to the mean."""

import contextlib
import io

import egobox
import gpboost
import gpflash
import GPy
import numpy as np
import torch
from botorch.models import MixedSingleTaskGP, SingleTaskGP
from gpytorch import kernels as torch_kernels
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk
from smt.design_space import CategoricalVariable, DesignSpace, FloatVariable
from smt.surrogate_models import KRG, SGP, MixIntKernelType

from benchmarks import peers


def flash(X, y, kernel="Matern52", variance=-1.0):
    options = gpflash.OptzOptions()
    options.model_options.kernel_id = getattr(gpflash.KernelId, kernel)
    model = gpflash.GaussianProcess(options).fit(X, y, sig2_f_val=variance)
    return lambda Z: model.predict(Z, return_var=False).mean_post_vec


def _scikit_learn(kernel, X, y, **options):
    return GaussianProcessRegressor(kernel, **options).fit(X, y).predict


def _gpy(model):
    model.optimize()
    return lambda Z: model.predict_noiseless(Z)[0].ravel()


def _botorch(model):
    predict = peers.fit_botorch(model)
    return lambda Z: predict(Z)[0]


def with_kernel(name, X, y):
    """The three libraries whose kernels combine, each with learned noise."""
    d, ones, k = X.shape[1], np.ones(X.shape[1]), torch_kernels
    kernels = {
        "Exponential": (
            lambda: 1.0 * sk.Matern(ones, nu=0.5),
            lambda: GPy.kern.Exponential(d, ARD=True),
            lambda: k.ScaleKernel(k.MaternKernel(0.5, ard_num_dims=d)),
        ),
        "Gaussian + Matern32": (
            lambda: 1.0 * sk.RBF(ones) + 1.0 * sk.Matern(ones),
            lambda: GPy.kern.RBF(d, ARD=True) + GPy.kern.Matern32(d, ARD=True),
            lambda: k.ScaleKernel(k.RBFKernel(ard_num_dims=d)) + k.ScaleKernel(k.MaternKernel(1.5, ard_num_dims=d)),
        ),
        "Linear + Periodic * Gaussian": (
            lambda: 1.0 * sk.DotProduct() + 1.0 * sk.ExpSineSquared(periodicity=0.15) * sk.RBF(),
            lambda: GPy.kern.Linear(d) + GPy.kern.StdPeriodic(d, period=0.15) * GPy.kern.RBF(d),
            lambda: k.LinearKernel() + k.ScaleKernel(k.PeriodicKernel().initialize(period_length=0.15) * k.RBFKernel()),
        ),
    }[name]
    return {
        "scikit-learn": lambda: _scikit_learn(kernels[0]() + sk.WhiteKernel(0.1), X, y),
        "GPy": lambda: _gpy(GPy.models.GPRegression(X, y[:, None], kernels[1]())),
        "BoTorch": lambda: _botorch(SingleTaskGP(torch.tensor(X), torch.tensor(y)[:, None], covar_module=kernels[2]())),
    }


def with_known_noise(X, y, std):
    tensors = torch.tensor(X), torch.tensor(y)[:, None], torch.tensor(std**2)[:, None]
    return {
        "scikit-learn": lambda: _scikit_learn(1.0 * sk.Matern(np.ones(X.shape[1]), nu=2.5), X, y, alpha=std**2),
        "BoTorch": lambda: _botorch(SingleTaskGP(*tensors)),
    }


def with_varying_noise(X, y):
    kernel = GPy.kern.Matern52(X.shape[1], ARD=True)
    return {"GPy": lambda: _gpy(GPy.models.GPHeteroscedasticRegression(X, y[:, None], kernel.copy()))}


def with_correlated_noise(X, y):
    """AR(1) noise is an exponential kernel in time."""
    d = X.shape[1]

    def gpy():
        signal = GPy.kern.Matern52(d, ARD=True)
        model = GPy.models.GPRegression(
            np.c_[X, np.arange(len(X))], y[:, None], signal + GPy.kern.Exponential(1, 0.1, active_dims=[d])
        )
        model.optimize()
        return lambda Z: model.predict_noiseless(np.c_[Z, np.zeros(len(Z))], kern=model.kern.parts[0])[0].ravel()

    return {"GPy": gpy}


def _smt(model, X, y):
    model.set_training_values(X, y)
    with contextlib.redirect_stdout(io.StringIO()):
        model.train()
    return lambda Z: model.predict_values(Z).ravel()


def with_categories(X, y, counts):
    """The last columns are the codes of categories with these `counts` of values."""
    first = X.shape[1] - len(counts)
    space = DesignSpace([FloatVariable(0, 1)] * first + [CategoricalVariable(list(range(n))) for n in counts])
    options = {"categorical_kernel": MixIntKernelType.GOWER, "eval_noise": True, "print_global": False}

    def indicators(Z):
        return np.hstack([Z[:, :first], *(np.eye(n)[Z[:, first + at].astype(int)] for at, n in enumerate(counts))])

    def one_hot():
        predict = flash(indicators(X), y)
        return lambda Z: predict(indicators(Z))

    tensors = torch.tensor(X), torch.tensor(y)[:, None]
    return {
        "gpflash, one-hot": one_hot,
        "BoTorch": lambda: _botorch(MixedSingleTaskGP(*tensors, list(range(first, X.shape[1])))),
        "SMT": lambda: _smt(KRG(design_space=space, **options), X, y),
    }


def with_inducing_points(X, y, count, method):
    def gpy():
        model = GPy.models.SparseGPRegression(
            X, y[:, None], GPy.kern.Matern52(X.shape[1], ARD=True), num_inducing=count
        )
        model.inducing_inputs.fix()
        if method == "fitc":
            model.inference_method = GPy.inference.latent_function_inference.FITC()
        return _gpy(model)

    def egobox_sparse():
        kind = getattr(egobox.SparseMethod, method.upper())
        model = egobox.SparseGpMix(egobox.CorrelationSpec.MATERN52, n_inducing=count, method=kind, seed=0).fit(X, y)
        return model.predict

    def smt():
        return _smt(SGP(n_inducing=count, method=method.upper(), inducing_method="random", print_global=False), X, y)

    return {"GPy": gpy, "SMT": smt, "egobox": egobox_sparse}


def with_neighbours(X, y):
    def fit():
        model = gpboost.GPModel(gp_coords=X, cov_function="matern_ard", cov_fct_shape=2.5, gp_approx="vecchia")
        model.fit(y=y)
        return lambda Z: model.predict(gp_coords_pred=Z)["mu"]

    return {"GPBoost": fit}
