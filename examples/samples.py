"""Draws of x sin 4πx from each kernel's prior and posterior."""

from curves import grid, wave
from pictures import figure, save, truth

import gpfuse as gf
from gpfuse.kernels import Exponential, Gaussian, Matern52

X, Z = grid(-0.5, 1, 16), grid(-0.5, 1)
made, axes = figure(2, 3, sharex=True)
for (above, below), kernel in zip(axes.T, (Gaussian(), Matern52(), Exponential()), strict=True):
    gp = gf.GP(kernel, noise=0, mean="zero").fit(X, wave(X))
    above.plot(Z, gp.sample(Z, 4, prior=True), linewidth=0.9)
    above.set_title(f"{kernel.formula()}: prior")
    below.plot(Z, gp.sample(Z, 4), linewidth=0.9)
    truth(below, Z, wave(Z))
    below.plot(X, wave(X), "k.")
    below.set_title("posterior")
save(made, "samples.png")
