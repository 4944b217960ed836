"""Tables of any library, dates, gaps in the outputs, and scikit-learn's tools."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from problems import high, lin, low, stacked, wavy
from scipy import stats
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import Pipeline

import gpfuse as gf
from gpfuse import kernels as k
from gpfuse.data import times

LIBRARIES = {
    "polars": pl.DataFrame,
    "lazy polars": pl.LazyFrame,
    "arrow": pa.table,
    "arrow batch": pa.record_batch,
}
any_library = pytest.mark.parametrize("frame", LIBRARIES.values(), ids=LIBRARIES)


def columns(rows=24, seed=0):
    rng = np.random.default_rng(seed)
    a, b, kind = rng.random(rows), rng.integers(1, 90, rows), np.array(["p", "q"])[np.arange(rows) % 2]
    return {"a": a, "b": b, "kind": kind.tolist()}, np.sin(4 * a) + b / 50 + (kind == "q")


def backwards(table):
    return dict(reversed(table.items()))


@any_library
def test_any_frame_is_matched_by_name(frame):
    (X, y), (Z, _) = columns(), columns(5, seed=1)
    expected = gf.GP(k.Matern52()).fit(pd.DataFrame(X), y).predict(pd.DataFrame(Z))
    model = gf.GP(k.Matern52()).fit(frame(X), y)
    assert model.feature_names_in_.tolist() == ["a", "b", "kind"]
    np.testing.assert_allclose(model.predict(frame(backwards(Z))), expected, rtol=1e-12)
    np.testing.assert_allclose(model.predict(pd.DataFrame(backwards(Z))), expected, rtol=1e-12)
    with pytest.raises(gf.InputError, match="no column 'b'"):
        model.predict(frame({"a": Z["a"], "B": Z["b"], "kind": Z["kind"]}))


@any_library
def test_outputs_and_their_noise_are_matched_by_name(frame):
    X, y = columns()
    Y, noise = {"cl": y, "cd": y**2 / 100}, {"cl": np.full(24, 0.1), "cd": np.full(24, 1e-4)}
    model = gf.GP(k.Matern52()).fit(frame(X), frame(Y), y_std=frame(backwards(noise)))
    assert model.noise_std_ == pytest.approx([0.1, 1e-4])
    assert model.score(frame(backwards(X)), frame(backwards(Y))) > 0.95


@any_library
def test_the_analyses_match_any_frame_by_name(frame):
    (X, y), (Z, _) = columns(), columns(4, seed=1)
    model, design = gf.GP(k.Matern52()).fit(X, y), {"a": Z["a"], "kind": Z["kind"]}
    expected = gf.expectation(model, pd.DataFrame(design), {"b": stats.uniform(10, 50)}, nodes=256)
    pd.testing.assert_frame_equal(
        gf.expectation(model, frame(backwards(design)), {"b": stats.uniform(10, 50)}, nodes=256), expected
    )
    pd.testing.assert_frame_equal(
        gf.suggest(model, 2, candidates=frame(backwards(Z))), gf.suggest(model, 2, candidates=Z)
    )
    fused = gf.fuse([model, gf.GP(k.Gaussian()).fit(X, y)], "segments", frame(backwards(X)), along="a")
    np.testing.assert_allclose(fused.predict(frame(backwards(Z))), fused.predict(pd.DataFrame(Z)))


@pytest.mark.parametrize("series", [pl.Series, pa.array, lambda values: pa.chunked_array([values]), "a column"])
def test_sources_come_from_any_library(series):
    X, y, source = stacked(L=(lin(15), low(lin(15))), H=(lin(6), high(lin(6))))
    expected = gf.MultiFidelityGP("H", "linear").fit(X, y, source).predict(X, source=source)
    if series == "a column":
        table = pl.DataFrame({"mesh": source.tolist(), "x": X[:, 0]})
        found = gf.MultiFidelityGP("H", "linear").fit(table, pl.Series(y), "mesh").predict(table, source="mesh")
    else:
        labels = series(source.tolist())
        found = gf.MultiFidelityGP("H", "linear").fit(X, series(y), labels).predict(X, source=labels)
    np.testing.assert_allclose(found, expected)


def test_a_frames_own_categories_and_nulls_keep_their_meaning():
    codes = pa.table({"rig": pa.array([3, 7, 9, 3, 7, 9]).dictionary_encode(), "x": lin(6)[:, 0]})
    assert "rig (category)" in gf.GP(k.Matern52()).fit(codes, np.arange(6.0)).summary()
    with pytest.raises(gf.InputError, match="NaN in row 1, column x"):
        gf.GP().fit(pl.DataFrame({"x": [1, None, 3]}), [1, 2, 3])


DAYS = [datetime.date(2023, 11, 1) + datetime.timedelta(2 * day) for day in range(60)]
DATE_FORMS = {
    "date": lambda days: pd.DataFrame({"when": days}),
    "iso text": lambda days: pd.DataFrame({"when": [day.isoformat() for day in days]}),
    "datetime64": lambda days: pd.DataFrame({"when": pd.to_datetime(days)}),
    "zoned": lambda days: pd.DataFrame({"when": pd.to_datetime(days, utc=True).tz_convert("Europe/Berlin")}),
    "zoned text": lambda days: pd.DataFrame({"when": [f"{day}T02:00+02:00" for day in days]}),
    "polars": lambda days: pl.DataFrame({"when": days}),
    "arrow": lambda days: pa.table({"when": days}),
    "arrow in pandas": lambda days: pa.table({"when": days}).to_pandas(types_mapper=pd.ArrowDtype),
    "rows": lambda days: [[day] for day in days],
}


@pytest.mark.parametrize("form", DATE_FORMS.values(), ids=DATE_FORMS)
def test_dates_are_a_time_axis_in_days(form):
    elapsed, between = 2.0 * np.arange(60)[:, None], [day + datetime.timedelta(1) for day in DAYS[:5]]
    y = np.sin(elapsed[:, 0] / 9) + 0.02 * np.random.default_rng(0).normal(size=60)
    by_date, by_number = (gf.GP(k.Matern52()).fit(X, y) for X in (form(DAYS), elapsed))
    expected = by_number.predict(elapsed[:5] + 1)
    np.testing.assert_allclose(by_date.predict(form(between)), expected, atol=1e-7)
    np.testing.assert_allclose(by_date.predict(DATE_FORMS["iso text"](between)), expected, atol=1e-7)
    assert by_date.kernel_.length_scale == pytest.approx(by_number.kernel_.length_scale)


def test_a_model_of_dates_speaks_in_dates(tmp_path):
    X = pd.DataFrame({"when": DAYS, "load": np.random.default_rng(0).random(60)})
    gf.GP(k.Matern52()).fit(X, np.sin(np.arange(60) / 9) + X.load).save(tmp_path / "drift.gpf")
    model = gf.load(tmp_path / "drift.gpf")
    assert gf.suggest(model, 3)["when"].between("2023-11-01", "2024-02-27").all()
    assert gf.expectation(model, {"load": [0.5]}, {"when": DAYS[0]})["mean"][0] == pytest.approx(0.5, abs=0.01)
    ax = gf.plots.slice_along(model, "when", at={"load": 0.2}, ax=Figure().add_subplot())
    ax.figure.draw_without_rendering()
    assert "Feb" in [label.get_text() for label in ax.get_xticklabels()]
    gf.write_report(model, tmp_path / "drift.html")
    assert "2023-11-01 to 2024-02-27" in (tmp_path / "drift.html").read_text(encoding="utf-8")
    with pytest.raises(gf.InputError, match=r"'2024\.5' in row 0, column when, where a date"):
        model.predict({"when": 2024.5, "load": 0.5})


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/02/2024", "05/02/2024"], "day or the month may come first"),
        (["2024-02-01", "2024-02-31", "2024-03-01"], "'2024-02-31' in row 1"),
        ([datetime.date(2024, 2, 1), None, datetime.date(2024, 2, 3)], "row 1, column when"),
        ([datetime.time(8), datetime.time(9), datetime.time(10)], "dates or durations"),
    ],
)
def test_a_doubtful_date_is_refused(cells, message):
    with pytest.raises(gf.InputError, match=message):
        gf.GP().fit(pd.DataFrame({"when": cells}), [1, 2, 3])


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.datetimes(datetime.datetime(1900, 1, 1), datetime.datetime(2100, 1, 1)))
def test_a_time_is_the_days_since_1970_and_comes_back(moment):
    [days] = times.to_days([moment])
    assert days == pytest.approx((moment - datetime.datetime(1970, 1, 1)) / datetime.timedelta(1), abs=1e-10)
    assert abs(times.from_days(days) - np.datetime64(moment)) <= np.timedelta64(1, "us")


def test_times_with_a_zone_order_arma_noise_across_a_change_of_the_clocks():
    X, y = wavy(40)
    hours = pd.date_range("2024-10-26 12:00", periods=40, freq="h", tz="Europe/Berlin")
    expected = gf.GP(k.Matern52(), noise=k.ARMA()).fit(X, y, time=np.arange(40)).predict(X)
    for time in (hours, pd.Series(hours), hours.to_pydatetime().tolist(), [hour.isoformat() for hour in hours]):
        np.testing.assert_allclose(gf.GP(k.Matern52(), noise=k.ARMA()).fit(X, y, time=time).predict(X), expected)


def test_a_run_that_lacks_one_output_serves_the_others():
    X, y = wavy(30)
    Y = pd.DataFrame({"cl": y, "cd": np.where(np.arange(30) % 3, y**2, np.nan)})
    model, given = gf.GP(k.Matern52()).fit(X, Y), Y.cd.notna()
    np.testing.assert_allclose(model.predict(X)[:, 0], gf.GP(k.Matern52()).fit(X, y).predict(X))
    np.testing.assert_allclose(
        model.predict(X)[:, 1], gf.GP(k.Matern52()).fit(X[given], Y.cd[given]).predict(X), rtol=1e-3
    )
    assert np.isnan(model.leave_one_out()[0]).tolist() == Y.isna().to_numpy().tolist()
    later = model.condition([[0.0, 105.0]], {"cl": 9.0, "cd": np.nan}, y_std=0, retune=False).predict([[0.0, 105.0]])
    np.testing.assert_allclose(later[0], [9.0, model.predict([[0.0, 105.0]])[0, 1]], atol=1e-5)
    with pytest.raises(gf.InputError, match="No run has a value for cd"):
        gf.GP().fit(X, Y.assign(cd=np.nan))


RUNS = stacked(L=(lin(30), low(lin(30))), H=(lin(15, 0.01, 0.98), high(lin(15, 0.01, 0.98))))
FOLDS = list(StratifiedKFold(3, shuffle=True, random_state=0).split(RUNS[0], RUNS[2]))


def test_only_the_targets_rows_are_scored():
    X, y, source = RUNS
    model, Z = gf.MultiFidelityGP("H", "linear").fit(X, y, source), lin(40)
    wrong = np.where(source == "H", y + np.cos(9 * X[:, 0]), y)
    assert model.score(X, wrong, source=source) == pytest.approx(r2_score(wrong[30:], model.predict(X[30:])))
    assert model.score(Z, high(Z)) == pytest.approx(r2_score(high(Z), model.predict(Z)))
    with pytest.raises(gf.InputError, match="look like runs of 'L'"):
        model.score(X, y)
    with pytest.raises(gf.InputError, match="No row is from the target"):
        model.score(X[:30], y[:30], source=source[:30])


def test_cross_validation_scores_the_target_when_the_labels_are_a_column():
    table = pd.DataFrame({"x": RUNS[0][:, 0], "mesh": RUNS[2]})
    scores = cross_val_score(gf.MultiFidelityGP("H", "linear"), table, RUNS[1], cv=FOLDS, params={"source": "mesh"})
    assert scores.min() > 0.99


def test_a_grid_search_scores_the_target_when_the_labels_are_routed():
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(gf.MultiFidelityGP("H", "linear"), {"kernel": [k.Gaussian(), k.Exponential()]}, cv=FOLDS)
        assert search.fit(*RUNS[:2], source=RUNS[2]).best_score_ > 0.99


def test_a_grid_search_sets_a_kernels_parameters():
    kernel, scales = k.Matern52(shared=True), [k.Fixed(1e-3), k.Fixed(3.0)]
    search = GridSearchCV(Pipeline([("gp", gf.GP(kernel))]), {"gp__kernel__length_scale": scales}, cv=3)
    assert search.fit(*wavy(40)).best_estimator_["gp"].kernel.length_scale.value == 3.0
    assert search.cv_results_["mean_test_score"][0] < 0.1
    assert kernel.length_scale is None
    model = gf.GP(k.Linear() + kernel, k.ARMA()).set_params(kernel__right__shared=False, noise__p=2)
    assert (model.get_params()["kernel__right__shared"], model.noise) == (False, k.ARMA(2))
    with pytest.raises(gf.InputError, match="no parameter 'kernel__length_scale'"):
        gf.GP().set_params(kernel__length_scale=1.0)


def test_kernels_take_the_built_in_sum_and_numpys_integers():
    (X, y), first, second = wavy(30), np.int64(0), np.int64(1)
    summed = sum([k.Matern52(columns=first, warp=first), k.Gaussian(columns=np.array([1]))])
    model = gf.GP(summed, k.ARMA(second)).fit(X, y)
    plain = gf.GP(k.Matern52(columns=0, warp=0) + k.Gaussian(columns=[1]), k.ARMA(1)).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), plain.predict(X))
    assert model.summary() == plain.summary()
