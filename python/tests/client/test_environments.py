"""Real projects, whose environments are built on a worker from the mirror."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import pitchin

MIRROR = "http://127.0.0.1:8099"
PROGRAM = """
    import pitchin
    environment = pitchin.environment.current()
    job = pitchin.run([environment.python, "-m", "pip", "freeze"], **environment.options(), on="desk")
    print(environment.explain(job.error) if job.error else job.stdout, end="")
"""


def uv(*arguments):
    subprocess.run([Path(os.environ["PITCHIN_TEST_TOOLS"], "uv"), "--quiet", "--no-cache", *arguments], check=True)


def frozen_on_a_worker(folder):
    """The project borrows this environment's pitchin, without its metadata."""
    (folder / "borrowed").mkdir(exist_ok=True)
    for name in ("pitchin", "packaging"):
        link = folder / "borrowed" / name
        if not link.exists():
            link.symlink_to(Path(pitchin.__file__).parent.with_name(name))
    env = {**os.environ, "PYTHONPATH": str(folder / "borrowed")}
    return subprocess.check_output([".venv/bin/python", "-c", textwrap.dedent(PROGRAM)], env=env, text=True)


def test_a_worker_gets_the_packages_of_a_real_lock_file(folder):
    project = f"""
        [project]
        name = "app"
        version = "0"
        requires-python = ">=3.12"
        dependencies = ["jinja2", "six; sys_platform == 'win32'"]
        optional-dependencies = {{ unused = ["toolz"] }}
        [dependency-groups]
        dev = ["idna"]
        [[tool.uv.index]]
        url = "{MIRROR}/simple"
        default = true
    """
    (folder / "pyproject.toml").write_text(textwrap.dedent(project))
    uv("sync", "--python", sys.executable)
    uv("pip", "install", "tblib")
    assert packages(frozen_on_a_worker(folder)) == {"jinja2", "markupsafe", "idna"}

    lock = folder / "uv.lock"
    digest = lock.read_text().partition("sha256:")[2][:64]
    lock.write_text(lock.read_text().replace(digest, "0" * 64))
    assert frozen_on_a_worker(folder).startswith("the package idna cannot be installed on a worker: the file")


def packages(frozen):
    """Less those that the stand-in image has."""
    return set(re.findall(r"(?m)^[\w.-]+", frozen.lower())) - {"packaging", "setuptools", "wheel"}


def test_a_package_that_no_index_has_is_named():
    environment = pitchin.environment.current("python:3.12-slim", packages=["six==0.0.99"])
    with pytest.raises(pitchin.Error) as raised:
        pitchin.Workspace(**environment.options(), on="desk")
    error = environment.explain(raised.value)
    assert isinstance(error, pitchin.EnvironmentMismatch)
    assert error.message.startswith("the package six cannot be installed") and 'without=["six"]' in error.hint
