"""Read the bounding boxes in a COCO JSON file."""

import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeFloat, ValidationError

from harness.datasets.annotations import ImageObjects, ObjectLabels, check_orientation
from harness.datasets.label_file import ImageIndex, normalize_text, read_text
from harness.errors import UserError
from harness.grouping import group_by


class _Entry(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True)


class _Image(_Entry):
    id: int | str
    file_name: str
    width: NonNegativeFloat | None = None  # some exporters write 0 for an unknown size
    height: NonNegativeFloat | None = None


class _Annotation(_Entry):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, NonNegativeFloat, NonNegativeFloat]
    iscrowd: bool | None = None


class _Category(_Entry):
    id: int
    name: str = ""


class _Document(_Entry):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category] = []


def find_coco_file(root: Path) -> Path | None:
    """Return the COCO file in `root` or `root/annotations`, or the one named after `root` in COCO's layout."""
    root = root.absolute()
    paths = [path for prefix in ("", "annotations/") for path in root.glob(f"{prefix}[!.]*.json", case_sensitive=False)]
    name = f"annotations/instances_{root.name}.json"
    paths = paths or [parent / name for parent in root.parents[:2] if (parent / name).is_file()][:1]
    paths = sorted(path for path in paths if '"bbox"' in read_text(path))
    if len(paths) > 1:
        raise UserError(f"{root} has several COCO files: {', '.join(p.name for p in paths)}. Set `labels` to one.")
    return paths[0] if paths else None


def find_image_directory(path: Path) -> Path:
    """Return the directory of the images that the COCO file at `path` lists."""
    parent, split = path.absolute().parent, path.stem.rpartition("_")[2]
    candidates = [root / name for root in (parent, parent.parent) for name in (split, f"images/{split}", "images")]
    for image in _parse_document(path).images[:1]:
        for directory in (parent, *candidates, parent.parent):
            if (directory / image.file_name.replace("\\", "/")).is_file():
                return directory
    raise UserError(f"Cannot find the images of {path}. Set `validation` to their directory, and `labels` to the file.")


def read_coco_labels(path: Path, root: Path, images: Sequence[str]) -> ObjectLabels:
    """Return the objects in the images that the file at `path` lists. `images` are the files that exist in `root`."""
    from harness.datasets.image_decoding import read_image_size  # Pillow is slow to import

    document, index = _parse_document(path), ImageIndex(list(images))
    annotations = group_by(document.annotations, lambda annotation: str(annotation.image_id))
    image_ids = {str(image.id) for image in document.images}
    if len(image_ids) < len(document.images):
        raise UserError(f"{path}: two entries of `images` have the same id.")
    for image_id in sorted(annotations.keys() - image_ids):
        raise UserError(f"{path}: an annotation has the image_id {image_id}, which is not in `images`.")
    used_ids = {annotation.category_id for annotation in document.annotations}
    names = {category.id: normalize_text(category.name) for category in document.categories}
    names = names or {category_id: str(category_id) for category_id in used_ids}
    for category_id in sorted(used_ids - names.keys()):
        raise UserError(f"{path}: an annotation has the category_id {category_id}, which is not in `categories`.")

    objects = {}
    for image in document.images:
        file_name = normalize_text(image.file_name)
        name = index.find_image(file_name) or index.find_image(PureWindowsPath(file_name).name)
        if not name or name in objects:
            raise UserError(f"{path}: {file_name!r} names no image in {root}, or more than one, or is listed twice.")
        rows = annotations.get(str(image.id), [])
        image_size = read_image_size(root / name)
        label_size = (image.width, image.height) if image.width and image.height else image_size
        check_orientation(f"{path}: the entry of {name}", label_size, image_size)
        objects[name] = ImageObjects(
            label_size,
            np.array([row.bbox for row in rows], np.float64).reshape(-1, 4),
            np.array([row.category_id for row in rows], np.int64),
            np.array([bool(row.iscrowd) for row in rows], bool),
        )
    return ObjectLabels(objects, names, path)


def _parse_document(path: Path) -> _Document:
    try:
        return _Document.model_validate_json(read_text(path))
    except ValidationError as error:
        first = error.errors()[0]
        location = re.sub(r"\.(\d+)", r"[\1]", ".".join(map(str, first["loc"])))
        raise UserError(f"{path} is not COCO JSON: {location + ': ' if location else ''}{first['msg']}.") from None
