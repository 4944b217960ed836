"""Plots of a fitted model. Each draws on `ax`, or on a new pyplot figure, and returns the axes.

Inputs and outputs are given by name or position; `output` defaults to the first.
"""

from gpfuse.report.diagnostics import calibration, cheap_against_accurate, parity, sensitivities
from gpfuse.report.response import contour, fit, slice_along

__all__ = ["calibration", "cheap_against_accurate", "contour", "fit", "parity", "sensitivities", "slice_along"]
