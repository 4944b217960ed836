"""From a `ModelSpec` and a `Dataset` to a posterior. `fit` is the only way in, for the estimators and the search alike.

spec                 what is asked for, and what comes back
pipeline             `fit`: transforms, offsets, and the choice among the ways below
transforms           the logarithm of the output, and its range
regimes              one of those models: two regimes on the sides of a plane
cycles               a model with a period, averaged so that its forecasts hold
repeats              rows at one point, summed up
stacking             the default for one source: unlike models, weighted by cross-validation
exact, large         one source: with the exact solver, or with an approximation
joint                several sources in one kernel
recursive            several sources, level by level
links, slopes        the kernel between two levels, and the slope through which uncertainty passes
kernel_search        `kernel="auto"`
outliers             rows to set aside
heavy_tails          Student-t noise
metrics              scores of a posterior
coordinate_descent   the optimiser that needs no gradient
"""

from gpfuse.fitting.pipeline import fit
from gpfuse.fitting.spec import FitResult, ModelSpec, SourceSpec

__all__ = ["FitResult", "ModelSpec", "SourceSpec", "fit"]
