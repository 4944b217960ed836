import pytest

from gpfuse.tables import read_table


@pytest.fixture
def read(tmp_path):
    """Reads text or bytes as the table runs.csv."""

    def write_and_read(content):
        path = tmp_path / "runs.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path)

    return write_and_read
