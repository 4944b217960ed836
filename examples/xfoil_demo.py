"""Lift of NACA sections from XFOIL: many runs on 60 panels and a dozen on 200, tested on other fine runs."""

from pathlib import Path

import numpy as np
import pandas as pd
from pictures import figure, save

import gpfuse as gf

runs = pd.read_csv(Path(__file__).with_name("xfoil_runs.csv")).dropna()
train, test = runs[runs.split == "train"], runs[runs.split == "test"]
inputs, fine = ["camber", "thickness", "alpha"], train[train.source == "fine"]
models = {
    "fine runs alone": gf.GP().fit(fine[inputs], fine.cl),
    "coarse and fine": gf.MultiFidelityGP(target="fine").fit(train[inputs], train.cl, source=train.source),
}
print(models["coarse and fine"].summary(), f"\n\nOn {len(test)} held-out fine runs:", sep="")

made, axes = figure(1, 2, sharey=True)
for ax, (name, model) in zip(axes, models.items(), strict=True):
    mean, std = model.predict(test, return_std=True, noisy=True)
    misses = mean - test.cl
    rmse, coverage = np.sqrt(np.mean(misses**2)), np.mean(np.abs(misses) <= 1.96 * std)
    print(f"  {name}: RMSE in cl {rmse:.4f}; coverage of the 95% interval {coverage:.0%}")
    ax.axhline(0, color="k", linewidth=0.8)
    ax.errorbar(test.alpha, misses, 1.96 * std, fmt="o", markersize=3, elinewidth=0.6)
    ax.set(title=f"{name}: RMSE {rmse:.4f}", xlabel="angle of attack, degrees")
axes[0].set_ylabel("predicted − actual cl")
save(made, "xfoil_demo.png")
