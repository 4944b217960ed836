"""The XFOIL example: the best confirmed cl/cd with cm >= -0.08 for the cost of 25 fine runs. Best known: 125.7."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import latin, remembered, show
from examples.airfoil import foil
from gpfuse.study.config import study_from
from gpfuse.study.settings import read_settings

STUDY_FILE = Path(foil.__file__).with_name("study.toml")
SETTINGS = read_settings(STUDY_FILE)
PANELS = {"coarse": 60, "fine": 200}
LEAST_CM, PEER_FIRST_RUNS = -0.08, 8


def simulate(params, source):
    *shape, alpha = params.values()
    with tempfile.TemporaryDirectory() as folder:
        timeout = SETTINGS.sources[source].timeout
        outputs = foil.run_xfoil(foil.outline(*shape), alpha, PANELS[source], Path(folder), timeout)
    return outputs and {name: float(text) for name, text in outputs.items()}


def ours(seed):
    study = study_from(SETTINGS.model_copy(update={"seed": seed}), STUDY_FILE, None, None)
    best, runs = study.run(simulate, SETTINGS.budget), study.runs
    counts = {f"{source} runs": int((runs.source == source).sum()) for source in PANELS}
    return {"gpfuse": best.value if best else 0.0, **counts, "failed": int((runs.state == "failed").sum())}


@remembered
def egobox(seed):
    """On the fine source alone, since it has no use for a second one."""
    import egobox

    bounds = np.array([[each.low, each.high] for each in SETTINGS.inputs.values()])
    budget, rows = int(SETTINGS.budget), []

    def evaluate(X):
        for x in X:
            outputs = simulate(dict(enumerate(x)), "fine")
            rows.append([-outputs["cl"] / outputs["cd"], LEAST_CM - outputs["cm"]] if outputs else [np.nan] * 2)
        return np.array(rows[-len(X) :])

    first = bounds[:, 0] + np.ptp(bounds, axis=1) * latin(PEER_FIRST_RUNS, len(bounds), seed)
    optimizer = egobox.Egor(bounds, n_cstr=1, x_doe=first, failsafe_strategy=egobox.FailsafeStrategy.VIABILITY)
    optimizer.minimize(evaluate, max_iters=budget - len(first), seed=seed)
    return max((-float(value) for value, excess in rows[:budget] if excess <= 0), default=0.0)


def run(data, seeds=range(10)):
    rows = [{"seed": seed, **ours(seed), "egobox": egobox(seed)} for seed in seeds]
    rows.append({name: "median" if name == "seed" else np.median([row[name] for row in rows]) for name in rows[0]})
    show(__doc__, [row | {name: f"{row[name]:.1f}" for name in ("gpfuse", "egobox")} for row in rows])
