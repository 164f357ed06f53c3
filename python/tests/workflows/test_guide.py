"""Follows docs/snakemake.md, which GUIDE names: writes its files, runs its commands, and expects what it shows."""

import os
import re
import subprocess
from pathlib import Path

from harness import Workflow, activated


def test_the_guide(tmp_path):
    workflow = Workflow(tmp_path, {})
    ran = 0
    for language, block in re.findall(r"```(\w+)\n(.*?)```", Path(os.environ["GUIDE"]).read_text(), re.DOTALL):
        if language != "console":
            workflow.write({block.splitlines()[0].removeprefix("# "): block})
            continue
        for command, shown in re.findall(r"\$ (.*)\n((?:[^$].*\n)*)", block):
            if command.startswith("pip install"):
                continue
            result = subprocess.run(f"{command} 2>&1", shell=True, cwd=tmp_path, env=activated(), capture_output=True)
            assert result.returncode == 0 and shown.strip() in result.stdout.decode(), result.stdout.decode()
            ran += 1
    assert ran == 4
