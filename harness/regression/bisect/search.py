"""Binary search for the revisions at which a metric became worse. It does no I/O of its own."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from harness.records.comparison import Comparison
from harness.records.reason_codes import ReasonCode
from harness.regression.bisect.revision import Revision

MAX_SEARCHES = 8  # a gradual regression would otherwise need a search for every revision


class RevisionComparer(Protocol):
    def compare_revisions(self, before: Revision, after: Revision, remaining_count: int) -> Comparison | None:
        """Compare `after` with `before`. Return None if either cannot be measured. A repeated call must be cheap."""


class Transition(NamedTuple):
    """`after` is worse than `before`, and the revisions between them, if any, were `skipped`."""

    before: Revision
    after: Revision
    skipped: Sequence[Revision]
    comparison: Comparison


class Search:
    """Finds the revision at which half of a range's change is reached, then searches the ranges on both sides.

    So the largest step is found first, also after a drift. A revision is reported only if it is worse than its parent.
    """

    def __init__(self, comparer: RevisionComparer) -> None:
        self._comparer = comparer
        self._search_count = 0
        self.is_truncated = False  # a range that is worse was not searched, because of MAX_SEARCHES
        self.has_inconclusive_range = False

    def find_transitions(self, revisions: Sequence[Revision]) -> list[Transition]:
        """Return the confirmed transitions in `revisions`, oldest first."""
        total = self._compare_ends(revisions)
        if not total:
            return []
        if self._search_count == MAX_SEARCHES:
            self.is_truncated = True
            return []
        self._search_count += 1
        low, high = self._find_boundary(revisions, total)
        boundary = revisions[low : high + 1]
        confirmation = self._compare_ends(boundary)
        transitions = self._resolve_merge(boundary, confirmation) if confirmation else []
        return [*self.find_transitions(revisions[: low + 1]), *transitions, *self.find_transitions(revisions[high:])]

    def _compare_ends(self, revisions: Sequence[Revision]) -> Comparison | None:
        """Return the comparison of the last revision with the first, if its verdict is `worse`."""
        if len(revisions) < 2:
            return None
        row = self._comparer.compare_revisions(revisions[0], revisions[-1], len(revisions) - 1)
        if row and row.reason_code != ReasonCode.BASELINE_FAILED:  # nothing is worse than a revision that fails
            self.has_inconclusive_range |= row.verdict == "inconclusive"
        return row if row and row.verdict == "worse" else None

    def _find_boundary(self, revisions: Sequence[Revision], total: Comparison) -> tuple[int, int]:
        """Return the indexes of a good revision and of a later bad one, with only skipped revisions between them."""
        low, high = 0, len(revisions) - 1
        skipped: set[int] = set()
        while untested := [index for index in range(low + 1, high) if index not in skipped]:
            index = untested[len(untested) // 2]
            row = self._comparer.compare_revisions(revisions[0], revisions[index], high - low)
            if row is None:
                skipped.add(index)
            elif _reaches_half(row, total):
                high = index
            else:
                low = index
        return low, high

    def _resolve_merge(self, boundary: Sequence[Revision], confirmation: Comparison) -> list[Transition]:
        """Return the transitions within the branches that the bad revision merged, or else that revision's own."""
        before, *skipped, after = boundary
        branches = [] if skipped else after.list_merged()
        merged = [transition for branch in branches for transition in self.find_transitions(branch)]
        return merged or [Transition(before, after, skipped, confirmation)]


def _reaches_half(row: Comparison, total: Comparison) -> bool:
    """Return whether `row` shows more than half of the `total` change. Without a verdict, its estimate decides."""
    is_comparable = (row.metric, row.unit) == (total.metric, total.unit)
    if row.verdict == "same" or not (is_comparable and row.change_pct and total.change_pct):
        return row.verdict == "worse"
    # A sequential test stops as soon as it has a verdict, so the estimate of a `worse` one may be far off.
    bounds = (row.low_pct, row.high_pct) if row.verdict == "worse" else ()
    return any(value / total.change_pct > 0.5 for value in (row.change_pct, *bounds) if value)
