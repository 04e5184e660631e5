"""A test that asks a model, and is answered from flows/test_tide/test_high_water.yaml."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.relay
def test_high_water():
    program = Path(__file__).with_name("ask.py")
    assert "06:40" in subprocess.check_output([sys.executable, program], text=True)
