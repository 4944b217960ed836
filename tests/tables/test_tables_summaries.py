"""Rows that sum up the runs are left out or refused; runs that resemble them are kept."""

import itertools

import numpy as np
import openpyxl
import pandas as pd
import pytest

from gpfuse.errors import InputError
from gpfuse.tables import read_blocks, read_table


def scattered(rows=14, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"speed": rng.uniform(10, 40, rows), "gap": rng.uniform(0, 2, rows)})
    return frame.assign(loss=frame.speed**2 / 90 + np.exp(frame.gap)).round(4)


def factorial(output):
    frame = pd.DataFrame(itertools.product([100, 150, 250, 300], [1, 3]), columns=["heat", "time"])
    return frame.assign(y=output(frame.heat, frame.time))


def line(values, digits=3, label=None):
    cells = [f"{value:.{digits}f}" for value in values]
    return ",".join(cells if label is None else [label, *cells]) + "\n"


def numbered(frame, pattern="{}"):
    return frame.set_axis([pattern.format(at + 1) for at in range(len(frame))]).to_csv(index_label="run")


@pytest.mark.parametrize("statistic", ["mean", "sum", "std", "var", "sem", "median", "min", "max", "count"])
@pytest.mark.parametrize("pattern", ["{}", "trial {}"])
@pytest.mark.parametrize("digits", [2, 12])
def test_a_labelled_summary_is_left_out_in_any_language(read, caplog, statistic, pattern, digits):
    runs = scattered()
    table = read(numbered(runs, pattern) + line(runs.agg(statistic), digits, "Yhteenveto"))
    assert table.numbers("loss").tolist() == runs.loss.tolist()
    assert "sum up the runs, as a mean or a total does (line 16)" in caplog.text


@pytest.mark.parametrize("rows", [14, 700])
def test_a_block_of_statistics_is_left_out_whole(read, rows):
    runs = scattered(rows)
    block = "".join(
        line(values, 5, f"指标{'甲乙丙丁戊己庚辛'[at]}") for at, values in enumerate(runs.describe().values)
    )
    table = read(numbered(runs) + block)
    assert table.numbers("run").tolist() == list(range(1, rows + 1))


def test_the_label_may_stand_in_an_index_or_in_place_of_an_input(read):
    runs = scattered()
    assert len(read(runs.to_csv() + line(runs.mean(), label="Keskiarvo"))) == 14
    table = read(runs.to_csv(index=False) + line(runs.sum()[1:], label="Yhteensä"))
    assert table.numbers("speed").tolist() == runs.speed.tolist()


@pytest.mark.parametrize("statistic", ["mean", "sum", "std", "max"])
@pytest.mark.parametrize("rows", [14, 700])
def test_an_unlabelled_summary_is_left_out_after_a_gap_and_refused_without(read, statistic, rows):
    runs = scattered(rows, seed=3)
    summary = line(runs.agg(statistic), 4)
    assert len(read(runs.to_csv(index=False) + ",,\n" + summary)) == rows
    with pytest.raises(InputError, match=f"line {rows + 2}: this looks like a summary"):
        read(runs.to_csv(index=False) + summary)


def test_a_mean_below_a_symmetric_design_is_not_taken_for_its_centre(read):
    runs = factorial(lambda heat, time: np.round(np.exp(heat / 100) * time, 2))
    with pytest.raises(InputError, match="line 10"):
        read(runs.to_csv(index=False) + line(runs.mean(), 2))


def test_a_total_row_may_mix_statistics_and_blanks(read):
    runs = scattered()
    assert len(read(numbered(runs) + f",{runs.speed.mean():.2f},,{runs.loss.sum():.2f}\n")) == 14


def test_a_total_of_values_that_were_rounded_later_is_found(read):
    runs = scattered(200)
    assert len(read(numbered(runs.round(2)) + line(runs.sum(), 2, "Σ"))) == 200


def test_subtotals_and_their_total_are_left_out(read):
    first, second = scattered(seed=1), scattered(seed=2)
    text = "mesh,speed,gap,loss\n"
    for label, runs in [("coarse", first), ("fine", second)]:
        text += "".join(line(run, 4, label) for run in runs.values) + line(runs.sum(), label=f"{label} Ergebnis")
    table = read(text + line(first.sum() + second.sum(), label="Gesamtergebnis"))
    assert table.labels("mesh").tolist() == ["coarse"] * 14 + ["fine"] * 14


def test_a_total_that_is_out_of_date_is_refused(read):
    runs = scattered()
    with pytest.raises(InputError, match="line 16"):
        read(numbered(runs) + line(runs[:9].sum(), label="Total:"))


def test_a_run_that_was_added_below_a_summary_is_kept(read):
    runs = scattered()
    table = read(numbered(runs) + line(runs.mean(), label="Ortalama") + "15,22.5,1.25,9.1\n")
    assert table.numbers("run").tolist() == list(range(1, 16))


OUTPUTS = {"linear": lambda heat, time: heat / 8 + 3 * time, "curved": lambda heat, time: heat**2 * time / 1000}


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("gap", ["", "\n"])
@pytest.mark.parametrize("last", [(200, 2), (300, 3), (100, 1)], ids=["centre", "top corner", "bottom corner"])
def test_a_run_that_the_design_explains_is_kept(read, caplog, output, gap, last):
    runs = factorial(OUTPUTS[output])
    run = [*last, OUTPUTS[output](*last)]
    assert len(read(runs.to_csv(index=False) + gap + line(run))) == 9
    assert len(read(runs.set_axis(["cube"] * 8).to_csv(index_label="kind") + gap + line(run, label="extra"))) == 9
    assert not caplog.text


def test_a_centre_point_above_a_summary_is_kept(read):
    runs = factorial(OUTPUTS["linear"])
    runs.loc[8] = runs.mean()
    assert len(read(numbered(runs) + line(runs.std(), label="Hajonta") + line(runs.mean(), label="Ka."))) == 9


@pytest.mark.parametrize("result", ["", "failed"])
def test_a_centre_point_without_a_result_is_kept(read, result):
    assert len(read(numbered(factorial(OUTPUTS["curved"])) + f"9,200,2,{result}\n")) == 9


@pytest.mark.parametrize("digits", [0, 1, 3])
def test_ordinary_tables_lose_no_row(read, digits):
    for seed in range(25):
        runs = scattered(4 + seed, seed).round(digits)
        for table in (runs, runs.sort_values("speed")):
            assert len(read(table.to_csv(index=False))) == len(runs)


@pytest.mark.parametrize("rows", [4, 5, 12])
@pytest.mark.parametrize("step", [1, 2.5, 1 / 3])
def test_a_sweep_from_zero_is_kept_although_its_fourth_row_is_the_sum_of_the_first_three(read, rows, step):
    x = step * np.arange(rows)
    assert len(read(pd.DataFrame({"x": x, "y": 70 * x}).round(4).to_csv(index=False))) == rows


def test_a_diverged_run_does_not_make_the_last_one_look_like_a_median(read):
    assert len(read("x,y\n1,3.1\n2,1e30\n3,7.2\n6,5.3\n9,2.5\n3,4.4\n")) == 6


def test_a_point_to_predict_at_may_be_the_mean_of_the_others(tmp_path):
    points = scattered()
    (tmp_path / "points.csv").write_text(points.to_csv(index=False) + line(points.mean()))
    assert [len(block) for block in read_blocks(tmp_path / "points.csv")] == [15]


def test_formulas_over_their_own_columns_are_summaries(tmp_path, caplog):
    book = openpyxl.Workbook()
    for row in [["x", "y"], [1, 4], [2, 9], [4, 7], ["=AVERAGE(A2:A4)", "=ROUND(TRIMMEAN($B$2:$B$4,0.1),1)"]]:
        book.active.append(row)
    book.save(tmp_path / "runs.xlsx")
    assert read_table(tmp_path / "runs.xlsx").numbers("y").tolist() == [4, 9, 7]
    assert "(line 5)" in caplog.text
    book.active["B5"] = 8  # A run that was made at the mean of the inputs.
    book.save(tmp_path / "runs.xlsx")
    with pytest.raises(InputError, match="cell A5: the formula has no stored result"):
        read_table(tmp_path / "runs.xlsx")


def test_columns_that_move_together_count_as_one_match(read):
    x = np.array([3, 41, 17, 88, 9, 62, 25, 35])
    assert x[-1] == x[:-1].mean()
    assert len(read(pd.DataFrame({"x": x, "y": 2 * x + 1, "z": 3 * x}).to_csv(index=False))) == 8


def test_a_label_in_place_of_a_run_number_settles_a_mean_at_the_centre(read):
    runs = factorial(OUTPUTS["linear"])
    assert len(read(numbered(runs) + line(runs.mean(), label="Átlag"))) == 8


def test_a_mean_for_each_category_is_left_out(read):
    runs = scattered().assign(mesh=["coarse", "fine"] * 7)[["mesh", "speed", "gap", "loss"]]
    means = [line(own.iloc[:, 1:].mean(), label=f"Snitt,{mesh}") for mesh, own in runs.groupby("mesh")]
    assert len(read(numbered(runs) + "".join(means))) == 14


def test_a_corner_that_ties_with_other_runs_is_kept(read):
    runs = pd.DataFrame(itertools.product([1.25, 2.5, 7.75], repeat=2), columns=["a", "b"])
    assert len(read(runs.assign(y=runs.max(axis=1) + 0.125).to_csv(index=False))) == 9


def test_an_unknown_statistic_below_a_summary_is_refused(read):
    runs = scattered()
    with pytest.raises(InputError, match="line 17"):
        read(numbered(runs) + line(runs.mean(), label="Střed") + line(runs.skew(), label="Šikmost"))
