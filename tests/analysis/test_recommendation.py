import numpy as np
import pytest

from harness.analysis.accuracy import compare_accuracy
from harness.analysis.budgets import resolve_limits, resolve_ship_variant
from harness.analysis.recommendation import recommend_for_group, recommend_variants
from harness.config.device import Device
from harness.config.suite import ModelConfig
from harness.config.thresholds import Thresholds
from harness.records.case import Case, CaseKey
from harness.records.reason_codes import ReasonCode
from harness.records.recommendation import exclude_flag_caveats
from harness.stats.accuracy import pack_hits
from tests.support import models

SIZES = {"fp32": 14e6, "fp16": 7e6, "int8": 4e6}
MAP_AGAINST_FP32 = {"metric": "map", "metric_reference": "fp32"}


def make_case(variant, p50_ms, loss=None, device="pi", backend="cpu", **columns):
    loss_columns = dict(zip(("top1_loss", "top1_loss_low", "top1_loss_high"), loss or (), strict=False))
    key = CaseKey("suite", device, "net", variant, backend=backend)
    columns = {"sqnr_db": None if variant == "fp32" else 30.0} | columns
    return Case(key, precision=variant, size_bytes=SIZES[variant], p50_ms=p50_ms, **loss_columns, **columns)


def run_recommendation(*cases, ship=None, **budget):
    for each in cases:
        each.details |= {"budget": budget, "ship": ship}
    [recommendation] = recommend_variants(list(cases))
    return (
        recommendation,
        {loser["variant"]: loser["why"] for loser in recommendation.losers},
        recommendation.budget_missed,
    )


def make_scored_case(variant, wrong, count=1000, data="set", p50_ms=1.0):
    hits = np.arange(count) >= wrong
    details = {"accuracy": {"hits": pack_hits(hits), "data": data}}
    return make_case(variant, p50_ms, top1=100 * hits.mean(), accuracy_samples=count, sqnr_db=None, details=details)


def test_the_fastest_within_budget_wins_and_each_loser_says_by_how_much():
    recommendation, rejections, missed = run_recommendation(
        make_case("fp32", 45, (0, 0, 0), load_ms=180),
        make_case("fp16", 28, (0.3, 0.2, 0.4), load_ms=95),
        make_case("int8", 12, (0.8, 0.6, 1.0), load_ms=60),
        load_ms=200,
        top1_loss=0.5,
        size_mb=8,
    )
    assert (recommendation.variant, recommendation.reason, recommendation.caveats, missed) == (
        "fp16",
        "the only one eligible (28 ms); within budget (load_ms 95 ≤ 200, top1_loss 0.3 ≤ 0.5, size_mb 7 ≤ 8)",
        [],
        False,
    )
    assert rejections == {
        "fp32": "misses size_mb by 6 MB (14 against 8)",
        "int8": "misses top1_loss by 0.3 points (0.8 against 0.5)",
    }


@pytest.mark.parametrize(
    ("fp16_ms", "low_ms", "winner"), [(10.1, None, "fp16"), (10.5, None, "fp32"), (10.5, 9.9, "fp16"), (13, 9, "fp32")]
)
def test_a_tie_goes_to_the_smaller_file(fp16_ms, low_ms, winner):
    assert run_recommendation(make_case("fp32", 10), make_case("fp16", fp16_ms, p50_low_ms=low_ms))[0].variant == winner


@pytest.mark.parametrize(
    ("ratios", "fp16_group", "winner"),
    [
        ([1.05, 1.06, 1.05, 1.04], "same", "fp32"),  # the p50 intervals overlap, but each round agrees
        ([1.05, 1.06, 1.05, 1.04], "other", "fp16"),
        ([1.15, 0.95, 1.1, 1.0], "same", "fp16"),
        ([1.01, 1.01, 1.01], "same", "fp16"),  # within the threshold, and out of time in the last round
    ],
)
def test_interleaved_cases_are_tied_by_their_paired_interval(ratios, fp16_group, winner):
    drift = [10, 13, 8, 10]
    fp32 = make_case("fp32", 10, p50_high_ms=13, trial_group="same", paired_medians_ms=drift)
    paired_ms = [ratio * ms for ratio, ms in zip(ratios, drift, strict=False)]
    fp16 = make_case("fp16", 10.5, p50_low_ms=8, trial_group=fp16_group, paired_medians_ms=paired_ms)
    assert run_recommendation(fp32, fp16)[0].variant == winner


def test_the_paired_ratio_ranks_cases_whose_medians_mislead():
    fp32 = make_case("fp32", 12, trial_group="same", paired_medians_ms=[8, 16, 8.1, 16])
    fp16 = make_case("fp16", 11, trial_group="same", paired_medians_ms=[8.8, 17.6, 8.8, 17.6])
    recommendation, rejections, _ = run_recommendation(fp32, fp16)
    assert recommendation.variant == "fp32"
    assert rejections["fp16"] == "slower than fp32 (11 ms against 12 ms, 0.90 to 0.92× as fast)"


def test_a_shipped_variant_is_not_called_the_only_one():
    assert run_recommendation(make_case("fp32", 10), make_case("fp16", 5), ship="fp32")[0].reason == (
        "named by `ship`; 10 ms"
    )


@pytest.mark.parametrize(
    "fault",
    [
        {"status": "failed"},
        {"status": "wrong_output"},
        {"flags": ["collapsed_output"]},
        {"flags": ["nonfinite_output"]},
    ],
)
def test_a_broken_case_is_never_recommended(fault):
    assert run_recommendation(make_case("fp32", 10), make_case("int8", 1, **fault))[0].variant == "fp32"


@pytest.mark.parametrize(
    ("columns", "reason"),
    [
        ({"sqnr_db": -0.7, "agreement": 5}, "SQNR -0.7 dB against FP32, below the floor of 10 dB"),
        ({"sqnr_db": 20, "agreement": 5}, "agrees with FP32 on 5.0% of samples"),
        ({"sqnr_db": -200.0}, "outputs unrelated to FP32's"),
        ({"sqnr_db": 2, "details": {"accuracy": {"source": "timing_inputs"}}}, "below the floor of 6 dB"),
        ({"top1": 0.0, "loss": (0, 0, 0)}, "top-1 is 0.00%"),
        ({"top1": 11.0, "details": {"accuracy": {"class_count": 10}}}, "below the floor of 14.5%"),
        ({"top1": 40.0, "loss": (37, 30, 44)}, "loses 37.00 points"),
        ({"metric": 0.2}, "0.2 against FP32's 0.5"),
        ({"metric": 0.44, "sqnr_db": 3}, "0.44 against FP32's 0.5"),
        ({"metric": 0.0, "details": {"accuracy": MAP_AGAINST_FP32}}, "below the floor of 0.5"),
        ({"sqnr_db": None}, "its accuracy is unknown"),
        ({"flags": ["emulated"]}, "it was emulated"),
    ],
)
def test_a_degraded_unverified_or_emulated_case_is_never_recommended(columns, reason):
    recommendation, rejections, _ = run_recommendation(
        make_case("fp32", 10, metric=0.5), make_case("int8", 1, **columns)
    )
    assert recommendation.variant == "fp32"
    assert reason in rejections["int8"]


@pytest.mark.parametrize(
    ("columns", "budget"),
    [
        ({"sqnr_db": 14, "agreement": 90}, {}),
        ({"sqnr_db": 9.3, "accuracy_samples": 8, "details": {"accuracy": {"source": "timing_inputs"}}}, {}),
        ({"sqnr_db": 3, "metric": 0.495}, {}),
        ({"sqnr_db": 3, "top1": 76.0, "loss": (0.2, 0.1, 0.3)}, {}),
        ({"sqnr_db": 3, "metric": 0.7, "details": {"accuracy": MAP_AGAINST_FP32}}, {}),
        ({"sqnr_db": 7}, {"sqnr_db": 5}),
    ],
)
def test_the_floor_passes_working_models_and_yields_to_an_explicit_limit(columns, budget):
    cases = make_case("fp32", 10, metric=0.5), make_case("int8", 1, **columns)
    assert run_recommendation(*cases, **budget)[0].variant == "int8"


def test_fp32_at_chance_level_is_not_recommended():
    assert run_recommendation(make_case("fp32", 10, (0, 0, 0), top1=0.0))[0].variant is None


def test_unknown_accuracy_prevents_a_recommendation_without_missing_the_budget():
    for case in make_case("int8", 1, sqnr_db=None), make_case("fp32", 1, backend="gpu", arithmetic="fp16"):
        recommendation, _, missed = run_recommendation(case, p50_ms=20)
        assert (recommendation.variant, missed) == (None, False)


def test_a_budget_applies_to_the_accuracy_of_an_emulated_case_but_not_to_its_timings():
    def make_emulated(p50_ms):
        return make_case("fp16", p50_ms, backend="gpu", flags=["emulated"])

    assert not run_recommendation(make_emulated(500), p50_ms=20, sqnr_db=25)[2]
    assert run_recommendation(make_emulated(1), sqnr_db=40)[2]
    assert run_recommendation(make_emulated(1), make_case("fp32", 30), p50_ms=20)[2]


def test_reasons_name_backends_and_what_broke_a_tie():
    recommendation, rejections, _ = run_recommendation(make_case("fp32", 10), make_case("fp16", 10.1, (0.1, 0, 0.2)))
    assert recommendation.reason == (
        "tied with fp32 (10.1 ms against 10 ms), with a smaller file (7 MB against 14 MB); top-1 loss 0.10 points"
    )
    assert rejections == {"fp32": "tied with fp16 (10 ms against 10.1 ms), with a larger file (14 MB against 7 MB)"}
    recommendation, rejections, _ = run_recommendation(make_case("int8", 9), make_case("int8", 2, backend="npu"))
    assert (recommendation.backend, rejections["int8"]) == ("npu", "slower than int8 npu (9 ms against 2 ms)")


def test_an_unmeasured_limit_is_not_met_except_by_fp32_against_itself():
    recommendation, rejections, _ = run_recommendation(
        make_case("fp32", 10), make_case("int8", 1), top1_loss=1, sqnr_db=20
    )
    assert recommendation.variant == "fp32" and "top1_loss was not measured" in rejections["int8"]
    assert run_recommendation(make_case("fp32", 10, backend="npu"), top1_loss=1)[2]
    assert run_recommendation(make_case("fp32", 10), p99_ms=50)[2]


def test_without_an_accuracy_limit():
    recommendation, rejections, _ = run_recommendation(make_case("fp32", 10), make_case("int8", 1, (3, 2, 4)))
    assert recommendation.variant == "fp32" and "loses 3.00 points" in rejections["int8"]
    recommendation = run_recommendation(make_case("fp32", 10), make_case("int8", 1, (2, -1, 5), accuracy_samples=100))[
        0
    ]
    assert recommendation.variant == "int8" and "too small" in recommendation.reason
    assert (
        run_recommendation(make_case("fp32", 10), make_case("int8", 1))[0].reason
        == "the fastest (1 ms against 10 ms for fp32); SQNR 30.0 dB against FP32; top-1 not measured"
    )
    assert run_recommendation(make_case("fp32", 10), make_case("int8", 1, (3, 2, 4)), top1_loss=5)[0].variant == "int8"


def test_without_fp32_the_most_accurate_variant_is_the_reference():
    assert (
        run_recommendation(make_scored_case("fp16", 100, p50_ms=9), make_scored_case("int8", 200))[0].variant == "fp16"
    )


def test_caveats_have_messages_and_reason_codes():
    borderline = make_case("int8", 1, (0.25, -0.75, 1.25), accuracy_samples=400, flags=["throttled"])
    recommendation = run_recommendation(make_case("fp32", 10), borderline, top1_loss=0.5)[0]
    assert recommendation.variant == "int8" and "throttled" in recommendation.reason
    assert "too small" in recommendation.caveats[0] and "About 6,400" in recommendation.caveats[0]
    assert recommendation.caveat_codes == [ReasonCode.INSUFFICIENT_SAMPLES, ReasonCode.TIMING_FLAGGED]
    assert exclude_flag_caveats(recommendation.caveats, recommendation.caveat_codes) == recommendation.caveats[:1]


def test_a_worse_metric_without_a_limit_is_stated():
    recommendation = run_recommendation(make_case("fp32", 10, metric=0.5), make_case("int8", 1, metric=0.4))[0]
    assert recommendation.caveats == ["The metric of int8 is 0.4 against 0.5, and has no limit."]


def test_a_limit_is_a_minimum_or_a_maximum_by_metric():
    assert run_recommendation(make_case("int8", 1, sqnr_db=19), sqnr_db=20)[2]
    assert run_recommendation(make_case("int8", 1, metric=0.4), metric=0.5)[2]
    assert not run_recommendation(
        make_case("int8", 1, metric=0.4, details={"accuracy": {"metric_goal": "min"}}), metric=0.5
    )[2]


def test_ship_binds_the_budget_to_one_variant():
    recommendation, rejections, missed = run_recommendation(
        make_case("fp32", 30), make_case("int8", 10), ship="fp32", p50_ms=20
    )
    assert recommendation.variant is None and missed and "`ship` names fp32" in rejections["int8"]
    assert run_recommendation(make_case("fp32", 15), make_case("int8", 10), ship="fp32", p50_ms=20)[0].variant == "fp32"
    assert run_recommendation(make_case("int8", 10), ship="fp32")[2]


def test_an_unreachable_or_skipped_case_does_not_miss_the_budget():
    assert not run_recommendation(make_case("fp32", None, status="unreachable"), p50_ms=20)[2]
    assert not run_recommendation(make_case("fp32", None, status="failed"))[2]
    assert run_recommendation(make_case("fp32", None, status="failed"), p50_ms=20)[2]
    assert recommend_variants([make_case("fp32", None, status="skipped")]) == []


def test_a_groups_choice_holds_on_every_unit():
    details = {"budget": {"p50_ms": 20}}
    timings = [("a", "int8", 5), ("a", "fp32", 15), ("b", "int8", 25), ("b", "fp32", 16)]
    cases = [make_case(variant, ms, device=unit, group="Pi 4", details=details) for unit, variant, ms in timings]
    [recommendation] = recommend_for_group(
        [*cases, make_case("int8", None, device="c", group="Pi 4", status="unreachable")]
    )
    assert (recommendation.device, recommendation.variant) == ("Pi 4", "fp32")
    assert recommendation.losers[0]["why"].startswith("on b, misses p50_ms by 5 ms")
    assert "c was unreachable, and is excluded." in recommendation.caveats


def test_a_devices_own_limits_win_over_its_tags_and_the_models(tmp_path):
    by_device = {"pi": {"p50_ms": 30}, "tag:slow": {"p50_ms": 20, "load_ms": 9}}
    settings = ModelConfig(
        files=[models.write_model(tmp_path / "m.tflite", b"")],
        budget={"p50_ms": 10, "size_mb": 8, "devices": by_device},
        ship={"pi": "int8", "tag:slow": "fp16"},
    )
    pi, other = Device(name="pi", host="pi", tags=["slow"]), Device(name="other", host="other")
    assert resolve_limits(settings, pi) == {"p50_ms": 30, "load_ms": 9, "size_mb": 8}
    assert resolve_limits(settings, other) == {"p50_ms": 10, "size_mb": 8}
    assert (resolve_ship_variant(settings, pi), resolve_ship_variant(settings, other)) == ("int8", None)


@pytest.mark.parametrize(
    ("after", "verdict"),
    [
        (make_scored_case("int8", 100), "same"),
        (make_scored_case("int8", 103), "same"),
        (make_scored_case("int8", 120), "worse"),
        (make_scored_case("int8", 80), "better"),
        (make_scored_case("int8", 120, data="other"), "not_evaluated"),
        (make_scored_case("int8", 400, data="other"), "worse"),
        (make_case("int8", 1, sqnr_db=None), "missing"),
    ],
)
def test_the_gates_verdict_on_top1(after, verdict):
    [comparison] = compare_accuracy(make_scored_case("int8", 100), after, Thresholds())
    assert (comparison.metric, comparison.verdict) == ("top1", verdict)


def test_a_loss_that_few_samples_cannot_confirm_is_inconclusive():
    [comparison] = compare_accuracy(make_scored_case("int8", 10, 100), make_scored_case("int8", 11, 100), Thresholds())
    assert (comparison.verdict, comparison.change_pct) == ("inconclusive", -1)


@pytest.mark.parametrize(
    ("value", "goal", "verdict"), [(0.4, "max", "worse"), (0.4, "min", "better"), (0.499, "max", "same")]
)
def test_the_gates_verdict_on_a_metric(value, goal, verdict):
    details = {"accuracy": {"metric": "mean_ap", "metric_goal": goal, "data": "set"}}
    before, after = (make_case("int8", 1, metric=each, sqnr_db=None, details=details) for each in (0.5, value))
    assert [comparison.verdict for comparison in compare_accuracy(before, after, Thresholds())] == [verdict]
