"""Add the columns for interleaved trials and speed-ups. They are null for earlier cases, which ran one by one."""

from alembic import op
from sqlalchemy import Column, Double, Text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for name in "speedup", "speedup_low", "speedup_high":
        op.add_column("cases", Column(name, Double))
    for name in "trial_group", "paired_medians_ms":
        op.add_column("cases", Column(name, Text))
