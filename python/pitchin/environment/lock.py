"""Reads `uv.lock`, without uv.

A lock file covers every platform, extra and dependency group. The extras and groups that count are
those that are installed here, and the markers are evaluated for a worker.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from packaging.markers import Marker
from packaging.utils import canonicalize_version

from pitchin.environment import platforms, project
from pitchin.environment.failures import unavailable
from pitchin.environment.indexes import is_remote
from pitchin.environment.platforms import Platform
from pitchin.environment.recipe import Recipe
from pitchin.environment.selection import Packages, can_download
from pitchin.errors import EnvironmentMismatch

Entry = Mapping[str, Any]
"""A `[[package]]`."""
Edge = Mapping[str, Any]
"""An item in a list of dependencies. It has a version and a source only where its name is ambiguous."""

_FORMAT = 1
_CONFLICT_MARKER = re.compile(r"extra (==|!=) '([^']*)'")


def follow(present: Packages, recipe: Recipe) -> Path | None:
    """Adds the locked packages to `recipe`, and returns the lock file, if it describes this interpreter."""
    file = project.find("uv.lock")
    if file is None:
        return None
    try:
        table = project.read_toml(file)
        if table["version"] != _FORMAT:
            recipe.notes.append(f"Workers have the installed packages, since {file} has an unknown format.")
            return None
        lock = _Lock(table, present)
        here = [entry for entry in lock.needed_on(platforms.here()) if "virtual" not in entry["source"]]
        if difference := next(filter(None, (_difference(entry, present, recipe) for entry in here)), None):
            recipe.notes.append(f"Workers have the installed packages, since {file} has {difference}.")
            return None
        if not here:
            return None
        for entry, machines in lock.needed_on_workers():
            if recipe.wants(entry["name"]) and "virtual" not in entry["source"]:
                _add(entry, platforms.only_on(machines), present, recipe)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise EnvironmentMismatch(f"cannot read {file}: {error}", "run `uv lock`, or delete the file") from None
    return file


class _Lock:
    def __init__(self, table: Mapping[str, Any], present: Packages) -> None:
        self._present = present
        self._entries: defaultdict[str, list[Entry]] = defaultdict(list)
        for entry in table.get("package", []):
            self._entries[entry["name"]].append(entry)
        names = table.get("manifest", {}).get("members", [])
        entries = [entry for same_name in self._entries.values() for entry in same_name]
        members = [entry for entry in entries if entry["name"] in names or "." in entry["source"].values()]
        synced = [entry for entry in members if entry["name"] in present or "virtual" in entry["source"]]

        self._roots: list[Edge] = []
        self._selected: set[str] = set()
        for member in synced or members:
            self._roots += [member] if synced else member.get("dependencies", [])
            for label, edges in _optional_sets(member):
                if self._is_installed(label, edges):
                    self._selected.add(label)
                    self._roots += edges

    def needed_on(self, platform: Platform) -> list[Entry]:
        found: dict[int, Entry] = {}
        visited: set[tuple[int, str]] = set()
        pending = list(self._roots)
        while pending:
            edge = pending.pop()
            if not _applies(edge, platform, self._selected):
                continue
            entry = self._entry(edge)
            found[id(entry)] = entry
            for extra in ["", *edge.get("extra", [])]:
                if (id(entry), extra) not in visited:
                    visited.add((id(entry), extra))
                    extras = entry.get("optional-dependencies", {})
                    pending += extras.get(extra, []) if extra else entry.get("dependencies", [])
        return sorted(found.values(), key=lambda entry: entry["name"])

    def needed_on_workers(self) -> list[tuple[Entry, list[str]]]:
        """Each package, with the processors that need it."""
        needs: dict[int, tuple[Entry, list[str]]] = {}
        for machine in platforms.MACHINES:
            for entry in self.needed_on(platforms.worker(machine)):
                needs.setdefault(id(entry), (entry, []))[1].append(machine)
        return list(needs.values())

    def _entry(self, edge: Edge) -> Entry:
        for entry in self._entries[edge["name"]]:
            if all(entry.get(key) == edge[key] for key in ("version", "source") if key in edge):
                return entry
        raise LookupError(f"it names the package {edge['name']}, and has no entry for it")

    def _is_installed(self, label: str, edges: Sequence[Edge]) -> bool:
        entries = [self._entry(edge) for edge in edges if _applies(edge, platforms.here(), {label})]
        return bool(entries) and all(_matches(entry, self._present) for entry in entries)


def _optional_sets(member: Entry) -> Iterator[tuple[str, Sequence[Edge]]]:
    """Its extras and groups, each with the label by which markers tell conflicting ones apart."""
    for kind, key in (("extra", "optional-dependencies"), ("group", "dev-dependencies")):
        for name, edges in member.get(key, {}).items():
            yield f"{kind}-{len(member['name'])}-{member['name']}-{name}", edges


def _applies(edge: Edge, platform: Platform, selected: set[str]) -> bool:
    def decide(match: re.Match[str]) -> str:
        # Here `extra` stands for several values at once, which a standard marker cannot express.
        return "os_name != ''" if (match[2] in selected) == (match[1] == "==") else "os_name == ''"

    return "marker" not in edge or platforms.applies(Marker(_CONFLICT_MARKER.sub(decide, edge["marker"])), platform)


def _matches(entry: Entry, present: Packages) -> bool:
    package = present.get(entry["name"])
    if package is None or "registry" not in entry["source"]:
        return package is not None
    return canonicalize_version(package.version) == canonicalize_version(entry["version"])


def _difference(entry: Entry, present: Packages, recipe: Recipe) -> str | None:
    """Objects that one version of a package has pickled need not load in another."""
    name, package = entry["name"], present.get(entry["name"])
    if not recipe.wants(name) or _matches(entry, present):
        return None
    return (
        f"{name} {entry['version']}, and {package.version} is installed"
        if package
        else f"{name}, which is not installed"
    )


def _add(entry: Entry, marker: str, present: Packages, recipe: Recipe) -> None:
    name, source = entry["name"], entry["source"]
    files = [*entry.get("wheels", []), *([entry["sdist"]] if "sdist" in entry else [])]
    package = present.get(name)
    if package and package.is_editable:
        recipe.carry(package)
    elif is_remote(source.get("registry", "")):
        usable = [file for file in files if platforms.can_install(urlsplit(file.get("url", "")).path)]
        if not usable:
            raise unavailable(name, f"uv.lock has no file of version {entry['version']} for Linux")
        hashes = [file.get("hash", "") for file in usable]
        strong = all(each.startswith(("sha256:", "sha384:", "sha512:")) for each in hashes)
        recipe.pin_locked(name, entry["version"], marker, source["registry"], hashes if strong else [])
    elif can_download(source.get("url", "")) and "subdirectory" not in source:
        recipe.pin_url(name, source["url"], marker, files[0].get("hash") if files else None)
    elif package:
        recipe.carry(package)
    else:
        raise unavailable(name, "it is on no index, and is not installed here")
