"""The packages that this interpreter can import, and where each came from."""

from __future__ import annotations

import csv
import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

SITE_FOLDERS = ("site-packages", "dist-packages")
_SYSTEM_INSTALLERS = ("conda", "debian", "dpkg", "rpm")


class Package:
    """An installed distribution. `folder` is its .dist-info or .egg-info."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._distribution = metadata.PathDistribution(folder)
        self._metadata = self._distribution.metadata
        self.name: str = canonicalize_name(self._field("Name"))
        self.version = self._field("Version")
        self.classifiers: list[str] = self._metadata.get_all("Classifier") or []

    @cached_property
    def requirements(self) -> list[Requirement]:
        requirements = []
        for text in self._distribution.requires or []:
            with suppress(InvalidRequirement):
                requirements.append(Requirement(text))
        return requirements

    @cached_property
    def files(self) -> list[str]:
        """Relative to the folder on `sys.path`. A system's package may list none."""
        return [row[0] for row in csv.reader(self._read("RECORD").splitlines()) if row]

    @cached_property
    def top_level(self) -> list[str]:
        """Its modules' names, as far as it states them."""
        return self._read("top_level.txt").split() or [self.name.replace("-", "_")]

    @cached_property
    def is_pure(self) -> bool:
        """Whether it was installed from a wheel that suits every platform."""
        tags = [line.strip() for line in self._read("WHEEL").splitlines() if line.startswith("Tag:")]
        return any(tag.endswith("-any") for tag in tags)

    @cached_property
    def direct_url(self) -> Mapping[str, Any]:
        """Where it came from, unless that was an index. Conda's packages name the folder of their build."""
        text = self._read("direct_url.json")
        return json.loads(text) if text and not self.is_from_system else {}

    @property
    def is_editable(self) -> bool:
        return bool(self.direct_url.get("dir_info", {}).get("editable"))

    @cached_property
    def is_from_system(self) -> bool:
        """Whether conda or the operating system installed it. Many such packages are on no index."""
        installer = self._read("INSTALLER").strip()
        if installer:
            return installer in _SYSTEM_INSTALLERS
        return not self.files or str(self.folder).startswith("/usr/lib")

    def _field(self, name: str) -> str:
        return str((self._metadata.get_all(name) or [""])[0])

    def _read(self, name: str) -> str:
        return self._distribution.read_text(name) or ""


def scan() -> dict[str, Package]:
    """By name. Of two with one name, it is the first on `sys.path`, as for an import."""
    found: dict[str, Package] = {}
    for entry in map(Path, map(os.path.abspath, sys.path)):
        # Importing setuptools puts its private copies on the path.
        if entry.name == "_vendor":
            continue
        # Elsewhere an .egg-info is a by-product of a build.
        patterns = ["*.dist-info", "*.egg-info"] if entry.name in SITE_FOLDERS else ["*.dist-info"]
        for folder in (folder for pattern in patterns for folder in sorted(entry.glob(pattern))):
            # An interrupted installation leaves a folder without metadata.
            if folder.is_file() or (folder / "METADATA").exists() or (folder / "PKG-INFO").exists():
                package = Package(folder)
                found.setdefault(package.name, package)
    found.pop("", None)
    return dict(sorted(found.items()))
