"""The manual's code and the examples run as they are written."""

import doctest
import importlib
import pkgutil
import re
import runpy
import shlex
import shutil
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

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


def test_the_examples_in_docstrings_run_as_shown():
    names = [module.name for module in pkgutil.walk_packages(gf.__path__, "gpfuse.")]
    unimportable = ("__main__", "numerics.cuda")  # one runs the command line, and the other needs CuPy
    results = [doctest.testmod(importlib.import_module(name)) for name in names if not name.endswith(unimportable)]
    pyplot.close("all")
    assert sum(result.attempted for result in results) > 50
    assert not any(result.failed for result in results)


@pytest.mark.parametrize("package", [gf, gf.kernels, gf.plots], ids=lambda package: package.__name__)
def test_a_public_name_has_an_example(package):
    public = {name: getattr(package, name) for name in getattr(package, "__all__", dir(package))}
    abstract = gf.InputError, gf.kernels.Noise, gf.kernels.Kernel, gf.kernels.Sum, gf.kernels.Product
    documented = {name: each.__doc__ for name, each in public.items() if callable(each) and each not in abstract}
    assert [name for name, text in documented.items() if "Parameters\n" not in text or ">>>" not in text] == []


def test_the_architecture_names_real_files_and_functions():
    source, text = ROOT / "src" / "gpfuse", (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    paths = re.findall(r"`(\w+/[\w/]+\.py)`", text)
    assert len(paths) > 20
    assert [path for path in paths if not (source / path).exists() and not (ROOT / path).exists()] == []
    code = "".join(path.read_text(encoding="utf-8") for path in [*source.rglob("*.py"), *ROOT.glob("tests/*.py")])
    names = {part for name in re.findall(r"`([\w.]+)`", text) if ".py" not in name for part in name.split(".")}
    assert names - set(re.findall(r"\w+", code)) == set()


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
