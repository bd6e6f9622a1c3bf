"""Every command, on a usual input and on one ten times as large.

    python -m benchmarks.commands [SECTION ...]

Each command runs once on `local` as a new process, and once as a call of its function, which is already imported. Each
has its own directory and its own random weights, so it finds nothing cached but the runtimes. A cell is the
seconds of the command, the seconds of the call, and the peak memory of the command's largest process.
"""

import argparse
import os
import secrets
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import chdir
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import harness
from benchmarks.bisect import run_git
from benchmarks.report import generate_store
from benchmarks.timing import time_call, time_command
from harness.examples.synthetic_models import build_conv_chain, build_demo_model, generate_demo_data
from harness.reporting.formatting import format_markdown_table
from harness.runtimes.litert.graph_builder import GraphBuilder, serialize_model
from tests.support import onnx_models

ONE_TRIAL = {"trials": 1, "warmup": 5, "runs": 10}
DENSE_WIDTH = 2500  # 25 MB for each layer
API_NAMES = {"devices": "list_devices", "store copy": "copy_store", "store prune": "prune_store"}


@dataclass
class Invocation:
    """A command with its positional `arguments` and its `options`, which are also the keywords of its function."""

    command: str
    arguments: tuple[str, ...] = ()
    options: dict[str, object] = field(default_factory=dict)
    detail: str = ""  # distinguishes the rows of one command
    exit_codes: tuple[int, ...] = (0,)

    def time_command(self):
        flags = []
        for name, value in self.options.items():
            flags += [f"--{name.replace('_', '-')}", *([] if value is True else [value])]
        return time_command(*self.command.split(), *self.arguments, *flags, exit_codes=self.exit_codes)

    def time_call(self):
        function = getattr(harness, API_NAMES.get(self.command, self.command))

        def call_function():
            if (exit_code := function(*self.arguments, **self.options).exit_code) not in self.exit_codes:
                sys.exit(f"harness.{function.__name__} returned the exit code {exit_code}")

        return time_call(call_function)


@dataclass
class Section:
    """`prepare(size, seed)` writes the inputs to the working directory, and yields the commands to time."""

    title: str
    sizes: tuple[int, ...]
    prepare: Callable[[int, int], Iterator[Invocation]]


def build_deep_tflite(operator_count, seed):
    return build_conv_chain(operator_count, channels=8, side=8, seed=seed)


def build_deep_onnx(operator_count, seed):
    """Like `build_conv_chain`: orthogonal weights keep the values finite at any depth."""
    rng, shape = np.random.default_rng(seed), [1, 8, 8, 8]
    weights = {f"w{i}": np.linalg.qr(rng.standard_normal((8, 8), np.float32))[0] for i in range(operator_count)}
    weights = {name: values.reshape(8, 8, 1, 1) for name, values in weights.items()}
    return serialize_onnx_chain("Conv", weights, shape)


def generate_dense_weights(megabytes, seed):
    rng, layer_count = np.random.default_rng(seed), round(megabytes * 1e6 / (4 * DENSE_WIDTH**2))
    return {f"w{i}": rng.standard_normal((DENSE_WIDTH,) * 2, np.float32) / 50 for i in range(layer_count)}


def build_large_tflite(megabytes, seed):
    graph = GraphBuilder()
    tensor = graph.add_input("x", (1, DENSE_WIDTH))
    for name, weights in generate_dense_weights(megabytes, seed).items():
        tensor = graph.add_dense(tensor, name, weights)
    return serialize_model(graph.add_outputs(tensor))


def build_large_onnx(megabytes, seed):
    return serialize_onnx_chain("MatMul", generate_dense_weights(megabytes, seed), [1, DENSE_WIDTH])


def serialize_onnx_chain(operator_type, weights, shape):
    nodes = [
        onnx_models.create_node(operator_type, [f"x{index}", name], f"x{index + 1}", f"layer_{index}")
        for index, name in enumerate(weights)
    ]
    return onnx_models.build_model(nodes, {"x0": shape}, {f"x{len(nodes)}": shape}, weights).SerializeToString()


def prepare_model(build_model, suffix, size, seed):
    model, other = f"net{suffix}", f"other{suffix}"
    Path(model).write_bytes(build_model(size, seed))
    Path(other).write_bytes(build_model(size, seed + 1))
    yield Invocation("run", (model,), ONE_TRIAL)
    yield Invocation("compare", (model, other), {"max_time": 2}, "--max-time 2", exit_codes=(0, 3))
    yield Invocation("profile", (model,))
    if suffix == ".tflite":
        yield Invocation("audit", (model,))
    yield Invocation("quantize", (model,), {"to": "fp16,dynamic", "output": "variants"}, "--to fp16,dynamic")


def prepare_cases(case_count, seed):
    for index in range(case_count):
        Path(f"net{index}.tflite").write_bytes(build_conv_chain(2, side=8, seed=seed + index))
    yield Invocation("init", ("*.tflite",))
    yield Invocation("run", ("*.tflite",), ONE_TRIAL)
    yield from list_store_commands()


def prepare_history(night_count, _seed):
    generate_store("results", night_count, device_count=3)
    yield from list_store_commands()


def list_store_commands():
    return [
        Invocation("check", exit_codes=(0, 1)),  # some generated cases exceed their budget
        Invocation("report"),
        Invocation("export", (), {"all": True, "output": "cases.csv"}, "--all"),
        Invocation("runs"),
        Invocation("history"),
        Invocation("accept"),
        Invocation("store copy", ("results", "copy")),
        Invocation("store prune", (), {"keep_days": 0}),
    ]


def prepare_samples(is_directory, sample_count, seed):
    Path("net.tflite").write_bytes(build_demo_model())
    images, labels = generate_demo_data(sample_count, seed)
    data, preprocess = ("images", {"mean": 127.5, "std": 127.5}) if is_directory else ("data.npz", {})
    if is_directory:
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            Path(data, str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(((image + 1) * 127.5).astype(np.uint8)).save(Path(data, str(label), f"{index}.jpg"))
    else:
        np.savez(data, inputs=images, labels=labels)
    settings = ", ".join(f"{name} = {value}" for name, value in preprocess.items())
    Path("suite.toml").write_text(
        f'[models.net]\nfiles = "net*.tflite"\nvalidation = "{data}"\n'
        + f"preprocess = {{ {settings} }}" * is_directory
    )
    options = {"calibration": data, **preprocess}
    yield Invocation("audit", ("net.tflite",), options, "--calibration")
    yield Invocation("quantize", ("net.tflite",), {"to": "int8", **options}, "--to int8")
    yield Invocation("run", ("suite.toml",), ONE_TRIAL, "on two variants")
    options = {"validation": data, "max_time": 2, **preprocess}
    yield Invocation("compare", ("net.tflite", "net_int8.tflite"), options, "--validation", exit_codes=(0, 1, 3))


def prepare_commits(commit_count, seed):
    """Create a repository in which the model doubles its layers a third of the way through."""
    run_git(".", "init")
    for index in range(commit_count + 1):
        Path("net.tflite").write_bytes(build_conv_chain(10 if 3 * index < commit_count else 20, seed=seed + index))
        run_git(".", "add", "net.tflite")
        run_git(".", "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "--message", str(index))
    yield Invocation("bisect", ("net.tflite",), {"good": f"HEAD~{commit_count}", "bad": "HEAD"}, exit_codes=(1,))


def prepare_conversions(value_count, _seed):
    yield Invocation("fp16", (), {"size": value_count})


def prepare_setup(_size, _seed):
    yield from (Invocation("devices"), Invocation("provision"), Invocation("selftest", exit_codes=(0, 3)))
    yield Invocation("demo")


SECTIONS = {
    "tflite-operators": Section(
        "TFLite operators", (5, 500, 5000), partial(prepare_model, build_deep_tflite, ".tflite")
    ),
    "onnx-operators": Section("ONNX operators", (100, 1000), partial(prepare_model, build_deep_onnx, ".onnx")),
    "tflite-size": Section("TFLite megabytes", (25, 250), partial(prepare_model, build_large_tflite, ".tflite")),
    "onnx-size": Section("ONNX megabytes", (25, 250), partial(prepare_model, build_large_onnx, ".onnx")),
    "cases": Section("cases", (1, 10, 100), prepare_cases),
    "history": Section("nights of 120 cases", (30, 300), prepare_history),
    "arrays": Section("samples in an .npz", (200, 2000), partial(prepare_samples, False)),
    "images": Section("JPEG files", (200, 2000), partial(prepare_samples, True)),
    "bisect": Section("commits", (20, 200), prepare_commits),
    "fp16": Section("values", (10**6, 10**7), prepare_conversions),
    "setup": Section("devices", (1,), prepare_setup),
}


def measure_size(section, size, measure):
    """Return the result of `measure` for each command of `section`, by row label."""
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        return {
            f"{invocation.command} {invocation.detail}".strip(): measure(invocation)
            for invocation in section.prepare(size, secrets.randbits(32))
        }


def print_section(section, sizes):
    rows = defaultdict(list)
    for size in sizes:
        calls = measure_size(section, size, Invocation.time_call)
        for label, cost in measure_size(section, size, Invocation.time_command).items():
            rows[label].append(f"{cost.wall_s:.1f}, {calls[label]:.1f}; {cost.peak_mb:.0f} MB")
    columns = [section.title, *(f"{size:,}" for size in sizes)]
    print(format_markdown_table(columns, [[label, *cells] for label, cells in rows.items()]), end="\n\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, help="Default: all.")
    parser.add_argument("--size", type=int, action="append", help="Replaces the sections' own sizes. Repeatable.")
    options = parser.parse_args()
    for variable in "BOARDBENCH_STORE", "PYTHONDONTWRITEBYTECODE":
        os.environ.pop(variable, None)
    for name in options.sections or SECTIONS:
        print_section(SECTIONS[name], options.size or SECTIONS[name].sizes)


if __name__ == "__main__":
    main()
