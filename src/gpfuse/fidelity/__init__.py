"""Links between sources, and the fusion of separate models. Sources are numbered upwards to the target."""
