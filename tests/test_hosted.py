"""Runs tests/hosted, which import the toolbox, in a process of their own."""

import sys
from pathlib import Path

import pytest
from hosting import run

HOSTED = Path(__file__).with_name("hosted")


@pytest.mark.parametrize("module", sorted(path.name for path in HOSTED.glob("test_*.py")))
def test_in_the_toolbox(toolbox, module):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--show-capture=no", HOSTED / module]
    assert " passed" in run(command, HOSTED.parents[1], POINTCEPT_ROOT=str(toolbox))
