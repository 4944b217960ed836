"""Kernels side by side on sin x (1 − cos x) + x: scores, a vote, and the two optimisers."""

import numpy as np
from curves import grid, ramp, ramp_runs
from pictures import band, figure, save, truth

import gpfuse as gf
from gpfuse.kernels import Exponential, Gaussian, Matern32, Matern52

rng, Z = np.random.default_rng(0), grid(-12, 12)
(X, y), held_out = (ramp_runs(rows, 0.001**0.5, rng) for rows in (300, 80))
kernels = [Gaussian(), Exponential(), Matern32(), Matern52()]
print(gf.compare_kernels(X, y, kernels, *held_out))
winner, tally = gf.vote_kernels(X, y, kernels, metric="error", splits=10)
print(f"\nVotes: {tally.to_dict()}")

newton = gf.GP(winner).fit(X, y)
descent = gf.GP(winner, optimizer=gf.CoordinateDescent("log_likelihood", budget=300)).fit(X, y)
print(f"Newton: {newton.log_marginal_likelihood_:.1f}; coordinate descent: {descent.log_marginal_likelihood_:.1f}")

made, axes = figure(2, 3)
for ax, kernel in zip(axes.flat, kernels, strict=False):
    band(ax, gf.GP(kernel).fit(X[:25], y[:25]), Z)
    truth(ax, Z, ramp(Z))
    ax.plot(X[:25], y[:25], "k.")
    ax.set_title(f"{kernel.formula()}, on 25 of the rows")
axes[1, 1].barh(tally.index, tally)
axes[1, 1].set_title("Votes of ten splits")
axes[1, 2].plot(descent.trace_, label="coordinate descent")
axes[1, 2].axhline(newton.log_marginal_likelihood_, color="C1", label="Newton")
axes[1, 2].set(xlabel="evaluations", title="Log marginal likelihood")
axes[1, 2].legend()
save(made, "choose_a_kernel.png")
