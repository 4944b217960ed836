"""Run suites by name. Times are measured side by side, so leave the machine otherwise idle."""

import argparse
from importlib import import_module
from pathlib import Path

SUITES = (
    *("single", "automatic", "simulators", "automatic_speed", "sources", "sources_speed", "large", "growth"),
    *("rules", "cuda", "fits", "uses", "commands"),
    *("search", "search_speed", "search_sources", "search_valleys", "search_wide", "search_spaces"),
    *("search_noise", "search_outputs", "search_fronts"),
    *("durability", "airfoil", "expectations"),
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of: {', '.join(SUITES)} (default: all)")
    parser.add_argument("--data", type=Path, help="the folder of real tables; without it those rows are left out")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no suite named {unknown.pop()}")
    for suite in arguments.suites or SUITES:
        import_module(f"benchmarks.{suite}").run(arguments.data)
