"""gpfuse beside its peers. Run `make bench ARGS=--help`."""
