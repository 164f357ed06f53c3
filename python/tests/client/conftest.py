"""These tests need the lab's laptop, with two workers and the mirror."""

import subprocess
import sys
import textwrap
import time

import pytest


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def eventually():
    def wait(condition):
        deadline = time.monotonic() + 180
        while not (found := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return found

    return wait


@pytest.fixture
def start_program():
    started = []

    def start(code):
        command = [sys.executable, "-u", "-c", textwrap.dedent(code)]
        started.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for program in started:
        with program:
            program.kill()
