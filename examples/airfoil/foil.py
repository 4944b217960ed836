"""One viscous XFOIL run of a NACA four-digit section: foil.py CAMBER POSITION THICKNESS ALPHA PANELS.

Prints cl, cd and cm as JSON. Needs `xfoil` and a C compiler (on Debian: apt install xfoil gcc).
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np


def outline(camber: float, position: float, thickness: float) -> np.ndarray:
    """The section's points, upper side first. XFOIL's own NACA command takes whole digits only."""
    x = (1 - np.cos(np.linspace(0, np.pi, 121))) / 2
    half = 5 * thickness * (0.2969 * np.sqrt(x) + np.polyval([-0.1015, 0.2843, -0.3516, -0.126, 0], x))
    span = np.where(x < position, position, 1 - position)
    offset = (x - position) / span
    mean_line = x + 1j * camber * (1 - offset**2)
    normal = 1j * np.exp(1j * np.arctan(-2 * camber * offset / span))
    points = np.concatenate([(mean_line + half * normal)[::-1], (mean_line - half * normal)[1:]])
    return np.column_stack([points.real, points.imag])


def no_trap_library() -> Path:
    """Without graphics Debian's build dies of a floating-point trap. With this preloaded the trap is never set."""
    library = Path(__file__).resolve().parent / "build" / "no_trap.so"
    if not library.exists():
        library.parent.mkdir(exist_ok=True)
        draft = library.with_suffix(f".{os.getpid()}")  # several first runs may start at once
        compiler = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", str(draft)]
        subprocess.run(compiler, input=b"void _gfortran_set_fpe(int traps) {}", check=True)
        draft.replace(library)
    return library


def run_xfoil(
    section: np.ndarray, alpha: float, panels: int, folder: Path, timeout: float | None = None
) -> dict[str, str] | None:
    """cl, cd and cm as XFOIL prints them; None if it hangs or does not converge. It leaves files in `folder`."""
    commands = (
        f"PLOP\nG F\n\nLOAD section.dat\nPPAR\nN {panels}\n\n\n"
        f"OPER\nVISC 1e6\nITER 100\nPACC\npolar.txt\n\nALFA {alpha}\n\nQUIT\n"
    )
    np.savetxt(folder / "section.dat", section, "%.8f", header="NACA", comments="")
    (folder / "polar.txt").unlink(missing_ok=True)
    library = no_trap_library()  # by its bare name, since LD_PRELOAD cannot hold a path with spaces
    environment = os.environ | {"LD_PRELOAD": library.name, "LD_LIBRARY_PATH": str(library.parent)}
    try:
        with (folder / "xfoil.log").open("wb") as log:
            subprocess.run(
                ["xfoil"], input=commands.encode(), cwd=folder, env=environment, stdout=log, stderr=log, timeout=timeout
            )
    except subprocess.TimeoutExpired:
        return None
    last_row = (folder / "polar.txt").read_text().splitlines()[-1].split()
    # Without convergence the polar ends at the dashes under its header.
    return None if last_row[0].startswith("--") else {"cl": last_row[1], "cd": last_row[2], "cm": last_row[4]}


def main() -> None:
    if len(sys.argv) != 6 or not (shutil.which("xfoil") and shutil.which("cc")):
        sys.exit(__doc__)
    *shape, alpha, panels = map(float, sys.argv[1:])
    if (outputs := run_xfoil(outline(*shape), alpha, int(panels), Path.cwd())) is None:
        sys.exit("XFOIL did not converge")
    print(json.dumps({name: float(text) for name, text in outputs.items()}))


if __name__ == "__main__":
    main()
