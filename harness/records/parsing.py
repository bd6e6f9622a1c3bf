"""Rebuild records from the rows that `flatten_record` makes."""

from dataclasses import fields
from typing import Any

from harness.records.case import KEY_COLUMNS, CaseKey, Row


def parse_key(row: Row) -> CaseKey:
    """Return the key of the case that `row` describes."""
    return CaseKey(**{column: row[column] for column in KEY_COLUMNS})


def parse_record[T](record_type: type[T], row: Row) -> T:
    """Return the dataclass `record_type` with the values of `row`. Columns that it does not have are ignored."""
    names = [field.name for field in fields(record_type)]  # type: ignore[arg-type]
    values: dict[str, Any] = {name: row[name] for name in names if name in row}
    if "key" in names:
        values["key"] = parse_key(row)
    return record_type(**values)
