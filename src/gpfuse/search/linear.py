"""Linear constraints on the inputs, which are met by construction and not by chance.

Nine shares with a sum of at most 1 fill one part in 362,880 of their box, and with a sum of exactly 1, none of it.
Here a point is z: the values of the inputs that such constraints name, each scaled linearly to [0, 1]. Inputs with
steps are first taken as continuous, and then rounded so that the constraints still hold.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from gpfuse.arrays import Array
from gpfuse.search.dimensions import Dimension, Real
from gpfuse.search.expressions import Equality, Expression
from gpfuse.search.polytope import Polytope, Rows

# On the unit cube: a constraint that is missed by less than this holds.
_MET = 1e-12
# Of two steps that mend as much, the one that stays nearer to the unrounded point wins, by this weight.
_NEARNESS = 1e-9


def is_linear(rule: object, dimensions: Mapping[str, Dimension]) -> bool:
    """Whether the rule is linear in inputs that have a range."""
    if not isinstance(rule, Expression) or not all(isinstance(dimensions[name], Real) for name in rule.names):
        return False
    return rule.linear_form is not None and any(rule.linear_form[0].values())


class LinearConstraints:
    """`names` are the inputs that they tie. Points are passed as their values, with a column for each name.

    An input that is `held` at a point, as it is fixed or does not apply there, keeps its value.
    """

    def __init__(self, rules: Sequence[Expression], dimensions: Mapping[str, Dimension]) -> None:
        named = {name for rule in rules for name in rule.names}
        kinds = {name: kind for name, kind in dimensions.items() if name in named and isinstance(kind, Real)}
        self.names, self._kinds = list(kinds), list(kinds.values())
        self._low, self._high = np.array([(kind.low, kind.high) for kind in self._kinds], dtype=float).T
        self._span = self._high - self._low
        self._stepped = [at for at, kind in enumerate(self._kinds) if not kind.is_continuous]
        self._at_most = self._rows([rule for rule in rules if not isinstance(rule, Equality)])
        self._equal = self._rows([rule for rule in rules if isinstance(rule, Equality)])
        self._polytopes: dict[bytes, Polytope] = {}

    def _rows(self, rules: list[Expression]) -> Rows:
        """From margins that are at least zero, to rows on z whose excess is at most zero."""
        forms = [rule.linear_form for rule in rules if rule.linear_form]
        slopes = np.reshape([[form[0].get(name, 0.0) for name in self.names] for form in forms], (-1, len(self.names)))
        at_low = slopes @ self._low + [form[1] for form in forms]
        lengths = np.linalg.norm(slopes * self._span, axis=1)
        return Rows(-slopes * self._span / lengths[:, None], at_low / lengths)

    def _polytope(self, pins: Array) -> Polytope:
        """`pins` has z for the inputs that are held, and NaN for the others."""
        if (key := pins.tobytes()) not in self._polytopes:
            pinned = Rows(np.eye(len(pins)), pins).take(~np.isnan(pins))
            self._polytopes[key] = Polytope(self._at_most, self._equal.plus(pinned))
        return self._polytopes[key]

    def _moved(self, values: Array, held: np.ndarray, move: Callable[[Polytope, Array], Array]) -> Array:
        """Points that nothing can bring within the constraints are left where they are."""
        Z = (values - self._low) / self._span
        patterns, which = np.unique(np.where(held, Z, np.inf), axis=0, return_inverse=True)
        for at, pattern in enumerate(patterns):
            polytope, rows = self._polytope(np.where(np.isinf(pattern), np.nan, pattern)), which.ravel() == at
            if not polytope.is_empty:
                Z[rows] = move(polytope, Z[rows])
        Z = self._on_steps(Z, held) if self._stepped else Z
        return np.where(held, values, np.clip(self._low + Z * self._span, self._low, self._high))

    def nearest(self, values: Array, held: np.ndarray) -> Array:
        return self._moved(values, held, Polytope.nearest)

    def redrawn(self, values: Array, held: np.ndarray, rng: np.random.Generator) -> Array:
        """Uniform draws in place of these points."""
        return self._moved(values, held, lambda polytope, Z: polytope.sample(len(Z), rng))

    def _shifted(self, Z: Array, at: int, steps: int) -> Array:
        """The nearest z that one input may have, or the one that is some steps further."""
        kind = self._kinds[at]
        codes = np.clip(kind.codes_of(self._low[at] + Z[:, at] * self._span[at]) + steps, 0, kind.count - 1)
        return (kind.values_at(codes).astype(float) - self._low[at]) / self._span[at]

    def _miss(self, Z: Array) -> Array:
        return np.abs(self._equal.excess(Z)).sum(axis=-1) + np.maximum(self._at_most.excess(Z), 0).sum(axis=-1)

    def _balanced(self, Z: Array, held: np.ndarray) -> Array:
        """The continuous inputs make up the equalities, each by its room, so that a share of zero stays zero."""
        room = np.maximum(Z * (1 - Z), 0) * ~held
        room[:, self._stepped] = 0
        if not room.any() or not len(self._equal.limits):
            return Z
        moves = room[:, :, None] * self._equal.normals.T
        amounts = np.linalg.pinv(self._equal.normals @ moves) @ self._equal.excess(Z)[:, :, None]
        return np.clip(Z - (moves @ amounts)[:, :, 0], 0, 1)

    def _on_steps(self, exact: Array, held: np.ndarray) -> Array:
        """Round, and then take the single steps that mend most. For shares this is the method of largest remainders."""
        Z = exact.copy()
        for at in self._stepped:
            Z[:, at] = self._shifted(Z, at, 0)
        Z, rows = self._balanced(Z, held), np.arange(len(Z))
        for _ in range(2 * len(self._stepped)):
            rows = rows[self._miss(Z[rows]) > _MET]
            if not len(rows):
                break
            here = Z[rows]
            options = np.repeat(here[None], 2 * len(self._stepped), axis=0)
            for option, at, steps in zip(
                options, np.repeat(self._stepped, 2), [-1, 1] * len(self._stepped), strict=True
            ):
                option[:, at] = np.where(held[rows, at], here[:, at], self._shifted(here, at, steps))
            scores = self._miss(options) + _NEARNESS * np.abs(options - exact[rows]).sum(axis=-1)
            Z[rows] = self._balanced(options[scores.argmin(axis=0), np.arange(len(rows))], held[rows])
            rows = rows[self._miss(Z[rows]) < self._miss(here) - _MET]
        return Z

    def blocking(self, values: Array, slack: float) -> tuple[Array, Array, np.ndarray]:
        """The normals, by value, of the equalities and the inequalities; and the inequalities each point touches."""
        is_touching = self._at_most.excess((values - self._low) / self._span) > -slack
        return self._equal.normals / self._span, self._at_most.normals / self._span, is_touching
