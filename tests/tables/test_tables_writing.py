import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpfuse.cli.predictions import write_blocks
from gpfuse.errors import InputError
from gpfuse.tables import workbook, write_csv


def written(frame, **options):
    stream = io.StringIO()
    write_csv(frame, stream, **options)
    return stream.getvalue()


def test_formulas_stay_text():
    frame = pd.DataFrame({"=y": [-0.1, np.nan, 2.0, 3.0], "kind": ["@a", "-1", '=f("a",1)', None]})
    assert written(frame) == '\'=y,kind\n-0.1,\'@a\n,-1\n2.0,"\'=f(""a"",1)"\n3.0,\n'
    assert written(frame[:1], header=False) == "-0.1,'@a\n"


FLOATS = st.floats(allow_nan=False, allow_infinity=False)
LABELS = st.text('ab é,;"=-@#|1', min_size=1, max_size=6).map(lambda text: " ".join(text.split())).filter(bool)


@settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(rows=st.lists(st.tuples(LABELS, FLOATS, FLOATS), min_size=1, max_size=8), long=st.booleans())
def test_round_trip(read, rows, long):
    frame = pd.DataFrame(rows * (600 // len(rows) if long else 1), columns=["kind", "x", "=y"])
    # Random cells can make a comment (#1 below 1 and 11) or a summary (0 below 1 and -1). These rule both out.
    frame.insert(0, "run", [f"r{row}" for row in range(len(frame))])
    frame["tag"] = -np.exp(np.arange(len(frame)) % 7) * (1 + np.arange(len(frame)))
    table = read(written(frame))
    assert table.labels("kind").tolist() == frame["kind"].tolist()
    for name in ["x", "=y"]:
        assert table.numbers(name).tobytes() == frame[name].to_numpy().tobytes()


def test_a_workbook_keeps_floats_exact_and_text_as_text(tmp_path):
    frame = pd.DataFrame({"=y": [0.1 + 0.2, np.nan], "kind": ["=1+1", "#N/A"], "n": [3, 4], "far": [True, False]})
    write_blocks([frame[:1], frame[1:]], tmp_path / "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert list(sheet.values) == [("=y", "kind", "n", "far"), (0.1 + 0.2, "=1+1", 3, True), (None, "#N/A", 4, False)]
    assert {sheet[place].data_type for place in ["A1", "B2", "B3"]} == {"s"}


@pytest.mark.parametrize(("cells", "message"), [([1, 2, 3], "at most 3 rows"), (["a\x01"], "control character")])
def test_what_a_workbook_cannot_hold_is_refused(tmp_path, monkeypatch, cells, message):
    monkeypatch.setattr(workbook, "MAX_ROWS", 3)
    with pytest.raises(InputError, match=message):
        write_blocks([pd.DataFrame({"x": cells})], tmp_path / "out.xlsx")
    assert not list(tmp_path.iterdir())
