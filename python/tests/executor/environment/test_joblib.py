"""Runs joblib's tests in a process that has no other executor. `joblib_cases.py` chooses them."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def test_joblibs_own_tests(tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "joblib_cases", "-p", "no:cacheprovider"]
    # Some parameters come from sets, and each part must see the cases in the same order.
    environment = {**os.environ, "PYTHONPATH": f"{HERE}:{HERE.parent}", "PYTHONHASHSEED": "0"}
    subprocess.run([*command, "--pyargs", "joblib.test.test_parallel"], cwd=tmp_path, env=environment, check=True)
