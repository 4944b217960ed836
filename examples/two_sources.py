"""Forrester's pair: four accurate runs, with and without eleven cheap ones."""

import numpy as np
from curves import cheap_forrester, forrester, grid
from pictures import band, figure, save, truth

import gpfuse as gf

cheap, accurate, Z = grid(0, 1, 11), np.array([[0.0], [0.4], [0.6], [1.0]]), grid(0, 1)
X, y = np.vstack([cheap, accurate]), np.r_[cheap_forrester(cheap), forrester(accurate)]
model = gf.MultiFidelityGP(target="accurate").fit(X, y, source=["cheap"] * 11 + ["accurate"] * 4)
print(model.summary())

made, (left, right) = figure(1, 2, sharey=True)
band(left, gf.GP().fit(accurate, forrester(accurate)), Z)
band(right, model, Z, "model")
right.plot(cheap, cheap_forrester(cheap), "C1s", markersize=4, label="cheap runs")
for ax, title in ((left, "Four accurate runs"), (right, "With eleven cheap ones")):
    truth(ax, Z, forrester(Z))
    ax.plot(accurate, forrester(accurate), "ko", label="accurate runs")
    ax.set(title=title, xlabel="x")
right.legend(frameon=False)
save(made, "two_sources.png")
