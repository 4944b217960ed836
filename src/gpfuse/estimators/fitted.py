"""Everything that a fitted model knows. It is immutable, and it is what a file holds."""

from dataclasses import dataclass
from typing import Any

from gpfuse.arrays import Array
from gpfuse.estimators.encoding import Encoder
from gpfuse.inference.posterior import Posterior
from gpfuse.selection.recipe import Choice, Recipe


@dataclass(frozen=True, eq=False)
class Output:
    """One column of y."""

    name: str
    posterior: Posterior
    """Of the output less its source's offset."""
    offsets: Array
    recipes: tuple[Recipe, ...]
    """One for each source."""
    choices: tuple[Choice, ...]
    """One for each source, or one for all if they were fitted jointly."""


@dataclass(frozen=True, eq=False)
class Fitted:
    encoder: Encoder
    outputs: tuple[Output, ...]
    is_flat: bool
    """Whether y had one dimension."""
    sources: tuple[Any, ...]
    """The labels, with the target last."""
    source_name: str | None
    """The name of the column that held them."""
    rows: int
    clock: tuple[float, float] | None
    """The first time and the length of a step, if times were given."""
