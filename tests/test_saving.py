import io
import json
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from problems import cauchy, stacked, wavy

import gpfuse as gf
from gpfuse.kernels import Custom, Matern52
from gpfuse.solvers import Approximation
from gpfuse.solvers.exact import ExactLikelihood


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


def test_only_known_classes_of_format_1_are_built(tmp_path):
    path = Path(shutil.copy(Path(__file__).parent / "fixtures" / "joint-v1.gpf", tmp_path))
    rewrite(path, lambda document: document["records"].insert(0, ["Popen", {"args": "true"}]))
    with pytest.raises(ValueError, match="not a gpfuse model"):
        gf.load(path)


def exact_record(document):
    return document["outputs"][0]["posterior"]["inner"]


@pytest.mark.parametrize(
    "change",
    [
        lambda document: exact_record(document).update(kind="Popen"),
        lambda document: exact_record(document).update(covariance=7),
        lambda document: exact_record(document)["parameters"].popitem(),
        lambda document: document["covariances"][0]["terms"][0]["factors"][0]["features"][0].update(column=10**6),
        lambda document: document["rows"]["X"].update(start=10**9),
        lambda document: document["rows"]["X"].update(shape=[2**40, 2]),
        lambda document: document["outputs"][0]["y"].update(shape=[59]),
        lambda document: document["inputs"].pop(),
        lambda document: document.update(extra=1),
    ],
)
def test_a_document_that_breaks_the_schema_or_points_astray_is_refused(path, change):
    rewrite(path, change)
    with pytest.raises(gf.InputError, match="not a gpfuse model"):
        gf.load(path)


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def header_only(shape):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": "<f8", "fortran_order": False, "shape": shape})
    return stream.getvalue()


@pytest.mark.parametrize(
    ("member", "content"),
    [
        ("numbers.npy", header_only((2**40,))),
        ("numbers.npy", npy(np.zeros(20_000_000, np.uint8))),
        ("numbers.npy", npy(np.array([print], dtype=object))),
        ("document.npy", npy(np.frombuffer(b"[" * 100_000, np.uint8))),
        ("document.npy", npy(np.frombuffer(b"[1]", np.uint8))),
    ],
    ids=["terabytes declared", "zip bomb", "pickle", "nested without end", "no object"],
)
def test_a_hostile_member_is_refused(path, member, content):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, own in (members | {member: content}).items():
            archive.writestr(name, own)
    with pytest.raises(gf.InputError, match="not a gpfuse model"):
        gf.load(path)


def test_no_damage_to_the_zip_directory_gets_past(path):
    whole, expected = path.read_bytes(), gf.load(path).predict([[0.5, 5.0]])
    refused = 0
    for at in range(whole.index(b"PK\x01\x02"), len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
        try:
            assert gf.load(path).predict([[0.5, 5.0]]) == expected
        except gf.InputError:
            refused += 1
    assert refused > 20


def test_the_rows_are_stored_once_however_many_outputs_and_members_use_them(tmp_path):
    (X, y), (cheap, values) = wavy(15), wavy(30, seed=3)
    X, y, source = stacked(fine=(X, y), coarse=(cheap, values))
    gf.MultiFidelityGP("fine").fit(X, np.c_[y, y**2], source).save(tmp_path / "model.gpf")
    with np.load(tmp_path / "model.gpf") as archive:
        numbers = archive["numbers"]
    assert [(numbers == value).sum() for value in X.ravel()] == [1] * X.size


def test_a_custom_kernel_asks_for_its_function(tmp_path):
    gf.GP(Custom(cauchy, {"width": 1.0})).fit(*wavy(10)).save(tmp_path / "custom.gpf")
    with pytest.raises(ValueError, match=r"functions=\[cauchy\]"):
        gf.load(tmp_path / "custom.gpf")


def test_a_solver_that_has_no_record_is_refused_before_anything_is_written(tmp_path):
    @dataclass(frozen=True)
    class Dense(Approximation):
        def likelihood(self, model, theta, data):
            return ExactLikelihood(model.compiled, data)

        def posterior(self, model, theta, data):
            return ExactLikelihood(model, data).posterior(theta)

    with pytest.raises(gf.InputError, match="Dense cannot be saved"):
        gf.GP(solver=Dense()).fit(*wavy(20)).save(tmp_path / "model.gpf")
    assert not list(tmp_path.iterdir())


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
