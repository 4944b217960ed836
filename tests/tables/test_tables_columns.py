import numpy as np
import pytest

from gpfuse.errors import InputError


def column(read, cells):
    return read("run;y\n" + "".join(f"{run};{cell}\n" for run, cell in enumerate(cells)))


def test_find_prefers_the_exact_name(read):
    table = read("Re,RE,Lift\n1,2,3\n")
    assert [table.find(name) for name in ["RE", " lift "]] == ["RE", "Lift"]
    with pytest.raises(InputError, match="more than one column like 're'"):
        table.find("re")
    with pytest.raises(InputError, match="no column 'drag'; add it, or use one of 'Re', 'RE', 'Lift'"):
        table.find("drag")


def test_number_spellings(read):
    table = column(read, ["1.0D-03", "−2", "+.5", "3.", "0.12345-100"])
    assert table.numbers("y").tolist() == [0.001, -2, 0.5, 3, 0.12345e-100]
    assert column(read, ["1,234", "0,5"]).numbers("y").tolist() == [1.234, 0.5]
    assert read("x;y\n0,5;1,234\n").numbers("y").tolist() == [1.234]


@pytest.mark.parametrize("cell", ["", "NaN", "NA", "n/a", "#N/A"])
def test_empty_cells(read, cell):
    table = column(read, ["1", cell])
    np.testing.assert_array_equal(table.numbers("y", allow_empty=True), [1, np.nan])
    with pytest.raises(InputError, match="line 3, column 'y': the cell is empty"):
        table.numbers("Y")


@pytest.mark.parametrize("cell", ["1.2.3", "O.5", "inf", "1e999", "1_000", "#DIV/0!", "1,234", "2,5"])
def test_a_mistyped_cell_is_named(read, cell):
    table = column(read, ["1.5", cell])
    assert not table.is_text("y")
    with pytest.raises(InputError, match=f"line 3, column 'y': '{cell}'"):
        table.numbers("y", allow_empty=True)


@pytest.mark.parametrize("content", ["x;y\n1;1,234\n2;999\n", "x;y\n0,5;1.234\n1,5;999\n"])
def test_possible_thousands_are_refused(read, content):
    with pytest.raises(InputError, match=r"line 2.*ambiguous"):
        read(content).numbers("y")


@pytest.mark.parametrize(
    ("cells", "is_text"),
    [
        (["80_grit", "120_grit"], True),
        (["low", "high", "3"], True),
        (["None", "flap"], True),
        (["failed", "failed", "failed", "0.5"], False),
        (["12%", "15%"], False),
        (["1.5 m", "2.5 m"], False),
        (["", ""], False),
    ],
)
def test_is_text(read, cells, is_text):
    assert column(read, cells).is_text("y") is is_text


def test_labels_take_the_commonest_spelling_in_the_file(read):
    table = column(read, ["FINE", "fine ", " fine", "NA", "None"])
    assert table.labels("y").tolist() == ["fine", "fine", "fine", "NA", "None"]
    assert table.select(table.lines == 2).labels("y").tolist() == ["fine"]


def test_select_leaves_bad_cells_behind(read):
    table = column(read, ["1", "", "oops", "4"])
    with pytest.raises(InputError, match=r"line 3.*empty"):
        table.labels("y")
    later = table.select(table.lines > 3)
    with pytest.raises(InputError, match=r"line 4.*oops"):
        later.numbers("y")
    assert later.select(np.array([False, True])).numbers("y").tolist() == [4]


@pytest.mark.parametrize("rows", [3, 700])
@pytest.mark.parametrize("separator", [",", "\t", "  "])
@pytest.mark.parametrize(
    ("units", "expected"),
    [
        (["-", "m/s", "°C"], {"v": "m/s", "T": "°C"}),
        (["Units", "[knots]", "(K)"], {"v": "knots", "T": "K"}),
        (["-", "1", "K"], {"T": "K"}),
        (["-", "-", "-"], {}),
    ],
)
def test_a_row_of_units_is_no_run(read, rows, separator, units, expected):
    lines = [["case", "v", "T"], units, *[["ab"[row % 2], f"{row}.5", f"{row % 7}"] for row in range(rows)]]
    table = read("".join(separator.join(line) + "\n" for line in lines))
    assert (table.units, table.lines[0]) == (expected, 3)
    assert table.numbers("v").tolist() == [row + 0.5 for row in range(rows)]


@pytest.mark.parametrize("first", ["a,-,-", "c,failed,failed", "c,N/A,N/A", "a,m,s", "c,0.5,min"])
def test_a_first_run_without_numbers_is_not_taken_for_units(read, first):
    table = read(f"case,v,T\n{first}\na,1,2\nb,2,7\n")
    assert (table.units, len(table)) == ({}, 3)


def test_percentages_are_read_as_they_are_written(read):
    table = column(read, ["12%", "7,5 %", "0", "-3%"])
    assert (table.numbers("y").tolist(), table.units) == ([12, 7.5, 0, -3], {"y": "%"})
    with pytest.raises(InputError, match=r"line 3.*'0.5' is ambiguous among percentages"):
        column(read, ["12%", "0.5"]).numbers("y")


def test_times_with_zones_are_put_on_one_clock(read):
    times = column(read, ["2024-03-31T01:30+01:00", "2024-03-31 03:30:00.25+0200", "2024-03-31T02:00Z"]).times("y")
    assert (times - times[0]).total_seconds().tolist() == [0, 3600.25, 5400]


@pytest.mark.parametrize(
    ("cell", "message"),
    [("2023-02-29", "not a valid date"), ("", "empty"), ("3/2/2023", "ambiguous"), ("2023-02-03T08:00Z", "zone")],
)
def test_a_bad_date_is_named(read, cell, message):
    table = column(read, ["2023-02-01", "2023-02-02 10:00", cell])
    assert table.is_time("y")
    with pytest.raises(InputError, match=f"line 4, column 'y'.*{message}"):
        table.times("y")
