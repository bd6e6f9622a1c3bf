"""`bisect` as users call it, on real git repositories and the local device."""

import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
from packaging.version import Version

import harness
from harness.config.device import Device
from harness.errors import UserError
from harness.regression.bisect.runtime_versions import list_release_specs
from harness.store import open_store
from tests.support import onnx_models
from tests.support.models import (
    build_conv_chain,
    build_custom_op_model,
    build_linear_model,
)

SUITE = '[models.net]\nfiles = "net.tflite"\n'
FAST_SAMPLING = {"trials": 1, "warmup": 1, "runs": 5}
SMALL, MEDIUM, LARGE = (build_conv_chain(layers, channels=128, side=2) for layers in (1, 4, 8))  # 66 kB a layer


def run_git(*arguments):
    identity = "-c", "user.name=Ada", "-c", "user.email=ada@example.com"
    return subprocess.run(["git", *identity, *arguments], check=True, capture_output=True, text=True).stdout.strip()


def commit_files(files=None, subject="Change"):
    for name, content in (files or {}).items():
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    run_git("add", "-A")
    run_git("commit", "--allow-empty", "-m", subject)
    return run_git("rev-parse", "HEAD")


def commit_models(*models, name="net.tflite"):
    return [commit_files({name: model}, f"Commit {index}") for index, model in enumerate(models)]


def read_checkout_state():
    return [run_git(*command.split()) for command in ("status --porcelain", "worktree list", "reflog", "diff")]


def bisect_size(commits, **options):
    return harness.bisect("suite.toml", good=commits[0], bad=commits[-1], metric="size", **options)


@pytest.fixture(autouse=True)
def _repository(_isolated_working_directory):
    run_git("init", "-b", "main")
    commit_files({"suite.toml": SUITE, ".gitignore": "results/\n*.npz\n"})


def test_an_alert_needs_only_the_model_name(boardbench):
    fast, slow = build_conv_chain(4, side=16), build_conv_chain(4, side=16, heavy=2)
    commit_files({"suite.toml": 'devices = "bench"\nthresholds.latency_pct = 30\n' + SUITE, "net.tflite": fast})
    commit_files({"devices.toml": '[devices.bench]\nhost = "local"\n'})
    harness.run("suite.toml", **FAST_SAMPLING)
    commits = commit_models(*[fast] * 5, *[slow] * 4)
    alerted = harness.run("suite.toml", check=True, **FAST_SAMPLING)
    assert alerted.exit_code == 1
    Path("net.tflite").write_bytes(b"uncommitted work")
    store = open_store()
    state, stored = read_checkout_state(), (store.read_runs(), store.read_cases(), store.read_rows("comparisons"))

    result = boardbench("bisect", "--model", "net")
    assert result.code == 1, result.err
    for text in "bench: net fp32", f"The first bad commit is {commits[5]}", "Commit 5 (Ada, ", "interval", "layer_002":
        assert text in result.out
    assert max(map(len, result.out.splitlines())) <= 80
    assert read_checkout_state() == state
    assert (store.read_runs(), store.read_cases(), store.read_rows("comparisons")) == stored
    (row,) = store.read_rows("bisections", run=alerted.id)
    (change,) = row["changes"]
    assert (row["first_bad"], change["step"]["against"], change["cause"]) == (commits[5], commits[4], "model")
    assert change["step"]["low_pct"] > 0
    assert len(row["steps"]) == 1  # two distinct files


def test_an_alert_does_not_blame_a_regression_that_was_fixed():
    broken = build_custom_op_model()
    for models in [SMALL], [broken] * 4 + [SMALL]:
        (*_, fixed) = commit_models(*models)
        harness.run("suite.toml", **FAST_SAMPLING)
    commits = commit_models(SMALL, broken, broken)
    alerted = harness.run("suite.toml", check=True, **FAST_SAMPLING)
    assert alerted.findings.commit_range[0] == f"{fixed[:7]}..{commits[-1][:7]}"
    assert harness.bisect(model="net").first_bad == commits[1]


def test_several_steps_are_reported_and_equal_ends_exit_0(boardbench):
    commits = commit_models(SMALL, SMALL, MEDIUM, MEDIUM, MEDIUM, LARGE, LARGE, SMALL)
    result = boardbench("bisect", "suite.toml", "--good", commits[0][:8], "--bad", "HEAD~", "--metric=size", "--json")
    assert (result.code, result.json["first_bad"]) == (1, commits[2])
    assert [change["ref"] for change in result.json["changes"]] == [commits[2], commits[5]]
    assert "several steps" in result.json["summary"]
    unchanged = harness.bisect("net.tflite", good=commits[0])
    assert (unchanged.exit_code, unchanged.first_bad, len(unchanged.steps)) == (0, None, 0)
    assert "do not differ" in unchanged.summary
    assert not Path("results").exists()


def test_steps_below_the_threshold_blame_no_commit():
    result = bisect_size(commit_models(SMALL, MEDIUM, LARGE), threshold=500)
    assert (result.exit_code, result.first_bad) == (3, None)
    assert "several smaller steps" in result.summary


def test_commits_that_do_not_build_are_skipped_and_none_is_built_twice(tmp_path_factory):
    log = tmp_path_factory.mktemp("log") / "builds"
    commits = commit_models(SMALL, SMALL, SMALL, b"", SMALL, LARGE, b"", LARGE, name="source")
    build = f"git rev-parse HEAD >> {log}; test -s source && cp source net.tflite"
    result = bisect_size(commits, build=build)
    assert (result.exit_code, result.first_bad) == (1, commits[5])
    assert len(set(builds := log.read_text().split())) == len(builds)
    assert "skipped" in set(result.steps.verdict)
    assert not Path("net.tflite").exists()

    # A build that writes no model must not get the previous commit's.
    ambiguous = bisect_size(commit_models(SMALL, b"", LARGE, name="source"), build=f"{build}; true")
    assert (ambiguous.exit_code, ambiguous.first_bad, len(ambiguous.changes.skipped[0])) == (3, None, 1)
    with pytest.raises(UserError, match="pass --build"):
        bisect_size(commits)


def test_external_data_in_a_subdirectory_is_restored_with_its_build():
    commits = []
    for class_count in 10, 1000:
        model = onnx_models.build_linear_model(onnx_models.generate_weights(class_count, 64))
        onnx_models.write_model("source/net.onnx", model, f"weights/{class_count}.bin")
        commits.append(commit_files({"suite.toml": SUITE.replace("net.tflite", "net.onnx")}))
    assert bisect_size(commits, build="cp -r source/* .").first_bad == commits[1]


@pytest.mark.parametrize("is_link_tracked", [False, True])
def test_a_model_behind_a_symbolic_link_is_restored_with_its_build(is_link_tracked):
    if is_link_tracked:
        Path("bin").symlink_to("out")
    commit_files({"suite.toml": SUITE.replace("net.tflite", "bin/net.tflite")})
    commits = commit_models(SMALL, LARGE, name="source")
    build = "mkdir out && cp source out/net.tflite" + " && ln -s out bin" * (not is_link_tracked)
    assert bisect_size(commits, build=build).first_bad == commits[1]


def test_a_merged_branch_is_searched():
    (good,) = commit_models(SMALL)
    run_git("switch", "-c", "topic")
    branch = commit_models(SMALL, LARGE, LARGE)
    run_git("switch", "main")
    diverged = commit_files({"notes": "text"})
    run_git("merge", "topic")
    assert bisect_size([good, commit_files()]).first_bad == branch[1]
    assert bisect_size([diverged, "topic"]).first_bad == branch[1]


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
def test_lfs_models_are_fetched_from_the_remote(monkeypatch):
    run_git("lfs", "install", "--local")
    run_git("lfs", "track", "*.tflite")
    lost_model = build_conv_chain(2)
    commits = commit_models(SMALL, SMALL, lost_model, SMALL, LARGE)
    pointer = run_git("show", f"{commits[2]}:net.tflite")
    next(Path(".git/lfs/objects").rglob(pointer.split("sha256:")[1].split()[0])).unlink()
    monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
    run_git("clone", Path.cwd().as_uri(), "clone")
    monkeypatch.chdir("clone")
    result = bisect_size(commits)
    assert result.first_bad == commits[4]
    assert "Git LFS object" in result.steps.set_index("ref").note[commits[2]]
    assert Path("net.tflite").read_text().startswith("version https://git-lfs")


def test_accuracy_uses_validation_data_that_is_not_in_git():
    labels = np.arange(80) % 4
    np.savez("validation.npz", inputs=np.eye(4, dtype=np.float32)[labels], labels=labels)
    correct, swapped = build_linear_model(np.eye(4)), build_linear_model(np.eye(4)[[1, 0, 2, 3]])
    commits = commit_models(correct, correct, swapped, swapped)
    Path("suite.toml").write_text(SUITE + 'validation = "validation.npz"\n[models.unbuilt]\nfiles = "absent.tflite"')
    result = harness.bisect("suite.toml", model="net", good=commits[0], metric="accuracy")
    assert result.first_bad == commits[2]
    assert result.changes[["metric", "before", "after"]].values.tolist() == [["top1", 100, 50]]


def test_accuracy_without_data_is_the_sqnr_against_fp32():
    weights = np.random.default_rng(0).normal(size=(8, 8))
    suite = '[models.net]\nfiles = ["net.tflite", "half.tflite"]'
    commit_files({"suite.toml": suite, "net.tflite": build_linear_model(weights)})
    variants = (build_linear_model(weights * scale, "fp16") for scale in (1, 1, 1.5, 1.5))
    commits = commit_models(*variants, name="half.tflite")
    result = harness.bisect("suite.toml", good=commits[0], metric="accuracy", variant="fp16")
    assert (result.first_bad, result.changes.metric[0]) == (commits[2], "output")


def test_failures_and_memory_are_bisected():
    commits = commit_models(SMALL, SMALL, build_custom_op_model(), b"corrupt")
    result = harness.bisect("suite.toml", good=commits[0], metric="failure")
    assert result.first_bad == commits[2]
    assert "MysteryOp" in result.changes.note[0]
    assert result.summary == f"The first bad commit is {commits[2]}."
    latency = harness.bisect("suite.toml", good=commits[0], bad=commits[2])
    assert (latency.exit_code, "--metric failure" in latency.summary) == (3, True)
    commits = commit_models(SMALL, *[build_conv_chain(2, side=200)] * 2)
    assert harness.bisect("suite.toml", good=commits[0], metric="memory").first_bad == commits[1]


def test_stored_runs_are_bisected_where_git_lacks_the_model():
    commit_files({".gitignore": "results/\n*.tflite\n"})
    runs = []
    for model in SMALL, SMALL, LARGE, LARGE:
        commit_models(model)
        runs.append(harness.run("suite.toml", **FAST_SAMPLING).id)
    assert bisect_size(runs).first_bad == runs[2]
    assert harness.check(threshold=50).exit_code == 1
    result = harness.bisect(model="net", metric="size")
    assert (result.first_bad, result.cases.kind[0]) == (runs[2], "run")


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_bisection_resumes(tmp_path_factory, signal_number):
    directory = tmp_path_factory.mktemp("build")
    commits = commit_models(SMALL, SMALL, SMALL, LARGE, LARGE, name="source")
    build = (
        f"cp source net.tflite; git rev-parse HEAD >> {directory}/log; cd {directory}; "
        "if [ $(wc -l < log) = 3 ]; then echo $$ > pid; mv pid blocked; exec sleep 100; fi"
    )
    state = read_checkout_state()
    options = ["suite.toml", "--good", commits[0], "--bad", commits[-1], "--metric", "size", "--build", build]
    with subprocess.Popen([sys.executable, "-m", "harness", "bisect", *options], stderr=subprocess.DEVNULL) as process:
        while not (directory / "blocked").exists():
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal_number)
    build_pid = int((directory / "blocked").read_text())
    if signal_number == signal.SIGKILL:
        os.kill(build_pid, signal.SIGKILL)
    else:
        assert (process.returncode, Path(f"/proc/{build_pid}").exists(), read_checkout_state()) == (3, False, state)
    assert bisect_size(commits, build=build).first_bad == commits[3]
    assert (directory / "log").read_text().split() == [commits[index] for index in (4, 0, 2, 2, 3)]
    assert read_checkout_state() == state


def test_releases_are_listed_whichever_python_they_require(monkeypatch):
    Path("index").mkdir()
    for version, minor in ("1.1", 9), ("1.2", 11), ("1.3rc1", 14), ("1.3", 14), ("1.4", 10), ("2.0", 14):
        with zipfile.ZipFile(f"index/onnxruntime-{version}-cp3{minor}-cp3{minor}-linux_x86_64.whl", "w") as wheel:
            metadata = f"Metadata-Version: 2.1\nName: onnxruntime\nVersion: {version}\nRequires-Python: >=3.{minor}\n"
            wheel.writestr(f"onnxruntime-{version}.dist-info/METADATA", metadata)
    Path("uv.toml").write_text('no-index = true\nfind-links = ["index"]\n')
    monkeypatch.setenv("UV_CONFIG_FILE", "uv.toml")
    specs = list_release_specs(Device(name="local", host="local"), "onnxruntime", Version("1.0"), Version("2.0"))
    assert specs == [f"onnxruntime=={version}" for version in ("1.1", "1.2", "1.3", "1.4")]


def test_releases_are_listed_from_the_index_and_from_wheels():
    bounds = Version("1.0.1"), Version("1.3.0")
    specs = list_release_specs(Device(name="local", host="local"), "ai-edge-litert", *bounds)
    assert specs[-2:] == ["ai-edge-litert==1.1.2", "ai-edge-litert==1.2.0"]
    for version in "1.0.1", "1.10.0", "1.2.0", "1.1.0":
        Path(f"ai_edge_litert-{version}-py3-none-any.whl").touch()
    specs = list_release_specs(Device(name="local", host="local", wheels=Path.cwd()), "ai-edge-litert", *bounds)
    assert specs == ["ai-edge-litert==1.1.0", "ai-edge-litert==1.2.0"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--good and --bad"),
        ({"good": "--all"}, "is not a commit"),
        ({"good": "HEAD", "bad": "HEAD~"}, "is an ancestor"),
        ({"good": "HEAD~", "bad": "runtime=system"}, "Give both"),
        ({"good": "runtime=numpy", "bad": "runtime=system"}, "not a runtime"),
        ({"good": "runtime=newest", "bad": "runtime=system", "build": "make"}, "only to the commits"),
        ({"good": "HEAD~", "model": "nett"}, "Did you mean 'net'"),
        ({"good": "HEAD~", "variant": "int8"}, "net fp32"),
        ({"good": "HEAD~", "metric": "speed"}, "no metric 'speed'"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    commit_models(SMALL)
    with pytest.raises(UserError, match=message):
        harness.bisect("suite.toml", **options)
