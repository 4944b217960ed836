"""Learning one model's hyperparameters θ.

newton    the objective −log p(y | θ) − log p(θ), and the optimiser
tuning    a point estimate with the exact solver: its starts, and its growing subsets
periods   starts for a period, from the periodogram
sampler   samples of θ and the evidence, by sequential Monte Carlo
"""

from gpfuse.inference.sampler import Effort, sample
from gpfuse.inference.tuning import Tuned, tune

__all__ = ["Effort", "Tuned", "sample", "tune"]
