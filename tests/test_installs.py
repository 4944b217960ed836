"""The compiled code's cache, and BLAS's thread limits."""

import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from problems import wavy
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

import gpfuse as gf
from gpfuse.numerics import threads

# It prints the squared distance from 0 to 3, by a small compiled loop that calls one in tiles.py.
SCRIPT = """
import numpy as np
from gpfuse.numerics.neighbours import nearest_others
squared = np.empty(1)
nearest_others(np.array([[0.0, 3.0]]), np.array([0]), np.array([0]), squared)
print(squared[0])
"""


@pytest.fixture
def install(tmp_path):
    """The compiled package of a fresh install, with no cache yet."""
    shutil.copytree(Path(gf.__file__).parent, tmp_path / "gpfuse", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path / "gpfuse" / "numerics"


def run(install, preamble="", **variables):
    environment = os.environ | {"PYTHONPATH": str(install.parents[1]), "NUMBA_CACHE_DIR": "", **variables}
    return float(subprocess.check_output([sys.executable, "-B", "-c", preamble + SCRIPT], env=environment))


def test_an_upgrade_of_a_called_loop_is_not_hidden_by_the_cache(install):
    assert run(install) == 9
    assert list(install.glob("__pycache__/*.nbc"))
    tiles = install / "tiles.py"
    tiles.write_text(tiles.read_text("utf-8").replace("buffer[k] = value", "buffer[k] = value + 1"), "utf-8")
    assert run(install) == 1  # every distance is now 1 more, so the nearest point is the first itself


def test_it_compiles_where_no_folder_can_be_written_to(install):
    blocked = install / "__pycache__"
    blocked.touch()  # a file where a folder is needed stops even root
    assert run(install, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == 9


@pytest.mark.skipif(os.name != "posix", reason="the quota is a POSIX resource limit")
def test_it_compiles_when_the_quota_is_full(install):
    assert run(install, "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))") == 9


def test_a_damaged_cache_is_replaced(install):
    run(install)
    for file in install.glob("__pycache__/*.nb?"):
        file.write_bytes(b"")
    assert run(install) == 9
    assert all(file.stat().st_size for file in install.glob("__pycache__/*.nb?"))


def limits():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


@pytest.fixture
def two_threads():
    """BLAS at two threads, with no thread holding control of it."""
    original = threadpool_limits(2, "blas")
    with ThreadpoolController().select(prefix=[]).limit():
        pass
    yield
    with original:
        pass


def test_a_fit_leaves_the_thread_settings_as_they_were(two_threads):
    gf.GP().fit(*wavy(20)).predict([[0, 104]], return_std=True)
    assert limits() == {2}


def test_the_limit_is_restored_when_the_thread_that_set_it_ends_first(two_threads):
    block = threads.threads_for(1)
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        first.submit(block.__enter__).result()
        second.submit(block.__enter__).result()
        first.submit(block.__exit__).result()
        assert limits() == {1}
        second.submit(block.__exit__).result()
        assert limits() == {2}


def test_another_thread_can_set_its_own_limit_after_a_fit(two_threads):
    gf.GP().fit(*wavy(20))

    def limited():
        with threadpool_limits(1, "blas"):
            return limits()

    with ThreadPoolExecutor(1) as other:
        assert other.submit(limited).result() == {1}


class PerThreadLibrary(threading.local):
    """Like MKL, whose limit holds only in the thread that set it."""

    internal_api, limit = "mkl", 4

    def get_num_threads(self):
        return self.limit

    def set_num_threads(self, limit):
        self.limit = limit


@pytest.fixture
def mkl(monkeypatch):
    library, controller = PerThreadLibrary(), ThreadpoolController()
    monkeypatch.setattr(controller, "select", lambda **which: selected(which))

    def selected(which):
        chosen = ThreadpoolController().select(prefix=[])
        chosen.lib_controllers = [library] if "user_api" in which else []
        return chosen

    monkeypatch.setattr(threads, "ThreadpoolController", lambda: controller)
    threads._libraries.cache_clear()
    yield library
    threads._libraries.cache_clear()


def test_each_worker_limits_a_library_whose_limit_is_per_thread(mkl):
    together = threading.Barrier(4, timeout=10)

    def work(start, end):
        together.wait()
        return mkl.limit

    assert threads.across_cores(work, 4, 1) == [1, 1, 1, 1]
    assert mkl.limit == 4


def test_overlapping_fits_each_restore_their_own_threads_limit(mkl):
    block = threads.threads_for(1)
    with ThreadPoolExecutor(1) as other:
        with block:
            other.submit(block.__enter__).result()
            assert (mkl.limit, other.submit(mkl.get_num_threads).result()) == (1, 1)
        other.submit(block.__exit__).result()
        assert (mkl.limit, other.submit(mkl.get_num_threads).result()) == (4, 4)
