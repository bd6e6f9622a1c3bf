import json
import re
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from harness.analysis.label_mapping import LabelMappingError
from harness.config.inputs import Preprocess
from harness.datasets.image_decoding import resolve_geometry
from harness.errors import UserError
from harness.runtimes.litert.graph_builder import GraphBuilder, serialize_model
from tests.measurement.accuracy.suites import write_suite
from tests.support import models

SIDE = 64
SIZES = [(128, 64), (64, 128), (256, 192), (96, 96)] * 2
CATEGORY_IDS = [3, 7, 20]
MAP = 'metric = "map"\npreprocess = { letterbox = true }\n'


def build_lookup_model(*tables, names="abcd"):
    """Return a model whose outputs are row `n` of each table, for an image whose centre has the value `n`."""
    graph = GraphBuilder()
    image = graph.add_input("image", (1, SIDE, SIDE, 3))
    bounds = [graph.add_constant(str(n), np.int32(x)) for n, x in enumerate([[0, 32, 32, 0], [1] * 4, [1]])]
    pixel = graph.add_operator("SLICE", [image, *bounds[:2]], "pixel", (1, 1, 1, 1))
    index = graph.add_operator(
        "CAST", [graph.add_operator("RESHAPE", [pixel, bounds[2]], "flat", (1,))], "n", (1,), "int32"
    )
    for name, table in zip(names, map(np.float32, tables), strict=False):
        inputs, shape = [graph.add_constant(f"{name}/table", table), index], (1, *table.shape[1:])
        graph.add_outputs(graph.add_operator("GATHER", inputs, name, shape, options=schema.GatherOptionsT()))
    return serialize_model(graph)


def write_images(directory="data/images"):
    Path(directory).mkdir(parents=True)
    for index, size in enumerate(SIZES):
        Image.new("RGB", size, (index,) * 3).save(f"{directory}/{index}.png")


def generate_scene():
    """Return a COCO document with an object in each quadrant, and detections with errors in position and class."""
    rng, annotations, detections = np.random.default_rng(0), [], []
    for image_id, size in enumerate(SIZES):
        for corner in [(0.08, 0.08), (0.58, 0.08), (0.08, 0.58), (0.58, 0.58)]:
            box, category = np.array([*corner, *rng.uniform(0.2, 0.3, 2)]) * (size * 2), int(rng.choice(CATEGORY_IDS))
            entry = {"image_id": image_id, "category_id": category, "bbox": box.tolist()}
            if image_id:  # the first image has no objects
                annotations.append(entry | {"id": len(annotations) + 1, "area": box[2] * box[3], "iscrowd": 0})
            category = category if rng.random() < 0.8 else int(rng.choice(CATEGORY_IDS))
            box += rng.uniform(-0.02, 0.02, 4) * (size * 2)
            detections.append(entry | {"category_id": category, "bbox": box.tolist(), "score": rng.uniform(0.1, 0.9)})
    images = [{"id": n, "file_name": f"{n}.png", "width": w, "height": h} for n, (w, h) in enumerate(SIZES)]
    categories = [{"id": category, "name": f"name {category}"} for category in CATEGORY_IDS]
    return {"info": {}, "images": images, "annotations": annotations, "categories": categories}, detections


DOCUMENT, DETECTIONS = generate_scene()


def evaluate_with_coco(document):
    truth = COCO()
    truth.dataset = json.loads(json.dumps(document))
    truth.createIndex()
    evaluator = COCOeval(truth, truth.loadRes(json.loads(json.dumps(DETECTIONS))), "bbox")
    evaluator.evaluate(), evaluator.accumulate(), evaluator.summarize()
    assert 0.2 < evaluator.stats[0] < 0.8
    return evaluator.stats[0]


def encode_detections(layout, class_ids=CATEGORY_IDS):
    """Return the output tables of a detector that gives DETECTIONS for letterboxed images."""
    anchor_count = {"yolov5": 252, "ssd": 6, "end2end": 300}.get(layout, 84)
    corners, scores = np.zeros((len(SIZES), anchor_count, 4)), np.zeros((len(SIZES), anchor_count, len(class_ids)))
    for number, detection in enumerate(DETECTIONS):
        image, (x, y, width, height) = detection["image_id"], detection["bbox"]
        size = np.array(SIZES[image] * 2)
        corners[image, number % 4] = ([x, y, x + width, y + height] + (size.max() - size) / 2) / size.max()
        scores[image, number % 4, class_ids.index(detection["category_id"])] = detection["score"]
    best_scores, classes = scores.max(axis=2), scores.argmax(axis=2)
    if layout == "ssd":
        best_scores[:, 4:] = 1  # beyond the count
        return best_scores, corners[..., [1, 0, 3, 2]], np.full(len(SIZES), 4), classes
    if layout == "end2end":
        return [np.dstack([corners * SIDE, best_scores, classes])]
    corners[:, 4:8], scores[:, 4:8] = corners[:, :4] + 0.001, scores[:, :4] * 0.99  # duplicates to suppress
    boxes = np.dstack([(corners[..., :2] + corners[..., 2:]) / 2, corners[..., 2:] - corners[..., :2]])
    if layout == "yolov5":
        objectness = np.random.default_rng(0).uniform(0.9, 1, (len(SIZES), anchor_count, 1))
        return [np.dstack([boxes, objectness, scores / objectness])]
    return {
        "yolov8": [np.dstack([boxes, scores]).swapaxes(1, 2)],
        "yolov8_masks": [np.dstack([boxes, scores, np.ones((8, 84, 32))]).swapaxes(1, 2), np.ones((8, 4, 4, 32))],
        "yolov8_pixels_transposed": [np.dstack([boxes * SIDE, scores])],
        "yolov8_split": [scores.swapaxes(1, 2), boxes.swapaxes(1, 2)],
    }[layout]


def write_coco(document=DOCUMENT):
    write_images()
    Path("data/instances.json").write_text(json.dumps(document))


def write_yolo(keypoints=""):
    write_images()
    Path("data/labels").mkdir()
    for annotation in DOCUMENT["annotations"]:
        x, y, width, height = np.array(annotation["bbox"]) / (SIZES[annotation["image_id"]] * 2)
        with Path(f"data/labels/{annotation['image_id']}.txt").open("a") as file:
            category = CATEGORY_IDS.index(annotation["category_id"])
            print(category, x + width / 2, y + height / 2, width, height, keypoints, file=file)


@pytest.mark.parametrize(
    "layout", ["yolov5", "yolov8", "yolov8_pixels_transposed", "yolov8_split", "yolov8_masks", "ssd", "end2end"]
)
def test_map_agrees_with_pycocotools(evaluate, layout):
    write_yolo()
    case = evaluate({"fp32": build_lookup_model(*encode_detections(layout))}, MAP, "data/images")["fp32"]
    assert case.metric == pytest.approx(evaluate_with_coco(DOCUMENT), abs=1e-6)
    assert case.details["accuracy"]["metric_reference"] == "labels"


@pytest.mark.parametrize(
    ("validation", "settings", "class_ids"),
    [
        ("data", "", CATEGORY_IDS),
        ("data/instances.json", "", list(range(1, 31))),
        ("data/images", 'labels = "data/instances.json"\nclasses = "classes.txt"', [20, 1, 3, 7]),
    ],
)
def test_coco_json_with_crowds_and_sparse_category_ids(evaluate, validation, settings, class_ids):
    annotations = [entry | {"iscrowd": int(entry["id"] % 5 == 0)} for entry in DOCUMENT["annotations"]]
    write_coco(document := DOCUMENT | {"annotations": annotations})
    Path("classes.txt").write_text("".join(f"name {category}\n" for category in class_ids))
    case = evaluate({"fp32": build_lookup_model(*encode_detections("yolov8", class_ids))}, MAP + settings, validation)
    assert case["fp32"].metric == pytest.approx(evaluate_with_coco(document), abs=1e-6)


def test_pose_labels_score_a_detector_and_reject_a_pose_model(evaluate):
    write_yolo(".1 .1 .9 .9")
    settings, expected = (
        MAP + 'detection.label_format = "pose"\n',
        pytest.approx(evaluate_with_coco(DOCUMENT), abs=1e-6),
    )
    [table] = encode_detections("yolov8")
    assert evaluate({"fp32": build_lookup_model(table)}, settings, "data")["fp32"].metric == expected
    with pytest.raises(UserError, match="class count of 3, and the model has 7 values after each box"):
        evaluate({"fp32": build_lookup_model(np.hstack([table, np.full((8, 4, 84), 0.5)]))}, settings, "data")
    Path("classes.txt").write_text("a\nb\nc\nd\n")
    files = {"fp32": build_lookup_model(*encode_detections("yolov8", [*CATEGORY_IDS, 21]))}
    assert evaluate(files, settings + 'classes = "classes.txt"', "data")["fp32"].metric == expected


@pytest.mark.parametrize(("has_labels", "heading"), [(True, "mAP"), (False, "mAP vs FP32")])
def test_the_summary_names_the_metric_and_its_reference(boardbench, has_labels, heading):
    write_yolo() if has_labels else write_images()
    suite = write_suite({"fp32": build_lookup_model(*encode_detections("yolov8"))}, MAP, "data")
    output = boardbench("run", suite, "--trials", 1, "--warmup", 1, "--runs", 5).out
    expected = evaluate_with_coco(DOCUMENT) if has_labels else 1
    assert re.search(rf"{heading}\n─+\nfp32 .*{expected:.4f}\n", output), output


def test_misnumbered_categories_are_named(evaluate):
    write_coco()
    files = {"fp32": build_lookup_model(*encode_detections("ssd"))}  # its class count is unknown
    with pytest.raises(LabelMappingError, match='label_order = "natural" and label_offset = 0'):
        evaluate(files, MAP, "data")
    assert evaluate(files, MAP + 'label_order = "natural"', "data")["fp32"].metric > 0.2


def test_collapsed_scores_miss_the_budget_without_labels(boardbench):
    write_images()
    [table] = encode_detections("yolov8")
    collapsed = np.hstack([table[:, :4], 0 * table[:, 4:]])
    files = {
        "fp32": build_lookup_model(table),
        "near": build_lookup_model(table * 1.01),
        "bad": build_lookup_model(collapsed),
    }
    suite = write_suite(files, MAP + 'budget = { metric = 0.5 }\nship = "bad"', "data")
    result = boardbench("run", suite, "--trials", 1, "--warmup", 1, "--runs", 5, "--json")
    metrics = {case["variant"]: case["metric"] for case in result.json["cases"]}
    assert result.code == 1
    assert metrics["fp32"] == pytest.approx(1) and metrics["bad"] == 0 and 0.8 < metrics["near"] < 1


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        ("data/labels/1.txt", "0 .5 .5 .1 .1\n0 32 32 8 8", r"1\.txt, line 2: '0 32 32 8 8'"),
        ("data/labels/1.txt", "0 0,5 0,5 0,1 0,1", "line 1"),
        ("data/labels/1.txt", "9 .5 .5 .1 .1", "category 9 maps to class 9"),
        ("data/a.json", json.dumps(DOCUMENT)[:-9], "is not COCO JSON"),
        ("data/a.json", json.dumps(DOCUMENT).replace("1.png", "x.png"), "'x.png' names no image"),
        ("data/a.json", json.dumps(DOCUMENT).replace('"bbox": [', '"bbox": [1, ', 1), r"annotations\[0\]\.bbox"),
    ],
    ids=["pixels", "decimal_comma", "class", "truncated", "image", "bbox"],
)
def test_invalid_labels_are_named(evaluate, path, content, message):
    write_yolo()
    Path(path).write_text(content)
    with pytest.raises(UserError, match=message):
        evaluate({"fp32": build_lookup_model(*encode_detections("yolov8"))}, MAP, "data")


def test_label_files_are_found_in_any_dialect_or_reported(evaluate):
    write_yolo()
    files = {"fp32": build_lookup_model(*encode_detections("yolov8"))}
    for path in list(Path("data/labels").iterdir()):
        path.rename(path.with_suffix(".TXT")).write_text(
            "\ufeff" + path.with_suffix(".TXT").read_text(), newline="\r\n"
        )
    assert evaluate(files, MAP, "data")["fp32"].metric == pytest.approx(evaluate_with_coco(DOCUMENT), abs=1e-6)
    for path in list(Path("data/labels").iterdir()):
        path.rename(path.with_name(f"other_{path.stem}.txt"))
    with pytest.raises(UserError, match=r"labels has no \.txt file that is named after an image"):
        evaluate(files, MAP, "data")


def test_a_model_that_does_not_fit_the_metric_is_rejected(evaluate):
    write_images()
    with pytest.raises(UserError, match=r"map cannot decode the outputs of fp32.tflite \(10 for each sample\)"):
        evaluate({"fp32": build_lookup_model(np.zeros((8, 10)))}, MAP, "data")
    offsets = np.random.default_rng(0).normal(size=(8, 100, 4))
    case = evaluate({"fp32": build_lookup_model(offsets, np.full((8, 100, 3), 0.5))}, MAP, "data")["fp32"]
    assert case.status == "failed" and "an SSD's decoded boxes" in case.error
    with pytest.raises(UserError, match="no FP32 variant to score against"):
        evaluate({"int8": models.build_linear_model(np.eye(4), "int8")}, 'metric = "cosine"', inputs=np.eye(4))


@pytest.mark.parametrize("size", [(300, 110), (90, 250), (40, 50)])
@pytest.mark.parametrize(
    "settings", [{}, {"letterbox": True}, {"resize": 70}, {"resize": [80, 100], "crop": 64}, {"crop": 64}], ids=str
)
def test_the_region_of_an_image_is_where_preprocessing_puts_it(size, settings):
    geometry = resolve_geometry(Path(), "image", (1, SIDE, SIDE, 3), Preprocess(**settings))
    pixels = np.zeros((*size[::-1], 3), np.uint8)
    pixels[round(0.44 * size[1]) : round(0.6 * size[1]), round(0.42 * size[0]) : round(0.54 * size[0])] = 255
    rows, columns = np.nonzero(geometry.transform_array(pixels)[..., 0] > 127)
    left, top, width, height = np.array(geometry.locate_image(*size)) * SIDE
    expected = left + 0.42 * width, left + 0.54 * width, top + 0.44 * height, top + 0.6 * height
    assert (columns.min(), columns.max() + 1, rows.min(), rows.max() + 1) == pytest.approx(expected, abs=1.2)


def compute_miou(expected, predicted, class_count):
    expected, predicted = expected[expected != 255], predicted[expected != 255]
    pairs = [(expected == index, predicted == index) for index in range(class_count)]
    return np.mean([(a & b).sum() / (a | b).sum() for a, b in pairs if (a | b).any()])


@pytest.mark.parametrize("channels_first", [False, True])
def test_miou_against_letterboxed_masks_and_against_fp32(evaluate, channels_first):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(len(SIZES), 16, 16, 4))
    noisy = scores + rng.normal(0, 0.3, scores.shape)
    files = {
        name: build_lookup_model(np.moveaxis(table, 3, 1) if channels_first else table)
        for name, table in (("fp32", scores), ("noisy", noisy))
    }
    write_images()
    settings = MAP.replace("map", "miou")
    cases = evaluate(files, settings, "data")
    assert cases["fp32"].metric == 1
    assert cases["noisy"].metric == pytest.approx(compute_miou(scores.argmax(3), noisy.argmax(3), 4))

    Path("data/masks").mkdir()
    masks, predictions = [], []
    for index, (width, height) in enumerate(SIZES):
        side = max(width, height)
        enlarged = scores[index].argmax(2).repeat(side // 16, 0).repeat(side // 16, 1)
        predictions.append(enlarged[(side - height) // 2 :, (side - width) // 2 :][:height, :width])
        masks.append(
            np.where(rng.random((height, width)) < 0.8, predictions[-1], rng.choice([0, 255], (height, width)))
        )
        Image.fromarray(masks[-1].astype(np.uint8)).save(f"data/masks/{index}.png")
    expected = compute_miou(*(np.concatenate([x.ravel() for x in arrays]) for arrays in (masks, predictions)), 4)
    assert evaluate(files, settings, "data")["fp32"].metric == pytest.approx(expected)


def test_miou_with_masks_in_an_array_file(evaluate):
    inputs = np.random.default_rng(0).normal(size=(5, 8, 8, 3)).astype(np.float32)
    model = {"fp32": models.build_identity_model((1, 8, 8, 3))}
    assert evaluate(model, 'metric = "miou"', inputs=inputs, labels=inputs.argmax(3))["fp32"].metric == 1
    inputs[..., 0] = -9
    with pytest.raises(LabelMappingError, match="label_offset = 1"):
        evaluate(model, 'metric = "miou"', inputs=inputs, labels=inputs.argmax(3) - 1)
    logits, binary = inputs[..., 1:2], {"fp32": models.build_identity_model((1, 8, 8, 1))}
    assert evaluate(binary, 'metric = "miou"', inputs=logits, labels=255 * (logits > 0))["fp32"].metric == 1


def test_cosine_against_fp32_and_against_vectors(evaluate):
    inputs, weights, noise, targets = np.random.default_rng(0).normal(size=(4, 16, 16)).astype(np.float32)
    files = {"fp32": models.build_linear_model(weights), "noisy": models.build_linear_model(weights + noise / 3)}

    def compute_cosine(a, b):
        return np.mean(np.sum(a * b, axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1))

    cases = evaluate(files, 'metric = "cosine"', inputs=inputs, labels=np.arange(16) + 100)
    assert (cases["fp32"].metric, cases["fp32"].top1) == (1, None)
    assert cases["noisy"].metric == pytest.approx(compute_cosine(inputs @ weights.T, inputs @ (weights + noise / 3).T))
    case = evaluate(files, 'metric = "cosine"', inputs=inputs, labels=targets)["fp32"]
    assert case.metric == pytest.approx(compute_cosine(inputs @ weights.T, targets), abs=1e-6)


@pytest.mark.real_data
def test_map_decodes_the_detection_postprocess_operator(evaluate, data_dir):
    content = (data_dir / "models/regressions/detector.tflite").read_bytes()
    cases = evaluate(
        {"fp32": content, "same": content + bytes(4)}, 'metric = "map"', data_dir / "models/regressions/detector.npz"
    )
    assert [case.metric for case in cases.values()] == pytest.approx([1, 1])
