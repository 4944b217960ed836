"""The container of a model file: a NumPy .npz archive of a JSON document and plain numbers, with no pickles."""

import json
import os
import zipfile
import zlib
from typing import IO, Any

import msgspec
import numpy as np

from gpfuse.errors import InputError
from gpfuse.estimators.fitted import FittedModel
from gpfuse.estimators.options import usable_device
from gpfuse.estimators.storage import schema
from gpfuse.estimators.storage.options import Functions, MissingFunction, functions_by_name
from gpfuse.estimators.storage.reading import model_from
from gpfuse.estimators.storage.writing import document_of
from gpfuse.files import replacing

# What the zip, NumPy, JSON and schema readers raise on a file that is not what it should be. A header that declares
# terabytes ends in a MemoryError at once, and a document nested without end in a RecursionError.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, msgspec.MsgspecError, EOFError, OSError, MemoryError, RuntimeError),
    *(ArithmeticError, AttributeError, LookupError, TypeError, ValueError),
)
# gpfuse compresses nothing, but a user may have. Numbers never shrink this much, whereas a file made to fill the
# memory does.
_MOST_COMPRESSION = 100


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise InputError(f"A {type(value).__name__} cannot be saved in a model file.")


def save(model: FittedModel, path: str | os.PathLike[str]) -> None:
    """An existing file is replaced only once the new one is complete."""
    document, numbers = document_of(model)
    text = msgspec.json.encode(document, enc_hook=_plain)
    with replacing(path) as draft, draft.open("wb") as stream:
        np.savez(stream, document=np.frombuffer(text, np.uint8), numbers=numbers)


class _NewerFormat(Exception):
    pass


def _contents(stream: IO[bytes]) -> tuple[schema.Document, np.ndarray]:
    """In today's format, whichever the file has."""
    archive = np.lib.npyio.NpzFile(stream, allow_pickle=False)
    assert archive.zip is not None
    if sum(member.file_size for member in archive.zip.infolist()) > _MOST_COMPRESSION * stream.seek(0, os.SEEK_END):
        raise ValueError("The archive declares more than it can hold.")
    document = json.loads(archive["document"].tobytes())
    if document["format"] != schema.FORMAT:
        raise ValueError("The document is of another format.")
    if document["version"] > schema.VERSION:
        raise _NewerFormat(document["version"])
    if document["version"] == 1:
        from gpfuse.estimators.storage.format_1 import converted  # seldom needed

        return converted(document, archive)
    return msgspec.convert(document, schema.Document), archive["numbers"]


def read_model(path: str | os.PathLike[str], functions: Functions = (), device: str = "cpu") -> FittedModel:
    """`functions` are those of its custom kernels."""
    by_name, device = functions_by_name(functions), usable_device(device)
    with open(path, "rb") as stream:  # noqa: PTH123  (a missing file is the usual OSError)
        try:
            return model_from(*_contents(stream), by_name, device)
        except _NewerFormat as version:
            raise InputError(
                f"{path} has format version {version!s:.20} and this gpfuse reads up to {schema.VERSION}; "
                "upgrade gpfuse."
            ) from None
        except MissingFunction as name:
            raise InputError(
                f"{path} has a custom kernel; open it from Python with gpfuse.load(path, functions=[{name}])."
            ) from None
        except _DAMAGE as error:
            raise InputError(f"{path} is not a gpfuse model, or is cut short or damaged.") from error
