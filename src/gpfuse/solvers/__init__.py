"""Posteriors, and the solvers that compute them. Code outside this package uses only the interface `Posterior`.

posterior     `Posterior`, `Predictive`, and what a solver offers for tuning
exact         one dense Cholesky factorisation
inducing      VFE and FITC
vecchia       nearest neighbours, with distances from `coordinates`
mixture       an average of posteriors, and its reduction to a few
calibration   local variance calibration of another posterior
recursive     recursive co-kriging: a posterior for each source, on top of the cheaper ones
offset        another posterior, with each source's offset added back
repeats       another posterior, which has seen repeated rows as one
transformed   another posterior, of the output's logarithm or clipped to a range
"""

from gpfuse.solvers.inducing import Inducing
from gpfuse.solvers.posterior import Approximation, Posterior, Predictive
from gpfuse.solvers.vecchia import Vecchia

__all__ = ["Approximation", "Inducing", "Posterior", "Predictive", "Vecchia"]
