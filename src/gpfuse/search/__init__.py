"""What to run next: Bayesian optimisation, active learning and robust design, on one source or several.

`planner` chooses between a first design (`candidates`), the `optimiser`, `learning` and `robust` design. Those fit
`models` to the `history` of runs, and maximise `acquisitions` over a `space` with the `maximiser`, keeping away from
`failures`. `suggestions` offers active learning on a user's own model.

With several objectives, `trade_offs` maximises the expected gain in `hypervolume` over a `pareto` front.

The optimiser's local steps use the models of `valleys`, in the `frames` that `curvature` finds. A `warm_start`
searches a cheap source by itself first.

`noise` says whether the runs are noisy, and `repeats` which is then worth making again. `outputs` chooses between the
model of an expression and a `composite` of the models of its outputs.

A space has `dimensions`, `conditions` under which some of them apply, and constraints as `expressions`. Those that are
`linear` make a `polytope`, in which points are drawn directly. `angles` gives the models of inputs that wrap.
"""
