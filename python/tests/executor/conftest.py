"""The tests in `host` need Debian's Python, and those in `environment` the default image. Both need the
workers desk and tower, with two cores each. Those in `decisions` need nothing.
"""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
import time

import pytest

import pitchin
from pitchin.executor import membership

PATIENCE_SEC = 300


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SEC
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


class Cluster:
    def workspaces(self):
        return pitchin.Client.default().request("GET", "/v1/workspaces")["workspaces"]

    def wait_until_empty(self):
        """Until no workspace is left, and the laptop knows that the cores are free."""

        def is_empty():
            computers = pitchin.Client.default().status().computers
            return sum(each.free_cpus for each in computers if each.online) == 4 and not self.workspaces()

        wait_until(is_empty)

    def signal_node(self, name, number):
        os.kill(int(os.environ[f"PITCHIN_TEST_PID_{name.upper()}"]), number)

    @contextlib.contextmanager
    def frozen(self, name):
        self.signal_node(name, signal.SIGSTOP)
        try:
            yield
        finally:
            self.signal_node(name, signal.SIGCONT)


@pytest.fixture(scope="session")
def cluster():
    return Cluster()


@pytest.fixture(autouse=True)
def slow_workers_are_not_lost(request, monkeypatch):
    """A busy machine can silence a worker for seconds, and its calls would then run twice."""
    if request.path.parent.name not in ("decisions", "faults"):
        monkeypatch.setattr(membership, "SILENT_TICKS", membership.MAX_SILENT_TICKS)


@pytest.fixture
def eventually():
    return wait_until


@pytest.fixture
def printed(capsys):
    """Waits until the calls have printed a text so many times, and returns all that they printed."""
    so_far = []

    def wait(text, count=1):
        def output():
            so_far.append(capsys.readouterr().out)
            return "".join(so_far)

        wait_until(lambda: output().count(text) >= count)
        return output()

    return wait


@pytest.fixture
def project(tmp_path):
    """Writes files, and starts `main.py` among them."""
    started = []

    def start(main, files=None):
        for path, text in {"main.py": main, **(files or {})}.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(textwrap.dedent(text))
        command = [sys.executable, "-u", "main.py"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(command, cwd=tmp_path, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def output_of(project):
    def run(main, files=None):
        process = project(main, files)
        stdout, stderr = process.communicate(timeout=PATIENCE_SEC)
        assert process.returncode == 0, stderr
        return stdout

    return run
