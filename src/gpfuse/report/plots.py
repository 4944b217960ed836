"""Plots of a fitted model or a study. Each draws on `ax`, or on a new pyplot figure, and returns the axes.

Inputs and outputs are given by name or position; `output` defaults to the first.
"""

from gpfuse.report.acquisition import acquisition
from gpfuse.report.diagnostics import calibration, cheap_against_accurate, parity, sensitivities
from gpfuse.report.front_plots import front, hypervolume
from gpfuse.report.response import contour, fit, slice_along
from gpfuse.report.study_runs import best_against_cost

__all__ = [
    "acquisition",
    "best_against_cost",
    "calibration",
    "cheap_against_accurate",
    "contour",
    "fit",
    "front",
    "hypervolume",
    "parity",
    "sensitivities",
    "slice_along",
]
