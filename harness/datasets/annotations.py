"""The ground truth of detection and segmentation, and the search for its files."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from harness.config.task import YoloLabelFormat
from harness.errors import UserError
from harness.grouping import group_by
from harness.models.graph import Array

_IMAGE_DIRECTORIES = ("images", "image", "jpegimages")


@dataclass(frozen=True)
class ImageObjects:
    """The labelled objects in one image."""

    size: tuple[float, float]  # the image's width and height, in the unit of `boxes`
    boxes: Array  # rows of left, top, width, height
    categories: Array  # as stored
    is_crowd: Array


@dataclass(frozen=True)
class ObjectLabels:
    """The objects in each image of a data set."""

    images: dict[str, ImageObjects]  # by file name, relative to the data set
    category_names: dict[int, str] | None  # None if the categories are class indices, as in YOLO labels
    path: Path
    yolo_format: YoloLabelFormat | None = None  # None for plain boxes

    @cached_property
    def used_categories(self) -> list[int]:
        return sorted({category for image in self.images.values() for category in image.categories.tolist()})

    @property
    def class_count(self) -> int:
        return len(self.category_names) if self.category_names else self.used_categories[-1] + 1

    def compute_digest(self) -> str:
        content = hashlib.sha256(repr(self.category_names).encode())
        for _, image in sorted(self.images.items()):
            content.update(
                repr([image.size, *(x.tolist() for x in (image.boxes, image.categories, image.is_crowd))]).encode()
            )
        return content.hexdigest()


def find_label_files(
    root: Path, images: Sequence[str], suffix: str, directory_names: Sequence[str], directory: Path | None
) -> dict[str, Path]:
    """Return the label file of each of `images` that has one. It has the image's name, with `suffix`.

    It is in `directory`, if that is set. Otherwise it is under one of `directory_names`, in any letter case, which is
    in `root` or replaces `images` in the image's path. Raises UserError if only unusable label files are found.
    """
    files, searched = {}, set[Path]()
    for parent, siblings in group_by(images, lambda image: Path(image).parent).items():
        if directory:
            directories = [directory.joinpath(*parent.parts[start:]) for start in range(len(parent.parts) + 1)]
        else:
            directories = _list_label_directories(root, parent, directory_names)
        searched.update(directories)
        for image in siblings:
            if file := find_existing_file([path / f"{Path(image).stem}{suffix}" for path in directories]):
                files[image] = file
    if not files and (unmatched := directory or _find_unusable_labels(sorted(searched), images, suffix)):
        raise UserError(f"{unmatched} has no {suffix} file that is named after an image in {root}.")
    return files


def _list_label_directories(root: Path, image_directory: Path, names: Sequence[str]) -> list[Path]:
    """Return the existing directories that may hold the labels of `image_directory`, which is relative to `root`."""
    parts = (root / image_directory).absolute().parts
    indices = [index for index, part in enumerate(parts) if part.lower() in _IMAGE_DIRECTORIES][-1:]
    locations = [*((Path(*parts[:index]), Path(*parts[index + 1 :])) for index in indices), (root, image_directory)]
    return [
        path / tail
        for head, tail in locations
        for name in names
        for path in sorted(head.glob(name, case_sensitive=False))
        if (path / tail).is_dir()
    ]


def _find_unusable_labels(directories: Sequence[Path], images: Sequence[str], suffix: str) -> Path | None:
    """Return a directory with a file that has `suffix`, or an image's name as in NAME.xml or NAME_mask.gif."""
    stems = {Path(image).stem for image in images}
    for directory in directories:
        for path in directory.glob("[!.]*.*"):
            if path.suffix.lower() == suffix or stems.intersection((path.stem, path.stem.rpartition("_")[0])):
                return directory
    return None


def check_orientation(source: str, label_size: tuple[float, float], image_size: tuple[int, int]) -> None:
    """Raise UserError, naming `source`, if the labels' width and height are the image's height and width."""
    if label_size != image_size and label_size == image_size[::-1]:
        raise UserError(
            f"{source} is {label_size[0]:g}x{label_size[1]:g}, and its image is {image_size[0]}x{image_size[1]} with "
            "the EXIF orientation applied. If the labels ignore that orientation, remove the tag from the image."
        )


def find_existing_file(paths: Sequence[Path]) -> Path | None:
    """Return the first of `paths` that exists, with its suffix in lower or upper case."""
    spellings = (spelling for path in paths for spelling in (path, path.with_suffix(path.suffix.upper())))
    return next((path for path in spellings if path.is_file()), None)
