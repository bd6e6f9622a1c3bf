import numpy as np
import pytest

from harness.stats.pairing import compute_paired_medians, compute_pseudomedian, pair_adjacent_turns


def test_the_pseudomedian_is_the_median_of_pairwise_means():
    assert compute_pseudomedian([1, 2, 10]) == 3.75
    assert compute_pseudomedian([1, 1, 1, 1, 1000]) == 1


@pytest.mark.parametrize("first_side", [0, 1])
def test_adjacent_pairs_cancel_a_steady_drift(first_side):
    timeline = np.arange(8.0).tolist()
    before, after = pair_adjacent_turns(timeline[first_side::2], timeline[1 - first_side :: 2], first_side)
    differences = np.subtract(after, before)
    assert (set(abs(differences)), abs(differences.sum()), len(differences)) == ({1}, 1, 7)


def test_paired_medians_have_the_ratio_within_a_turn_when_load_starts_halfway():
    fast, slow = [1.0] * 6 + [2.0] * 5, [1.1] * 5 + [2.2] * 6  # their own medians differ by a factor of 2.2
    paired_fast, paired_slow = compute_paired_medians([1, 2.2], [fast, slow])
    assert paired_slow / paired_fast == pytest.approx(1.1)
    assert compute_paired_medians([1.5], [fast]) == pytest.approx([1.5])
