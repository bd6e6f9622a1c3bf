"""Decode images, and resize them to a model's input."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import PIL
from PIL import ExifTags, Image, ImageOps

from harness.config.inputs import Preprocess
from harness.datasets.pixel_range import (
    WhiteLevels,
    convert_to_8_bit,
    get_sample_type,
    infer_white_levels,
    measure_range,
)
from harness.datasets.source import Region
from harness.errors import UserError
from harness.models.format_detection import reject_pointer_file
from harness.models.graph import Array, Shape, format_shape

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "AVIF")  # not EPS, whose decoder runs a program
MODES = {1: "L", 3: "RGB", 4: "RGBA"}
LETTERBOX_GREY = 114  # the padding value that YOLO models are trained with
BILINEAR = Image.Resampling.BILINEAR


@dataclass(frozen=True)
class ImageGeometry:
    """Every setting that the decoded pixels depend on. It is part of their cache key."""

    height: int
    width: int
    channels: int
    channels_first: bool
    resize: tuple[int, ...]  # the shorter side, or height and width
    crop: bool
    letterbox: bool
    decoder: str = PIL.__version__

    @property
    def shape(self) -> Shape:
        spatial_sizes = self.height, self.width
        return (self.channels, *spatial_sizes) if self.channels_first else (*spatial_sizes, self.channels)

    def decode_file(self, path: Path, white_levels: WhiteLevels) -> Array:
        """Return the image at `path` as uint8 pixels of `self.shape`, with its EXIF orientation applied."""
        with _open_image(path) as image:
            sample_type = get_sample_type(image)
            return self.transform_image(convert_to_8_bit(ImageOps.exif_transpose(image), sample_type, white_levels))

    def transform_array(self, pixels: Array) -> Array:
        return self.transform_image(Image.fromarray(pixels.squeeze(-1) if pixels.shape[2:] == (1,) else pixels))

    def transform_image(self, image: Image.Image) -> Array:
        if image.mode == "P":
            image = image.convert("RGBA")
        pixels = np.asarray(self._resize_image(image.convert(MODES[self.channels]))).reshape(
            self.height, self.width, -1
        )
        return pixels.transpose(2, 0, 1) if self.channels_first else pixels

    def locate_image(self, width: int, height: int) -> Region:
        """Return the region of the input that an image of this size occupies after `_resize_image`."""
        target = self.width, self.height
        scales = self.width / width, self.height / height
        size: Sequence[float] = (width, height) if self.crop else target
        if self.letterbox:
            size = [round(side * min(scales)) for side in (width, height)]
        elif len(self.resize) == 2:
            size = self.resize[::-1]
        elif self.resize:
            size = [side * self.resize[0] // min(width, height) for side in (width, height)]
        left, top = (float(round((outer - inner) / 2)) for outer, inner in zip(target, size, strict=True))
        if not self.letterbox and (growth := max(self.width / size[0], self.height / size[1])) > 1:
            size = [side * growth for side in size]
            left, top = ((outer - inner) / 2 for outer, inner in zip(target, size, strict=True))
        return left / self.width, top / self.height, size[0] / self.width, size[1] / self.height

    def _resize_image(self, image: Image.Image) -> Image.Image:
        size = self.width, self.height
        if self.letterbox:
            return ImageOps.pad(image, size, BILINEAR, color=(LETTERBOX_GREY,) * self.channels)
        if len(self.resize) == 2:
            image = image.resize((self.resize[1], self.resize[0]), BILINEAR)
        elif self.resize:
            width, height = (size * self.resize[0] // min(image.size) for size in image.size)
            image = image.resize((width, height), BILINEAR)
        if not self.resize and not self.crop:
            return image.resize(size, BILINEAR)
        if image.width < self.width or image.height < self.height:
            return ImageOps.fit(image, size, BILINEAR)
        left, top = round((image.width - self.width) / 2), round((image.height - self.height) / 2)
        return image.crop((left, top, left + self.width, top + self.height))


def find_white_levels(dataset_path: Path, image_paths: list[Path]) -> WhiteLevels:
    """Infer the white levels of the images with more than 8 bits per channel. Of the others only the header is read."""
    ranges = []
    for path in image_paths:
        with _open_image(path) as image:
            ranges.append(measure_range(image))
    return infer_white_levels(dataset_path, filter(None, ranges))


def read_image_size(path: Path) -> tuple[int, int]:
    """Return the width and height of the image at `path`, with its EXIF orientation applied."""
    with _open_image(path) as image:
        is_rotated = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.height, image.width) if is_rotated else image.size


def read_stored_pixels(path: Path) -> Array:
    """Return the pixels of the image at `path`, oriented but not converted: a palette image gives its indices."""
    with _open_image(path) as image:
        return np.asarray(ImageOps.exif_transpose(image))


@contextmanager
def _open_image(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=FORMATS) as image:
            yield image
    except PIL.UnidentifiedImageError:
        reject_pointer_file(path)
        raise UserError(f"{path} is not an image in any of the formats {', '.join(FORMATS)}.") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"Cannot decode {path}: {error}") from None


def resolve_geometry(path: Path, name: str, shape: Shape, preprocess: Preprocess) -> ImageGeometry:
    """Return the geometry for input `name`, in whose `shape` -1 is a dynamic dimension.

    `path` is for error messages.
    """
    layout = shape[1:] if len(shape) == 4 or (len(shape) == 3 and shape[-1] not in MODES) else shape
    layout = (*layout, 1) if len(layout) == 2 and len(shape) == 3 else layout
    description = f"input {name!r} is {format_shape(shape)}"
    if len(layout) != 3 or (layout[0] not in MODES and layout[2] not in MODES):
        raise UserError(f"{path} holds images, and {description}, which is not an image shape.")
    channels_first = layout[2] not in MODES
    channels, spatial_sizes = (layout[0], layout[1:]) if channels_first else (layout[2], layout[:2])

    resize, crop = tuple(preprocess.resize or ()), tuple(preprocess.crop or ())
    target_sizes = (crop * 2)[:2] or (resize if len(resize) == 2 or -1 in spatial_sizes else ())
    if -1 in spatial_sizes and not target_sizes:
        raise UserError(f"{path} holds images, and {description}. Give its size with --shape, or `shape` in a suite.")
    target_sizes = (target_sizes * 2)[:2] or spatial_sizes
    too_small = any(size < target for size, target in zip(resize * 2, target_sizes, strict=False))
    if too_small or any(size not in (-1, target) for size, target in zip(spatial_sizes, target_sizes, strict=True)):
        actual = format_shape((resize * 2)[:2] if too_small else target_sizes)
        raise UserError(f"`preprocess` makes images of {actual} from {path}, and {description}.")
    return ImageGeometry(
        target_sizes[0], target_sizes[1], channels, channels_first, resize, bool(crop), preprocess.letterbox
    )
