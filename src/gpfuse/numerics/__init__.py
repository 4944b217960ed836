"""Compiled loops, factorisations and thread limits: the only package that knows Numba.

layout        any kernel as a few tables
features      from columns to the features that a kernel compares
profiles      the stationary kernels' formulas
tiles         a kernel's values, on one cache-sized tile of a matrix
covariance    whole covariance matrices
likelihood    the exact likelihood, its gradient and its average information
prediction    an exact posterior at new points
devices, cuda the same two on a graphics card, and the choice between it and the processor
local         many small exact problems, for Vecchia's approximation
neighbours    nearest neighbours by brute force
boxes         sums over boxes, for the expected hypervolume
newton_step   one step of the optimiser
jit, lapack   how loops are compiled and cached, and how they call LAPACK
threads       sharing the cores
memory        refusing what cannot fit
"""
