"""Chooses a job's image, and supplies the Python code that the image may lack."""

from __future__ import annotations

import functools
import importlib.util
import marshal
import os
import re
import shutil
import sysconfig
import zipfile
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from snakemake.logging import logger
from snakemake.settings.types import DeploymentMethod

from pitchin import environment
from pitchin.environment import Environment

from .executor import refusal
from .mentions import words
from .steps import Step

# What scripts and `run` blocks import to receive Snakemake's objects. All are pure Python.
_RUNTIME_PACKAGES = (
    "cloudpickle",
    "snakemake",
    "snakemake_interface_common",
    "snakemake_interface_executor_plugins",
    "snakemake_interface_logger_plugins",
    "snakemake_interface_storage_plugins",
    "tenacity",
)
_UNCHECKED_BYTECODE = importlib.util.MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)
_PYTHON = re.compile(r"python[\d.]*")
_LONGEST_SHEBANG = 256


def check(job: Any) -> None:
    """Refuses a job whose software no worker can provide."""
    methods = job.dag.workflow.deployment_settings.deployment_method
    for method, directive, wanted in (
        (DeploymentMethod.CONDA, "conda", job.rule.conda_env),
        (DeploymentMethod.ENV_MODULES, "envmodules", job.rule.env_modules),
    ):
        if method in methods and wanted:
            raise refusal(
                f"rule {job.rule.name} has `{directive}`, which pitchin cannot set up on a worker",
                f"leave out `--sdm {method.item_to_choice()}`, and give the rule a `container` that has its programs",
            )
    if job.is_cwl:
        raise refusal(
            f"rule {job.rule.name} has `cwl`, which starts containers of its own and so cannot run in a sandbox",
            "add `localrule: True` to the rule",
        )
    _container(job)


def _container(job: Any) -> str | None:
    if stated := job.resources.get("pitchin_image"):
        return str(stated)
    url: str | None = job.container_img_url
    if not url:
        return None
    if not url.startswith("docker://"):
        raise refusal(
            f"the container of rule {job.rule.name} is {url}, and pitchin runs only docker:// images",
            f"name one in the rule, or with `--set-resources {job.rule.name}:pitchin_image=IMAGE`",
        )
    return url.removeprefix("docker://")


def container(steps: Sequence[Step]) -> str | None:
    """The image that the rules themselves name. Snakemake applies a container only to a `run` block's commands."""
    wanted = {
        _container(step.job): step.job.rule.name
        for step in steps
        if step.calls_shell or step.job.resources.get("pitchin_image")
    }
    if len(wanted) > 1:
        found = ", ".join(f"{rule} has {image or 'none'}" for image, rule in wanted.items())
        raise refusal(
            f"the rules of one group must have the same container, but {found}",
            "give them the same container, or different groups",
        )
    return next(iter(wanted), None)


class Software:
    """Each part is made when a job first needs it, in `folder`."""

    def __init__(self, image: str | None, folder: Path) -> None:
        self._image = image
        self._folder = folder

    def needs_environment(self, steps: Sequence[Step]) -> bool:
        """Whether steps with no container get `environment`. Otherwise they run on `host`."""
        return self._image is not None or any(step.needs_snakemake or self._uses_python(step) for step in steps)

    @functools.cached_property
    def environment(self) -> Environment:
        current = environment.current(self._image)
        for note in current.notes:
            logger.warning(note)
        return current

    @functools.cached_property
    def runtime(self) -> Path:
        """An archive for `PYTHONPATH`. Its bytes are the same in every run, so a worker is sent it once."""
        path = self._folder / "runtime.zip"
        with zipfile.ZipFile(path, "w") as archive:
            for package in _RUNTIME_PACKAGES:
                root = Path(str(importlib.import_module(package).__file__)).parent
                for file in sorted(root.rglob("*.py")):
                    name = file.relative_to(root.parent).as_posix()
                    archive.writestr(zipfile.ZipInfo(name), file.read_bytes())
                    code = SourceFileLoader(name, str(file)).get_code(name)
                    archive.writestr(zipfile.ZipInfo(f"{name}c"), _UNCHECKED_BYTECODE + marshal.dumps(code, 2))
        return path

    @functools.cached_property
    def _programs(self) -> set[str]:
        """The programs of this Python environment that a local job would find on its `PATH`."""
        folder = sysconfig.get_path("scripts")
        names = {*entry_points(group="console_scripts").names, *filter(_PYTHON.fullmatch, os.listdir(folder))}
        return {name for name in names if _is_found_in(name, folder)}

    def _uses_python(self, step: Step) -> bool:
        named = words(f"{step.commands[0]}\n{step.code}")
        return step.names_interpreter or not self._programs.isdisjoint(named.union(*map(_interpreter, named)))


def _is_found_in(program: str, folder: str) -> bool:
    found = shutil.which(program)
    if found and os.path.dirname(found).endswith("/shims"):
        # pyenv and its like put a script on the PATH that starts the program of the chosen version.
        return True
    return found is not None and os.path.samefile(os.path.dirname(found), folder)


def _interpreter(path: str) -> set[str]:
    """The words of the #! line, if `path` is an executable script."""
    if "/" not in path or not os.path.isfile(path) or not os.access(path, os.R_OK | os.X_OK):
        return set()
    with open(path, "rb") as file:
        line = file.readline(_LONGEST_SHEBANG).decode(errors="replace")
    return words(line) if line.startswith("#!") else set()
