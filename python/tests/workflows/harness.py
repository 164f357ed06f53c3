"""Runs Snakemake as a person would.

The tests need a node with no cores of its own, two workers with two cores each, and the images
`busybox` and `python:X.Y-slim`. tests/tests/lab/python/snakemake.rs sets those up.
"""

import hashlib
import os
import re
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import pitchin

REMOTE = ("--executor", "pitchin", "--jobs", "4")
LOCAL = ("--cores", "2")
WAIT_AT_GATE = 'until [ -e "$GATE" ]; do sleep 0.1; done'
"""With GATE set to `CLOSED`, a job stays at this command until `open_gate`."""
CLOSED = "/tmp/gate"
_PATIENCE = 600

client = pitchin.Client()


@dataclass
class Run:
    text: str

    @property
    def jobs(self):
        return [client.job(job) for job in re.findall(r"as pitchin job (\w+)", self.text)]

    @property
    def rules(self):
        return sorted(job.command[-1] for job in self.jobs)

    def job(self, rule):
        [job] = [job for job in self.jobs if job.command[-1] == rule]
        return job


class Workflow:
    def __init__(self, folder, files):
        self.folder = Path(folder)
        self.write(files)

    def __truediv__(self, name):
        return self.folder / name

    def write(self, files):
        for name, text in files.items():
            (self / name).parent.mkdir(parents=True, exist_ok=True)
            (self / name).write_text(textwrap.dedent(text).lstrip("\n"))

    def start(self, *arguments, **variables):
        return subprocess.Popen(
            [sys.executable, "-m", "snakemake", *arguments],
            cwd=self.folder,
            env={**activated(), "GATE": "/", **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, *arguments, how=REMOTE, fails=False, **variables):
        return finish(self.start(*arguments, *how, **variables), fails=fails)


def activated():
    """The variables of a shell in which this virtual environment is activated."""
    return {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


def finish(process, *, fails=False):
    try:
        text = process.communicate(timeout=_PATIENCE)[0]
    finally:
        process.kill()
    assert (process.returncode != 0) == fails, text
    return Run(text)


def snapshot(folder):
    """Each file's hash and permissions, and each link's target."""
    found = {}
    for path in sorted(Path(folder).rglob("*")):
        name = path.relative_to(folder)
        if {".snakemake", ".git", "__pycache__"} & set(name.parts):
            continue
        if path.is_symlink():
            found[str(name)] = os.readlink(path)
        elif path.is_file():
            with open(path, "rb") as file:
                found[str(name)] = (hashlib.file_digest(file, "sha256").hexdigest(), oct(path.stat().st_mode))
    return found


def eventually(find):
    deadline = time.monotonic() + _PATIENCE
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def running(rule, *, not_on=None):
    """Waits until a job of that rule runs."""

    def find():
        jobs = client.jobs(tag="snakemake", status="running")
        return next((job for job in jobs if job.command[-1] == rule and job.ran_on not in (None, not_on)), None)

    return eventually(find)


def open_gate(job):
    """The job may end before the command does, so the command's own result says nothing."""
    client.request("POST", f"/v1/workspaces/{job.job_id}/exec", {"command": ["touch", CLOSED]})
