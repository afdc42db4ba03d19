"""Where the checkout and the tests' own files are."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
TESTS = ROOT / "tests"
STARTUP = TESTS / "support/startup"
