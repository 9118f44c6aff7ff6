"""Real stores and real processes for the tests."""

from pathlib import Path

CLONE = Path(__file__).resolve().parents[3]
TESTS = CLONE / "integration-tests/python"
PROGRAMS = TESTS / "programs"
