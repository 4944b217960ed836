import io

import openpyxl
import pytest

from gpfuse.errors import InputError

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
