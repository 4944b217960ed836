"""Gaussian-process models from a few accurate runs and many cheap ones."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpfuse.errors import InputError as InputError
from gpfuse.version import __version__ as __version__

if TYPE_CHECKING:
    from gpfuse import kernels as kernels
    from gpfuse.analysis.expectations import expectation as expectation
    from gpfuse.analysis.sensitivity import sobol as sobol
    from gpfuse.cli.study_files import open_study as open_study
    from gpfuse.estimators.comparison import compare_kernels as compare_kernels
    from gpfuse.estimators.comparison import vote_kernels as vote_kernels
    from gpfuse.estimators.fusion import fuse as fuse
    from gpfuse.estimators.gp import GP as GP
    from gpfuse.estimators.gp import MultiFidelityGP as MultiFidelityGP
    from gpfuse.estimators.gp import load as load
    from gpfuse.fitting.coordinate_descent import CoordinateDescent as CoordinateDescent
    from gpfuse.report import plots as plots
    from gpfuse.report.model_page import write_report as write_report
    from gpfuse.search.dimensions import Category as Category
    from gpfuse.search.dimensions import Integer as Integer
    from gpfuse.search.dimensions import Ordered as Ordered
    from gpfuse.search.dimensions import Real as Real
    from gpfuse.search.suggestions import suggest as suggest
    from gpfuse.solvers.inducing import Inducing as Inducing
    from gpfuse.solvers.vecchia import Vecchia as Vecchia
    from gpfuse.study.minimize import minimize as minimize
    from gpfuse.study.study import Study as Study

# Imported at first use, so that `gpfuse --help` loads no numerical library.
_HOMES = {
    "GP": "estimators.gp",
    "MultiFidelityGP": "estimators.gp",
    "load": "estimators.gp",
    "fuse": "estimators.fusion",
    "expectation": "analysis.expectations",
    "sobol": "analysis.sensitivity",
    "write_report": "report.model_page",
    "compare_kernels": "estimators.comparison",
    "vote_kernels": "estimators.comparison",
    "Real": "search.dimensions",
    "Integer": "search.dimensions",
    "Ordered": "search.dimensions",
    "Category": "search.dimensions",
    "suggest": "search.suggestions",
    "Study": "study.study",
    "open_study": "cli.study_files",
    "minimize": "study.minimize",
    "Vecchia": "solvers.vecchia",
    "Inducing": "solvers.inducing",
    "CoordinateDescent": "fitting.coordinate_descent",
}
_PACKAGES = {"kernels": "kernels", "plots": "report.plots"}


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"gpfuse.{_PACKAGES[name]}")
    if name not in _HOMES:
        raise AttributeError(f"module 'gpfuse' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"gpfuse.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*_HOMES, *_PACKAGES, "InputError"]
