from dataclasses import replace

import numpy as np
import pytest

import harness
from harness.records.case import Trial
from tests.support.synthetic import add_run, make_case


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("zero_count", "expected_precisions"), [(1, {"fp32", "int8"}), (60, {"fp32"})])
def test_a_timer_too_coarse_for_most_samples_leaves_the_case_out(store, zero_count, expected_precisions):
    case = make_case(precision="int8")
    run = add_run(store, [make_case(), case])
    samples_ns = np.array([0] * zero_count + [1000] * (100 - zero_count), "<i8").tobytes()
    store.add_case(replace(case, run=run.id), [Trial(samples_ns, 1, 1, 1, 5)])
    [figure] = harness.report(output=None).figures("distribution")
    assert {trace.meta for trace in figure.data} == expected_precisions
