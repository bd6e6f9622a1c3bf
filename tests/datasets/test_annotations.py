"""The directory layouts and file formats in which annotation tools save boxes and masks."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from harness.config.task import DetectionSettings, Task
from harness.datasets import open_dataset
from harness.errors import UserError

MASK = np.uint8([[0, 1, 1], [0, 0, 1]])


def save_image(path, image=None, orientation=1):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    (image or Image.fromarray(MASK)).save(path, exif=exif)


def write_text(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def write_coco(path, width=3, height=2):
    images = [{"id": 1, "file_name": "a.jpg", "width": width, "height": height}]
    write_text(
        path, json.dumps({"images": images, "annotations": [{"image_id": 1, "category_id": 1, "bbox": [1] * 4}]})
    )


@pytest.mark.parametrize(
    ("validation", "image", "mask"),
    [
        ("data", "data/Images/a.jpg", "data/Masks/a.PNG"),
        ("data", "data/image/a.jpg", "data/mask/a.png"),
        ("data", "data/a.b.jpg", "data/LABELS/a.b.png"),
        ("data/images/val", "data/images/val/a.jpg", "data/Annotations/val/a.png"),
        ("data/JPEGImages", "data/JPEGImages/a.jpg", "data/SegmentationClass/a.png"),
    ],
)
def test_masks_are_found_and_are_not_samples(validation, image, mask):
    save_image(image)
    save_image(mask)
    dataset = open_dataset(validation, task=Task("miou"))
    assert len(dataset) == 1
    assert dataset.read_mask(0).tolist() == MASK.tolist()


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "I;16"])
def test_a_mask_is_read_in_any_mode(mode):
    save_image("data/images/a.jpg")
    save_image("data/masks/a.png", Image.fromarray(MASK > 0) if mode == "1" else Image.fromarray(MASK).convert(mode))
    assert open_dataset("data", task=Task("miou")).read_mask(0).tolist() == MASK.tolist()


@pytest.mark.parametrize(
    ("metric", "path"),
    [("miou", "masks/a.jpg"), ("miou", "masks/a_mask.gif"), ("miou", "masks/b.png"), ("map", "Labels/a.xml")],
)
def test_labels_in_another_format_are_not_ignored(metric, path):
    save_image("data/images/a.jpg")
    write_text(f"data/{path}", "")
    with pytest.raises(UserError, match=rf"{Path(path).parent} has no \.(png|txt) file that is named after an image"):
        open_dataset("data/images", task=Task(metric))


def test_annotations_of_another_task_are_ignored():
    save_image("data/images/a.jpg")
    write_coco("data/annotations/instances.json")
    assert not open_dataset("data", task=Task("miou")).has_masks


@pytest.mark.parametrize("validation", ["data/val", "data/images/val"])
@pytest.mark.parametrize("size", [(3, 2), (0, 0), (None, None)])
def test_a_coco_file_is_found_by_the_name_of_the_split(validation, size):
    save_image(f"{validation}/a.jpg")
    write_coco("data/annotations/instances_val.json", *size)
    write_coco("data/annotations/instances_train.json", 6, 4)
    assert open_dataset(validation, task=Task("map")).objects.images["a.jpg"].size == (3, 2)


@pytest.mark.parametrize("metric", ["map", "miou"])
def test_labels_that_ignore_the_exif_orientation_are_rejected(metric):
    save_image("data/a.jpg", orientation=6)
    write_coco("data/coco.json") if metric == "map" else save_image("data/masks/a.png")
    with pytest.raises(UserError, match="is 3x2, and its image is 2x3 with the EXIF orientation applied"):
        open_dataset("data", task=Task(metric))


def test_a_mask_has_its_own_exif_orientation_applied():
    save_image("data/a.jpg", orientation=6)
    save_image("data/masks/a.png", orientation=6)
    assert open_dataset("data", task=Task("miou")).read_mask(0).tolist() == np.rot90(MASK, -1).tolist()


BOX = [0.3, 0.4, 0.4, 0.2]  # left, top, width and height
POSE = "0 .5 .5 .4 .2"
DIAMOND = "0 .3 .5 .5 .4 .7 .5 .5 .6"
TRIANGLE = "0 .3 .4 .7 .4 .5 .6"


def open_yolo_dataset(lines, label_format=None):
    for index, line in enumerate(lines):
        save_image(f"data/images/{index}.jpg")
        write_text(f"data/labels/{index}.txt", line)
    return open_dataset("data", task=Task("map", detection=DetectionSettings(label_format=label_format)))


@pytest.mark.parametrize(
    ("lines", "label_format"),
    [
        pytest.param([POSE + " .4 .5 2" * 16 + " 0 0 0"], None, id="17_keypoints"),
        pytest.param([POSE + " .4 .5 1 0 0 0", POSE + " .4 .5 2.0 .6 .5 1"], None, id="visibility_in_another_file"),
        pytest.param([POSE + " .4 .5 .6 .5"], "pose", id="no_visibility"),
        pytest.param([POSE + " .4 .5 .93"], "pose", id="keypoint_confidence"),
        pytest.param([DIAMOND, DIAMOND, "0 .3 .4 .7 .45 .7 .6 .4 .6"], None, id="oriented_boxes"),
        pytest.param([TRIANGLE, TRIANGLE + " .4 .5", POSE], None, id="polygons_and_a_box"),
        pytest.param([TRIANGLE], "polygon", id="one_polygon"),
    ],
)
def test_yolo_labels_give_the_box_of_each_object(lines, label_format):
    images = open_yolo_dataset(lines, label_format).objects.images
    np.testing.assert_allclose([image.boxes for image in images.values()], [[BOX]] * len(lines))


@pytest.mark.parametrize(
    "lines",
    [
        pytest.param([POSE + " .4 .5 .6 .5"] * 2, id="no_visibility"),
        pytest.param([POSE + " .4 .5 1 0 0 0"], id="visibility_0_or_1"),
        pytest.param([POSE + " .4 .5 .93 .6 .5 .88"], id="even_keypoint_confidence"),
        pytest.param([POSE + " .4 .5 .93"], id="odd_keypoint_confidence"),
        pytest.param([POSE + " .4 .5", "1 .5 .5 .4 .2 .4 .5 .6 .5"], id="keypoint_count_by_class"),
    ],
)
def test_ambiguous_yolo_labels_are_rejected(lines):
    with pytest.raises(UserError, match=r"0\.txt, line 1: .*detection\.label_format"):
        open_yolo_dataset(lines)


def test_label_format_changes_the_hash_only_if_it_changes_the_boxes():
    assert open_yolo_dataset([DIAMOND]).hash == open_yolo_dataset([DIAMOND], "polygon").hash
    assert open_yolo_dataset([DIAMOND]).hash != open_yolo_dataset([DIAMOND], "pose").hash
