"""The time to fit several sources, beside the peers'."""

from functools import partial
from multiprocessing import TimeoutError, get_context

import mf2

from benchmarks import functions, peers, source_problems
from benchmarks.harness import show, timed
from benchmarks.sources import fit

# The peers take many minutes on the large problem, so they are stopped.
PATIENCE = 45


def _peer_seconds(who, levels, noisy):
    return timed(partial(peers.SEVERAL[who], levels, noisy), 2 if "BoTorch" in who else 1)[0]


def _large():
    levels = source_problems.standardised(source_problems.analytic(functions.pair(mf2.hartmann6), 6, (1000, 100), 0))[0]
    row = {"gpfuse, s": timed(partial(fit, levels, structure="linear"), 2)[0]}
    for who in ("SMT MFK", "Emukit linear"):
        with get_context("spawn").Pool(1) as pool:
            pool.apply(_peer_seconds, (who, [(X[:12], y[:12]) for X, y in levels], False))  # for its imports
            try:
                row[who] = pool.apply_async(_peer_seconds, (who, levels, False)).get(PATIENCE) / row["gpfuse, s"]
            except TimeoutError:
                row[who] = f"over {PATIENCE / row['gpfuse, s']:.0f}"
    show("Speed-up of the linear model on Hartmann 6, 1,000 + 100 rows", [row])


def run(data):
    rows = []
    for name, problem in source_problems.standard(data).items():
        levels, _, _, noisy = source_problems.standardised(problem(0))
        for who in () if rows else peers.SEVERAL:
            _peer_seconds(who, levels, noisy)  # for its imports
        ours = timed(partial(fit, levels), 2)[0]
        rows.append(
            {"Problem": name, "gpfuse, s": ours}
            | {who: _peer_seconds(who, levels, noisy) / ours for who in peers.SEVERAL}
        )
    show("Speed-up of a default fit over each peer", rows)
    _large()
