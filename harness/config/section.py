"""The base class of every table in a settings file, and the field types that they share."""

import difflib
import glob
import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationInfo, model_validator

MAX_THREADS = 256


class ConfigSection(BaseModel):
    """An immutable settings table that rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {format_suggestion(key, list(cls.model_fields))}")
        return table


def format_suggestion(unknown: str, known: list[str]) -> str:
    """Return a sentence that suggests the name in `known` closest to `unknown`, or lists them all."""
    close_matches = difflib.get_close_matches(unknown.lower(), known, n=1)
    if close_matches:
        return f"Did you mean {close_matches[0]!r}?"
    return f"Choose from: {', '.join(known)}." if known else "There is none to choose from."


def _get_variable(match: re.Match[str]) -> str:
    if match[1] not in os.environ:
        raise ValueError(f"the environment variable {match[1]} is not set")
    return os.environ[match[1]]


def expand_variables(text: str) -> str:
    """Substitute each ${VARIABLE} in `text`. Raise ValueError if one is unset."""
    return re.sub(r"\$\{(\w+)\}", _get_variable, text)


def _expand_path(pattern: str) -> str:
    if not (expanded := expand_variables(pattern)):  # it would select the whole directory
        raise ValueError(f"{pattern or 'the path'} is empty")
    return expanded


def find_paths(pattern: str | Path, directory: Path) -> list[Path]:
    """Expand globs and ${VARIABLES} relative to `directory`. Raise ValueError if nothing matches."""
    expanded = Path(_expand_path(str(pattern))).expanduser()
    if (directory / expanded).exists():  # a literal file name may contain glob characters
        return [(directory / expanded).absolute()]
    paths = sorted(glob.glob(str(expanded), root_dir=directory, recursive=True))  # noqa: PTH207 (it may be absolute)
    if not paths:
        raise ValueError(f"no such file: {directory / expanded}")
    return [(directory / path).absolute() for path in paths]


def get_base_directory(info: ValidationInfo) -> Path:
    """Return the directory of the settings file being validated."""
    return Path(info.context["directory"]) if info.context else Path()


def _resolve_path(pattern: object, info: ValidationInfo) -> Path:
    if not isinstance(pattern, str | Path):
        raise ValueError(f"{pattern!r} is not a path")
    paths = find_paths(pattern, get_base_directory(info))
    if len(paths) > 1:
        raise ValueError(f"{pattern} must match one file, and matches {', '.join(path.name for path in paths)}")
    return paths[0]


def _wrap_scalar(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


ExistingPath = Annotated[Path, BeforeValidator(_resolve_path)]
type Many[T] = Annotated[list[T], BeforeValidator(_wrap_scalar)]  # also accepts a scalar
