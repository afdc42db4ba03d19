"""`sparkps doctor`: check that a cluster can run sparkps."""

import argparse

from sparkps.cli.session import session
from sparkps.doctor import doctor


def run(args: argparse.Namespace) -> int:
    """Print the doctor's report. Return 1 if it has a problem, and else 0."""
    with session(args) as spark:
        return 0 if doctor(spark, args.path) else 1
