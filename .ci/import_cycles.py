"""Fail if modules import each other in a cycle. Imports inside functions and under TYPE_CHECKING count too."""

import sys
from graphlib import CycleError, TopologicalSorter

import grimp

graph = grimp.build_graph("gpfuse", cache_dir=None)
try:
    TopologicalSorter({module: graph.find_modules_directly_imported_by(module) for module in graph.modules}).prepare()
except CycleError as error:
    sys.exit("Import cycle: " + " imports ".join(reversed(error.args[1])))
