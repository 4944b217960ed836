"""What the examples share: a band, and where pictures go."""

from pathlib import Path

from matplotlib.figure import Figure


def figure(rows=1, columns=1, width=4.2, height=3.0, **options):
    made = Figure((width * columns, height * rows), layout="constrained")
    return made, made.subplots(rows, columns, **options)


def band(ax, model, Z, label=None, color="C0"):
    mean, std = model.predict(Z, return_std=True)
    ax.plot(Z[:, 0], mean, color=color, label=label)
    ax.fill_between(Z[:, 0], mean - 1.96 * std, mean + 1.96 * std, color=color, alpha=0.2, linewidth=0)


def truth(ax, Z, values):
    ax.plot(Z[:, 0], values, "k--", linewidth=0.8, label="truth")


def save(made, name):
    path = Path("build") / name
    path.parent.mkdir(exist_ok=True)
    made.savefig(path, dpi=110)
    print(f"Wrote {path}")
