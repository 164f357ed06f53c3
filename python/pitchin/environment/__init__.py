"""What reproduces this interpreter's environment on a worker."""

from __future__ import annotations

import atexit
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from packaging.utils import canonicalize_name

from pitchin.environment import failures, installed, lock, selection, sources
from pitchin.environment.recipe import Recipe
from pitchin.errors import EnvironmentMismatch, Error

__all__ = ["Environment", "ImageOptions", "current"]


class ImageOptions(TypedDict):
    image: str
    setup: str | None
    setup_files: list[tuple[Path, str]]


@dataclass(frozen=True)
class Environment:
    """An image with its set-up step, and the code that must travel as source beside it."""

    image: str
    setup: str | None
    setup_files: Sequence[tuple[Path, str]]
    """They last until this process exits."""
    sources: Mapping[str, Path]
    """The files and folders of the packages that no index has, pitchin among them, each by its path
    relative to a folder on the worker's `sys.path`."""
    project_paths: Sequence[Path]
    """The folders on `sys.path` that hold the project's own modules. They may hold much else."""
    summary: str
    """A sentence on which packages a worker has, to show when it cannot import one."""
    notes: Sequence[str]
    """Where a worker differs from this interpreter."""

    python = "python3"
    """The interpreter's command on a worker."""

    def options(self) -> ImageOptions:
        """The keywords for `Workspace`, `run` or `Client.submit`."""
        return {"image": self.image, "setup": self.setup, "setup_files": list(self.setup_files)}

    def explain(self, error: Error) -> Error:
        """Turns a failure of the set-up step into an error that names the package. Returns any other as it is."""
        return failures.explain(error) if self.setup else error

    def check_python(self, version: Sequence[int], computer: str) -> None:
        """Raises unless a worker's `sys.version_info` has this minor version, as pickled functions need."""
        if tuple(version[:2]) != sys.version_info[:2]:
            theirs = f"{version[0]}.{version[1]}"
            raise EnvironmentMismatch(
                f"the image {self.image} has Python {theirs} on {computer}, and this is Python {_minor_version()}",
                f"leave out `image`, or run this program with Python {theirs}",
            )


def current(image: str | None = None, *, packages: Iterable[str] = (), without: Iterable[str] = ()) -> Environment:
    """The environment of this interpreter. Raises `EnvironmentMismatch` if it cannot be reproduced.

    With no `image`, that is `python:X.Y-slim` with the packages of `uv.lock`, or else with those that are
    installed. A stated image is used as it is, and "host" is the worker's own Python. `packages` adds
    requirements or wheel files, and replaces packages of the same name. `without` leaves packages out.
    """
    packages, without = _names(packages), _names(without)
    if image == "host" and packages:
        raise Error("usage", "packages cannot be installed on the image host", "leave out `image` or `packages`")
    present = installed.scan()
    recipe = Recipe(without={canonicalize_name(name) for name in without})
    for package in packages:
        recipe.request(package)

    if image is not None:
        selection.carry_local_packages(present, recipe)
        origin = "the worker's own Python" if image == "host" else f"the image {image}"
        summary = f"Workers have the packages of {origin}, and not those that are installed here."
    elif lock_file := lock.follow(present, recipe):
        summary = f"Workers have the packages of {lock_file}; add any other to it, or to `packages`."
    else:
        summary = selection.follow(present, recipe)

    setup, files = recipe.render()
    return Environment(
        image=image or _base_image(),
        setup=setup,
        setup_files=[*_write(files), *((wheel, wheel.name) for wheel in recipe.wheels)],
        sources={"pitchin": Path(__file__).parent.parent, **recipe.sources},
        project_paths=sources.project_paths(),
        summary=summary,
        notes=recipe.notes,
    )


def _names(values: Iterable[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(values)


def _minor_version() -> str:
    return f"{sys.version_info.major}.{sys.version_info.minor}"


def _base_image() -> str:
    if sys.implementation.name != "cpython":
        raise EnvironmentMismatch(
            f"there is no default image for {sys.implementation.name}",
            "state an `image` that has this interpreter and your packages",
        )
    return f"python:{_minor_version()}{'' if sys.version_info.releaselevel == 'final' else '-rc'}-slim"


def _write(files: Mapping[str, str]) -> list[tuple[Path, str]]:
    """Writes them to a folder that only this user can read, and that is deleted at exit."""
    if not files:
        return []
    folder, owner = Path(tempfile.mkdtemp(prefix="pitchin-environment-")), os.getpid()

    @atexit.register
    def delete() -> None:
        # A forked child runs its parent's exit handlers too.
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)

    for name, text in files.items():
        (folder / name).write_bytes(text.encode())
    return [(folder / name, name) for name in files]
