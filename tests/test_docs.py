"""The manual's code and the examples run as they are written."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import matplotlib
import pytest

import gpfuse as gf

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = ("xfoil_demo", "choose_a_kernel", "samples", "two_sources", "fusion", "next_runs")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_in_the_docs_runs(page):
    names = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)


def test_the_readmes_commands_run(command):
    Path("examples").mkdir()
    shutil.copy(ROOT / "examples" / "xfoil_runs.csv", "examples")
    lines = [line for block in blocks(PAGES[0], "sh") for line in block.replace("\\\n", "").splitlines()]
    results = [command(*shlex.split(line, comments=True)[1:]) for line in lines if line.startswith("gpfuse ")]
    assert [result.ok for result in results] == [True, True]
    assert results[1].out.startswith("camber,thickness,alpha,mean,std")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_names_everything_public():
    text = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert [name for name in dir(gf) if not re.search(rf"`(gf\.)?{name}`", text)] == []


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_draws_its_picture(name, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    runpy.run_path(ROOT / "examples" / f"{name}.py")
    assert next(Path("build").glob("*.png")).stat().st_size > 10_000
