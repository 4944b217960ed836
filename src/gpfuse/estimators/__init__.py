"""The models that users hold: their tables and options on the way in, and their units on the way out.

gp             `GP` and `MultiFidelityGP`, as scikit-learn estimators, and `load`
surrogate      `Surrogate`: what can be asked of a fitted model, without scikit-learn
training       `train`: from a user's tables to one call of `fit` for each output
conditioning   new rows for a fitted model
options        the options, and the `ModelSpec` that they mean
observations   checks on the outputs, their noise, their times and their sources
fitted         `FittedModel`: all that a fitted model knows
storage        model files
assessment     how good a model is, in numbers; `summary` puts that in words
comparison     kernels side by side
fusion         one prediction from separate models

The estimators are not offered here, because importing scikit-learn takes longer than most commands.
"""

from gpfuse.estimators.options import Options
from gpfuse.estimators.surrogate import Surrogate
from gpfuse.estimators.training import train

__all__ = ["Options", "Surrogate", "train"]
