"""Opening a study file, whose candidates may be any table that the command line reads."""

import os
from pathlib import Path
from typing import Any

from gpfuse.study.config import study_from
from gpfuse.study.settings import Settings, read_settings
from gpfuse.study.study import Study


def read_candidates(path: Path, columns: list[str] | None) -> Any:
    import pandas as pd

    from gpfuse.tables import read_table

    table = read_table(path)
    cells = {name: (table.labels if table.is_text(name) else table.numbers)(name) for name in columns or table.names}
    # A simulator that wants a count would refuse 3.0.
    whole = [name for name, x in cells.items() if x.dtype == float and ((x % 1 == 0) & (abs(x) < 2**53)).all()]
    return pd.DataFrame(cells).astype(dict.fromkeys(whole, "int64"))


def load(path: Path, with_runs: bool = True) -> tuple[Settings, Study]:
    settings = read_settings(path)
    return settings, study_from(settings, path, path.with_suffix(".db") if with_runs else None, read_candidates)


def open_study(path: str | os.PathLike[str]) -> Study:
    """The study that a TOML file describes, with the runs that are kept beside it in a .db file."""
    return load(Path(path))[1]
