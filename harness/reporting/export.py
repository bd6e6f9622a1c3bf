"""Write rows as CSV, JSON or Parquet."""

import csv
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import chain
from pathlib import Path
from types import NoneType
from typing import TYPE_CHECKING, Any

from harness.records.case import Row
from harness.reporting.output_files import write_atomically

if TYPE_CHECKING:
    import pandas as pd

FORMATS = (".csv", ".json", ".parquet")
_PLAIN_TYPES = {int, float, NoneType}  # of most cells, which `csv.writer` takes unchanged
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r\n]")


def replace_nonfinite(value: Any) -> Any:
    """Return `value` with every NaN and infinity replaced by None, because JSON cannot represent them."""
    if isinstance(value, dict):
        return {key: replace_nonfinite(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [replace_nonfinite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _serialize_nested(value: Any) -> Any:
    return json.dumps(replace_nonfinite(value)) if isinstance(value, (dict, list)) else value


def _format_cell(value: Any) -> Any:
    """Format a CSV cell. Text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe."""
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return _serialize_nested(value)


class _LineFormatter:
    """A file object whose `write` returns the line, so that `csv.writer` can be used as a formatter."""

    def write(self, line: str) -> str:
        return line


class _CountedBatches[T: Sized](Iterator[T]):
    """An iterator over `batches` that counts their rows."""

    def __init__(self, batches: Iterable[T]) -> None:
        self._batches = iter(batches)
        self.row_count = 0

    def __next__(self) -> T:
        batch = next(self._batches)
        self.row_count += len(batch)
        return batch


def _list_columns(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(rows)))


def format_csv_lines(rows: Sequence[Row], later_rows: Iterable[Row] = ()) -> Iterator[str]:
    """Yield the CSV header for the columns of `rows`, then one line for each of `rows` and of `later_rows`."""
    columns = _list_columns(rows)
    writer = csv.writer(_LineFormatter())
    yield writer.writerow(map(_format_cell, columns))
    for row in chain(rows, later_rows):
        yield writer.writerow(
            [cell if type(cell) in _PLAIN_TYPES else _format_cell(cell) for cell in map(row.get, columns)]
        )


def write_rows(batches: Iterable[Sequence[Row]], path: Path) -> int:
    """Stream `batches` of rows to `path` atomically, in the format of its suffix. Return the number of rows written.

    The first batch must have every column.
    """
    counted = _CountedBatches(batches)
    with write_atomically(path) as temporary_path:
        if path.suffix.lower() == ".parquet":
            _write_parquet_rows(counted, temporary_path)
        elif path.suffix.lower() == ".csv":
            _write_text(format_csv_lines(next(counted), chain.from_iterable(counted)), temporary_path)
        else:
            objects = (json.dumps(replace_nonfinite(row)) for row in chain.from_iterable(counted))
            _write_text(_format_json_array(objects), temporary_path)
    return counted.row_count


def write_frames(frames: Iterable[pd.DataFrame], path: Path) -> int:
    """Stream `frames`, which have rows and the same flat columns, to `path`. Return the number of rows written."""
    counted = _CountedBatches(frames)
    with write_atomically(path) as temporary_path:
        if path.suffix.lower() == ".parquet":
            _write_parquet_frames(counted, temporary_path)
        elif path.suffix.lower() == ".csv":
            _write_text((_format_csv(frame, header=not index) for index, frame in enumerate(counted)), temporary_path)
        else:
            lists = (frame.to_json(orient="records") for frame in counted)
            _write_text(_format_json_array(text[1:-1] for text in lists), temporary_path)
    return counted.row_count


def _format_csv(frame: pd.DataFrame, header: bool) -> str:
    text_columns: pd.DataFrame = frame.select_dtypes("string")
    escaped = {
        name: column.map({text: _format_cell(text) for text in column.dropna().unique()})
        for name, column in text_columns.items()
    }
    return frame.assign(**{str(name): column for name, column in escaped.items()}).to_csv(
        index=False, header=header, lineterminator="\r\n"
    )


def _write_parquet_rows(batches: Iterable[Sequence[Row]], path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    tables = []
    for rows in batches:
        # Flags stay a list. Other nested values have keys that vary from row to row, so they are JSON text.
        columns = {name: [row.get(name) for row in rows] for name in _list_columns(rows)}
        flat = {
            name: cells if name == "flags" else list(map(_serialize_nested, cells)) for name, cells in columns.items()
        }
        tables.append(pa.table(flat))
    # A column that is null throughout one batch takes its type from the others.
    pq.write_table(pa.concat_tables(tables, promote_options="permissive"), path)


def _write_parquet_frames(frames: Iterator[pd.DataFrame], path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
    first = next(tables)
    with pq.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _format_json_array(items: Iterable[str]) -> Iterator[str]:
    yield "["
    for index, item in enumerate(items):
        yield f"{',' * (index > 0)}\n{item}"
    yield "\n]\n"


def _write_text(parts: Iterable[str], path: Path) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        file.writelines(parts)
