"""How many trials and samples to take of one case."""

from typing import Annotated

from pydantic import Field, PositiveFloat

from device_agents.rpc.messages import MAX_RUNS
from harness.config.section import ConfigSection
from harness.config.thresholds import Thresholds
from harness.stats.summary import MIN_SAMPLE_COUNTS

DEFAULT_MAX_TIME_S = 15
EXTENDED_MAX_TIME_S = 300  # while a case has too few trials or samples, and the user has set no limit
DEFAULT_TIMEOUT_S = 120


class SamplingConfig(ConfigSection):
    """The sampling settings of one case. A count that is None adapts to the model's latency and to the noise."""

    trials: Annotated[int, Field(ge=1, le=1000)] | None = None
    warmup: Annotated[int, Field(ge=0, le=MAX_RUNS)] | None = None
    runs: Annotated[int, Field(ge=1, le=MAX_RUNS)] | None = None
    max_time: PositiveFloat | None = None
    required_samples: int = 0  # for the highest percentile that a budget limits
    p50_limit_ms: float | None = None  # of a budget
    tie_pct: float = Thresholds().latency_pct  # cases whose latencies differ by no more are tied

    @property
    def time_limit_s(self) -> float:
        return self.max_time or DEFAULT_MAX_TIME_S

    @property
    def timeout_s(self) -> float:
        """The timeout for a load or for one inference."""
        return max(2 * self.max_time, 10) if self.max_time else DEFAULT_TIMEOUT_S

    def adapt_to_decisions(self, limits: dict[str, float], thresholds: Thresholds) -> SamplingConfig:
        """Return a copy that samples enough to test the budget's `limits`, and to find ties by `thresholds`."""
        sample_counts = [count for rank, count in MIN_SAMPLE_COUNTS.items() if f"p{rank}_ms" in limits]
        return self.model_copy(
            update={
                "required_samples": max(sample_counts, default=0),
                "p50_limit_ms": limits.get("p50_ms"),
                "tie_pct": thresholds.latency_pct,
            }
        )
