"""Studies: a search whose runs are kept, and the machinery that carries them out.

What a study is after
    `goal`, `sources`, `noise` and `uncertainty` are its parts, and `definition` checks them against a file's runs.
What it knows
    `trial` is one run, `log` keeps the runs in SQLite, and `divergence` finds those that failed without saying so.
    `state` joins the log to the search: it proposes, records and ranks. `model` predicts.
    `answers` is the best design under noise, and `front` the trade-off between several objectives.
    `views`, `front_views` and `status` show all that as tables and text.
How runs are made
    `dispatch` keeps the workers of `executors` busy. `simulators` runs Python functions, and `commands` runs
    programs, each under a `supervisor`. `outcome` is what comes back, and `locks` tells the living from the dead.
    Workers import all of these but `dispatch`, so none of them imports NumPy.
What users call
    `study` has `Study`, and `minimize` wraps it. `settings` reads a study file, and `config` builds what it describes.
"""
