"""Loops as people commonly write them: `tests/scripts/diagnose/common_loops.py` on real torch."""

import json
import subprocess

import pytest

from support import ROOT, tiered


@pytest.mark.parametrize("release", tiered("1.4", "1.13", "2.16"))
def test_a_common_fault_is_found_and_its_healthy_twin_is_not(python_of, release):
    script = ROOT / "tests" / "scripts" / "diagnose" / "common_loops.py"
    variables = {"PYTHONPATH": str(ROOT / "harness")}
    done = subprocess.run([python_of(release), script], env=variables, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    results = json.loads(done.stdout)
    assert results and not {name: each for name, each in results.items() if each[0] != each[1]}
