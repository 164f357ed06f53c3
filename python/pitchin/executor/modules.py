"""Answers a worker's questions about this computer's modules.

A question names a module, a distribution, or a file that an earlier answer listed. It is never used as a
path, and nothing is imported to answer it.
"""

from __future__ import annotations

import fnmatch
import importlib.machinery
import importlib.util
import json
import os
import re
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

MAX_FILE_BYTES = 256 << 20
MAX_LISTED_FILES = 20_000
_COMPILED = (".so", ".pyd", ".dylib", ".dll")
_CREDENTIALS = (
    *("*.env", "*.jks", "*.kdbx", "*.key", "*.keystore", "*.p12", "*.pem", "*.pfx", "*.ppk", "*.tfvars"),
    *("*credential*", "*password*", "*secret*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "id_rsa*", "token", "token.*"),
)

_Answer = tuple[dict[str, Any], Path | None]
"""With the file whose contents follow."""


class _Module(NamedTuple):
    file: Path | None
    """`None` for a namespace package."""
    folders: list[Path]


class ModuleServer:
    """Threads can share one."""

    def __init__(self, local_sources: Iterable[str] = ()) -> None:
        """`local_sources` are installed, but come from no index, so no worker's own copy can stand in for them."""
        self._local = {path.partition("/")[0].removesuffix(".py") for path in local_sources}
        self._offered: dict[str, Path] = {}
        """The files that a worker may read, by their paths there."""
        self._versions: dict[Path, int] = {}

    def answer(self, question: bytes) -> bytes:
        try:
            answer, file = self._decide(json.loads(question))
            contents = self._read(file) if file else b""
        except Exception as error:
            answer, contents = {"refusal": str(error)}, b""
        return json.dumps(answer).encode() + b"\n" + contents

    def is_outdated(self) -> bool:
        """Whether a file has changed since it was sent."""
        try:
            return any(file.stat().st_mtime_ns != version for file, version in self._versions.copy().items())
        except OSError:
            return True

    def _decide(self, question: dict[str, Any]) -> _Answer:
        if "module" in question:
            return self._module(question["module"], question["has_own"])
        if "distribution" in question:
            return _metadata(question["distribution"])
        file = self._offered.get(question["file"])
        if file is None or file.resolve() != file:
            raise PermissionError("it is not a data file of a package")
        return {"path": question["file"]}, file

    def _module(self, name: str, worker_has_own: bool) -> _Answer:
        parts = name.split(".")
        if not all(re.fullmatch(r"[\w-]+", part) for part in parts) or parts[0] == "__main__":
            return {}, None
        module = _find(name)
        if module is None or module.file is None:
            return {"is_namespace": module is not None}, None
        is_installed = _is_installed(module.file)
        if is_installed and worker_has_own and name not in self._local:
            return {}, None
        if module.file.suffix != ".py" or module.file.resolve().suffix != ".py":
            raise ImportError("the worker lacks it, and only Python source can be sent")
        base = "/".join(parts)
        if not module.folders:
            return {"path": f"{base}.py"}, module.file
        answer: dict[str, Any] = {"path": f"{base}/__init__.py"}
        parent = _find(name.rpartition(".")[0]) if len(parts) > 1 else None
        if parent is None or parent.file is None:
            files = {f"{base}/{path}": file for path, file in _package_files(module.file.parent, is_installed).items()}
            self._offered.update(files)
            has_data = any(not path.endswith((".py", ".pyi", "/py.typed")) for path in files)
            answer.update(listing=list(files), has_data=has_data)
        return answer, module.file

    def _read(self, file: Path) -> bytes:
        status = file.stat()
        if status.st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB; send it with the keyword `files`")
        self._versions.setdefault(file, status.st_mtime_ns)
        return file.read_bytes()


def _find(name: str) -> _Module | None:
    parent_name, _, last = name.rpartition(".")
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if spec is None and not parent_name:
        with suppress(ValueError):
            spec = importlib.util.find_spec(name)
    if spec:
        folders = [Path(folder) for folder in spec.submodule_search_locations or ()]
        file = Path(spec.origin) if spec.origin and spec.has_location else None
        return _Module(file, folders) if file or folders else None
    # `find_spec` would import the parent.
    parent = _find(parent_name) if parent_name else None
    places = [folder / last for folder in parent.folders] if parent else []
    for place in places:
        if (place / "__init__.py").is_file():
            return _Module(place / "__init__.py", [place])
        for suffix in (".py", *importlib.machinery.EXTENSION_SUFFIXES):
            if place.with_name(last + suffix).is_file():
                return _Module(place.with_name(last + suffix), [])
    folders = [place for place in places if place.is_dir()]
    return _Module(None, folders) if folders else None


def _is_installed(file: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(file.parts)) or file.is_relative_to(
        sysconfig.get_path("stdlib")
    )


def _package_files(folder: Path, is_installed: bool) -> dict[str, Path]:
    """The files of a package that may travel, by their paths in it."""
    root = folder.resolve()
    files = {}
    for file in _walk(root):
        if is_installed and file.name.endswith(_COMPILED):
            raise ImportError("the worker lacks it, and it has compiled code, so it cannot be sent")
        if is_installed or file.suffix == ".py" or not _looks_secret(file.relative_to(root)):
            files[file.relative_to(root).as_posix()] = file
        if len(files) == MAX_LISTED_FILES:
            break
    ignored = set() if is_installed else _ignored_by_git(root)
    return {path: file for path, file in files.items() if ignored.isdisjoint(_with_folders(path))}


def _walk(folder: Path) -> Iterator[Path]:
    """Breadth first, without links and hidden names."""
    folders = [folder]
    for current in folders:
        with suppress(OSError), os.scandir(current) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name == "__pycache__":
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(Path(entry))
                elif entry.is_file(follow_symlinks=False):
                    yield Path(entry)


def _looks_secret(path: Path) -> bool:
    return any(fnmatch.fnmatchcase(part.lower(), pattern) for part in path.parts for pattern in _CREDENTIALS)


def _ignored_by_git(folder: Path) -> set[str]:
    """A folder ends with a slash. Outside a work tree, and without git, nothing is ignored."""
    command = ["git", "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    try:
        ran = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except OSError:
        return set()
    return set(os.fsdecode(ran.stdout).split("\0"))


def _with_folders(path: str) -> list[str]:
    return ["./", path, *(path[: index + 1] for index, character in enumerate(path) if character == "/")]


def _metadata(name: str) -> _Answer:
    from importlib import metadata

    with suppress(metadata.PackageNotFoundError):
        distribution = metadata.distribution(name)
        files = distribution.files or []
        # A worker must not believe that it has a package which cannot travel.
        if not any(file.name.endswith(_COMPILED) for file in files):
            for file in files:
                if file.name == "METADATA" and file.parent.name.endswith(".dist-info"):
                    return {"path": f"{file.parent.name}/METADATA"}, Path(str(file.locate()))
    return {}, None
