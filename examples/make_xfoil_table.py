"""Write xfoil_runs.csv: many coarse and a few fine XFOIL runs of NACA four-digit sections.

Needs `xfoil` and a C compiler (on Debian: apt install xfoil gcc).
"""

import csv
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy.stats import qmc

LOWER, UPPER = [0.0, 0.08, 0.0], [0.06, 0.18, 12.0]  # camber, thickness, alpha in degrees
CAMBER_POSITION = 0.4
PANELS = {"coarse": 60, "fine": 200}
DESIGNS = [("coarse", "train", 120), ("fine", "train", 12), ("fine", "test", 60)]


def outline(camber: float, thickness: float) -> np.ndarray:
    """The section's points, upper side first. XFOIL's own NACA command takes whole digits only."""
    x = (1 - np.cos(np.linspace(0, np.pi, 121))) / 2
    half = 5 * thickness * (0.2969 * np.sqrt(x) + np.polyval([-0.1015, 0.2843, -0.3516, -0.126, 0], x))
    span = np.where(x < CAMBER_POSITION, CAMBER_POSITION, 1 - CAMBER_POSITION)
    offset = (x - CAMBER_POSITION) / span
    mean_line = x + 1j * camber * (1 - offset**2)
    normal = 1j * np.exp(1j * np.arctan(-2 * camber * offset / span))
    points = np.concatenate([(mean_line + half * normal)[::-1], (mean_line - half * normal)[1:]])
    return np.column_stack([points.real, points.imag])


def run_xfoil(camber: float, thickness: float, alpha: float, panels: int, preload: Path) -> list[str]:
    """cl, cd and cm as XFOIL prints them, or empty cells if it hangs or does not converge."""
    commands = (
        f"PLOP\nG F\n\nLOAD section.dat\nPPAR\nN {panels}\n\n\n"
        f"OPER\nVISC 1e6\nITER 100\nPACC\npolar.txt\n\nALFA {alpha}\n\nQUIT\n"
    )
    with tempfile.TemporaryDirectory() as folder:  # XFOIL leaves files where it runs.
        np.savetxt(Path(folder, "section.dat"), outline(camber, thickness), "%.8f", header="NACA", comments="")
        environment = os.environ | {"LD_PRELOAD": str(preload)}
        try:
            subprocess.run(
                ["xfoil"],
                input=commands.encode(),
                cwd=folder,
                env=environment,
                capture_output=True,
                timeout=5,
            )
        except subprocess.TimeoutExpired:
            return ["", "", ""]
        last_row = Path(folder, "polar.txt").read_text().splitlines()[-1].split()
    # Without convergence the polar ends at the dashes under its header.
    return ["", "", ""] if last_row[0].startswith("--") else [last_row[1], last_row[2], last_row[4]]


def main() -> None:
    rows = [["camber", "thickness", "alpha", "source", "cl", "cd", "cm", "split"]]
    with tempfile.TemporaryDirectory() as folder:
        # Without graphics Debian's build dies of a floating-point trap, so the trap is never set.
        preload = Path(folder, "no_trap.so")
        compiler = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", str(preload)]
        subprocess.run(compiler, input=b"void _gfortran_set_fpe(int traps) {}", check=True)
        for seed, (source, split, count) in enumerate(DESIGNS):
            design = qmc.scale(qmc.LatinHypercube(3, seed=seed).random(count), LOWER, UPPER).round(5)
            for camber, thickness, alpha in design.tolist():
                outputs = run_xfoil(camber, thickness, alpha, PANELS[source], preload)
                rows.append([camber, thickness, alpha, source, *outputs, split])
    with Path(__file__).with_name("xfoil_runs.csv").open("w", newline="") as stream:
        csv.writer(stream, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    main()
