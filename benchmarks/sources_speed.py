"""The time to fit several sources, beside the peers'."""

from functools import partial

import mf2

from benchmarks import functions, peers, source_problems
from benchmarks.harness import show, timed
from benchmarks.sources import fit


def _compared(name, problem, rivals, **options):
    levels, _, _, noisy = source_problems.standardised(problem(0))
    ours = timed(partial(fit, levels, **options), 2)[0]
    ratios = {
        who: timed(partial(peers.SEVERAL[who], levels, noisy), 2 if "BoTorch" in who else 1)[0] / ours for who in rivals
    }
    return {"Problem": name, "gpfuse, s": ours, **ratios}


def run(data):
    rows = [_compared(name, problem, peers.SEVERAL) for name, problem in source_problems.development(data).items()]
    large = partial(source_problems.analytic, functions.pair(mf2.hartmann6), 6, (1000, 100))
    rows.append(
        _compared("Linear model, Hartmann 6, 1,000 + 100", large, ["SMT MFK", "Emukit linear"], structure="linear")
    )
    show("Speed-up of a fit over each peer", rows)
