import shutil
import struct
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from harness.config.inputs import Preprocess
from harness.datasets import open_dataset
from harness.datasets.image_decoding import ImageGeometry
from harness.errors import UserError
from harness.host_cache import get_cache_root
from tests.support import models

RED, BLUE = (255, 0, 0), (0, 0, 255)


def make_signature(shape, dtype="float32", quantization=None):
    return models.parse_content(models.build_identity_model(shape, dtype, quantization)).signatures[0]


def load_inputs(path, signature, **preprocess):
    return np.concatenate([sample[0] for sample in open_dataset(path, Preprocess(**preprocess)).iter_inputs(signature)])


def save_image(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or Image.new("RGB", (4, 4))).save(path, **options)


def make_two_colour_image(width, height):
    image = Image.new("RGB", (width, height), RED)
    image.paste(BLUE, (width // 2, 0, width, height))
    return image


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", ["C", "F"])
def test_arrays_with_labels(tmp_path, write, order):
    values = np.arange(24, dtype=">f8").reshape(3, 2, 4).copy(order)
    write(tmp_path / "data.npz", inputs=values, labels=[[2], [0], [1]])
    assert open_dataset(tmp_path / "data.npz").labels.tolist() == [2, 0, 1]
    assert np.array_equal(load_inputs(tmp_path / "data.npz", make_signature((1, 2, 4, 1)))[..., 0], values)


def test_one_hot_labels_are_classes_and_boxes_are_not(tmp_path):
    np.savez(tmp_path / "hot.npz", inputs=np.zeros((2, 4)), labels=np.eye(3)[[2, 1]])
    np.savez(tmp_path / "boxes.npz", inputs=np.zeros((2, 4)), labels=np.full((2, 4), 0.5))
    assert open_dataset(tmp_path / "hot.npz").labels.tolist() == [2, 1]
    boxes = open_dataset(tmp_path / "boxes.npz")
    assert boxes.labels is None and boxes.targets.shape == (2, 4)


def test_several_inputs_by_name(tmp_path):
    signature = models.parse_content(models.build_embedding_model()).signatures[0]
    np.savez(tmp_path / "data.npz", mask=np.ones((2, 16), bool), ids=np.full((2, 16), 7))
    ids, mask = next(open_dataset(tmp_path / "data.npz").iter_inputs(signature))
    assert (ids.dtype, ids.shape, mask.shape, ids[0, 0]) == (np.int32, (1, 16), (1, 16, 1), 7)
    np.savez(tmp_path / "short.npz", ids=np.zeros((2, 16), int))
    with pytest.raises(UserError, match="no array for input 'mask'; it holds ids"):
        open_dataset(tmp_path / "short.npz").iter_inputs(signature)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"inputs": np.zeros((2, 3, 4))}, "samples of 3x4, and input 'x' is 1x4x3"),
        ({"inputs": np.zeros((2, 4, 3)), "labels": [1]}, "2 samples and 1 labels"),
        ({"inputs": np.zeros((0, 4, 3))}, "no samples"),
        ({"inputs": np.full((2, 4, 3), np.nan)}, "NaN"),
        ({"inputs": np.array([print], object)}, "can run code"),
        ({"inputs": np.zeros((2, 4, 3)), "labels": np.array([print, print])}, "can run code"),
    ],
)
def test_bad_arrays(tmp_path, arrays, message):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(UserError, match=message):
        open_dataset(tmp_path / "data.npz").check_samples(make_signature((1, 4, 3)))


@pytest.mark.parametrize("name", ["data.npz", "data.npy"])
def test_a_corrupt_file_is_read_or_rejected(tmp_path, name):
    path, rng, signature = tmp_path / name, np.random.default_rng(0), make_signature((1, 4))
    (np.save if name.endswith("npy") else np.savez_compressed)(path, np.ones((5, 4)))
    original = path.read_bytes()
    rejected_count = 0
    for attempt in range(300):
        content = bytearray(original[: rng.integers(1, len(original))] if attempt % 4 == 0 else original)
        content[rng.integers(len(content))] = rng.integers(128)
        path.write_bytes(content)
        try:
            open_dataset(path).check_samples(signature)
        except UserError as error:
            rejected_count += name in str(error)
    assert rejected_count > 100


def test_preprocessing_then_the_models_own_quantization(tmp_path):
    save_image(tmp_path / "a.png", Image.new("RGB", (2, 2), (10, 20, 40)))
    settings = {"scale": 0.1, "mean": [1, 1, 2], "std": [1, 2, 4]}
    assert load_inputs(tmp_path, make_signature((1, 2, 2, 3)), **settings)[0, 0, 0].tolist() == [0, 0.5, 0.5]
    assert load_inputs(tmp_path, make_signature((1, 3, 2, 2)), **settings)[0, :, 0, 0].tolist() == [0, 0.5, 0.5]
    assert load_inputs(tmp_path, make_signature((1, 2, 2, 3), "int8", (0.25, -5)), **settings)[0, 0, 0].tolist() == [
        -5,
        -3,
        -3,
    ]
    assert load_inputs(tmp_path, make_signature((1, 2, 2, 3)), channels="bgr")[0, 0, 0].tolist() == [40, 20, 10]


def test_scaling_gives_the_same_bits_as_dividing(tmp_path):
    np.save(tmp_path / "data.npy", np.arange(256, dtype=np.uint8)[None])
    assert np.array_equal(
        load_inputs(tmp_path / "data.npy", make_signature((1, 256)), scale=1 / 255)[0], np.arange(256, dtype="f") / 255
    )


def test_pixels_without_preprocessing(tmp_path):
    save_image(tmp_path / "a.png", Image.new("RGB", (2, 2), (10, 20, 240)))
    assert load_inputs(tmp_path, make_signature((1, 2, 2, 3), "uint8", (1 / 128, 128)))[0, 0, 0].tolist() == [
        10,
        20,
        240,
    ]
    with pytest.raises(UserError, match=r"values from 10 to 240.*Set `preprocess`"):
        load_inputs(tmp_path, make_signature((1, 2, 2, 3), "int8", (1 / 128, 0)))
    with pytest.raises(UserError, match="uint8 integers"):
        load_inputs(tmp_path, make_signature((1, 2, 2, 3), "uint8"), scale=1 / 255)


def test_grey_rgba_palette_and_16_bit_images_among_ignored_files(tmp_path):
    save_image(tmp_path / "a.PNG", Image.new("L", (4, 4), 100))
    save_image(tmp_path / "b.png", Image.new("RGBA", (4, 4), (100, 100, 100, 50)))
    save_image(tmp_path / "c.gif", Image.new("L", (4, 4), 100).convert("P"))
    save_image(tmp_path / "d.png", Image.fromarray(np.full((4, 4), 100 << 8, np.uint16)))
    for ignored_name in (".DS_Store", "._a.png", "Thumbs.db", "notes.txt", "__MACOSX/e.png", ".cache/f.png"):
        models.write_model(tmp_path / ignored_name, b"junk")
    for shape in ((1, 4, 4, 3), (1, 4, 4, 1), (1, 6, 6)):
        assert np.array_equal(load_inputs(tmp_path, make_signature(shape)), np.full((4, *shape[1:]), 100))


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # rotate 90 degrees clockwise
    save_image(tmp_path / "a.png", make_two_colour_image(8, 4), exif=exif)
    [image] = load_inputs(tmp_path, make_signature((1, 8, 4, 3)))
    assert (image[:4] == RED).all() and (image[4:] == BLUE).all()


def test_stretch_crop_and_letterbox(tmp_path):
    image = Image.new("RGB", (32, 16), RED)
    image.paste(BLUE, (6, 0, 26, 16))
    save_image(tmp_path / "a.png", image)
    signature = make_signature((1, 8, 8, 3))
    assert tuple(load_inputs(tmp_path, signature)[0, 0, 0]) == RED
    assert (load_inputs(tmp_path, signature, resize=8) == BLUE).all()
    assert (load_inputs(tmp_path, signature, crop=8) == BLUE).all()
    [letterboxed] = load_inputs(tmp_path, signature, letterbox=True)
    assert (letterboxed[:2] == 114).all() and (letterboxed[6:] == 114).all() and tuple(letterboxed[3, 0]) == RED
    with pytest.raises(UserError, match=r"images of 6x6 .* 'x' is 1x8x8x3"):
        load_inputs(tmp_path, signature, resize=16, crop=6)


def test_images_in_an_array_are_resized_only_when_asked(tmp_path):
    np.save(tmp_path / "data.npy", np.asarray(make_two_colour_image(16, 16))[None])
    assert tuple(load_inputs(tmp_path / "data.npy", make_signature((1, 8, 8, 3)), resize=8)[0, 0, -1]) == BLUE
    with pytest.raises(UserError, match="samples of 16x16x3"):
        load_inputs(tmp_path / "data.npy", make_signature((1, 8, 8, 3)))


@pytest.mark.parametrize("content", [b"", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 4 4\n", "half"])
def test_a_bad_image_is_named(tmp_path, content):
    save_image(tmp_path / "bad.jpg", make_two_colour_image(64, 64))
    original = (tmp_path / "bad.jpg").read_bytes()
    (tmp_path / "bad.jpg").write_bytes(original[:-40] if content == "half" else content)
    with pytest.raises(UserError, match=r"bad\.jpg"):
        load_inputs(tmp_path, make_signature((1, 4, 4, 3)))


def test_subdirectories_are_numbered_by_sorted_name_by_their_number_or_by_a_list(tmp_path):
    for name in ("pets/dog/1.png", "pets/cat/2.png", "digits/10/a.png", "digits/2/a.png"):
        save_image(tmp_path / name)
    pets = open_dataset(tmp_path / "pets")
    assert dict(zip(pets.files, pets.labels, strict=True)) == {"cat/2.png": 0, "dog/1.png": 1}
    with pytest.raises(UserError, match=r"2 class names and m has 3 classes.*`classes`"):
        pets.check_labels(3, "m")
    digits = open_dataset(tmp_path / "digits")
    assert digits.labels.tolist() == [10, 2]
    with pytest.raises(UserError, match=r"10/a\.png has the label 10, and m has 10 classes"):
        digits.check_labels(10, "m")
    for listing in ("\ufeffDog\r\nbird\r\ncat\r\n\r\n", "2 cat\n0 dog\n"):
        (tmp_path / "classes.txt").write_text(listing, newline="")
        assert open_dataset(tmp_path / "pets", classes=tmp_path / "classes.txt").labels.tolist() == [2, 0]


@pytest.fixture
def read_labels(tmp_path):
    for name in ("a.png", "b c.png", "sub/é.png"):
        save_image(tmp_path / name)

    def read_labels(text, encoding="utf-8"):
        (tmp_path / "Labels.csv").write_text(text, encoding, newline="")
        return open_dataset(tmp_path).labels.tolist()

    return read_labels


@pytest.mark.parametrize(
    "text",
    [
        "file,label\na.png,2\nb c.png,0\nsub/é.png,1\n",
        "\ufeffFile;Label\r\na.png;2\r\n;\r\nb c.png;0\r\nsub\\é.png;1",
        "Validation set, May\n\nlabel\tfile name\tnote\n1\t./sub/e\u0301.png\t\n2.0\tA.PNG\tdark\n0\tb c.png\t\n",
        'sep=,\r"file", "label"\r"a.png", "2"\r b c , 00 \ré.png,1\r',
        "a.png,2\nb\xa0c.png,0\nsub/é.png,1.000e+00\na.png,2\n",
        ",file,label\n0,a.png,2\n1,b c.png,0\n2,sub/é.png,1\n",
        "photo;species\na.png;wren\nb c.png;crow, hooded\nsub/é.png;owl\n",
    ],
)
def test_label_file_dialects(read_labels, text):
    assert read_labels(text) == [2, 0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\na.png,1\ngone.png,0\n", "line 3: 'gone.png' names no image"),
        ("gone.png,0\na.png,1\n", "line 1: 'gone.png' names no image"),
        ("file,label\na.png,1\na.png,2\n", "line 3: a.png is labelled both '1' and '2'"),
        ("file,label\na.png,\n", "line 2: a.png has no label"),
        ("file,label\na.png,1,5\n", "line 2: more cells than headings"),
        ("file,label\na.png,1\nb c.png,2\nsub/é.png,N/A\n", "'N/A' is not an integer"),
        ("file,label\n", "lists no images"),
        ("", "needs two columns"),
    ],
)
def test_a_bad_label_file_names_the_cause(read_labels, text, message):
    with pytest.raises(UserError, match=message):
        read_labels(text)


def test_another_encoding_is_rejected(read_labels):
    with pytest.raises(UserError, match="not UTF-8"):
        read_labels("file,label\na.png,1\n", "utf-16")


def test_images_are_decoded_once_for_all_threads_variants_and_runs(tmp_path, monkeypatch):
    for shade in range(10):
        save_image(tmp_path / f"{shade}.png", Image.new("L", (4, 4), shade))
    decoded, decode = [], ImageGeometry.decode_file
    monkeypatch.setattr(
        ImageGeometry,
        "decode_file",
        lambda self, path, **options: decoded.append(path) or decode(self, path, **options),
    )
    data = open_dataset(tmp_path)
    signatures = [make_signature((1, 4, 4, 3)), make_signature((1, 4, 4, 3), "uint8")] * 3
    with ThreadPoolExecutor(6) as pool:
        shades = pool.map(
            lambda signature: [int(sample[0].max()) for sample in data.iter_inputs(signature)], signatures
        )
    assert list(shades) == [list(range(10))] * 6
    load_inputs(tmp_path, signatures[0], scale=2)
    assert len(decoded) == 10
    save_image(tmp_path / "0.png", Image.new("L", (4, 4), 99))
    assert load_inputs(tmp_path, signatures[0]).max() == 99
    assert len({data.hash, open_dataset(tmp_path).hash, open_dataset(tmp_path, Preprocess(scale=2)).hash}) == 3


def test_a_large_archive_streams(tmp_path):
    np.savez_compressed(tmp_path / "data.npz", inputs=np.zeros((400, 128, 128, 3), np.uint8))
    signature = make_signature((1, 128, 128, 3))
    tracemalloc.start()
    count = sum(1 for _ in open_dataset(tmp_path / "data.npz").iter_inputs(signature))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 400 and peak < 3e6


def test_a_corrupt_image_cache_does_not_change_top1(boardbench, tmp_path):
    models.write_model(tmp_path / "net.tflite", models.build_demo_model())
    for index, (image, label) in enumerate(zip(*models.generate_demo_data(16), strict=True)):
        save_image(tmp_path / f"images/{label}/{index}.png", Image.fromarray(np.uint8(127.5 * (image + 1))))
    (tmp_path / "suite.toml").write_text(
        '[models.net]\nfiles = ["net.tflite"]\nvalidation = "images"\npreprocess = { mean = 127.5, std = 127.5 }'
    )

    def measure_top1(store):
        shutil.rmtree(get_cache_root() / "outputs", ignore_errors=True)
        options = ["--trials", "1", "--warmup", "0", "--runs", "1", "--json"]
        (case,) = boardbench("run", "suite.toml", "--store", store, *options).json["cases"]
        return case["top1"]

    expected = measure_top1("intact")
    assert expected > 90
    (cached_file,) = get_cache_root().glob("images/*/content/*")
    pixels = cached_file.read_bytes()
    for store, corrupt_pixels in {"zeroed": bytes(len(pixels)), "truncated": pixels[:1000]}.items():
        cached_file.write_bytes(corrupt_pixels)
        assert measure_top1(store) == expected
        assert cached_file.read_bytes() == pixels


@pytest.mark.parametrize(
    ("listing", "expected"),
    [("\ncat\ndog\n", [1, 2]), ("cat\r\n \r\ndog\r\n\r\n", [0, 2]), ("\n0 cat\n\n1 dog\n", [0, 1])],
)
def test_a_blank_line_in_the_class_list_is_an_unnamed_class(tmp_path, listing, expected):
    for name in ("pets/cat/1.png", "pets/dog/2.png"):
        save_image(tmp_path / name)
    (tmp_path / "classes.txt").write_text(listing, newline="")
    assert open_dataset(tmp_path / "pets", classes=tmp_path / "classes.txt").labels.tolist() == expected


GREY_LEVELS = np.arange(256).reshape(16, 16)


@pytest.mark.parametrize(
    ("suffix", "dtype", "white"),
    [
        *((suffix, np.uint16, 65535) for suffix in ("png", "tif", "pgm")),
        ("png", np.uint16, 255),
        *(("tif", np.float32, white) for white in (1, 255, 65535)),
        *(("tif", np.int32, white) for white in (255, 65535, 2**31 - 1)),
    ],
)
def test_high_bit_depth_images_share_one_white_level(tmp_path, suffix, dtype, white):
    expected = np.stack([GREY_LEVELS, GREY_LEVELS // 200])  # the second image is almost black
    for index, levels in enumerate(expected):
        save_image(tmp_path / f"{index}.{suffix}", Image.fromarray((levels * white / 255).astype(dtype)))
    assert np.array_equal(load_inputs(tmp_path, make_signature((1, 16, 16))), expected)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("a.png", np.uint16(GREY_LEVELS * 16), "16-bit greyscale images have values from 0 to 4080"),
        ("a.tif", np.int32(GREY_LEVELS * 4096), "32-bit integer images"),
        ("a.tif", np.float32(GREY_LEVELS / 127.5 - 1), "floating-point images have values from -1 to 1"),
        ("a.tif", np.float32(np.where(GREY_LEVELS, 1, np.nan)), "from nan to nan"),
    ],
)
def test_an_ambiguous_pixel_range_is_rejected(tmp_path, name, values, message):
    save_image(tmp_path / name, Image.fromarray(values))
    with pytest.raises(UserError, match=f"{message}.*ambiguous"):
        load_inputs(tmp_path, make_signature((1, 16, 16)))


def test_16_bit_colour_is_read_unless_it_holds_12_bit_data(tmp_path):
    def write_png(value):  # Pillow cannot write 16-bit colour
        chunks = [
            b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0),
            b"IDAT" + zlib.compress(struct.pack(">B3H", 0, value, value, value)),
            b"IEND",
        ]
        body = b"".join(struct.pack(f">I{len(chunk)}sI", len(chunk) - 4, chunk, zlib.crc32(chunk)) for chunk in chunks)
        (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + body)

    write_png(200 * 257)
    assert (load_inputs(tmp_path, make_signature((1, 4, 4, 3))) == 200).all()
    write_png(4095)
    with pytest.raises(UserError, match=r"16-bit colour.*ambiguous"):
        load_inputs(tmp_path, make_signature((1, 4, 4, 3)))


@pytest.mark.parametrize(
    ("name", "dataset"), [("data.npz", "data.npz"), ("data.npy", "data.npy"), ("a.png", "."), ("labels.csv", ".")]
)
def test_a_file_that_was_not_fetched_is_named(tmp_path, name, dataset):
    save_image(tmp_path / "b.png")
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n")
    with pytest.raises(UserError, match=f"{name} is a Git LFS pointer. Run `git lfs pull`"):
        load_inputs(tmp_path / dataset, make_signature((1, 4, 4, 3)))
