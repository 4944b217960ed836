"""The keys of a study file, and what to say when one is wrong."""

import difflib
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from gpfuse.errors import InputError

Positive = Annotated[float, Field(gt=0)]

# A study file nests four deep at most. Far more would overflow the stack of whatever reads or prints it.
_DEEPEST = 20
# As elsewhere, a number's square must be finite.
_MOST_DIGITS = 100


def did_you_mean(word: str, choices: Collection[str]) -> str:
    """The end of a message about a word that is not among the choices."""
    close = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"did you mean {close[0]}?" if close else f"use one of {', '.join(choices)}."


class _Table(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key in Settings.model_fields and key not in cls.model_fields:
                raise ValueError(f"{key} does not belong here; move it above the first [table].")
            if key not in cls.model_fields:
                raise ValueError(f"there is no key {key!r}; {did_you_mean(key, cls.model_fields)}")
        return given


class InputSettings(_Table):
    """One line of [inputs]: a range, or choices."""

    low: float | None = None
    high: float | None = None
    integer: bool = False
    log: bool = False
    step: Positive | None = None
    periodic: bool = False
    choices: list[Any] | None = None
    ordered: bool | None = None
    when: dict[str, Any] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_list(cls, given: Any) -> Any:
        if not isinstance(given, list | dict):
            raise ValueError("write [low, high] or a list of categories; a key of the study goes above [inputs].")
        if isinstance(given, dict):
            return given
        if len(given) != 2 or not any(type(item) in (int, float) for item in given):
            return {"choices": given}
        return {"low": given[0], "high": given[1]}

    @model_validator(mode="after")
    def _is_complete(self) -> "InputSettings":
        of_a_list = self.model_fields_set - {"when", "log"} <= {"choices", "ordered"} and self.choices is not None
        of_a_range = None not in (self.low, self.high) and not self.model_fields_set & {"choices", "ordered"}
        if not (of_a_list or of_a_range):
            raise ValueError("give low and high, or else only choices.")
        if self.ordered is False and "log" in self.model_fields_set:
            raise ValueError("choices in no order have no scale; remove log.")
        choices = self.choices or []
        if self.choices == [] or not all(isinstance(choice, str | int | float) for choice in choices):
            raise ValueError("the choices must be one or more words or numbers.")
        if len(set(map(str, choices))) < len(choices):
            raise ValueError("list each choice once.")
        return self


class CommandSettings(_Table):
    """How a run is made."""

    command: str | list[str] | None = None
    timeout: Positive | None = None
    env: dict[str, str | int | float] = {}
    templates: dict[str, str] = {}


class SourceSettings(CommandSettings):
    """One table of [sources]."""

    cost: Positive | None = None


class Settings(CommandSettings):
    """A whole study file. The keys of a command at its top serve a study without sources, or are their defaults."""

    minimize: str | list[str] | None = None
    maximize: str | list[str] | None = None
    learn: str | list[str] | None = None
    constraints: list[str] | str = []
    budget: Positive | None = None
    stop_at: float | None = None
    target: str | None = None
    acquisition: str = "auto"
    noise: float | str | dict[str, float | str] = "auto"
    seed: Annotated[int, Field(ge=0)] = 0
    first_runs: Annotated[int, Field(ge=1)] | None = None
    replicates: Annotated[int, Field(ge=1)] = 1
    uncertain: dict[str, str | float] = {}
    statistic: str = "mean"
    level: float | None = None
    limit: float | None = None
    inputs: dict[str, InputSettings] = {}
    candidates: str | None = None
    columns: list[str] | None = None
    sheet: str | None = None
    sources: dict[str, SourceSettings] = {}

    @model_validator(mode="after")
    def _is_complete(self) -> "Settings":
        if (self.minimize is None and self.maximize is None) == (self.learn is None):
            raise ValueError('give one of minimize and maximize, or both, as in maximize = "cl / cd"; or else learn.')
        if bool(self.inputs) == bool(self.candidates):
            raise ValueError("give either [inputs], with lines such as camber = [0.0, 0.08], or a candidates file.")
        if self.columns and not self.candidates:
            raise ValueError("columns picks the inputs of a candidates file; remove it, or give candidates.")
        if self.sheet and not self.candidates:
            raise ValueError("sheet picks a sheet of a candidates workbook; remove it, or give candidates.")
        if self.target is not None and not self.sources:
            raise ValueError(f"target names a source; remove it, or add [sources.{self.target}].")
        return self


def _explain(error: Any) -> str:
    # pydantic adds the name of a union's member to the path.
    key = ".".join(str(part) for part in error["loc"] if part not in ("str", "float", "list[str]"))
    if key == "noise":
        return f'noise must be "auto", a number, or a table such as {{ cl = 0.01 }}, not {error["input"]!r:.60}.'
    if error["type"] == "value_error":
        return f"{key}: {error['ctx']['error']}" if key else str(error["ctx"]["error"])
    wanted = "a table" if error["type"] in ("model_type", "dict_type") else error["msg"].split("should be ")[-1]
    return (
        f"{key} must be {wanted.replace('valid ', '').replace('string', 'text in quotes')}, not {error['input']!r:.60}."
    )


def _require_modest(document: dict[str, Any]) -> None:
    """Raise what tomllib itself raises for still deeper tables and still longer numbers."""
    level: list[Any] = [document]
    for _ in range(_DEEPEST):
        if any(isinstance(value, int) and abs(value) >= 10**_MOST_DIGITS for value in level):
            raise ValueError
        lists = [
            value.values() if isinstance(value, dict) else value for value in level if isinstance(value, dict | list)
        ]
        level = [item for each in lists for item in each]
    if level:
        raise RecursionError


def read_settings(path: Path) -> Settings:
    """Read and check a study file."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        _require_modest(document)
        return Settings.model_validate(document)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); give the path of a study file.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; give the study's TOML file, saved as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}; check the quotes and brackets there.") from None
    except ValidationError as error:
        raise InputError(f"{path}: {_explain(error.errors()[0])}") from None
    except RecursionError:
        raise InputError(f"{path} nests lists or tables more than {_DEEPEST} deep; check its brackets.") from None
    except ValueError:
        raise InputError(f"{path} has a number of over {_MOST_DIGITS} digits; use a smaller one.") from None
