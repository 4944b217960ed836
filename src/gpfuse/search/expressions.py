"""Objectives and constraints as text, such as `cl / cd` and `cm >= -0.08`. Nothing here reaches `eval`."""

import ast
from collections.abc import Mapping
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


def _parse(text: str) -> ast.expr:
    try:
        if not isinstance(text, str) or len(text) > _LONGEST:
            raise SyntaxError(f"it must be text of at most {_LONGEST} characters")
        return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read the expression {text!r:.80}: {getattr(error, 'msg', error)}.") from None


def _is_allowed(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return getattr(_FUNCTIONS.get(getattr(node.func, "id", "")), "nin", None) == len(node.args)
    return isinstance(node, _SYNTAX) or (isinstance(node, ast.Constant) and type(node.value) in (int, float))


class Expression:
    """Arithmetic on named numbers or arrays."""

    def __init__(self, text: str, tree: ast.expr | None = None) -> None:
        self.text, self._tree = text, tree or _parse(text)
        nodes = list(ast.walk(self._tree))
        if not all(map(_is_allowed, nodes)):
            raise InputError(f"{text!r} may hold only names, numbers, + - * / ** and {', '.join(_FUNCTIONS)}.")
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        self.names = {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}
        self._evaluator = SimpleEval(_OPERATORS, _FUNCTIONS)

    def __call__(self, values: Mapping[str, Any]) -> Any:
        if isinstance(self._tree, ast.Name):
            return values[self._tree.id]
        self._evaluator.names = values
        with np.errstate(all="ignore"):  # a result that is not finite is a failed run
            return self._evaluator.eval(self.text, self._tree)


def margins(constraint: str) -> list[Expression]:
    """An expression for each comparison in it, which is at least zero where that holds."""
    tree = _parse(constraint)
    if not isinstance(tree, ast.Compare) or not all(
        isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE) for op in tree.ops
    ):
        raise InputError(f"The constraint {constraint!r} must compare with <= or >=, as in 'cm >= -0.08'.")
    sides, found = [tree.left, *tree.comparators], []
    for left, op, right in zip(sides, tree.ops, sides[1:], strict=False):
        larger, smaller = (left, right) if isinstance(op, ast.Gt | ast.GtE) else (right, left)
        text = ast.unparse(ast.Compare(left, [op], [right]))
        found.append(Expression(text, ast.BinOp(larger, ast.Sub(), smaller)))
    return found
