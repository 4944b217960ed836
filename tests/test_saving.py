import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from problems import cauchy, wavy

import gpfuse as gf
from gpfuse.kernels import Custom, Matern52


@pytest.fixture
def path(tmp_path):
    gf.GP(Matern52()).fit(*wavy(60)).save(tmp_path / "model.gpf")
    return tmp_path / "model.gpf"


def rewrite(path, change):
    with np.load(path) as archive:
        arrays = dict(archive)
    document = json.loads(arrays["document"].tobytes())
    change(document)
    with path.open("wb") as stream:
        np.savez(stream, **arrays | {"document": np.frombuffer(json.dumps(document).encode(), np.uint8)})


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b"x,y\n1,2\n", lambda b: b[:900] + b"?" + b[901:]]
)
def test_a_damaged_or_foreign_file_is_refused(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=r"model\.gpf is not a gpfuse model"):
        gf.load(path)


def test_a_newer_file_says_to_upgrade(path):
    rewrite(path, lambda document: document.update(version=99))
    with pytest.raises(ValueError, match=r"version 99.*upgrade"):
        gf.load(path)


def test_only_known_classes_are_built(path):
    rewrite(path, lambda document: document["records"].insert(0, ["Popen", {"args": "true"}]))
    with pytest.raises(ValueError, match="not a gpfuse model"):
        gf.load(path)


def test_a_custom_kernel_asks_for_its_function(tmp_path):
    gf.GP(Custom(cauchy, {"width": 1.0})).fit(*wavy(10)).save(tmp_path / "custom.gpf")
    with pytest.raises(ValueError, match=r"functions=\[cauchy\]"):
        gf.load(tmp_path / "custom.gpf")


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full_disk(stream, **arrays):
        stream.write(b"half")
        raise OSError(28, "No space left on device")

    before, model = path.read_bytes(), gf.load(path)
    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(ValueError, match="No space left"):
        model.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


FIXTURES = Path(__file__).parent / "fixtures"
RELEASED = json.loads((FIXTURES / "models-v1.json").read_text())


@pytest.mark.parametrize("name", RELEASED["predictions"])
def test_files_of_format_1_open_whole(name):
    model, points = gf.load(FIXTURES / f"{name}-v1.gpf"), pd.DataFrame(RELEASED["points"])
    np.testing.assert_allclose(model.predict(points, True, noisy=True), RELEASED["predictions"][name], atol=1e-6)
    assert "Leave-one-out" in model.summary()
