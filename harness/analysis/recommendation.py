"""Recommend the variant to ship: the fastest eligible case, with ties broken by file size, then thread count."""

from dataclasses import dataclass, replace

from harness.analysis.budgets import describe_met_limits, format_sqnr, format_value, get_thresholds
from harness.analysis.eligibility import Eligibility, check_eligibility
from harness.analysis.speedup import Speedup, compute_speedup
from harness.grouping import group_by
from harness.records.case import Case
from harness.records.comparison import Comparison
from harness.records.metrics import BYTES_PER_MB
from harness.records.reason_codes import ReasonCode
from harness.records.recommendation import Recommendation, RejectedCase

MAX_TIE_PCT = 10  # a case that is slower by more than this is never tied, however wide the intervals


@dataclass(eq=False)
class _Candidate:
    """One configuration of a model, on one device or on every unit of a device group."""

    units: list[Eligibility]
    disqualifications: list[str]

    @property
    def case(self) -> Case:
        """The case on the slowest unit."""
        return max((unit.case for unit in self.units), key=lambda case: case.p50_ms or 0)

    @property
    def objections(self) -> list[str]:
        """Every reason not to recommend it."""
        return self.disqualifications or list(dict.fromkeys(unit.exclusion for unit in self.units if unit.exclusion))

    @property
    def p50_ms(self) -> float:
        return self.case.p50_ms or 0


def recommend_variants(cases: list[Case]) -> list[Recommendation]:
    """Return one recommendation for each device, model, signature and shape among `cases`."""
    groups = group_by(cases, lambda case: (case.key.device, *_get_model_key(case))).values()
    return [_build_recommendation(group[0].key.device, group) for group in groups if not _is_skipped(group)]


def recommend_for_group(cases: list[Case]) -> list[Recommendation]:
    """Return one recommendation for each device group and model, valid on every reachable unit of the group."""
    groups = group_by((case for case in cases if case.group), lambda case: (case.group, *_get_model_key(case))).values()
    return [_build_recommendation(group[0].group or "", group) for group in groups if not _is_skipped(group)]


def compare_with_budgets(cases: list[Case]) -> list[Comparison]:
    """Return a `worse` comparison for each model among `cases` that misses its budget on a device."""
    keys = {case.key.id: case.key for case in cases}
    return [
        Comparison(
            keys[row.losers[0]["case_id"]], "budget", "worse", note=row.reason, reason_code=ReasonCode.BUDGET_MISSED
        )
        for row in recommend_variants(cases)
        if row.budget_missed
    ]


def _get_model_key(case: Case) -> tuple[str | None, ...]:
    return case.key.suite, case.key.model, case.key.signature, case.key.shape


def _is_skipped(cases: list[Case]) -> bool:
    return all(case.status == "skipped" for case in cases)


def _get_ship(case: Case) -> str | None:
    return case.details.get("ship")


def _build_recommendation(name: str, cases: list[Case]) -> Recommendation:
    """Select among the `cases` of one model on the device or device group `name`."""
    devices = group_by(cases, lambda case: case.key.device).values()
    reachable = [peers for peers in devices if any(case.status != "unreachable" for case in peers)] or devices
    eligibilities = [check_eligibility(case, peers) for peers in reachable for case in peers]
    configurations = group_by(eligibilities, lambda unit: replace(unit.case.key, device="")).values()
    candidates = [_Candidate(units, _list_disqualifications(units, len(reachable))) for units in configurations]
    ship = next(filter(None, map(_get_ship, cases)), None)
    allowed = [candidate for candidate in candidates if ship in (None, candidate.case.key.variant)]
    selected = _select_fastest([candidate for candidate in allowed if not candidate.objections])
    if not selected:  # the first loser is the closest to being recommended
        candidates.sort(key=lambda candidate: (candidate not in allowed, *_get_distance_key(candidate)))

    key = cases[0].key
    result = Recommendation(name, key.model, None, None, None, None, "", signature=key.signature, shape=key.shape)
    result.losers = [_describe_rejection(other, selected, ship) for other in candidates if other is not selected]
    caveats = _collect_caveats(allowed, selected) | {
        f"{peers[0].key.device} was unreachable, and is excluded.": ReasonCode.DEVICE_UNREACHABLE
        for peers in devices
        if peers not in reachable
    }
    result.caveats, result.caveat_codes = list(caveats), list(caveats.values())
    if selected:
        case = selected.case
        result.variant, result.precision, result.case_id = case.key.variant, case.precision, case.key.id
        result.backend, result.threads = case.key.backend, case.key.threads
        result.reason = _explain_selection(selected, allowed, ship)
    else:
        result.reason = _explain_no_selection(allowed, ship)
        result.budget_missed = bool(ship or cases[0].details.get("budget")) and _is_budget_missed(allowed)
    return result


def _is_budget_missed(candidates: list[_Candidate]) -> bool:
    """Return whether every candidate is disqualified. An emulated one counts only if none ran on hardware."""
    attempted = [candidate for candidate in candidates if candidate.case.status != "skipped"]
    on_hardware = [candidate for candidate in attempted if not candidate.case.emulated]
    return all(other.disqualifications and other.case.status != "unreachable" for other in on_hardware or attempted)


def _get_distance_key(candidate: _Candidate) -> tuple[float, ...]:
    """Order ineligible candidates by how close they are to being recommended."""
    case = candidate.case
    return (
        case.status == "skipped",
        case.emulated,
        case.status != "ok",
        len(candidate.disqualifications),
        candidate.p50_ms,
    )


def _list_disqualifications(units: list[Eligibility], unit_count: int) -> list[str]:
    reasons = [
        f"on {unit.case.key.device}, " * (unit_count > 1) + reason
        for unit in units
        for reason in unit.disqualifications
    ]
    return reasons + ["it was not measured on every unit"] * (len(units) < unit_count)


def _collect_caveats(candidates: list[_Candidate], selected: _Candidate | None) -> dict[str, ReasonCode]:
    """Return, by message, the caveats of `selected` and then of each candidate that is or may be faster."""
    relevant = [
        other
        for other in candidates
        if not selected or (not other.case.emulated and (other.p50_ms <= selected.p50_ms or not other.case.clean))
    ]
    relevant.sort(key=lambda candidate: candidate is not selected)
    return {caveat.message: caveat.code for other in relevant for unit in other.units for caveat in unit.caveats}


def _select_fastest(candidates: list[_Candidate]) -> _Candidate | None:
    if not candidates:
        return None
    fastest = _find_fastest(candidates)
    tied = [candidate for candidate in candidates if _is_tied(fastest, candidate)]
    return min(
        tied, key=lambda tie: (tie.case.size_bytes or 0, tie.case.key.threads or 0, _get_time_ratio(tie, fastest))
    )


def _find_fastest(candidates: list[_Candidate]) -> _Candidate:
    anchor = min(candidates, key=lambda candidate: candidate.p50_ms)
    return min(candidates, key=lambda candidate: _get_time_ratio(candidate, anchor))


def _get_paired_speedup(candidate: _Candidate, other: _Candidate) -> Speedup | None:
    speedup = compute_speedup(candidate.case, other.case)
    return speedup if speedup and speedup.is_paired else None


def _get_time_ratio(candidate: _Candidate, other: _Candidate) -> float:
    """Return the latency of `candidate` relative to `other`: a paired estimate if their trials were interleaved."""
    if speedup := _get_paired_speedup(other, candidate):
        return speedup.ratio
    return candidate.p50_ms / other.p50_ms if other.p50_ms else 1


def _is_tied(faster: _Candidate, slower: _Candidate) -> bool:
    """Return whether the latencies differ by at most the threshold, or by less than their uncertainty."""
    slower_pct = 100 * (_get_time_ratio(slower, faster) - 1)
    if speedup := _get_paired_speedup(faster, slower):
        is_uncertain = bool(speedup.interval and speedup.interval[0] <= 1)
    else:
        is_uncertain = (slower.case.p50_low_ms or slower.p50_ms) <= (faster.case.p50_high_ms or faster.p50_ms)
    return slower_pct <= get_thresholds(faster.case).latency_pct or (is_uncertain and slower_pct <= MAX_TIE_PCT)


def _explain_selection(selected: _Candidate, candidates: list[_Candidate], ship: str | None) -> str:
    case = selected.case
    rivals = [other for other in candidates if other is not selected and not other.objections]
    rival, latency = _find_fastest(rivals) if rivals else None, f"{format_value(selected.p50_ms)} ms"
    if not rival:
        speed = latency if ship else f"the only one {'eligible' if len(candidates) > 1 else 'measured'} ({latency})"
    elif _get_time_ratio(rival, selected) > 1:
        figures = f"{latency} against {format_value(rival.p50_ms)} ms for {_format_name(rival, selected)}"
        speed = f"the fastest ({figures}{_format_paired_speedup(selected, rival)})"
    else:
        speed = f"{_describe_tie(selected, rival)}, with {_describe_tiebreak(selected, rival)}"
    limits = describe_met_limits(case)
    caveats = dict.fromkeys(caveat.summary for unit in selected.units for caveat in unit.caveats)
    parts = [
        ship and "named by `ship`",
        speed,
        limits and f"within budget ({limits})",
        _describe_accuracy(case),
        *caveats,
    ]
    return "; ".join(filter(None, parts))


def _format_paired_speedup(candidate: _Candidate, other: _Candidate) -> str:
    speedup = _get_paired_speedup(candidate, other)
    if not (speedup and speedup.interval):
        return ""
    return ", {:.2f} to {:.2f}× as fast".format(*speedup.interval)


def _describe_accuracy(case: Case) -> str | None:
    """Return the best evidence for the accuracy of `case`, unless its budget already shows it."""
    budget = case.details.get("budget") or {}
    if case.top1_loss is not None and case.sqnr_db is not None:
        return None if "top1_loss" in budget else f"top-1 loss {case.top1_loss:z.2f} points"
    if case.top1 is not None:
        return f"top-1 {case.top1:.2f}%"
    if case.metric is not None:
        return None if "metric" in budget else f"metric {case.metric:.4g}"
    return None if case.sqnr_db is None or "sqnr_db" in budget else format_sqnr(case.sqnr_db)


def _describe_tie(candidate: _Candidate, other: _Candidate) -> str:
    latencies = f"{format_value(candidate.p50_ms)} ms against {format_value(other.p50_ms)} ms"
    return f"tied with {_format_name(other, candidate)} ({latencies}{_format_paired_speedup(candidate, other)})"


def _describe_tiebreak(candidate: _Candidate, other: _Candidate) -> str:
    """Describe the first property by which `_select_fastest` orders two tied candidates."""
    sizes = [(each.case.size_bytes or 0) / BYTES_PER_MB for each in (candidate, other)]
    threads = [each.case.key.threads or 0 for each in (candidate, other)]
    if sizes[0] != sizes[1]:
        adjective = "smaller" if sizes[0] < sizes[1] else "larger"
        return f"a {adjective} file ({format_value(sizes[0])} MB against {format_value(sizes[1])} MB)"
    if threads[0] != threads[1]:
        return f"{'fewer' if threads[0] < threads[1] else 'more'} CPU threads ({threads[0]} against {threads[1]})"
    return "the same file size and thread count"


def _format_name(candidate: _Candidate, other: _Candidate) -> str:
    """Name `candidate` by its variant, and by each setting in which it differs from `other`."""
    parts, other_parts = candidate.case.key.label_parts, other.case.key.label_parts
    return " ".join(text for name, text in parts.items() if name == "variant" or text != other_parts.get(name))


def _explain_no_selection(candidates: list[_Candidate], ship: str | None) -> str:
    if not candidates:
        return f"{ship}, named by `ship`, was not measured on this device"
    if all(candidate.case.status == "unreachable" for candidate in candidates):
        return "the device was unreachable"
    closest = min(candidates, key=_get_distance_key)
    variant, objections = closest.case.key.variant, "; ".join(closest.objections)
    if not closest.disqualifications:
        return f"{variant} cannot be recommended: {objections}"
    prefix = f"{ship} is named by `ship` and does not fit" if ship else f"nothing fits; {variant}"
    return f"{prefix}: {objections}"


def _describe_rejection(candidate: _Candidate, selected: _Candidate | None, ship: str | None) -> RejectedCase:
    case = candidate.case
    if candidate.objections:
        reason = "; ".join(candidate.objections)
    elif not selected or ship not in (None, case.key.variant):
        reason = f"fits, but `ship` names {ship}"
    elif not _is_tied(selected, candidate):
        latencies = f"{format_value(candidate.p50_ms)} ms against {format_value(selected.p50_ms)} ms"
        latencies += _format_paired_speedup(candidate, selected)
        scope = ", on the slowest unit" if len(candidate.units) > 1 else ""
        reason = f"slower than {_format_name(selected, candidate)} ({latencies}{scope})"
    else:
        reason = f"{_describe_tie(candidate, selected)}, with {_describe_tiebreak(candidate, selected)}"
    return RejectedCase(
        case_id=case.key.id,
        variant=case.key.variant,
        backend=case.key.backend,
        threads=case.key.threads,
        within_budget=not candidate.objections,
        why=reason,
        misses=[violation.to_row() for unit in candidate.units for violation in unit.violations],
    )
