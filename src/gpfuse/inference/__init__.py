"""Solvers, fitting, sampling of hyperparameters, and the posterior."""
