"""The one place that reads users' tables, and writes tables for them.

`reading` picks the reader for a file: `delimited` (CSV), `solvers` (columns set apart by spaces, and Tecplot),
`workbook` or `parquet`. The first three split the file into rows of text, and `layout` finds the header, the units
and the runs among them. `summaries` then takes out rows such as a mean or a total. The result is a `table.Table`,
which reads a column as numbers, labels or times by the rules in `cells`. `writing` writes CSV, xlsx and Parquet.

Whatever is left out of a file is reported as a warning on the logger `gpfuse.tables`.
"""

from gpfuse.tables.reading import read_blocks, read_points, read_table
from gpfuse.tables.table import Table
from gpfuse.tables.writing import write_csv, write_table

__all__ = ["Table", "read_blocks", "read_points", "read_table", "write_csv", "write_table"]
