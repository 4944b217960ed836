"""The default on real simulators, at the 5 to 10 rows for each input that an engineer has."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import gpfuse as gf
from benchmarks import peers
from benchmarks.harness import crps, geometric_mean, show, unit_cube

DRAWS, MOST_TEST_ROWS = 4, 500


class Table(NamedTuple):
    name: str
    inputs: int
    """They are the first columns, once those of `only` are taken out."""
    outputs: str
    rows: int
    only: dict | None = None


SIMULATORS = (
    Table("sim_truss", 6, "y_deflection y_weight", 60),
    Table("sim_heart_passive", 9, "y_Vmax_lv y_Vmax_la y_Eff_v y_Eff_a", 60),
    Table("sim_rod_ejection", 4, "max_power burst_width max_Tf avg_Tcool", 40),
    Table("sim_climate_genie", 33, "y_SAT y_VEGC y_MAXPMOC y_SIAREA_S", 165),
    Table("grad_b777_engine", 3, "thrust sfc", 30),
    Table("grad_naca0012_su2", 18, "Lift Drag", 100),
)
FURTHER = (
    Table("cal_al5083_sim", 11, "s104_v1 s105_v3 s106_v4", 80),
    Table("mf_plate_with_hole", 5, "stress f1", 30, {"mesh": "coarse", "split": "train"}),
    Table("mf_indentation", 3, "C_GPa dPdh WpWt", 25, {"source": "fem2d"}),
    Table("xfoil_runs", 3, "cl cd cm", 30, {"source": "coarse"}),
    Table("energy", 8, "heating_load", 60),
    Table("kin8nm", 8, "y", 80),
)


def draws(table, output, data):
    """Random training rows and test rows, as (X, y, Z, truth). Inputs are on the unit cube."""
    folder = Path(__file__).parent.parent / "examples" if table.name == "xfoil_runs" else data
    runs = pd.read_csv(folder / f"{table.name}.csv")
    for column, value in (table.only or {}).items():
        runs = runs[runs[column] == value].drop(columns=column)
    runs = runs.dropna(subset=output)
    X, y = unit_cube(runs.iloc[:, : table.inputs].to_numpy(float)), runs[output].to_numpy(float)
    for seed in range(DRAWS):
        order = np.random.default_rng(seed).permutation(len(y))
        train, test = order[: table.rows], order[table.rows :][:MOST_TEST_ROWS]
        yield X[train], y[train], X[test], y[test]


def peer_scores(table, output, data):
    """Each peer's CRPS over the output's spread."""
    scores = []
    for X, y, Z, truth in draws(table, output, data):
        standard = (y - y.mean()) / y.std()
        found = {name: peers.predictions(name, (X, standard, True), Z) for name in peers.WITH_TREES}
        scores.append(
            {name: crps(y.mean() + y.std() * m, y.std() * s, truth) / truth.std() for name, (m, s) in found.items()}
        )
    return pd.DataFrame(scores).mean()


def _row(table, output, data):
    scores = []
    for X, y, Z, truth in draws(table, output, data):
        gp = gf.GP().fit(X, y)
        lower, upper = gp.predict_interval(Z, noisy=True)
        score = crps(*gp.predict(Z, return_std=True, noisy=True), truth) / truth.std()
        scores.append([score, np.mean((lower <= truth) & (truth <= upper))])
    (ours, coverage), theirs = np.mean(scores, axis=0), peer_scores(table, output, data)
    row = {"Table": table.name, "Output": output, "Rows": table.rows, "CRPS": ours, "Coverage": coverage}
    return row | {"Best peer": theirs.idxmin(), "Its CRPS": theirs.min(), "Ratio": ours / theirs.min()}


def run(data):
    for title, tables in (("Simulator", SIMULATORS), ("Further", FURTHER)) if data else ():
        rows = pd.DataFrame([_row(table, output, data) for table in tables for output in table.outputs.split()])
        show(f"{title} tables: CRPS over the output's spread, {DRAWS} draws", rows)
        print(f"\nThe ratio: {geometric_mean(rows.Ratio):.2f} in geometric mean, at worst {rows.Ratio.max():.2f}")
        print(f"Coverage: {rows.Coverage.mean():.1%} on average, at least {rows.Coverage.min():.1%}")
