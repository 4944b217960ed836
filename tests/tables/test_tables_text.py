import pytest

from gpfuse.errors import InputError
from gpfuse.tables import read_table, reading

CLEAN = "x,y,kind\n-1.5,0.25,café\n2,1e-3,b\n"
FORMS = {
    "clean": CLEAN,
    **{f"separator {mark!r}": CLEAN.replace(",", mark) for mark in [";", "\t", "|", ", ", "   "]},
    **{f"line end {end!r}": CLEAN.replace("\n", end) for end in ["\r\n", "\r", "\n\n", ",\n", "\n,,\n"]},
    **{encoding: CLEAN.encode(encoding) for encoding in ["utf-8-sig", "utf-16", "cp1252"]},
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'x,y,kind\n"-1,5","0,25",café\n2,"1,0E-3",b\n',
    "titles": "Runs,,\nReynolds,6e6\n\n" + CLEAN,
    "wide title": "Wing, flap, slat\n\n" + CLEAN,
    "wide comment": "# Wing, flap, slat\n" + CLEAN,
    "commented header": "# " + CLEAN,
    "padded names": CLEAN.replace("x,y", '"x" , y '),
    "index": ",x,y,kind\n0,-1.5,0.25,café\n1,2,1e-3,b\n",
    "empty columns": ",x,,y,kind\n,-1.5,,0.25,café\n,2,,1e-3,b\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_read_like_the_clean_file(read, form):
    table = read(FORMS[form])
    assert table.names == ["x", "y", "kind"]
    assert table.numbers("x").tolist() == [-1.5, 2]
    assert table.numbers("y").tolist() == [0.25, 0.001]
    assert table.labels("kind").tolist() == ["café", "b"]


@pytest.mark.parametrize(("label", "encoding"), [("Δp", "utf-8"), ("±", "utf-8"), ("°C", "cp1252")])
def test_symbols_survive_decoding(read, label, encoding):
    assert set(read(("x,y\n" + f"{label},2\n" * 30).encode(encoding)).labels("x")) == {label}


@pytest.mark.parametrize(
    ("content", "names", "lines"),
    [
        ("x\n1\n\n2\n", ["x"], [2, 4]),
        (",x\n0,1.5\n1,2.5\n", ["x"], [2, 3]),
        ("a,b\nu,v\nw,z\n", ["a", "b"], [2, 3]),
        ("alpha,0.1,0.2\n1,2,3\n", ["alpha", "0.1", "0.2"], [2]),
        ("x,y\nfailed,crashed\n1,2\n3,4\n", ["x", "y"], [2, 3, 4]),
        ("x,y,z\n1,,\n1,2,3\n4,5,6\n", ["x", "y", "z"], [2, 3, 4]),
        ("x,y\n#N/A,1\n2,3\n", ["x", "y"], [2, 3]),
        ("x y\n#N/A 1\n2 3\n", ["x", "y"], [2, 3]),
        ('x,note\n1,"two\nlines"\n2,b\n', ["x", "note"], [2, 4]),
        ("run name\tx\nrun 1\t2\nrun 2\t3\n", ["run name", "x"], [2, 3]),
    ],
)
def test_every_row_is_kept_with_its_line(read, content, names, lines):
    table = read(content)
    assert (table.names, table.lines.tolist()) == (names, lines)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (" \n\n", "is empty"),
        (bytes(range(256)), "binary"),
        (b"PK\x03\x04cut", "damaged"),
        ("x,y\n", "no rows"),
        ("1,2\n3,4\n", "no header"),
        ("x,x\n1,2\n", "two columns are named 'x'"),
        ("x,,z\n1,2,3\n", "column 2 holds '2' but has no name"),
        (",y,z\n1.5,2,3\n", "column 1 holds '1.5' but has no name"),
        ("x,y\n1,2\n3", "line 3: the row has 1 cell"),
        ("x,y\n1,2\n3,4,5\n6,7\n", "line 3: the row has 3 cell"),
        ('x,y\n1,2\n3,"4\n', "line 3: a quotation mark"),
        ('x,y\n1,"a\n2,b"\n3,c\n', "line 2: a quotation mark"),
    ],
)
def test_broken_files_are_refused(read, content, message):
    with pytest.raises(InputError, match=f"runs.csv.*{message}"):
        read(content)


def test_unreadable_paths_are_refused(read, tmp_path, monkeypatch):
    for path in [tmp_path, tmp_path / "absent.csv"]:
        with pytest.raises(InputError, match="cannot be read"):
            read_table(path)
    monkeypatch.setattr(reading, "MAX_BYTES", 5)
    with pytest.raises(InputError, match="over the limit"):
        read(CLEAN)


LONG = "Title\nx,kind,y\n" + "0.1,07,2\n" * 600


@pytest.mark.parametrize(("gap", "line"), [("", 603), ("\n", 604), (",,\n", 604), ("  \n", 604)])
def test_long_files_keep_lines_and_text(read, gap, line):
    table = read(LONG + gap + "0.30000000000000004,08,1D2\n")
    assert (len(table), table.lines[0], table.lines[-1]) == (601, 3, line)
    assert table.numbers("x")[-1] == 0.1 + 0.2
    assert table.numbers("y")[-1] == 100
    assert table.labels("kind")[-2:].tolist() == ["07", "08"]


@pytest.mark.parametrize("row", ["1,2", "1,2,3,4", "1,2,inf", "1,2,True", '1,2,"3', "1,2,3x"])
def test_long_files_name_a_late_fault(read, row):
    with pytest.raises(InputError, match="line 603"):
        read(LONG + row + "\n1,2,3\n").numbers("y", allow_empty=True)


def test_a_long_file_with_decimal_commas_is_read_exactly_and_a_late_point_is_refused(read):
    text = "x;y\n" + "0,30000000000000004;1,234\n" * 600
    table = read(text + "-1,5e-3;\n")
    assert table.numbers("x")[-2:].tolist() == [0.1 + 0.2, -0.0015]
    assert table.numbers("y", allow_empty=True)[0] == 1.234
    with pytest.raises(InputError, match=r"line 602.*ambiguous"):
        read(text + "1.234;2\n").numbers("x")
