"""docs/model-format.md is enough to read a model file: a reader that follows it predicts what the library does."""

import ast
import json
import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from format_reader import ModelFile
from problems import cauchy, stacked, wavy

import gpfuse as gf
from gpfuse.kernels import ARMA, Custom, Matern52, StudentT

FIXTURES = Path(__file__).parent / "fixtures" / "format-1"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())

# Only rounding separates the two, magnified by the condition number of C. A mean's tolerance is a share of the
# standard deviation of y, and a standard deviation's is relative. Both leave room for another build of BLAS.
TOLERANCES = {"mean": 1e-8, "std": 1e-6}
# With next to no noise, only the jitter of about 1e-12 bounds that condition number. The variance at a row is then
# about 1e-12 of the two numbers whose difference it is, which leaves it three or four digits.
NEAR_EXACT_TOLERANCES = {"mean": 1e-5, "std": 1e-2}
NEAR_EXACT = {"exact-data", "several-outputs", "shifted-inputs", "widened", "widened-and-conditioned"}


def pairwise_cauchy(a, b, width):
    return 1 / (1 + (((a - b) / width) ** 2).sum())


def with_pairwise_kernel():
    return gf.GP(Custom(pairwise_cauchy, {"width": 2.0}, pairwise=True)).fit(*wavy(12))


def with_gaps_in_time():
    time = np.cumsum(np.random.default_rng(0).integers(1, 4, 30))
    X, y = wavy(30)
    return gf.GP(Matern52(), noise=ARMA(2, 2)).fit(X, y + 0.2 * np.sin(time / 2), time=time)


def with_unsampled_middle_source():
    sources = stacked(coarse=wavy(100, seed=1), medium=wavy(70, seed=2), fine=wavy(10, seed=3))
    return gf.MultiFidelityGP(target="fine").fit(*sources)


def with_tied_neighbours():
    X = np.mgrid[-1:1:8j, 100:110:8j].reshape(2, -1).T
    y = np.sin(3 * X[:, 0]) + np.cos(X[:, 1] / 2) + 0.05 * np.random.default_rng(0).normal(size=len(X))
    return gf.GP(Matern52(), solver=gf.Vecchia(neighbours=7)).fit(X, y)


def with_a_stack():
    X, y = wavy(40, noise=0.1)
    return gf.GP().fit(X, np.exp(y) + 3 * X[:, 0] ** 2)


def with_two_regimes():
    X, y = wavy(60, noise=0.02)
    gp = gf.GP().fit(X, y + 3 * (X[:, 0] + 0.05 * X[:, 1] > np.median(X[:, 0] + 0.05 * X[:, 1])))
    assert "Gate" in gp.summary()
    return gp


def with_a_logarithm_and_a_range():
    return gf.GP(Matern52(), transform="log", output_range=(None, 6)).fit(*wavy(20), y_std=0.05)


def with_repeats():
    X, y = wavy(12)
    return gf.GP().fit(np.repeat(X, 8, axis=0), np.repeat(y, 8) + 0.1 * np.random.default_rng(0).normal(size=96))


def with_heavy_tails():
    X, y = wavy(30, noise=0.05)
    return gf.GP(Matern52(), noise=StudentT()).fit(X, y + 50 * (np.arange(30) == 7))


def with_a_curved_link():
    (X, cheap), (Z, exact) = wavy(30, noise=0.05, seed=1), wavy(20, noise=0.05, seed=2)
    top, last = wavy(14, noise=0.05, seed=3)
    model = gf.MultiFidelityGP("c").fit(*stacked(a=(X, cheap), b=(Z, exact * (exact + Z[:, 0])), c=(top, last**2)))
    assert model._state.outputs[0].posterior.inner.levels[1].link.slope_terms
    return model


# What no released fixture holds.
FITS = {
    "pairwise-kernel": with_pairwise_kernel,
    "gaps-in-time": with_gaps_in_time,
    "unsampled-middle-source": with_unsampled_middle_source,
    "tied-neighbours": with_tied_neighbours,
    "regimes": with_two_regimes,
    "stack": with_a_stack,
    "logarithm": with_a_logarithm_and_a_range,
    "repeats": with_repeats,
    "heavy-tails": with_heavy_tails,
    "curved-link": with_a_curved_link,
}


@pytest.fixture(scope="module", params=[*EXPECTED, *FITS])
def saved(request, tmp_path_factory):
    """A model's name, the model, and its file in format 2."""
    name = request.param
    model = FITS[name]() if name in FITS else gf.load(FIXTURES / f"{name}.gpf", functions=[cauchy])
    path = tmp_path_factory.mktemp("format") / "model.gpf"
    model.save(path)
    return name, model, path


def training_rows(document):
    """Some rows of every source as a table. At these the variance is least, and a link shares residuals."""
    rows = document["rows"]
    X = np.vstack([rows["X"][rows["source"] == source][:4] for source in np.unique(rows["source"])])
    table = {}
    for entry in document["inputs"]:
        columns, categories = X[:, entry["column"] :], np.array(entry["categories"])
        if entry["categories"]:
            table[entry["name"]] = categories[columns[:, : len(categories)].argmax(axis=1)]
        else:
            table[entry["name"]] = columns[:, 0]
    return pd.DataFrame(table)


def test_a_reader_that_follows_the_page_predicts_the_same(saved):
    name, model, path = saved
    reader = ModelFile(path, functions=[cauchy, pairwise_cauchy])
    document = reader.document
    rows = training_rows(document)
    new_points = pd.DataFrame(wavy(8, seed=9)[0] if name in FITS else EXPECTED[name]["points"])
    table = pd.concat([new_points.set_axis(rows.columns, axis=1), rows])
    X = table if document["has_names"] else table.to_numpy()
    tolerances = NEAR_EXACT_TOLERANCES if name in NEAR_EXACT else TOLERANCES
    spread = np.array([output["y"].std() for output in document["outputs"]])

    for source in document["sources"]:
        mean, std = model.predict(X, return_std=True, source=source)
        noisy_std = model.predict(X, return_std=True, noisy=True, source=source)[1]
        mean, std, noisy_std = np.reshape([mean, std, noisy_std], (3, len(X), -1))
        read_mean, read_std, read_noisy_std = reader.predict(reader.encode(table), source)
        np.testing.assert_allclose(read_mean / spread, mean / spread, rtol=0, atol=tolerances["mean"], equal_nan=False)
        np.testing.assert_allclose([read_std, read_noisy_std], [std, noisy_std], tolerances["std"], equal_nan=False)


def document_bytes(path):
    with np.load(path) as archive:
        assert sorted(archive.files) == ["document", "numbers"]
        return archive["document"].tobytes()


def test_the_document_is_strict_json(saved):
    constants = []
    json.loads(document_bytes(saved[2]).decode("utf-8"), parse_constant=constants.append)
    assert constants == []


@cache
def class_names():
    modules = [ast.parse(path.read_bytes()) for path in Path(gf.__file__).parent.rglob("*.py")]
    return {node.name for module in modules for node in ast.walk(module) if isinstance(node, ast.ClassDef)}


def words(value, in_descriptions=False):
    """The words of every key and string, but for the text that the summary shows."""
    if isinstance(value, str):
        yield from re.findall(r"\w+", value)
    elif isinstance(value, list):
        for entry in value:
            yield from words(entry, in_descriptions)
    elif isinstance(value, dict):
        for key, entry in value.items():
            yield from words(key)
            if not (in_descriptions and key in ("formula", "solver")):
                yield from words(entry, in_descriptions or key == "descriptions")


def test_the_document_names_no_class(saved):
    assert type(saved[1]).__name__ in class_names()
    assert class_names() & set(words(json.loads(document_bytes(saved[2])))) == set()
