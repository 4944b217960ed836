"""From a `ModelSpec` and a `Dataset` to a posterior. `fit` is the only way in, for the estimators and the search alike.

spec                 what is asked for, and what comes back
pipeline             `fit`: transforms, offsets, and the choice of the three ways below
exact, large         one source: with the exact solver, or with an approximation
joint                several sources in one kernel
recursive, links     several sources, level by level
kernel_search        `kernel="auto"`
outliers             rows to set aside
metrics              scores of a posterior
coordinate_descent   the optimiser that needs no gradient
"""

from gpfuse.fitting.pipeline import fit
from gpfuse.fitting.spec import FitResult, ModelSpec, SourceSpec

__all__ = ["FitResult", "ModelSpec", "SourceSpec", "fit"]
