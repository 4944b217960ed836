"""The exact solver on an NVIDIA card, beside GPyTorch on the same card and beside the processor. It needs CuPy."""

import gc
from functools import partial
from importlib.util import find_spec

import numpy as np
from scipy import stats
from sklearn.datasets import make_friedman1

import gpfuse as gf
from benchmarks.harness import coverage, relative_error, show, split_table, timed
from gpfuse.kernels import Matern52

ROWS, POINTS = 20_000, 2000


def _gpytorch(X, y, Z, keops=False):
    """As in its tutorials on GPUs and on KeOps: single precision, 50 steps of Adam, and LOVE for the variances."""
    import gpytorch
    import torch

    class Model(gpytorch.models.ExactGP):
        def __init__(self, X, y):
            super().__init__(X, y, gpytorch.likelihoods.GaussianLikelihood())
            kernels = gpytorch.kernels.keops if keops else gpytorch.kernels
            self.mean = gpytorch.means.ConstantMean()
            self.kernel = gpytorch.kernels.ScaleKernel(kernels.MaternKernel(2.5, ard_num_dims=X.shape[1]))

        def forward(self, X):
            return gpytorch.distributions.MultivariateNormal(self.mean(X), self.kernel(X))

    X, y, Z = (torch.tensor(each, dtype=torch.float32, device="cuda") for each in (X, y, Z))
    model = Model(X, y).cuda()
    evidence = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.1)
    for _ in range(50):
        optimiser.zero_grad()
        (-evidence(model(X), y)).backward()
        optimiser.step()
    model.eval()
    with torch.no_grad(), gpytorch.settings.fast_pred_var():
        predictive = model.likelihood(model(Z))
        return predictive.mean.cpu().numpy(), predictive.stddev.cpu().numpy()


def _ours(*arguments, **options):
    return lambda X, y, Z: gf.GP(*arguments, **options).fit(X, y).predict(Z, return_std=True, noisy=True)


def _free_the_card():
    """Each library keeps the memory that it has used."""
    import cupy
    import torch

    gc.collect()
    cupy.get_default_memory_pool().free_all_blocks()
    torch.cuda.empty_cache()


def problems(data):
    X, y = make_friedman1(ROWS + POINTS, 8, noise=0.25, random_state=0)
    y = stats.zscore(y)
    yield "Friedman, 8 inputs", (X[:ROWS], y[:ROWS], X[ROWS:], y[ROWS:])
    if data:
        X, y, Z, truth = split_table(data / "protein.csv", 0)
        yield "protein", (X[:ROWS], y[:ROWS], Z[:POINTS], truth[:POINTS])


def run(data):
    if not find_spec("cupy"):
        return
    models = {"gpfuse on the card": _ours(Matern52(), device="cuda"), "GPyTorch": _gpytorch}
    if find_spec("pykeops"):
        models["GPyTorch with KeOps"] = partial(_gpytorch, keops=True)
    models["gpfuse on the processor"] = _ours(Matern52(), solver="exact")
    models["gpfuse's default on the card"] = _ours(device="cuda")
    for name, (X, y, Z, truth) in problems(data):
        rows, predictions = [], {}
        for who, predict in models.items():
            predict(X[:2000], y[:2000], Z)  # every library compiles at first use
            _free_the_card()
            seconds, predictions[who] = timed(lambda: predict(X, y, Z), 1 if "processor" in who else 2)  # noqa: B023
            mean, std = predictions[who]
            scores = {"Error": relative_error(mean, truth), "Coverage": coverage(mean, std, truth)}
            rows.append({"Model": who, "Seconds": seconds, **{key: float(each) for key, each in scores.items()}})
        show(f"{name}: fit to {ROWS:,} rows, and prediction at {POINTS:,} points", rows)
        gaps = np.abs(np.subtract(predictions["gpfuse on the card"], predictions["gpfuse on the processor"]))
        print("The card's largest difference from the processor, in mean and std:", gaps.max(axis=1))
