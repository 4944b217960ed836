"""The whole automatic search, beside a peer's fit of one kernel."""

from functools import partial

import gpfuse as gf
from benchmarks import functions as f
from benchmarks import peers
from benchmarks.harness import geometric_mean, show, split_table, timed
from benchmarks.single import drawn


def _compared(name, problem, peer, seeds):
    times = []
    for seed in range(seeds):
        X, y, _, _ = problem(seed)
        repeats = 2 if len(y) <= 100 else 1
        times.append([timed(partial(fit, X, y), repeats)[0] for fit in (gf.GP().fit, peers.SINGLE[peer])])
    ours, theirs = map(geometric_mean, zip(*times, strict=True))
    return {"Data": name, "Rows": len(y), "gpfuse, s": ours, "Peer": peer, "Peer, s": theirs, "Speed-up": theirs / ours}


def run(data):
    gf.GP().fit(*drawn(f.hartmann, 6, 0.1, 20, 0)[:2])
    rows = [_compared("Forrester, exact", partial(drawn, f.forrester, 1, 0, 10), "BoTorch", 3)]
    rows += [_compared("Branin, noisy", partial(drawn, f.branin, 2, 0.1, n), "BoTorch", 3) for n in (30, 100, 200)]
    rows += [
        _compared("Hartmann 6, noisy", partial(drawn, f.hartmann, 6, 0.1, n), "BoTorch", 3) for n in (50, 100, 200)
    ]
    rows += [_compared("Hartmann 6, noisy", partial(drawn, f.hartmann, 6, 0.1, n), "gpflash", 2) for n in (1000, 2000)]
    for name in ("concrete", "airfoil_self_noise", "power_plant") if data else ():
        rows.append(_compared(name, partial(split_table, data / f"{name}.csv", most_rows=1500), "gpflash", 2))
    show("The automatic search against one fit", rows)
