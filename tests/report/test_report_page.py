import base64
import re
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gpfuse as gf
from gpfuse.estimators.assessment import Accuracy
from gpfuse.kernels import Gaussian
from gpfuse.report import verdict
from gpfuse.report.view import View

NAME = r"<b>$\x$ 揚力"


@pytest.fixture(scope="module")
def model():
    X = pd.DataFrame(stats.qmc.Halton(2, seed=0).random(20), columns=[NAME, "b"]).assign(fixed=1.0)
    return gf.GP(Gaussian()).fit(X, pd.DataFrame({"<i>up": X[NAME] + X.b**2, "flat": 2.0}))


def test_names_stay_text_and_the_page_stands_alone(model, tmp_path):
    with matplotlib.rc_context({"text.usetex": True}):
        before = matplotlib.rcParams.copy()
        gf.write_report(model, tmp_path / "page.html")
        assert dict.__eq__(matplotlib.rcParams, before)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert not re.search("<b>|<i>|<script|https?:|href=", page)
    assert page.index("the output never varies") < page.index("<img")
    assert "The runs never vary fixed" in page
    pictures = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', page)
    assert len(pictures) == page.count("src=")
    texts = {text for each in pictures for text in ElementTree.fromstring(base64.b64decode(each)).itertext()}
    assert {NAME, "<i>up"} <= texts


def test_a_notebook_shows_escaped_facts(model):
    shown = model._repr_mimebundle_()["text/html"]
    assert "&lt;i&gt;up" in shown
    assert "Leave-one-out" not in gf.GP()._repr_mimebundle_()["text/html"]


@pytest.mark.parametrize(
    ("runs", "error", "std", "answer", "tone"),
    [
        (50, 0.01, 0.01, "Very good: the typical error in <i>up is 0.01.", "good"),
        (50, 0.01, 0.001, "Very good", "caution"),
        (5, 0.01, 0.01, "Very good, on thin evidence", "caution"),
        (50, 0.3, 0.3, "Poor", "bad"),
        (2, 0.01, 0.01, "It cannot be judged", "bad"),
    ],
)
def test_the_verdict_follows_the_errors(model, runs, error, std, answer, tone):
    actual = np.linspace(0, 1, runs)
    finding = verdict.quality(View(model), Accuracy(actual, actual + error, np.full(runs, std)))
    assert finding.answer.startswith(answer)
    assert finding.tone == tone
    assert ("too narrow" in str(finding.details)) == (std < error)


def test_commands(command):
    x = np.r_[np.linspace(0, 1, 30), np.linspace(0.1, 0.9, 6)]
    source = np.repeat(["coarse", "fine"], [30, 6])
    pd.DataFrame({"x": x, "source": source, "y": np.sin(15 * x) + (source == "fine")}).to_csv("runs.csv", index=False)
    fit = "fit", "runs.csv", "--source", "source", "--target", "fine", "--kernel", "Gaussian", "--save", "m.gpf"
    assert command(*fit, "--report", "first.html").ok
    page = Path("first.html").read_text(encoding="utf-8")
    assert "Yes, coarse helped." in page
    assert "They cover x (0.1 to 0.9)." in page
    assert re.search(r">line 3[2-7]<", page)
    assert command("report", "m.gpf", "--title", "Lift").ok
    assert "<h1>Lift</h1>" in Path("m.html").read_text(encoding="utf-8")
    assert "also an input" in command("report", "m.gpf", "-o", "m.gpf").err
    assert "same file" in command(*fit, "--report", "m.gpf").err


def test_the_worst_run_is_named_rightly_when_only_a_sample_is_checked(tmp_path, monkeypatch):
    monkeypatch.setattr("gpfuse.estimators.assessment._MOST_SCORED_ROWS", 25)
    x = np.linspace(0, 1, 60)
    y = np.sin(3 * x) + 0.01 * np.cos(100 * x) + (np.arange(60) == 45)
    gf.write_report(gf.GP(gf.kernels.Linear()).fit(x[:, None], y), tmp_path / "page.html")
    assert re.findall(r"row \d+", (tmp_path / "page.html").read_text())[0] == "row 45"
