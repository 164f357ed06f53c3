"""The code that travels as files: the project's own modules, and the packages that no index has."""

from __future__ import annotations

import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from pitchin.environment.installed import SITE_FOLDERS, Package

# Not direct_url.json, which can hold a token.
_METADATA_FILES = ("METADATA", "entry_points.txt")
_COMPILED_SUFFIXES = (".so", ".pyd", ".dylib", ".dll")


def project_paths() -> list[Path]:
    """The folders on `sys.path` that belong neither to Python nor to installed packages."""
    library = Path(sysconfig.get_path("stdlib"))
    pythons_own = (library, library / "lib-dynload", Path(sys.base_prefix), Path(sys.base_prefix, "DLLs"))
    paths = dict.fromkeys(Path(os.path.abspath(entry)) for entry in sys.path)
    return [
        path
        for path in paths
        if path.is_dir()
        and path not in (*pythons_own, Path(sys.prefix), Path(sysconfig.get_path("scripts")))
        and not any(part in SITE_FOLDERS for part in path.parts)
    ]


def of(package: Package) -> dict[str, Path]:
    """Its files and folders, each by its path relative to a folder on `sys.path`."""
    if package.is_editable or not package.files:
        found = dict(_linked(package)) or dict(_on_added_paths(package))
    else:
        found = dict(_recorded(package))
    for name in _METADATA_FILES:
        if (package.folder / name).is_file():
            found[f"{package.folder.name}/{name}"] = package.folder / name
    return found


def has_compiled_code(sources: Mapping[str, Path]) -> bool:
    files = (file for path in sources.values() for file in (path.rglob("*") if path.is_dir() else [path]))
    return any(file.suffix in _COMPILED_SUFFIXES for file in files)


def _recorded(package: Package) -> Iterator[tuple[str, Path]]:
    """Whole package folders, but only its own part of a namespace that others share."""
    site = package.folder.parent
    files = set(package.files)
    for file in map(PurePosixPath, package.files):
        if file.is_absolute() or file.parts[0] in ("..", package.folder.name) or "__pycache__" in file.parts:
            continue
        folders = reversed(file.parents[:-1])
        top = next((folder for folder in folders if f"{folder}/__init__.py" in files), file)
        if (site / top).exists():
            yield str(top), site / top


def _linked(package: Package) -> Iterator[tuple[str, Path]]:
    """Asks the import system, since each build tool links an editable package in its own way."""
    for name in package.top_level:
        try:
            spec = importlib.util.find_spec(name) if name.isidentifier() else None
        except (ImportError, ValueError):
            continue
        if spec is None:
            continue
        if spec.origin and spec.has_location:
            file = Path(spec.origin)
            yield (name, file.parent) if spec.submodule_search_locations else (file.name, file)
            continue
        for folder in map(Path, spec.submodule_search_locations or []):
            if folder.is_dir() and folder.parent.name not in SITE_FOLDERS:
                yield from ((f"{name}/{part.name}", part) for part in sorted(folder.iterdir()))


def _on_added_paths(package: Package) -> Iterator[tuple[str, Path]]:
    """The packages in the folders that its .pth files name, for one whose modules are not named after it."""
    site = package.folder.parent
    for file in (site / name for name in package.files if name.endswith(".pth")):
        for line in filter(None, file.read_text(encoding="utf-8", errors="replace").splitlines()):
            if os.path.isdir(site / line):
                yield from ((init.parent.name, init.parent) for init in sorted((site / line).glob("*/__init__.py")))
