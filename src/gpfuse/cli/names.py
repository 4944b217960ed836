"""Lists, pairs and labels as they are typed on a command line."""

from typing import Any

from gpfuse.errors import InputError


def split_list(text: str | None) -> list[str]:
    return [item.strip() for item in (text or "").split(",") if item.strip()]


def pairs(items: list[str], option: str) -> dict[str, str]:
    split = [item.partition("=") for item in items]
    if not all(left.strip() and right.strip() for left, _, right in split):
        raise InputError(f"{option} takes pairs such as a=b,c=d, not {','.join(items)!r}.")
    return {left.strip(): right.strip() for left, _, right in split}


def matching(label: str, choices: Any, what: str) -> Any:
    """The choice that is written like `label`, but for letter case."""
    from gpfuse.tables.cells import spelling_key

    for key in (str, lambda text: spelling_key(str(text))):
        if found := [choice for choice in choices if key(choice) == key(label)]:
            return found[0]
    raise InputError(f"There is no {what} {label!r}; use one of {', '.join(repr(str(c)) for c in choices)}.")
