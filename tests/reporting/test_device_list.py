"""The terminal output of `boardbench devices`."""

from pathlib import Path

import pytest

from tests.support.software_gpu import get_lavapipe_manifest


@pytest.mark.parametrize(
    ("allow_emulation", "expected"), [("true", "(software)"), ("false", "(software: needs allow_emulation)")]
)
def test_allow_emulation_is_suggested_only_if_it_is_unset(boardbench, monkeypatch, allow_emulation, expected):
    monkeypatch.setenv("VK_ICD_FILENAMES", get_lavapipe_manifest())
    Path("devices.toml").write_text(f'[devices.bench]\nhost = "local"\nallow_emulation = {allow_emulation}\n')
    assert expected in boardbench("devices").out
