"""The folder that holds one run's submissions and arriving results. It is locked while the run lasts."""

from __future__ import annotations

import fcntl
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from .paths import STATE, absolute

JOB_ID = "id"
"""The file in a job's folder that names its pitchin job."""


class RunFolder:
    def __init__(self, cancel: Callable[[str], None]) -> None:
        """Also cancels the jobs of earlier runs that were killed, and deletes their folders."""
        state = Path(absolute(STATE))
        state.mkdir(parents=True, exist_ok=True)
        with open(state / "lock", "w") as guard:
            fcntl.flock(guard, fcntl.LOCK_EX)
            for folder in filter(_is_abandoned, state.glob("run-*")):
                for file in folder.glob(f"*/{JOB_ID}"):
                    cancel(file.read_text())
                shutil.rmtree(folder, ignore_errors=True)
            self.path = Path(tempfile.mkdtemp(prefix="run-", dir=state))
            self._lock = open(self.path / "lock", "w")
            fcntl.flock(self._lock, fcntl.LOCK_EX)

    def new_job(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="job-", dir=self.path))

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        self._lock.close()


def _is_abandoned(folder: Path) -> bool:
    try:
        with open(folder / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, FileNotFoundError):
        return False
    return True
