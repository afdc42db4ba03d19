"""A model doesn't depend on the processor, so a replacement executor of another type changes no bit."""

import ast
import json
import os
import platform
import re
import subprocess
import sys

import numpy as np
import pytest

from tests.support import every_fit
from tests.support.paths import ROOT

TRAINING = [
    "kernels",
    "learn/als",
    "learn/data",
    "learn/glm",
    "learn/linear",
    "learn/metrics.py",
    "learn/trees",
    "learn/word2vec",
    "store/init.py",
]
BY_PROCESSOR = re.compile(
    r"(np|math)\.(exp|expm1|exp2|log|log1p|log2|log10|logaddexp|pow|power|sin|cos|tanh|dot|vdot|inner|matmul|einsum"
    r"|linalg)"
)
NOT_IN_A_MODEL = {
    "learn/glm/covariance.py": {"@", "np.linalg"},  # standard errors
    "learn/glm/statistics.py": {"np.log", "math.log"},  # the summary
    "learn/linear/scorer.py": {"@"},  # scoring
    "learn/linear/stochastic.py": {"math.log"},  # a limit for divergence
    "learn/word2vec/trainer.py": {"math.log"},  # likewise
    "learn/word2vec/vectors.py": {"@", "np.linalg"},  # synonyms
}


def as_an_old_processor():
    """Return the environment in which numba, numpy, OpenBLAS, glibc and Arrow use no FMA and no wide vectors."""
    extensions = np.show_config("dicts")["SIMD Extensions"].get("found", [])
    return os.environ | {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NPY_DISABLE_CPU_FEATURES": " ".join(extensions),
        "OPENBLAS_CORETYPE": "Nehalem",
        "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX,-AVX2,-AVX512F,-FMA,-FMA4",
        "ARROW_USER_SIMD_LEVEL": "NONE",
    }


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the old processor is an x86")
def test_every_estimator_gives_the_same_bits_on_an_old_processor():
    command = [sys.executable, "-m", every_fit.__name__]
    with subprocess.Popen(command, cwd=ROOT, env=as_an_old_processor(), stdout=subprocess.PIPE) as other:
        here = every_fit.digests()
        printed, _ = other.communicate()
    assert other.returncode == 0
    there = json.loads(printed)
    assert [name for name in here if here[name] != there[name]] == []


def test_training_calls_nothing_that_rounds_by_the_processor():
    """Most such calls differ in a last bit now and then, which small fits would miss."""
    package = ROOT / "sparkps"
    found = {}
    for path in package.rglob("*.py"):
        name = path.relative_to(package).as_posix()
        if name.startswith(tuple(TRAINING)):
            uses = set(filter(None, map(use_of_the_processor, ast.walk(ast.parse(path.read_text())))))
            if unexpected := uses - NOT_IN_A_MODEL.get(name, set()):
                found[name] = unexpected
    assert found == {}


def use_of_the_processor(node):
    """Return the name of a node's operation if its code is chosen by the processor, or else None."""
    if isinstance(node, ast.MatMult):
        return "@"
    if isinstance(node, ast.Attribute) and BY_PROCESSOR.fullmatch(ast.unparse(node)):
        return ast.unparse(node)
    return None
