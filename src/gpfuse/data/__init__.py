"""Rows of data as every layer above sees them.

dataset    `Points` and `Dataset`: rows with named fields
inputs     `Input` and `Domain`: what each column of X means
nearest    which run a rounded point repeats
encoding   `Encoder`: from a user's table to X, and back
frames     DataFrames of any library
times      dates as numbers
"""

from gpfuse.data.dataset import Dataset, Points
from gpfuse.data.encoding import Encoder
from gpfuse.data.inputs import Domain, Input

__all__ = ["Dataset", "Domain", "Encoder", "Input", "Points"]
