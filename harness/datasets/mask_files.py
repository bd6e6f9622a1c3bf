"""Find and read segmentation masks: a PNG for each image, whose pixel values are class indices."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from harness.datasets.annotations import check_orientation, find_label_files
from harness.errors import UserError
from harness.models.graph import Array

MASK_DIRECTORIES = ("masks", "mask", "labels", "label", "annotations", "segmentationclass")


def exclude_masks(root: Path, images: Sequence[str], directory: Path | None) -> list[str]:
    """Return the files among `images`, which are relative to `root`, that are not in a directory of masks."""
    return [
        image
        for image in images
        if not set(Path(image.lower()).parts).intersection(MASK_DIRECTORIES)
        and not (directory and (root / image).absolute().is_relative_to(directory))
    ]


def find_masks(root: Path, images: Sequence[str], directory: Path | None) -> list[Path] | None:
    """Return the mask of each of `images`, or None if none has one. Raise `UserError` if only some have."""
    from harness.datasets.image_decoding import read_image_size  # Pillow is slow to import

    files = find_label_files(root, images, ".png", MASK_DIRECTORIES, directory)
    if files and (missing := next((image for image in images if image not in files), None)):
        raise UserError(f"{root}: {missing} has no mask named {Path(missing).stem}.png, and other images have one.")
    for image, mask in files.items():
        check_orientation(str(mask), read_image_size(mask), read_image_size(root / image))
    return list(files.values()) or None


def read_mask(path: Path) -> Array:
    """Return the stored values, or the palette indices, of the mask at `path`."""
    from harness.datasets.image_decoding import read_stored_pixels  # Pillow is slow to import

    pixels = read_stored_pixels(path)
    if pixels.ndim == 3 and pixels.shape[2] >= 3 and (pixels[..., :3] != pixels[..., :1]).any():
        raise UserError(f"{path} is a colour image. Save each mask with class indices, as greyscale or with a palette.")
    return np.asarray(pixels if pixels.ndim == 2 else pixels[..., 0], np.int64)
