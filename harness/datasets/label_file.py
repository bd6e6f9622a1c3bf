"""Read label files in the CSV dialects that spreadsheets and scripts produce."""

import csv
import io
import re
import unicodedata
from pathlib import Path, PurePosixPath

from harness.errors import UserError
from harness.models.format_detection import reject_pointer_file

MAX_BYTES = 128 * 2**20
SNIFF_LENGTH = 2**16  # characters examined to detect the delimiter
FILE_HEADINGS = ("file", "filename", "filepath", "image", "imagename", "imagefile", "imagepath", "path", "imageid")
LABEL_HEADINGS = ("label", "labels", "labelid", "classid", "classindex", "class", "classname", "category", "target")


def normalize_text(text: str) -> str:
    """Remove invisible differences: apply NFKC normalization and strip surrounding whitespace."""
    return unicodedata.normalize("NFKC", text).strip()


def read_text(path: Path) -> str:
    """Read a UTF-8 file of at most `MAX_BYTES`, with or without a byte-order mark."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} exceeds the limit of {MAX_BYTES >> 20} MiB for a label file.")
        reject_pointer_file(path)
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it again as UTF-8 (in Excel, as 'CSV UTF-8').") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


class ImageIndex:
    """Looks up an image by name. Letter case, suffix and directory may differ if the match is unique."""

    def __init__(self, names: list[str]) -> None:
        self._exact = {normalize_text(name): name for name in names}
        self._approximate: dict[str, str | None] = {}
        for text, name in self._exact.items():
            path = PurePosixPath(text.casefold())
            for form in {str(path), str(path.with_suffix("")), path.name, path.stem}:
                self._approximate[form] = None if form in self._approximate else name

    def find_image(self, cell: str) -> str | None:
        cell = cell.replace("\\", "/").removeprefix("./")
        return self._exact.get(cell) or self._approximate.get(cell.casefold())


def read_label_file(path: Path, names: list[str]) -> dict[str, str]:
    """Return the label of each image that the file at `path` lists. `names` are the images that exist."""
    text, images = read_text(path), ImageIndex(names)
    try:
        delimiter = max(
            ",;\t|", key=lambda candidate: _count_valid_rows(_parse_rows(text[:SNIFF_LENGTH], candidate), images)
        )
        rows = _parse_rows(text, delimiter)
    except csv.Error as error:
        raise UserError(f"{path} is not valid CSV: {error}.") from None
    start, file_column, label_column = _find_columns(path, rows, images)
    heading = rows[start - 1][1] if start else []
    labels: dict[str, str] = {}
    for line, cells in rows[start:]:
        file, label = (cells[index] if index < len(cells) else "" for index in (file_column, label_column))
        name = images.find_image(file)
        if cells == heading or (not name and cells[0].startswith("#")):
            continue
        if not name:
            raise UserError(f"{path}, line {line}: {file!r} names no image in {path.parent}, or more than one.")
        if not label:
            raise UserError(f"{path}, line {line}: {file} has no label.")
        if heading and any(cells[len(heading) :]):
            raise UserError(
                f"{path}, line {line}: more cells than headings. Put a label with a {delimiter!r} in quotes."
            )
        if labels.setdefault(name, label) != label:
            raise UserError(f"{path}, line {line}: {file} is labelled both {labels[name]!r} and {label!r}.")
    if not labels:
        raise UserError(f"{path} lists no images.")
    return labels


def _parse_rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, [normalize_text(cell) for cell in cells]) for cells in reader]
    return [(line, cells) for line, cells in rows if any(cells)]


def _count_valid_rows(rows: list[tuple[int, list[str]]], images: ImageIndex) -> int:
    return sum(
        len(cells) > 1 and (bool(_match_headings(cells)) or any(map(images.find_image, cells))) for _, cells in rows
    )


def _match_headings(cells: list[str]) -> tuple[int, int] | None:
    words = [re.sub(r"[\W_]", "", cell).casefold() for cell in cells]
    file, label = (
        [words.index(word) for word in headings if word in words] for headings in (FILE_HEADINGS, LABEL_HEADINGS)
    )
    return (file[0], label[0]) if file and label else None


def _find_columns(path: Path, rows: list[tuple[int, list[str]]], images: ImageIndex) -> tuple[int, int, int]:
    """Return the index of the first data row, of the file column, and of the label column."""
    for index, (_, cells) in enumerate(rows):
        if columns := _match_headings(cells):
            return index + 1, *columns
        nonempty_columns = [column for column, cell in enumerate(cells) if cell]
        if len(nonempty_columns) == 2 and any(map(images.find_image, cells)):
            file, label = sorted(
                nonempty_columns, key=lambda column: (not images.find_image(cells[column]), "." not in cells[column])
            )
            # Earlier rows with the same file suffix are data rows whose images are missing, not a title.
            suffix = PurePosixPath(cells[file]).suffix
            while index and suffix and any(cell.endswith(suffix) for cell in rows[index - 1][1][file : file + 1]):
                index -= 1
            return index, file, label
    raise UserError(f"{path} needs two columns, headed `file` and `label`, that name the images in {path.parent}.")
