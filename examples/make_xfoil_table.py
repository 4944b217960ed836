"""Write xfoil_runs.csv: many coarse and a few fine XFOIL runs of NACA four-digit sections.

Needs `xfoil` and a C compiler (on Debian: apt install xfoil gcc).
"""

import csv
import tempfile
from pathlib import Path

from airfoil.foil import outline, run_xfoil
from scipy.stats import qmc

LOWER, UPPER = [0.0, 0.08, 0.0], [0.06, 0.18, 12.0]  # camber, thickness, alpha in degrees
CAMBER_POSITION = 0.4
PANELS = {"coarse": 60, "fine": 200}
DESIGNS = [("coarse", "train", 120), ("fine", "train", 12), ("fine", "test", 60)]


def main() -> None:
    rows = [["camber", "thickness", "alpha", "source", "cl", "cd", "cm", "split"]]
    with tempfile.TemporaryDirectory() as folder:
        for seed, (source, split, count) in enumerate(DESIGNS):
            design = qmc.scale(qmc.LatinHypercube(3, seed=seed).random(count), LOWER, UPPER).round(5)
            for camber, thickness, alpha in design.tolist():
                section = outline(camber, CAMBER_POSITION, thickness)
                outputs = run_xfoil(section, alpha, PANELS[source], Path(folder), timeout=5)
                rows.append([camber, thickness, alpha, source, *(outputs.values() if outputs else [""] * 3), split])
    with Path(__file__).with_name("xfoil_runs.csv").open("w", newline="") as stream:
        csv.writer(stream, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    main()
