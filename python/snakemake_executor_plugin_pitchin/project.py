"""The workflow's folders and sources, and which files its jobs have yet to write."""

from __future__ import annotations

import functools
import os
import site
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from itertools import islice
from typing import Any

from snakemake.sourcecache import LocalSourceFile

from .paths import STATE, absolute, within

CODE_SUFFIXES = (".py", ".R", ".r", ".Rmd", ".jl", ".sh", ".bash", ".pl", ".pm", ".awk", ".rb", ".js", ".smk")
LARGEST_SOURCE = 1 << 20
_MOST_SOURCES = 1000
_SYSTEM_FOLDERS = ("/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys", "/usr")


class Project:
    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self._snakefiles = [
            absolute(file.get_path_or_uri(secret_free=True))
            for file in workflow.included
            if isinstance(file, LocalSourceFile)
        ]
        self._products: dict[Any, list[str]] = {}
        self._unsettled: set[str] = set()
        self.workdir = absolute(".")
        self.bases = list(dict.fromkeys([self.workdir, *map(os.path.dirname, self._snakefiles)]))
        """The folders that a relative path in code may start from."""
        self._roots = {*self.bases, absolute(workflow.workdir_init), absolute(workflow.snakemake_tmp_dir)}
        installed = {*_SYSTEM_FOLDERS, *_python_folders()}
        self._installed = {folder for folder in installed if not any(within(root, [folder]) for root in self._roots)}
        self._state = absolute(STATE)

    def refresh(self) -> None:
        """Takes note of the jobs that have finished, and of those that a checkpoint has added."""
        dag = self._workflow.dag
        self._unsettled = set()
        for job in dag.needrun_jobs(exclude_finished=False):
            if job not in self._products:
                self._products[job] = [absolute(file) for file in job.products()]
            self._unsettled.update(map(absolute, job.temp_output) if dag.finished(job) else self._products[job])

    def is_unsettled(self, path: str) -> bool:
        """Whether this run may still write or delete the file, so that only a rule that declares it can use it."""
        return within(path, self._unsettled) or self.is_state(path)

    def is_state(self, path: str) -> bool:
        return within(path, [self._state])

    def is_installed(self, path: str) -> bool:
        """Whether the file belongs to the system or to Python, of which a worker has its own."""
        return within(path, self._installed)

    def holds(self, path: str) -> bool:
        return within(path, self._roots) and not self.is_installed(path)

    @functools.cached_property
    def sources(self) -> set[str]:
        """What every job gets: the Snakefiles, the code beside them, the config files and what git tracks."""
        modules = (vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is type(sys))
        imported = {
            absolute(file) for file in modules if isinstance(file, str) and not self.is_installed(absolute(file))
        }
        return {
            *self._snakefiles,
            *map(absolute, self._workflow.configfiles),
            *imported,
            *(file for folder in self.bases for file in self.code_in(folder)),
            *self._tracked(),
        }

    def code_in(self, folder: str) -> list[str]:
        """The programs and modules that a script in `folder` may load."""
        return list(islice(self._code_in(folder, everywhere=folder not in self._roots), _MOST_SOURCES))

    def _code_in(self, folder: str, *, everywhere: bool) -> Iterator[str]:
        for parent, folders, files in os.walk(folder):
            folders[:] = [
                name
                for name in sorted(folders)
                if not name.startswith(".")
                and self.holds(os.path.join(parent, name))
                and (everywhere or os.path.exists(os.path.join(parent, name, "__init__.py")))
            ]
            paths = (os.path.join(parent, name) for name in sorted(files) if name.endswith(CODE_SUFFIXES))
            yield from filter(is_small, paths)

    def _tracked(self) -> list[str]:
        command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z", "--recurse-submodules"]
        try:
            listed = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True).stdout
        except (OSError, subprocess.CalledProcessError):
            return []
        names = listed.split(b"\0")[:-1]
        return list(filter(is_small, map(absolute, map(os.fsdecode, names)))) if len(names) <= _MOST_SOURCES else []


def _python_folders() -> list[str]:
    packages = [*site.getsitepackages(), site.getusersitepackages()]
    return [sys.prefix, sys.base_prefix, sysconfig.get_path("stdlib"), *packages]


def is_small(path: str) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) <= LARGEST_SOURCE
