"""Stream samples from a directory of images. Decoded pixels are stored in the host cache."""

import hashlib
import math
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from harness.config.inputs import Preprocess
from harness.config.task import Task
from harness.datasets.annotations import ObjectLabels
from harness.datasets.label_file import read_label_file
from harness.datasets.mask_files import exclude_masks, find_masks
from harness.datasets.source import Region, SampleColumn, check_sample_count, hash_file
from harness.datasets.yolo_labels import read_yolo_labels
from harness.errors import UserError
from harness.host_cache import compute_cache_key, get_or_build_entry
from harness.models.graph import Array, Shape, Tensor

if TYPE_CHECKING:
    from harness.datasets.image_decoding import ImageGeometry

# HEIC cannot be decoded. It is listed so that such photos raise an error and are not silently ignored.
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".avif", ".heic")
}
LABEL_FILES = ("labels.csv", "labels.tsv")
IGNORED_DIRECTORIES = {"__MACOSX", "@eaDir", "__pycache__"}
MAX_DECODER_THREADS = 8
DECODE_BUFFER_SIZE = 32
_PIXELS_FILE = "pixels"


class ImageDirectorySource:
    """A data set of image files, labelled by subdirectory or by a label file."""

    def __init__(self, path: Path, limit: int | None = None, task: Task | None = None) -> None:
        """With `limit`, use only that many images and no labels; `path` may then be a single image."""
        self.path = path
        self._directory = path if path.is_dir() else path.parent
        self._names = _find_images(path) if path.is_dir() else [path.name]
        task = task or Task()
        if task.metric == "miou":
            self._names = exclude_masks(path, self._names, task.labels)
        if not self._names:
            raise UserError(f"{path} holds no images ({', '.join(sorted(IMAGE_SUFFIXES - {'.heic'}))}).")
        labels = None if limit or task.metric in ("map", "miou") else self._read_labels()
        self.objects = self._read_objects(task) if task.metric == "map" else None
        self.masks = find_masks(path, self._names, task.labels) if task.metric == "miou" else None
        self._names = sorted(labels or (self.objects.images if self.objects else self._names))[:limit]
        self.files: list[str] | None = self._names
        self.labels = np.array([labels[name] for name in self._names]) if labels else None
        self.count = len(self._names)
        self._lock = threading.Lock()
        self._digest = ""

    def _read_labels(self) -> dict[str, str] | None:
        for file in sorted(self.path.iterdir()):
            if file.name.lower() in LABEL_FILES:
                return read_label_file(file, self._names)
        labels = {name: name.split("/")[0] for name in self._names if "/" in name}
        if len(set(labels.values())) < 2 and not any(label.isdecimal() for label in labels.values()):
            return None
        if len(labels) < len(self._names):
            unlabelled = next(name for name in self._names if name not in labels)
            raise UserError(
                f"{self.path} has a subdirectory per class, and {unlabelled} is in none. Move it, or add labels.csv."
            )
        return labels

    def _read_objects(self, task: Task) -> ObjectLabels | None:
        from harness.datasets.coco_labels import find_coco_file, read_coco_labels

        path = task.labels or find_coco_file(self.path)
        if path and path.is_file():
            objects: ObjectLabels | None = read_coco_labels(path, self.path, self._names)
        else:
            objects = read_yolo_labels(self.path, self._names, path, task.detection.label_format)
        if objects and not objects.used_categories:
            raise UserError(f"{objects.path}: the labels contain no object, so `map` is undefined.")
        return objects

    def compute_digest(self) -> str:
        with self._lock:
            if not self._digest:
                content = hashlib.sha256()
                for name in self._names:
                    content.update(hash_file(self._directory / name).encode())
                self._digest = content.hexdigest()
            return self._digest

    def get_columns(self, inputs: list[Tensor], shapes: list[Shape], preprocess: Preprocess) -> list[SampleColumn]:
        from harness.datasets.image_decoding import resolve_geometry  # Pillow is slow to import

        if len(inputs) != 1:
            names = ", ".join(tensor.name for tensor in inputs)
            raise UserError(f"{self.path} can feed one input, and the model has {names}. Use an .npz with those names.")
        geometry = resolve_geometry(self.path, inputs[0].name, shapes[0], preprocess)
        read, read_regions = partial(self._iter_samples, geometry), partial(self._read_regions, geometry)
        return [SampleColumn(geometry.shape, np.dtype(np.uint8), read, self.count, read_regions)]

    @cached_property
    def _image_sizes(self) -> list[tuple[int, int]]:
        from harness.datasets.image_decoding import read_image_size

        return [read_image_size(self._directory / name) for name in self._names]

    def _read_regions(self, geometry: ImageGeometry) -> list[Region]:
        return [geometry.locate_image(*size) for size in self._image_sizes]

    def _iter_samples(self, geometry: ImageGeometry) -> Iterator[Array]:
        key = compute_cache_key([self.compute_digest(), repr(geometry)])
        entry = get_or_build_entry("images", key, partial(self._decode_images, geometry))
        with (entry / _PIXELS_FILE).open("rb") as file:
            for _ in range(self.count):
                yield np.frombuffer(file.read(math.prod(geometry.shape)), np.uint8).reshape(geometry.shape)

    def _decode_images(self, geometry: ImageGeometry, entry: Path) -> None:
        from harness.datasets.image_decoding import find_white_levels

        paths = [self._directory / name for name in self._names]
        decode = partial(geometry.decode_file, white_levels=find_white_levels(self.path, paths))
        thread_count = min(os.process_cpu_count() or 1, MAX_DECODER_THREADS)
        with ThreadPoolExecutor(thread_count) as pool, (entry / _PIXELS_FILE).open("wb") as file:
            file.writelines(pixels.tobytes() for pixels in pool.map(decode, paths, buffersize=DECODE_BUFFER_SIZE))


def _find_images(root: Path) -> list[str]:
    def raise_user_error(error: OSError) -> None:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.")

    names: list[str] = []
    seen_directories = set()
    for directory, subdirectories, files in os.walk(root, onerror=raise_user_error, followlinks=True):
        seen_directories.add(Path(directory).resolve())
        subdirectories[:] = [
            name
            for name in subdirectories
            if name[0] != "."
            and name not in IGNORED_DIRECTORIES
            and Path(directory, name).resolve() not in seen_directories
        ]
        prefix = Path(directory).relative_to(root)
        names += [
            str(prefix / name) for name in files if name[0] != "." and Path(name).suffix.lower() in IMAGE_SUFFIXES
        ]
        check_sample_count(root, len(names))
    return sorted(names)
