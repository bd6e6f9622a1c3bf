"""Data sets and benchmark inputs: sources, labels and preprocessing. Samples are streamed one at a time."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from harness.config.inputs import Preprocess
from harness.config.task import Task
from harness.errors import UserError

if TYPE_CHECKING:
    from harness.datasets.dataset import Dataset


def open_dataset(
    path: str | Path, preprocess: Preprocess | None = None, classes: Path | None = None, task: Task | None = None
) -> Dataset:
    """Open an .npz, an .npy or an image directory. `classes` is a file that lists the class names in order."""
    from harness.datasets.array_file import ARRAY_SUFFIXES, ArraySource
    from harness.datasets.dataset import Dataset
    from harness.datasets.image_directory import ImageDirectorySource

    path, task = Path(path), task or Task()
    if not path.exists():
        raise UserError(f"No such data set: {path}")
    if path.suffix.lower() == ".json" and path.is_file() and task.metric == "map":
        from harness.datasets.coco_labels import find_image_directory

        path, task = find_image_directory(path), replace(task, labels=path)
    if not path.is_dir() and path.suffix.lower() not in ARRAY_SUFFIXES:
        raise UserError(f"{path} is not a data set. Name an .npz, an .npy or a directory of images.")
    if task.labels and not path.is_dir():
        raise UserError(f"`labels` applies to a directory of images, and {path} is a file.")
    source = ImageDirectorySource(path, task=task) if path.is_dir() else ArraySource(path)
    return Dataset(source, preprocess or Preprocess(), classes, task)
