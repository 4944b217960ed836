import io

import numpy as np
import pandas as pd
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpfuse.tables import write_csv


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
    table = read(written(frame))
    assert table.labels("kind").tolist() == frame["kind"].tolist()
    for name in ["x", "=y"]:
        assert table.numbers(name).tobytes() == frame[name].to_numpy().tobytes()
