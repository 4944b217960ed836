"""Step by step: minimising x sin 4πx, learning it everywhere, and minimising Forrester's pair with costs."""

import numpy as np
from curves import cheap_forrester, forrester, grid, wave
from pictures import band, figure, save, truth

import gpfuse as gf

STEPS = 8


def show_steps(name, study, functions, Z, first):
    """Each panel shows the model, the runs so far, and the run that is asked for next."""

    def run(trial):
        study.tell(trial, functions[trial.source](np.array([[trial.params["x"]]]))[0])

    for trial in study.ask(first):
        run(trial)
    made, axes = figure(2, STEPS // 2, width=3.2, height=2.6, sharex=True, sharey=True)
    for step, ax in enumerate(axes.flat, start=1):
        band(ax, study.model(), Z)
        truth(ax, Z, functions[study.target](Z))
        for done in study.trials:
            ax.plot(done.params["x"], done.value, "k." if done.source == study.target else "C1.")
        trial = study.ask()
        ax.axvline(trial.params["x"], color="C3")
        ax.set_title(f"Step {step}" + (f": {trial.source}" if trial.source else ""))
        run(trial)
    print(f"{name}: least value {study.best.value:.5f} at {study.best.params['x']:.5f}, for a cost of {study.spent:g}")
    save(made, f"{name}.png")


show_steps("minimising", gf.Study({"x": (-0.5, 1)}, first_runs=6), {None: wave}, grid(-0.5, 1), 6)
show_steps("learning", gf.Study({"x": (-0.5, 1)}, learn="value", first_runs=6), {None: wave}, grid(-0.5, 1), 6)
priced = gf.Study({"x": (0, 1)}, sources={"cheap": 1, "accurate": 10}, target="accurate")
show_steps("with_costs", priced, {"cheap": cheap_forrester, "accurate": forrester}, grid(0, 1), 12)
