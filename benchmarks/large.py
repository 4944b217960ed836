"""Large real tables, beside GPBoost's Vecchia approximation and the exact GP."""

import numpy as np
import pandas as pd

import gpfuse as gf
from benchmarks.harness import coverage, relative_error, show, split_table, timed
from gpfuse.kernels import Matern52


def _gpboost(X, y, Z):
    import gpboost

    model = gpboost.GPModel(gp_coords=X, cov_function="matern_ard", cov_fct_shape=1.5, gp_approx="vecchia")
    model.fit(y=y)
    result = model.predict(gp_coords_pred=Z, predict_var=True, predict_response=True)
    return result["mu"], np.sqrt(result["var"])


def _ours(*arguments, **options):
    return lambda X, y, Z: gf.GP(*arguments, **options).fit(X, y).predict(Z, return_std=True, noisy=True)


def run(data):
    if not data:
        return
    _ours(solver="vecchia")(*split_table(data / "yacht.csv", 0)[:3])
    against_exact = {"gpfuse": _ours(), "exact Matérn 5/2": _ours(Matern52(), solver="exact")}
    against_exact |= {f"Matérn 5/2, {solver}": _ours(Matern52(), solver=solver) for solver in ("vecchia", "vfe")}
    rows = []
    for name, rivals in {
        "protein": {"gpfuse": _ours(), "GPBoost": _gpboost},
        "power_plant": against_exact,
        "kin8nm": against_exact,
    }.items():
        X, y, Z, truth = split_table(data / f"{name}.csv", 0)
        unit = pd.read_csv(data / f"{name}.csv").iloc[:, -1].std() * truth.std()
        for who, predict in rivals.items():
            seconds, (mean, std) = timed(lambda: predict(X, y, Z))  # noqa: B023
            error = unit * relative_error(mean, truth)
            rows.append(
                {
                    "Data": name,
                    "Model": who,
                    "Seconds": seconds,
                    "RMSE": f"{error:.4g}",
                    "Coverage": coverage(mean, std, truth),
                }
            )
    show("Fit and prediction on a 90/10 split", rows)
