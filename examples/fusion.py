"""Two cheaply tuned fits, fused, beside one that is fully tuned."""

import numpy as np
from curves import grid, ramp, ramp_runs
from pictures import figure, save

import gpfuse as gf
from gpfuse.kernels import Gaussian, Matern52

rng, Z = np.random.default_rng(0), grid(-9.5, 9.5)
(X, y), (X_test, y_test) = (ramp_runs(rows, 0.12, rng) for rows in (200, 100))
hasty = gf.CoordinateDescent(budget=60)
models = {f"{k.formula()}, 60 evaluations": gf.GP(k, optimizer=hasty).fit(X, y) for k in (Gaussian(), Matern52())}
models["fused"] = gf.fuse(list(models.values()))
models["fully tuned"] = gf.GP().fit(X, y)

made, (left, right) = figure(1, 2, width=5)
for name, model in models.items():
    mean, std = model.predict(Z, return_std=True)
    error = np.sqrt(np.mean((model.predict(X_test) - y_test) ** 2))
    print(f"{name:26} test error {error:.4f}, mean variance {np.mean(std**2):.5f}")
    style = "k:" if name == "fused" else "-"
    left.plot(Z, mean - ramp(Z), style, label=name, linewidth=1)
    right.semilogy(Z, std**2, style, linewidth=1)
left.set(title="Mean − truth", xlabel="x")
right.set(title="Variance", xlabel="x")
made.legend(loc="outside lower center", ncols=4, frameon=False)
save(made, "fusion.png")
