import sys
from types import SimpleNamespace

import pytest


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run the command line in this process, inside an empty folder."""
    from gpfuse.cli import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["gpfuse", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        code = stop.value.code
        return SimpleNamespace(out=out, err=err + (code if isinstance(code, str) else ""), ok=not code)

    monkeypatch.chdir(tmp_path)
    return run
