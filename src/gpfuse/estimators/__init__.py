"""The public models: validation, units, summaries and saving."""
