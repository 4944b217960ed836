"""Which calls of `run` are alive. Each holds a lock on a small file beside the study's."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gpfuse.study.locks import holding, try_lock
from gpfuse.study.log import RunLog

_in_memory: set[str] = set()


def _prefix(path: Path) -> str:
    return f"{path.name}-owner-"


def living(log: RunLog) -> set[str]:
    """It also clears away the files of the dead."""
    if log.path is None:
        return _in_memory
    prefix, found = _prefix(log.path), set()
    with log.transaction():  # or two that look at once would take each other for the owner
        for file in [each for each in log.path.parent.iterdir() if each.name.startswith(prefix)]:
            if (lock := try_lock(file)) is None:
                found.add(file.name.removeprefix(prefix))
            else:
                lock.close()
                file.unlink(missing_ok=True)
    return found


@contextmanager
def present(log: RunLog) -> Iterator[str]:
    """A token that is among the `living` until this block or its process ends."""
    token = secrets.token_hex(6)
    with ExitStack() as stack:
        if log.path is None:
            _in_memory.add(token)
            stack.callback(_in_memory.discard, token)
        else:
            file = log.path.with_name(_prefix(log.path) + token)
            stack.callback(file.unlink, missing_ok=True)
            with log.transaction():
                living(log)
                stack.enter_context(holding(file))
        yield token
