"""Read the suite as it is at a commit, reduced to one model, with its paths in the worktree or in the checkout."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.config.load import read_toml, to_list, validate_settings
from harness.config.section import expand_variables, find_paths
from harness.config.suite import Suite
from harness.errors import UserError
from harness.measurement.planning.suite_resolution import ADHOC_SUITE_NAME, is_suite
from harness.runtimes.model_loading import list_data_files

# Every commit is scored with the checkout's data and metric function, so that the scores are comparable.
_SCORING_KEYS = ("validation", "classes", "labels", "metric", "metric_goal")
_DATA_KEYS = ("calibration", "input_files", "validation", "classes", "labels")

type Table = dict[str, Any]  # TOML that is not yet validated


def read_suite_table(source: Path, model: str) -> Table:
    """Return the suite for `source`, a suite or a model file. It is not validated, since its files may be unbuilt."""
    if is_suite(source):
        return {"name": source.stem} | read_toml(source)
    return {"name": ADHOC_SUITE_NAME, "models": {model: {"files": source.name}}}


@dataclass(frozen=True)
class CommitSuite:
    """The suite `source`, an absolute path in `checkout`, at the commit that is checked out in `worktree`."""

    source: Path
    model: str
    checkout: Path
    worktree: Path

    def load_suite(self) -> Suite:
        """Raises UserError if the suite is invalid, or the model or its files are missing."""
        table, settings = self._read_tables()
        return validate_settings(Suite, table | {"models": {self.model: settings}}, self.source.name)

    def list_worktree_paths(self) -> list[Path]:
        """Return the paths and globs in the worktree that `load_suite` reads."""
        paths = [self._move_to_worktree(self.source)]
        for key, value in self._read_tables()[1].items():
            if key in ("files", *_DATA_KEYS):
                _map_paths(value, lambda path: paths.append(Path(path)))
        return [path for path in paths if path.is_relative_to(self.worktree)]

    def list_model_files(self) -> list[Path]:
        """Return the model's existing files in the worktree, and the data files that they refer to."""
        paths: list[Path] = []
        with suppress(ValueError):  # a missing file, which `load_suite` reports
            _map_paths(self._read_tables()[1].get("files"), lambda path: paths.extend(find_paths(path, self.worktree)))
        paths += [Path(os.path.normpath(data_file)) for path in paths for data_file in list_data_files(path)]
        return [path for path in paths if path.is_relative_to(self.worktree) and path.is_file()]

    def _read_tables(self) -> tuple[Table, Table]:
        """Return the suite's table and the model's. A suite that is not in git is read from the checkout."""
        moved = self._move_to_worktree(self.source)
        table = read_suite_table(moved if moved.exists() else self.source, self.model)
        current = self._get_model_table(read_suite_table(self.source, self.model))
        settings = self._get_model_table(table, to_list(current.get("renamed_from")))
        settings |= {key: current[key] for key in _SCORING_KEYS if key in current}
        for key in settings.keys() & {"files", *_DATA_KEYS}:
            settings[key] = _map_paths(settings[key], lambda pattern, key=key: self._locate_path(pattern, key))  # type: ignore[misc]
        if isinstance(metric := settings.get("metric"), str) and ":" in metric:
            file, _, function = metric.rpartition(":")
            settings["metric"] = f"{self._locate_path(file, 'metric')}:{function}"
        return table | {"fp16": None}, settings

    def _get_model_table(self, table: Table, earlier_names: Sequence[str] = ()) -> Table:
        models = models if isinstance(models := table.get("models"), dict) else {}
        settings = next((models[name] for name in (self.model, *earlier_names) if name in models), None)
        if not isinstance(settings, dict):
            raise UserError(f"{self.source.name} has no model {self.model!r}")
        return settings

    def _locate_path(self, pattern: str, key: str) -> str:
        """Model files come from the worktree only. Data sets are often not in git, so they come from either."""
        try:
            current = Path(os.path.normpath(self.source.parent / Path(expand_variables(pattern)).expanduser()))
        except ValueError as error:
            raise UserError(f"{self.source.name}: {key}: {error}") from None
        moved = self._move_to_worktree(current)
        preferred, other = (current, moved) if key in _SCORING_KEYS else (moved, current)
        return str(other if key != "files" and not preferred.exists() and other.exists() else preferred)

    def _move_to_worktree(self, path: Path) -> Path:
        return self.worktree / path.relative_to(self.checkout) if path.is_relative_to(self.checkout) else path


def _map_paths(value: object, function: Callable[[str], object]) -> object:
    """Apply `function` to one path, or to each path of a list or a table."""
    if isinstance(value, dict):
        return {name: _map_paths(item, function) for name, item in value.items()}
    if isinstance(value, list):
        return [_map_paths(item, function) for item in value]
    return function(value) if isinstance(value, str) else value
