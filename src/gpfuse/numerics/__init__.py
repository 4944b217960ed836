"""Compiled loops, factorisations and thread limits: the only package that knows Numba."""
