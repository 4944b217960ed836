import io
import zipfile

import openpyxl
import pandas as pd
import pytest

from gpfuse.errors import InputError
from gpfuse.tables import read_blocks, read_table, reading

POLAR = """
       XFOIL         Version 6.99

 1 1 Reynolds number fixed          Mach number fixed

 Mach =   0.000     Re =     1.000 e 6     Ncrit =   9.000  9.000

   alpha    CL        CD       CDp       CM     Top_Xtr  Bot_Xtr  Top_Itr  Bot_Itr
  ------ -------- --------- --------- -------- -------- -------- -------- --------
   1.000   0.1100   0.00550   0.00050   0.0010   0.6000   0.7000  20.0000 140.0000
"""
TECPLOT = """TITLE = "Wing"
VARIABLES = "alpha, deg"
"cl"
ZONE T="smooth wall"
 I=2, DATAPACKING=POINT
0. 1.0D-03
# tripped from here
1., .1
zone
2 .2
"""


def test_xfoil_polar(read):
    table = read(POLAR)
    assert table.names[:3] == ["alpha", "CL", "CD"]
    assert (table.lines.tolist(), table.numbers("cd").tolist()) == ([10], [0.0055])


def test_tecplot_zones(read):
    table = read(TECPLOT)
    assert table.names == ["alpha, deg", "cl", "zone"]
    assert table.numbers("cl").tolist() == [0.001, 0.1, 0.2]
    assert table.labels("zone").tolist() == ["smooth wall", "smooth wall", "2"]
    with pytest.raises(InputError, match=r"line 5.*POINT"):
        read(TECPLOT.replace("POINT", "BLOCK"))
    with pytest.raises(InputError, match=r"line 11.*1 value"):
        read(TECPLOT + "3\n")


@pytest.mark.parametrize(
    "content",
    [
        "# Force and moment coefficients\n# A : 1\n#\n# Time \tx \ty \tz\n1 \t2\t3\t4\n2 \t5\t6\t7\n",
        "# Force\n# CofR : (0 0 0)\n# Time \t(x y z)\n1 \t(2 3 4)\n2 \t(5 6 7)\n",
        "# Time x y z\n1 2 3 4\n# Time x y z\n2 5 6 7\n",
    ],
)
def test_openfoam(read, content):
    table = read(content)
    assert table.names == ["Time", "x", "y", "z"]
    assert table.numbers("z").tolist() == [4, 7]


def workbook(**sheets):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(stream)
    return stream.getvalue()


def test_workbook(read):
    rows = [["Runs"], [], [None, "x", "source"], [None, 0.1, 0], [], [None, "2.5", 1]]
    table = read(workbook(notes=[["Tunnel B"]], runs=rows))
    assert table.lines.tolist() == [4, 6]
    assert table.numbers("x").tolist() == [0.1, 2.5]
    assert table.labels("source").tolist() == ["0", "1"]


def test_workbooks_that_would_lose_values_are_refused(read):
    rows = [["x"], [1], [2]]
    with pytest.raises(InputError, match=r"several sheets \('a', 'b'\)"):
        read(workbook(a=rows, b=rows))
    with pytest.raises(InputError, match="cell A4: the formula has no stored result"):
        read(workbook(a=[*rows, ["=A2+A3"]]))


def test_a_percentage_in_a_workbook_reads_as_it_is_shown(tmp_path):
    book = openpyxl.Workbook()
    for row in [["share", "points"], [0.07, 7], [0.125, 12.5]]:
        book.active.append(row)
    for row in (2, 3):
        book.active.cell(row, 1).number_format = "0%"
        book.active.cell(row, 2).number_format = '0.0" %"'
    book.save(tmp_path / "runs.xlsx")
    table = read_table(tmp_path / "runs.xlsx")
    assert table.numbers("share").tolist() == table.numbers("points").tolist() == [7, 12.5]


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (pd.Index([0.5, 1.5, 4.0], name="mach"), {"mach": [0.5, 1.5, 4]}),
        (pd.RangeIndex(10, 25, 5, name="blades"), {"blades": [10, 15, 20]}),
        (pd.Index([0.5, 1.5, 4.0]), {"index": [0.5, 1.5, 4]}),
        (pd.MultiIndex.from_arrays([[1, 1, 2], [3, 4, 3]], names=["a", "b"]), {"a": [1, 1, 2], "b": [3, 4, 3]}),
        (pd.Index([7.0, 2.0, 9.5], name="y"), {}),
        (pd.Index([0, 4, 5]), {}),
    ],
)
def test_a_parquet_index_with_data_is_a_column(tmp_path, monkeypatch, index, expected):
    path = tmp_path / "runs.parquet"
    pd.DataFrame({"y": [7, 2, 9.5]}, index).to_parquet(path)
    monkeypatch.setattr(reading, "BLOCK_ROWS", 2)
    for blocks in ([read_table(path)], list(read_blocks(path))):
        assert blocks[0].names == [*expected, "y"]
        for name, values in expected.items():
            assert [value for block in blocks for value in block.numbers(name)] == values


def edited_workbook(old, new):
    source, stream = zipfile.ZipFile(io.BytesIO(workbook(a=[["x", "y"], [1, 2], [3, 7]]))), io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    return stream.getvalue()


def far_cells():
    return b"".join(b'<row r="%d"><c r="XFD%d"><v>1</v></c></row>' % (row, row) for row in range(5, 2000))


HOSTILE = {
    "zip directory": (lambda: workbook(a=[["x"], [1]]).replace(b"PK\x01\x02", b"PK\x01\x09"), "damaged"),
    "zip bomb": (lambda: edited_workbook(b"<v>7</v>", b"<v>7</v>" + b" " * 10**7), "unpacks to 10 MB"),
    "far row": (lambda: edited_workbook(b'<row r="3"', b'<row r="2000000000"'), "far outside"),
    "far columns": (lambda: edited_workbook(b"</sheetData>", far_cells() + b"</sheetData>"), "far outside"),
    "long number in a workbook": (lambda: edited_workbook(b"<v>7<", b"<v>" + b"7" * 400 + b"<"), "line 3"),
    "long number": (lambda: "x,y\n1,2\n3," + "7" * 400, "line 3, column 'y'"),
    "long number in a long file": (lambda: "x,y\n" + "1,2\n" * 600 + "3," + "7" * 400, "line 602, column 'y'"),
    "minus signs": (lambda: "x,y\n1,2\n3," + "-" * 900 + "1\n4,5", "line 3, column 'y'"),
    "long line": (lambda: "x,y\n" + "1," * 10**6, "line 2: the line is over the limit"),
    "long cell": (lambda: "x,y\n" + "1,2\n" * 600 + "3," + "a" * 10**6, "line 602"),
    **{
        f"many of {piece!r}": (lambda piece=piece: "x y\n1 2\n" + piece * (10**5 // len(piece)) + "x\n4 5\n", "line 3")
        for piece in ["7", "-", "(", "1 (", "a(", '"']
    },
}


@pytest.mark.parametrize("case", HOSTILE)
def test_a_damaged_or_hostile_file_gets_one_short_sentence(read, case):
    content, message = HOSTILE[case]
    with pytest.raises(InputError, match=message) as refusal:
        read(content()).numbers("y")
    assert len(str(refusal.value).partition("runs.csv")[2]) < 250


def test_a_formula_gives_its_stored_result(read):
    assert read(edited_workbook(b"<v>7</v>", b"<f>SUM(A2:A3)</f><v>4</v>")).numbers("y").tolist() == [2, 4]
