"""Model files: a NumPy .npz archive of plain arrays and one JSON document. Loading runs no code from it.

The document lists records in an order in which each refers only to earlier ones. A record is the name of
a class in `_CLASSES` and its fields, so renaming either changes the format and needs a migration.
Factorisations are not stored; they are recomputed at first use.
"""

import json
import os
import zipfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from gpfuse import kernels
from gpfuse.errors import InputError
from gpfuse.estimators.encoding import Encoder
from gpfuse.estimators.fitted import Fitted, Output
from gpfuse.estimators.options import Options
from gpfuse.fidelity.carried import Carried, Inheritance
from gpfuse.fidelity.joint import BySource, Chain
from gpfuse.fidelity.links import Part
from gpfuse.fidelity.stacked import Stacked
from gpfuse.files import replacing
from gpfuse.inference.exact import ExactPosterior
from gpfuse.inference.inducing import Inducing, InducingPosterior
from gpfuse.inference.mixture import Mixture
from gpfuse.inference.model import Data, Model
from gpfuse.inference.vecchia import Vecchia, VecchiaPosterior
from gpfuse.inference.widening import Surprise, Widened
from gpfuse.kernels.domain import Domain, Input
from gpfuse.kernels.noise import Known
from gpfuse.selection.coordinate_descent import CoordinateDescent
from gpfuse.selection.recipe import Choice, Ranked, Recipe

FORMAT, VERSION = "gpfuse model", 1
_LARGEST_INLINE_ARRAY = 256
_CLASSES: dict[str, Any] = {
    each.__name__: each
    for each in (
        *(getattr(kernels, name) for name in kernels.__all__ if name not in ("Kernel", "Noise")),
        *(Known, Domain, Input, Data, Model, ExactPosterior, Mixture, CoordinateDescent, Choice, Ranked, Recipe),
        *(Vecchia, VecchiaPosterior, Inducing, InducingPosterior, Widened, Surprise),
        *(BySource, Chain, Carried, Inheritance, Part, Stacked, Encoder, Fitted, Options, Output),
    )
}

Functions = Mapping[str, Callable[..., Any]] | Iterable[Callable[..., Any]] | Callable[..., Any]


class _Writer:
    def __init__(self) -> None:
        self.records: list[Any] = []
        self.arrays: dict[str, Any] = {}
        self._positions: dict[int, int] = {}
        self._functions: dict[str, Any] = {}

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, np.ndarray) and value.dtype.kind in "fi":
            if 0 < value.size <= _LARGEST_INLINE_ARRAY:
                return {"numbers": value.tolist()}
            self.arrays[name := f"array{len(self.arrays)}"] = value
            return {"array": name}
        if _CLASSES.get(type(value).__name__) is type(value):
            return {"record": self._record(value)}
        if isinstance(value, Mapping):
            return {"dict": [[self.encode(key), self.encode(item)] for key, item in value.items()]}
        if isinstance(value, Iterable):
            items = [self.encode(item) for item in value]
            return {"tuple": items} if isinstance(value, tuple) else items
        if callable(value):
            name = _name_of(value)
            if self._functions.setdefault(name, value) is not value:
                raise InputError(f"Two custom kernels' functions are both named {name}; give each its own name.")
            return {"function": name}
        raise InputError(f"A {type(value).__name__} cannot be saved; write your own kernel as Custom(function).")

    def _record(self, value: Any) -> int:
        if id(value) not in self._positions:
            names = getattr(value, "_fields", None) or [f.name for f in fields(value) if not f.name.startswith("_")]
            self.records.append([type(value).__name__, {name: self.encode(getattr(value, name)) for name in names}])
            self._positions[id(value)] = len(self.records) - 1
        return self._positions[id(value)]


def _name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)


class _MissingFunction(Exception):
    pass


class _Reader:
    def __init__(self, arrays: Mapping[str, Any], functions: Mapping[str, Any]) -> None:
        self.arrays, self.functions = arrays, functions
        self.records: list[Any] = []

    def decode(self, value: Any) -> Any:
        match value:
            case list():
                return [self.decode(item) for item in value]
            case {"tuple": items}:
                return tuple(self.decode(items))
            case {"dict": pairs}:
                return dict(self.decode(pairs))
            case {"numbers": numbers}:
                return np.array(numbers)
            case {"array": name}:
                return np.ascontiguousarray(self.arrays[name])
            case {"record": position}:
                return self.records[position]
            case {"function": name}:
                if name not in self.functions:
                    raise _MissingFunction(name)
                return self.functions[name]
        return value

    def read(self, document: dict[str, Any]) -> Fitted:
        for name, values in document["records"]:
            self.records.append(_CLASSES[name](**{field: self.decode(value) for field, value in values.items()}))
        if not isinstance(fitted := self.decode(document["fitted"]), Fitted):
            raise TypeError("The root record is not a model.")
        return fitted


def save(fitted: Fitted, path: str | os.PathLike[str]) -> None:
    writer = _Writer()
    document = {"format": FORMAT, "version": VERSION, "fitted": writer.encode(fitted), "records": writer.records}
    with replacing(path) as draft, draft.open("wb") as stream:
        np.savez(stream, document=np.frombuffer(json.dumps(document).encode(), np.uint8), **writer.arrays)


def read_model(path: str | os.PathLike[str], functions: Functions = ()) -> Fitted:
    if not isinstance(functions, Mapping):
        functions = {_name_of(each): each for each in ([functions] if callable(functions) else functions)}
    with open(path, "rb") as stream:  # noqa: PTH123  (a missing file is the usual OSError)
        try:
            archive = np.lib.npyio.NpzFile(stream, allow_pickle=False)
            document = json.loads(archive["document"].tobytes())
            if document["format"] != FORMAT:
                raise KeyError("format")
            if document["version"] <= VERSION:
                return _Reader(archive, functions).read(document)
        except _MissingFunction as missing:
            raise InputError(
                f"{path} has a custom kernel; open it from Python with gpfuse.load(path, functions=[{missing}])."
            ) from None
        except (zipfile.BadZipFile, LookupError, TypeError, ValueError, AttributeError, EOFError, OSError) as error:
            raise InputError(f"{path} is not a gpfuse model, or is cut short or damaged.") from error
    raise InputError(
        f"{path} has format version {document['version']} and this gpfuse reads up to {VERSION}; upgrade gpfuse."
    )


def load(path: str | os.PathLike[str], functions: Functions = ()) -> Any:
    """Open a saved model. A custom kernel's function is not in the file: pass it, a list, or a dict by name."""
    from gpfuse.estimators.gp import GP
    from gpfuse.estimators.multi_fidelity import MultiFidelityGP

    fitted = read_model(path, functions)
    estimator = GP() if fitted.sources == (None,) else MultiFidelityGP()
    for name in vars(estimator):
        setattr(estimator, name, getattr(fitted.options, name))
    return estimator._adopt(fitted)
