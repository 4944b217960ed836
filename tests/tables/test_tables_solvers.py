"""Files shaped like those that solvers and instruments write. Each is read right, or refused at its real line."""

import numpy as np
import pytest

from gpfuse.errors import InputError

STEPS = [(2, 0.31, 7.5), (4, 0.92, 6.25), (6, -0.17, 8.75), (9, 0.44, 3.5), (11, 0.68, 4.25)]
T, A, B = map(list, zip(*STEPS, strict=True))


def rows(template):
    return "".join(template.format(t=t, a=a, b=b) + "\n" for t, a, b in STEPS)


def vector(name, x, y, z):
    return {f"{name}_x": x, f"{name}_y": y, f"{name}_z": z}


READ = {
    "a vector below a comment of as many words": (
        "# Zone : inner rotor\n# Faces : 90\n# Time \tareaAverage(U)\n" + rows("{t}\t({a} {b} 0)"),
        {"Time": T, **vector("areaAverage(U)", A, B, 0)},
    ),
    "groups of vectors": (
        "# Loads\n# CofR : (1 0 0)\n# Time   force(pressure viscous)\tmoment(pressure, viscous)\n"
        + rows("{t}\t(({a} 1 2) (3 4 5)) ((6 7 8) (9 10 {b}))"),
        {"Time": T}
        | vector("force_pressure", A, 1, 2)
        | vector("force_viscous", 3, 4, 5)
        | vector("moment_pressure", 6, 7, 8)
        | vector("moment_viscous", 9, 10, B),
    ),
    "a label before vectors": (
        "# Time\tpatch\tmin\tmax\n" + rows("{t}\thull\t({a} 1 2)\t(3 {b} 4)"),
        {"Time": T, "patch": "hull", **vector("min", A, 1, 2), **vector("max", 3, B, 4)},
    ),
    "brackets in a label": (
        "# Time field max location(max)\n" + rows("{t} mag(U) {a} (1 2 {b})"),
        {"Time": T, "field": "mag(U)", "max": A, **vector("location(max)", 1, 2, B)},
    ),
    "a symmetric tensor": (
        "# Time R\n" + rows("{t} ({a} 1 2 3 4 {b})"),
        {"Time": T, "R_xx": A, "R_xy": 1, "R_xz": 2, "R_yy": 3, "R_yz": 4, "R_zz": B},
    ),
    "probes": (
        "# Probe 0 (0 1 0)\n# Probe 1 (0 2 0)\n#   Probe    0    1\n#    Time\n" + rows("  {t}  {a}  {b}"),
        {"Time": T, "0": A, "1": B},
    ),
    "names with spaces and units": (
        "% Model:     beam.mph\n% Table:     Probe Table 2\n% span (m)      tip load (kN)     u (mm)\n"
        + rows("{t:<16}{a:<18}{b}"),
        {"span (m)": T, "tip load (kN)": A, "u (mm)": B},
    ),
    "long names one space apart": (
        "% Model:  beam.mph\n% t   Heat flux, left edge Heat flux, right edge\n" + rows("{t:<6}{a:<21}{b}"),
        {"t": T, "Heat flux, left edge": A, "Heat flux, right edge": B},
    ),
    "names that end with their columns": (
        " step total drag total lift\n" + rows("{t:>5}{a:>11}{b:>11}"),
        {"step": T, "total drag": A, "total lift": B},
    ),
    "names with a parameter": (
        "% Nodes:  5\n% x T (K) @ t=0 T (K) @ t=5\n" + rows("{t} {a} {b}"),
        {"x": T, "T (K) @ t=0": A, "T (K) @ t=5": B},
    ),
    "commas in quoted names": (
        '% Model,beam.mph\n% Date,"May 3 2021, 09:10"\n% f (Hz),"Gain, in","Gain, out"\n' + rows("{t},{a},{b}"),
        {"f (Hz)": T, "Gain, in": A, "Gain, out": B},
    ),
    "a percent sign that is part of a name": (
        "% solids,%Cr,y\n" + rows("{t},{a},{b}"),
        {"% solids": T, "%Cr": A, "y": B},
    ),
    "a mark on the first name": (
        "%eval_id interface w f\n" + rows("{t} NO_ID {a} {b}"),
        {"eval_id": T, "interface": "NO_ID", "w": A, "f": B},
    ),
    "a mark in a cell of its own": ("#\tt\ta\n" + rows("{t}\t{a}"), {"t": T, "a": A}),
    "a list of names in brackets": (
        '"drag-rfile"\n"Iteration" "drag etc.."\n("Iteration" "drag force")\n' + rows("{t} {a}"),
        {"Iteration": T, "drag force": A},
    ),
    "comments and the header again between rows": (
        "# \n# Parameters:,P1 - bore,P2 - flow\nName,P1,P2\n"
        + rows("DP {t},{a},{b}\n#\n# Updated, with a new mesh\nName,P1,P2"),
        {"Name": [f"DP {t}" for t in T], "P1": A, "P2": B},
    ),
    "a preamble of numbers, and remarks that are never filled in": (
        "Logger\t\n***End_of_Header***\t\n\t\nSamples\t5\t5\t\n***End_of_Header***\t\t\t\nX_Value\tU\tI\tComment\n"
        + rows("\t{a}\t{b}"),
        {"X_Value": "", "U": A, "I": B, "Comment": ""},
    ),
    "a last column that no row reaches": ("t\tU\tMarker\n" + rows("{t}\t{a}"), {"t": T, "U": A, "Marker": ""}),
    "continued Tecplot variables": (
        'VARIABLES = \\\n"Iter",  "CD"  ,  "CMz"\n' + rows("  {t},  {a},  {b}"),
        {"Iter": T, "CD": A, "CMz": B},
    ),
    "wrapped Tecplot points": (
        'variables="s","u","v"\nzone t="wake", i=5, f=point\n' + rows(" {t} {a}\n {b}"),
        {"s": T, "u": A, "v": B, "zone": "wake"},
    ),
    "zeros that have no names": (
        " Re = 1.000 e 5\n\n  alpha  CL  Top Xtr Bot Xtr  Chinge  XCp\n ---- ---- ---- ---- ---- ----\n"
        + rows(" {t} {a} 0.4 0.7 0.0 0.0 0.0 {b}"),
        {"alpha": T, "CL": A, "Top_Xtr": 0.4, "Bot_Xtr": 0.7, "Chinge": 0, "XCp": B},
    ),
    "a table drawn with bars": ("| t | a |\n|---|---|\n" + rows("| {t} | {a} |"), {"t": T, "a": A}),
    "a title of as many words": ("Lift of wing\nalpha cl cm\n" + rows("{t} {a} {b}"), {"alpha": T, "cl": A, "cm": B}),
    "a title above a commented header": ("Lift of wing\n# t a b\n" + rows("{t} {a} {b}"), {"t": T, "a": A, "b": B}),
    "ratios for names": ("# Wing section\n# x/c L/D\n" + rows("{t} {a}"), {"x/c": T, "L/D": A}),
    "a remark below a commented header": ("# t a b\n# first block\n" + rows("{t} {a} {b}"), {"t": T, "a": A, "b": B}),
    "units in a comment": ("# t a b\n# [s] [m] [kg]\n" + rows("{t} {a} {b}"), {"t": T, "a": A, "b": B}),
}


@pytest.mark.parametrize("case", READ)
def test_every_value_stands_under_its_name(read, case):
    content, expected = READ[case]
    table = read(content)
    assert table.names == list(expected)
    for name, values in expected.items():
        values = np.broadcast_to(values, len(STEPS))
        found = table.cells(name) if values.dtype.kind == "U" else table.numbers(name)
        assert found.tolist() == values.tolist()


def test_a_first_step_without_results_is_an_empty_row(read):
    table = read("# Residuals\n# Time\tk\tomega\tp\n0\tN/A\n" + rows("{t}\t{a}\t{b}\t1"))
    np.testing.assert_array_equal(table.numbers("omega", allow_empty=True), [np.nan, *B])


def test_the_first_column_answers_to_its_name_with_the_mark(read):
    assert read("%eval_id w\n" + rows("{t} {a}")).find("%eval_id") == "eval_id"


@pytest.mark.parametrize("repeats", [1, 150])
def test_a_run_that_is_commented_out_is_reported(read, caplog, repeats):
    table = read("t,a,b\n" + rows("{t},{a},{b}") * repeats + "#3,0.5,0.5\n12,1,2\n")
    assert table.numbers("t").tolist() == [*T * repeats, 12]
    assert f"comment mark (line {2 + 5 * repeats})" in caplog.text


@pytest.mark.parametrize("extra", ["t,a,b", "---,---,---"])
def test_a_header_or_a_rule_far_down_a_long_file_is_skipped(read, extra):
    table = read("t,a,b\n" + rows("{t},{a},{b}") * 150 + extra + "\n" + rows("{t},{a},{b}"))
    assert table.numbers("a").tolist() == A * 151


REFUSED = {
    "a comment fits, but the header does not": (
        "# inner rotor zone\n# Time U\n" + rows("{t} {a} {b}"),
        "line 3.*line 2",
    ),
    "values without names": ("a  b  c\n--- --- ---\n" + rows("{t} {a} 1 2 {b}"), "line 3.*5 cell.*line 1 has 3"),
    "a lone column of zeros": ("a  b  c\n--- --- ---\n" + rows("{t} 0 {a} {b}"), "line 3.*4 cell"),
    "zeros in two places": ("a  b  c  d  e\n--- --- --- --- ---\n" + rows("{t} 0 0 {a} 0 0 {b}"), "line 3.*7 cell"),
    "as many words as values, but fewer columns": (
        "alpha  top gap low gap\n----- ----- -----\n" + rows("{t} {a} {b} 1 2"),
        "line 1: the words do not make the 3 names",
    ),
    "a name that a comma splits": ("alpha, deg,cl,cd\n" + rows("{t},{a},{b}"), "line 2.*3 cell"),
    "a short row with a value": ("t\ta\tb\n0\t5\n" + rows("{t}\t{a}\t{b}"), "line 2.*2 cell"),
    "a file cut off after a mark": ("t,a,b\n" + rows("{t},{a},{b}") + "12,NA", "line 7.*2 cell"),
    "columns that change places": (
        "# t a b\n" + rows("{t} {a} {b}") + "# t b a\n" + rows("{t} {b} {a}"),
        "line 7: the columns differ from those on line 1",
    ),
    "a step of a sweep": ("time\tV(out)\tI(R1)\nStep Information: R=1K\n" + rows("{t}\t{a}\t{b}"), "line 2.*1 cell"),
    "points that all lack values": ('variables="a","b","c","d"\n' + rows("{t} {a}") + "1 2\n", "line 2.*2 value"),
    "fewer points than stated": (
        'variables="a","b","c","d"\nzone i=6, f=point\n' + rows("{t} {a}") + "1 2\n",
        "line 2.*states 6 points",
    ),
    "a wrapped point cut off": ('variables="a","b","c"\n' + rows("{t} {a}\n{b}") + "1 2\n", "line 12.*2 value"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_be_placed_is_refused_at_its_line(read, case):
    content, message = REFUSED[case]
    with pytest.raises(InputError, match=message):
        read(content)
