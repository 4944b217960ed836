"""Opening a study file, whose candidates may be any table that the command line reads."""

import os
from pathlib import Path
from typing import Any

from gpfuse.errors import InputError
from gpfuse.study.config import study_from
from gpfuse.study.settings import Settings, read_settings
from gpfuse.study.study import Study

_LARGEST_EXACT_WHOLE = 2**53


def _read_candidates(path: Path, columns: list[str] | None, sheet: str | None) -> Any:
    # These are slow to import, and most studies have no table.
    import pandas as pd

    from gpfuse.tables import read_table

    try:
        table = read_table(path, sheet=sheet)
    except InputError as error:  # here the sheet is chosen in the study file
        raise InputError(str(error).replace("--sheet", 'sheet = "NAME"')) from None
    candidates = pd.DataFrame()
    for name in columns or table.names:
        if table.is_text(name):
            candidates[name] = table.labels(name)
            continue
        values = table.numbers(name)
        # A simulator that wants a count would refuse 3.0.
        is_whole = (values % 1 == 0).all() and abs(values).max() < _LARGEST_EXACT_WHOLE
        candidates[name] = values.astype("int64") if is_whole else values
    return candidates


def load(path: Path, with_runs: bool = True) -> tuple[Settings, Study]:
    """A study file's settings and its study. Without its runs, the study is in memory and no file is made."""
    settings = read_settings(path)
    log = path.with_suffix(".db") if with_runs else None
    return settings, study_from(settings, path, log, _read_candidates)


def open_study(path: str | os.PathLike[str]) -> Study:
    """Open the study that a TOML file describes, as the command line does.

    Parameters
    ----------
    path : path
        The study file. Its runs are kept beside it, in a file of the same name that ends in .db and is made if need be.

    Returns
    -------
    Study
        With the runs so far. The file's `budget`, `stop_at` and commands are for the command line, and are not in it.

    Examples
    --------
    >>> import gpfuse as gf
    >>> with gf.open_study("study.toml") as study:  # doctest: +SKIP
    ...     print(study.best)
    """
    return load(Path(path))[1]
