"""Model files, as docs/model-format.md describes them. Opening one runs no code from it.

schema     every record of format 2, with its fields and their types
archive    the container, and the checks on it: `save` and `read_model`
writing    from a fitted model to those records
reading    and back
options    the same for kernels and the other options, as users gave them
format_1   from the first format to those records
"""

from gpfuse.estimators.storage.archive import read_model, save
from gpfuse.estimators.storage.options import Functions

__all__ = ["Functions", "read_model", "save"]
