import os
import signal

import pytest


@pytest.fixture
def kill_worker():
    """WORKER_PIDS names the process of each worker's node, as in `desk=120 tower=135`."""
    pids = dict(pair.split("=") for pair in os.environ["WORKER_PIDS"].split())
    return lambda name: os.kill(int(pids[name]), signal.SIGKILL)
