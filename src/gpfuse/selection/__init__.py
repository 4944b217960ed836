"""Choosing a model: metrics, the kernel search, outliers, and averaging over what cannot be chosen."""
