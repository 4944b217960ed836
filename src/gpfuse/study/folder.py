"""The folder in which one run of a command takes place."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from gpfuse.study.outcome import Receipt


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.log, self._own = path, path / "gpfuse.log", path / ".gpfuse"
        self.receipt, self.marker = Receipt(self._own / "result.json"), self._own / "process"
        # A request to stop is a file, since that reaches a supervisor on another host or of an earlier process.
        self.stop = self._own / "stop"

    def prepare(self) -> None:
        self._own.mkdir(parents=True, exist_ok=True)
        self.receipt.reserve()
        self.stop.unlink(missing_ok=True)

    def fill(self, files: Mapping[str, str]) -> None:
        """What an interrupted attempt left is removed, or it could pass for this one's output."""
        for entry in set(self.path.iterdir()) - {self._own}:
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            else:
                entry.unlink()
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(text.encode(errors="surrogateescape"))
