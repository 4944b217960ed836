"""Lists, pairs and labels as they are typed on a command line.

A name may hold commas and equals signs. So these functions are told which names exist, and keep those whole.
"""

import shlex
from collections.abc import Callable, Iterable
from typing import TypeVar

from gpfuse.errors import InputError

Choice = TypeVar("Choice")
NameTest = Callable[[str], bool]


def _no_name(text: str) -> bool:
    return False


def split_list(values: list[str] | str | None, is_whole: NameTest = _no_name) -> list[str]:
    """The items of an option that may be repeated. Commas separate them, except inside one that `is_whole` knows."""
    items: list[str] = []
    for value in [values] if isinstance(values, str) else values or []:
        pieces = value.split(",")
        found: list[str] = []
        while pieces:  # From the end, so that in a=b,c,d=e the c goes with d if there is a name "c,d".
            start = next((at for at in range(len(pieces)) if is_whole(",".join(pieces[at:]))), len(pieces) - 1)
            found.insert(0, ",".join(pieces[start:]).strip())
            del pieces[start:]
        items += filter(None, found)
    return items


def pairs(items: list[str], option: str, is_name: NameTest = _no_name) -> dict[str, str]:
    """The items `name=value` as a dict. Each is split after the longest known name, or else at its first sign."""
    result: dict[str, str] = {}
    for item in items:
        signs = [at for at, character in enumerate(item) if character == "="]
        sign = max((at for at in signs if is_name(item[:at])), default=item.find("="))
        name, value = item[:sign].strip(), item[sign + 1 :].strip()
        if not (signs and name and value):
            raise InputError(f"{option} takes pairs such as a=b,c=d, not {item!r}.")
        if result.setdefault(name, value) != value:
            raise InputError(f"{option} names {name!r} twice.")
    return result


def split_pairs(values: list[str] | None, option: str, is_name: NameTest) -> dict[str, str]:
    """The pairs of an option such as --rename a=b,c=d, which may be repeated."""
    return pairs(split_list(values, lambda item: is_name(item.rpartition("=")[0])), option, is_name)


def one_of(choices: Iterable[object]) -> NameTest:
    """A test for whether a text is written like one of the choices, but for letter case."""
    from gpfuse.tables.cells import spelling_key

    keys = {spelling_key(str(choice)) for choice in choices}
    return lambda text: spelling_key(text) in keys


def matching(label: str, choices: Iterable[Choice], what: str) -> Choice:
    """The choice that is written like `label`: exactly, or else but for letter case. `what` names it in the error."""
    from gpfuse.tables.cells import quoted, spelling_key

    choices = list(choices)
    for key in (str, spelling_key):
        for choice in choices:
            if key(str(choice)) == key(str(label)):
                return choice
    known = ", ".join(repr(str(choice)) for choice in choices)
    raise InputError(f"There is no {what} {quoted(str(label))}; use one of {known}.")


def as_typed(option: str, names: list[str]) -> str:
    """The option with these names, ready to paste into a shell."""
    names = [" ".join(name.split()) for name in names]
    if any("," in name for name in names):
        return " ".join(f"{option} {shlex.quote(name)}" for name in names)
    return f"{option} {shlex.quote(','.join(names))}"
