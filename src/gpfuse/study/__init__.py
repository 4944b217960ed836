"""Studies: the run log, simulator commands and executors."""
