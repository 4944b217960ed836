"""Objectives and constraints as text, such as `cl / cd` and `cm >= -0.08`. Nothing here reaches `eval`.

A name is any word, Python's keywords included, or any text in backticks. A heading such as "Sag (mm)" needs no
backticks where it is the whole objective or a whole side of a comparison. All arithmetic is in floating point.
"""

import ast
import re
import sys
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from simpleeval import SimpleEval

from gpfuse.errors import InputError

_FUNCTIONS = {"abs": np.abs, "min": np.minimum, "max": np.maximum} | {
    name: getattr(np, name) for name in ("sqrt", "exp", "log", "log10", "sin", "cos", "tan")
}
_OPERATORS = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.float_power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_SYNTAX = (ast.BinOp, ast.UnaryOp, ast.Name, ast.Load, *_OPERATORS)
_LONGEST = 1000
# Evaluation is recursive, and must stay well within Python's stack.
_DEEPEST = 200
# Two sides that differ by less than this share are equal but for rounding, as 0.1 + 0.2 and 0.3 are.
ROUNDING = 4 * sys.float_info.epsilon
# An equality holds to this share of its terms, which leaves room for the rounding of a projection.
_EQUALITY_ROUNDING = 1e-9

_NAME = re.compile(r"`[^`]+`|(?<![\w.])[^\W\d]\w*")
_HEADING = re.compile(r"(?P<words>[^\W\d]\w*(?: +\w+)*)(?: *%| +\([^()`]+\)| *\[(?!\d+\])[^\[\]`]+\])?")
_LOGICAL_WORDS = {"and", "or", "not", "if", "else"}


def _quoted_if_heading(side: str) -> str:
    heading = _HEADING.fullmatch(side.strip())
    if heading is None or heading[0].isidentifier():
        return side
    if heading["words"] in _FUNCTIONS or _LOGICAL_WORDS.intersection(heading["words"].split()):
        return side
    return f"`{heading[0]}`"


def _depth(tree: ast.AST) -> int:
    depth, level = 0, [tree]
    while level:
        level = [child for node in level for child in ast.iter_child_nodes(node)]
        depth += 1
    return depth


def _parse(text: str) -> ast.expr:
    """Python parses the text with a placeholder for each name; the tree gets the names back as they were written."""
    if isinstance(text, str) and not text.strip():
        raise InputError('An objective or a constraint is empty; write one such as "cl / cd" or "cm >= -0.08".')
    written: dict[str, str] = {}

    def placeholder(name: re.Match[str]) -> str:
        key = f"name{len(written)}"
        written[key] = name[0]
        return key

    try:
        if not isinstance(text, str) or len(text) > _LONGEST:
            raise SyntaxError(f"it must be text of at most {_LONGEST} characters")
        quoted = text if "`" in text else "".join(map(_quoted_if_heading, re.split(r"([<>]=?|==)", text)))
        tree = ast.parse(_NAME.sub(placeholder, quoted).strip(), mode="eval").body
        if _depth(tree) > _DEEPEST:
            raise RecursionError
    except (RecursionError, MemoryError):
        raise InputError(f"The expression {text!r:.40} is more than {_DEEPEST} operations deep; simplify it.") from None
    except (SyntaxError, ValueError) as error:
        cause = getattr(error, "msg", str(error)).partition(". ")[0]
        raise InputError(
            f"Cannot read the expression {text!r:.80}: {cause}; put a name that is not one word in `backticks`."
        ) from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = written.get(node.id, node.id)
        number = node.value if isinstance(node, ast.Constant) else None
        if isinstance(number, int | float) and number > sys.float_info.max:
            raise InputError(f"The expression {text!r:.40} has a number beyond 1e308; use a smaller one.")
    return tree


def _is_allowed(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return getattr(_FUNCTIONS.get(getattr(node.func, "id", "")), "nin", None) == len(node.args)
    return isinstance(node, _SYNTAX) or (isinstance(node, ast.Constant) and type(node.value) in (int, float))


def _degree(node: ast.expr) -> int:
    """0 for a constant, 1 for what is linear in the names, and more for anything else."""
    if isinstance(node, ast.UnaryOp):
        return _degree(node.operand)
    if isinstance(node, ast.Call):
        return 2 * max(map(_degree, node.args))
    if not isinstance(node, ast.BinOp):
        return int(isinstance(node, ast.Name))
    left, right = _degree(node.left), _degree(node.right)
    if isinstance(node.op, ast.Add | ast.Sub):
        return max(left, right)
    if isinstance(node.op, ast.Mult):
        return left + right
    return left + 2 * right if isinstance(node.op, ast.Div) else 2 * (left + right)


class Expression:
    """Arithmetic on named numbers or arrays. `names` holds those that it reads, and calling it gives its value."""

    def __init__(self, text: str, tree: ast.expr | None = None) -> None:
        self._tree = tree or _parse(text)
        nodes = list(ast.walk(self._tree))
        if not all(map(_is_allowed, nodes)):
            raise InputError(
                f"{text!r:.80} may hold only names, numbers, + - * / ** and {', '.join(_FUNCTIONS)}; "
                "put a name that is not one word in `backticks`."
            )
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        self._written = {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}
        self.names = {name.strip("`") for name in self._written}
        self.text = self._tree.id.strip("`") if isinstance(self._tree, ast.Name) else text
        for node in nodes:  # NumPy would keep whole numbers whole, and wrap them at 2⁶³
            if isinstance(node, ast.Constant) and isinstance(node.value, int):
                node.value = float(node.value)

    def _evaluate(self, tree: ast.expr, values: Mapping[str, Any]) -> Any:
        if isinstance(tree, ast.Name):
            return np.asarray(values[tree.id.strip("`")], dtype=float)[()]
        if isinstance(tree, ast.Constant):
            return tree.value
        # An evaluator holds its names, so threads cannot share one.
        names = {name: np.asarray(values[name.strip("`")], dtype=float)[()] for name in self._written}
        with np.errstate(all="ignore"):  # a result that is not finite is a failed run
            return SimpleEval(_OPERATORS, _FUNCTIONS, names).eval(self.text, tree)

    def __call__(self, values: Mapping[str, Any]) -> Any:
        return self._evaluate(self._tree, values)

    @cached_property
    def linear_form(self) -> tuple[dict[str, float], float] | None:
        """Each name's coefficient and the constant, if the expression is linear."""
        if _degree(self._tree) > 1:
            return None
        constant = self._at_zero(self._tree)
        slopes = {name: self._slope(self._tree, name) for name in sorted(self.names)}
        return (slopes, constant) if np.isfinite([constant, *slopes.values()]).all() else None

    @cached_property
    def sole_slope(self) -> float | None:
        """The size of the slope, if the expression is linear in one name, or the absolute value of such a one."""
        tree = self._tree
        inner = tree.args[0] if isinstance(tree, ast.Call) and getattr(tree.func, "id", "") == "abs" else tree
        if len(self.names) != 1 or _degree(inner) != 1:
            return None
        return abs(self._slope(inner, min(self.names))) or None

    def _at_zero(self, part: ast.expr) -> float:
        return float(self._evaluate(part, dict.fromkeys(self.names, 0.0)))

    def _slope(self, part: ast.expr, name: str) -> float:
        """By the rules of differentiation: in a difference of values, a large constant would swamp a small slope."""
        if isinstance(part, ast.Name):
            return float(part.id.strip("`") == name)
        if not _degree(part):
            return 0.0
        if isinstance(part, ast.UnaryOp):
            return float(_OPERATORS[type(part.op)](self._slope(part.operand, name)))
        assert isinstance(part, ast.BinOp)
        is_sum = isinstance(part.op, ast.Add | ast.Sub)
        left, right = (
            self._slope(side, name) if is_sum or _degree(side) else self._at_zero(side)
            for side in (part.left, part.right)
        )
        with np.errstate(all="ignore"):
            return float(_OPERATORS[type(part.op)](left, right))


class Margin(Expression):
    """By how much one comparison holds: at least zero where it does, and below zero where it does not."""

    def __init__(self, text: str, larger: ast.expr, smaller: ast.expr, is_strict: bool) -> None:
        super().__init__(text, ast.BinOp(larger, ast.Sub(), smaller))
        self._sides = larger, smaller
        self._at_equality = -sys.float_info.min if is_strict else 0.0

    def __call__(self, values: Mapping[str, Any]) -> Any:
        larger, smaller = (self._evaluate(side, values) for side in self._sides)
        with np.errstate(all="ignore"):
            margin = larger - smaller
            is_equal = (margin == 0) | (abs(margin) < ROUNDING * abs(larger))
        return np.where(is_equal, self._at_equality, margin)[()]

    def bound_on(self, expression: Expression, sign: float) -> float:
        """The most that sign × expression may be, if this compares that very expression with a number; or infinity."""
        number, compared = self._sides if sign > 0 else self._sides[::-1]
        written = {ast.unparse(tree).replace("`", "") for tree in (compared, expression._tree)}
        return sign * self._at_zero(number) if len(written) == 1 and not _degree(number) else np.inf


class Equality(Expression):
    """Zero where two sides are equal, and otherwise less by their difference."""

    def __init__(self, text: str, left: ast.expr, right: ast.expr) -> None:
        super().__init__(text, ast.BinOp(left, ast.Sub(), right))
        self._sides = left, right

    def __call__(self, values: Mapping[str, Any], tolerance: float = _EQUALITY_ROUNDING) -> Any:
        """`tolerance` is a share of the terms' size."""
        left, right = (self._evaluate(side, values) for side in self._sides)
        with np.errstate(all="ignore"):
            size = np.maximum(abs(left), abs(right))
            if self.linear_form:  # in a − b == 0, both sides are nothing
                size = sum(abs(slope * np.asarray(values[name], float)) for name, slope in self.linear_form[0].items())
            return np.where(abs(left - right) <= tolerance * size, 0.0, -abs(left - right))[()]


def margins(constraint: str) -> list[Expression]:
    """A `Margin` or an `Equality` for each comparison in a constraint such as "0 <= gap <= 0.1"."""
    tree = _parse(constraint)
    if not isinstance(tree, ast.Compare) or not all(
        isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE | ast.Eq) for op in tree.ops
    ):
        raise InputError(f"The constraint {constraint!r:.80} must compare with <=, >= or ==, as in 'cm >= -0.08'.")
    sides = [tree.left, *tree.comparators]
    comparisons = list(zip(sides, tree.ops, sides[1:], strict=False))
    texts = [ast.unparse(ast.Compare(left, [op], [right])) for left, op, right in comparisons]
    found: list[Expression] = []
    for text, (left, op, right) in zip(texts, comparisons, strict=True):
        if isinstance(op, ast.Eq):
            found.append(Equality(text, left, right))
            continue
        larger, smaller = (left, right) if isinstance(op, ast.Gt | ast.GtE) else (right, left)
        found.append(Margin(text, larger, smaller, is_strict=isinstance(op, ast.Lt | ast.Gt)))
    return found
