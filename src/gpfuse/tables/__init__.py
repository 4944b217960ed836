"""The one place that reads users' tables, and writes tables for them."""

from gpfuse.tables.reading import read_blocks, read_table
from gpfuse.tables.table import Table
from gpfuse.tables.writing import write_csv

__all__ = ["Table", "read_blocks", "read_table", "write_csv"]
