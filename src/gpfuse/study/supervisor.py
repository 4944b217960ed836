"""A small process that sees one command through, and outlives the study if that is killed.

It reads an order as JSON, and prints the outcome or the error as JSON.
"""

import errno
import fcntl
import json
import os
import selectors
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from gpfuse.errors import InputError
from gpfuse.study.outcome import Outcome, RunFolder, outputs_from

_KEPT_BYTES = 500_000  # of the start of the log, and as many of its end
_POLL_SECONDS = 0.05
_GRACE_SECONDS = 2.0  # between asking a simulator to end and killing it


class _Capture:
    """Copies a process's output to a log, without its middle if it is long."""

    def __init__(self, process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
        self.stdout = bytearray()
        self.stderr = bytearray()
        self.pipes = selectors.DefaultSelector()
        self._log = log
        self._tail = bytearray()
        self._size = 0
        assert process.stdout and process.stderr
        self.pipes.register(process.stdout, selectors.EVENT_READ, self.stdout)
        self.pipes.register(process.stderr, selectors.EVENT_READ, self.stderr)

    def _write(self, data: bytes) -> None:
        with suppress(OSError):  # a full disk must not end the run
            self._log.write(data)

    def read(self, seconds: float) -> bool:
        """Copy what is printed within this time, and say whether there was anything."""
        ready = self.pipes.select(seconds)
        for key, _ in ready:
            if not (data := os.read(key.fd, 1 << 16)):
                self.pipes.unregister(key.fileobj)
            room = max(_KEPT_BYTES - self._size, 0)
            self._write(data[:room])
            self._size += len(data)
            for kept, more in ((key.data, data), (self._tail, data[room:])):
                kept += more
                del kept[:-_KEPT_BYTES]
        return bool(ready)

    def finish(self) -> None:
        """Copy what is left in the pipes, and write the end of the output."""
        deadline = time.monotonic() + _GRACE_SECONDS  # a daemon that left the group may print for ever
        while self.read(0) and time.monotonic() < deadline:
            pass
        if (dropped := self._size - 2 * _KEPT_BYTES) > 0:
            self._write(f"\n[{dropped:,} bytes left out]\n".encode())
        self._write(bytes(self._tail))


def _signal_group(leader: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def _end_orphan(marker: IO[str]) -> None:
    """A simulator inherits the lock on the marker, so one that has lost its supervisor still holds it."""
    try:
        fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        marker.seek(0)
        host, _, leader = marker.read().partition(" ")
        if host == socket.gethostname() and leader:
            _signal_group(int(leader), signal.SIGKILL)
        fcntl.flock(marker, fcntl.LOCK_EX)
    marker.truncate(0)


def _watch(process: subprocess.Popen[bytes], capture: _Capture, folder: RunFolder, deadline: float) -> bool:
    """Wait for the process, and say whether it ended by itself. Either way nothing of its process group is left."""

    def wait_a_little() -> None:
        if capture.pipes.get_map():
            capture.read(_POLL_SECONDS)
        else:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)

    try:
        while process.poll() is None and time.monotonic() < deadline and not folder.stop.exists():
            wait_a_little()
        has_ended = process.returncode is not None
        deadline = time.monotonic() + _GRACE_SECONDS
        _signal_group(process.pid, signal.SIGTERM)  # a launcher such as mpirun passes this on
        while process.poll() is None and time.monotonic() < deadline:
            wait_a_little()
    finally:
        _signal_group(process.pid, signal.SIGKILL)
    capture.finish()
    return has_ended


def _last_line(output: bytearray) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2]


def _printed(status: int, capture: _Capture, needs: list[str]) -> Outcome:
    if status:
        how = f"exit status {status}" if status > 0 else f"signal {-status} ({signal.strsignal(-status)})"
        return Outcome({}, f"{how}: {_last_line(capture.stderr)[-200:]}".removesuffix(": "))
    try:
        return Outcome(outputs_from(json.loads(_last_line(capture.stdout), parse_int=float), needs))
    except InputError as error:
        return Outcome({}, str(error).removesuffix("."))
    except (ValueError, RecursionError):
        return Outcome({}, "exit status 0, but no outputs: its last line is not a JSON object")


def _simulate(order: dict[str, Any], folder: RunFolder) -> Outcome:
    with folder.marker.open("a+") as marker:
        _end_orphan(marker)
        if folder.stop.exists():
            raise InputError("The run was stopped.")
        folder.fill(order["files"])
        with folder.log.open("wb", buffering=0) as log:
            start = time.monotonic()
            timeout = order["timeout"] or float("inf")
            process = subprocess.Popen(
                order["arguments"],
                cwd=folder.path,
                env=os.environ | {"PWD": str(folder.path)} | order["env"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                process_group=0,
                pass_fds=[marker.fileno()],
            )
            with suppress(OSError):
                os.write(marker.fileno(), f"{socket.gethostname()} {process.pid}".encode())
            capture = _Capture(process, log)
            has_ended = _watch(process, capture, folder, start + timeout)
    if has_ended:
        outcome = _printed(process.returncode, capture, order["needs"])
    elif folder.stop.exists():
        raise InputError("The run was stopped.")
    else:
        outcome = Outcome({}, f"timed out after {timeout:g} s")
    if outcome.failure and not shutil.disk_usage(folder.path).free:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))  # no fault of the inputs, so it is not recorded
    return outcome._replace(seconds=time.monotonic() - start, log=str(folder.log))


def main() -> None:
    """Carry out the order on stdin, unless an earlier supervisor has its outcome already."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))  # so that the simulator is ended too
    order = json.load(sys.stdin)
    folder = RunFolder(Path(order["folder"]))
    try:
        reply = folder.receipt.once(lambda: _simulate(order, folder))._asdict()
    except InputError as error:
        reply = {"error": str(error)}
    except OSError as error:
        reply = {"error": f"Cannot run {order['arguments'][0]} in {folder.path}: {error}; mend that and repeat this."}
    print(json.dumps(reply))


if __name__ == "__main__":
    main()
