import pytest

from harness.config.load import parse_duration
from harness.errors import UserError
from harness.measurement.planning import plan_validation, variants
from harness.measurement.planning.plan import make_plan
from harness.measurement.planning.variants import derive_model_name
from harness.provenance import detect_revision
from tests.support import models

NET = '[models.net]\nfiles = ["net.tflite"]\n'
INVENTORY = """
[devices.pi4]
host = "pi@pi4.invalid"
tags = ["pi"]
[devices.rb3]
host = "rb3.invalid"
tags = "snapdragon"
backends.npu.library = "libnpu.so"
"""


@pytest.fixture
def plan(tmp_path):
    directory = tmp_path / "mes modèles [v2]"
    models.write_model(directory / "net.tflite", models.build_tiny_model())
    models.write_model(directory / "other.tflite", models.build_tiny_model(1))

    def build_plan(suite, inventory=INVENTORY, **options):
        (directory / "nightly.toml").write_bytes(suite if isinstance(suite, bytes) else suite.encode())
        (directory / "devices.toml").write_text(inventory)
        return make_plan([directory / "nightly.toml"], **options)

    return build_plan


def get_key_fields(plan, *fields):
    return [tuple(getattr(case.key, part) for part in fields) for case in plan.cases]


def test_matrix_with_tags_exclusions_and_model_overrides(plan):
    result = plan(
        'devices = ["pi4", "tag:snapdragon"]\nthreads = [1, 4]\nbackends = ["cpu", "npu"]\n'
        'exclude = [{ backend = "npu", device = "tag:pi" }]\n'
        + NET
        + '[models.small]\nfiles = { qat = "oth*.tflite" }\nthreads = 2\nbackends = "cpu"\ndevices = "rb3"'
    )
    assert result.suite.name == "nightly"
    assert get_key_fields(result, "device", "variant", "backend", "threads") == [
        *(("pi4", "fp32", "cpu", threads) for threads in (1, 4)),
        *(("rb3", "fp32", "cpu", threads) for threads in (1, 4)),
        ("rb3", "fp32", "npu", None),
        ("rb3", "qat", "cpu", 2),
    ]


def test_options_override_the_suite(plan):
    result = plan('devices = "pi4"\nthreads = 4\nruntime = "system"\n' + NET, on="tag:snapdragon", threads="2")
    assert get_key_fields(result, "device", "threads", "runtime_choice") == [("rb3", 2, None)]
    assert result.cases[0].workload.runtime == "system"


def test_the_runtime_is_in_the_key_only_where_a_suite_lists_several(plan):
    suite = 'runtime = ["system", "tflite-runtime==2.14.0"]\n' + NET
    assert get_key_fields(plan(suite), "runtime_choice") == [("system",), ("tflite-runtime==2.14.0",)]
    assert get_key_fields(plan(suite, runtime="system"), "runtime_choice") == [("system",)]


def test_a_model_overrides_only_the_thresholds_that_it_sets(plan):
    [case] = plan("thresholds = { load_ms = 9 }\n" + NET + "thresholds = { latency_pct = 1 }").cases
    assert (case.thresholds.load_ms, case.thresholds.latency_pct) == (9, 1)


def test_suite_with_bom_and_crlf_gives_the_same_cases(plan, monkeypatch):
    monkeypatch.setenv("NAME", "net")
    windows_bytes = b"\xef\xbb\xbf" + NET.replace("net.", "${NAME}.").replace("\n", "\r\n").encode()
    assert get_key_fields(plan(windows_bytes), "id") == get_key_fields(plan(NET), "id")


@pytest.mark.parametrize(
    ("suite", "cause"),
    [
        ("thread = [1]\n" + NET, "unknown key 'thread'. Did you mean 'threads'"),
        (NET + "budget = { p90 = 1 }", "models.net.budget: unknown key 'p90'. Did you mean 'p90_ms'"),
        (NET + "budget.devices.pi5 = { p90_ms = 1 }", "no device 'pi5'. Did you mean 'pi4'"),
        ("threads = [0]\n" + NET, "threads: input should be greater than or equal to 1"),
        ("threads = [1, 1]\n" + NET, "equal keys"),
        ('[models.net]\nfiles = "*.tflite"', "equal keys"),
        ('[models.net]\nfiles = ["gone-*.tflite"]', "models.net.files: no such file: .*gone-"),
        ('[models.net]\nfiles = { a = "*.tflite" }', "must match one file"),
        ('[models.net]\nfiles = "${NOT_SET}/a.tflite"', "NOT_SET is not set"),
        ("[models.net]\nfiles = 3", "models.net.files: .*3"),
        (NET + 'validation = ""', "models.net.validation: the path is empty"),
        (NET + "validation = 3", "models.net.validation: 3 is not a path"),
        (NET + 'input_files = { x = "gone.npy" }', "no such file: .*gone.npy"),
        ("[models.net]", "models.net.files: this key is required"),
        ('devices = ["pi44"]\n' + NET, "no device 'pi44'. Did you mean 'pi4'"),
        ('devices = ["tag:pis"]\n' + NET, "Did you mean 'tag:pi'"),
        ('backends = ["cpu_plain"]\n' + NET, "Did you mean 'cpu-plain'"),
        ('exclude = { model = "net" }\n' + NET, "No case"),
        (NET + 'ship = "int8"', "no variant 'int8'"),
        (NET + 'signature = "serve"', "no signature 'serve'"),
        ("threads = [1", "not valid TOML"),
        ("", "nothing to measure"),
        (NET.encode("utf-16"), "not UTF-8"),
        (INVENTORY, "is an inventory"),
    ],
)
def test_invalid_suite_error_names_the_cause(plan, suite, cause):
    with pytest.raises(UserError, match=cause):
        plan(suite)


@pytest.mark.parametrize("host", ["-oProxyCommand=x", "pi:secret@pi4", "pi4:ssh", "pi4:70000", "two words", ""])
def test_invalid_address_error_omits_the_password(plan, host):
    with pytest.raises(UserError, match=r"devices\.toml: devices\.a\.host") as error:
        plan(NET, f'[devices.a]\nhost = "{host}"')
    assert "secret" not in str(error.value)


def test_adhoc_files_are_grouped_by_name_with_unique_variant_names(tmp_path):
    paths = [
        models.write_model(tmp_path / name, models.build_tiny_model())
        for name in ("a/kws.tflite", "b/kws.tflite", "kws-float.tflite")
    ]
    assert get_key_fields(make_plan(paths), "model", "variant") == [
        ("kws", "a/kws"),
        ("kws", "b/kws"),
        ("kws", "kws-float"),
    ]
    names = ["mobilenet_v2_INT8", "mobilenet_v2_full_integer_quant", "mobilenet_v2.fp16", "mobilenet_v2"]
    assert {derive_model_name(tmp_path / f"{name}.tflite") for name in names} == {"mobilenet_v2"}


@pytest.mark.parametrize(
    ("header", "model_count"),
    [
        ("", 50_001),
        ('exclude = { signature = "train" }\n', 50_001),
        (f"threads = {list(range(1, 251))}\n", 201),
        (f'threads = {list(range(1, 251))}\nexclude = {{ threads = 1, variant = "int8" }}\n', 201),
    ],
    ids=["models", "models-with-exclusion", "matrix", "matrix-with-exclusion"],
)
def test_oversized_suite_is_refused_before_any_model_is_read(plan, monkeypatch, header, model_count):
    monkeypatch.setattr(variants, "read_model", lambda path: pytest.fail(f"read {path}"))
    with pytest.raises(UserError, match="more than the limit of 50,000"):
        plan(header + "".join(f'[models.m{index}]\nfiles = "net.tflite"\n' for index in range(model_count)))


@pytest.mark.parametrize("rule", ["threads = 3", 'threads = 3, variant = "fp32"'])
def test_excluded_cases_do_not_count_towards_the_limit(plan, monkeypatch, rule):
    monkeypatch.setattr(plan_validation, "MAX_CASES", 2)
    assert len(plan(f"threads = [1, 2, 3]\nexclude = {{ {rule} }}\n" + NET).cases) == 2


def test_parse_duration():
    assert [parse_duration(text) for text in (90, "90s", "10m", "1h30m", "0.5")] == [90, 90, 600, 5400, 0.5]
    for invalid in "soon", "0", "-3", "":
        with pytest.raises(UserError):
            parse_duration(invalid)


@pytest.mark.parametrize(
    ("variables", "branch", "on_main"),
    [
        ({}, "main", True),
        ({"GITHUB_REF_NAME": "main"}, "main", True),
        ({"GITHUB_REF_NAME": "7/merge", "GITHUB_HEAD_REF": "faster"}, "faster", False),
        ({"GITHUB_REF_NAME": "7/merge", "GITHUB_HEAD_REF": "main"}, "pull-request/main", False),
    ],
)
def test_the_branch_comes_from_the_ci(tmp_path, monkeypatch, variables, branch, on_main):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    revision = detect_revision(tmp_path)
    assert (revision.branch, revision.on_main) == (branch, on_main)
