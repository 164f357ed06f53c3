"""What to install and what to send, and the set-up step that results.

The step's text depends only on the set of packages, so that the image cache finds it again.
"""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from pitchin.environment import platforms, sources
from pitchin.environment.failures import unavailable
from pitchin.environment.indexes import Indexes
from pitchin.environment.installed import Package
from pitchin.errors import Error

# The image has its own pip, and pitchin travels as source: an index may have something else of that name.
_NEVER_INSTALLED = ("pip", "pitchin")
_PIP = "python3 -m pip install --quiet --no-input --no-cache-dir --disable-pip-version-check"


class Recipe:
    def __init__(self, without: Iterable[str]) -> None:
        self.indexes = Indexes.configured()
        self.sources: dict[str, Path] = {}
        self.wheels: list[Path] = []
        self.notes: list[str] = []
        self._skipped = {*without, *_NEVER_INSTALLED}
        # By the options at the top of their file. pip takes hashes for all of a file, or for none.
        self._exact: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
        self._constraints: set[str] = set()
        self._open: set[str] = set()
        self._compiled: list[str] = []

    def wants(self, name: str) -> bool:
        return name not in self._skipped

    def pin(self, name: str, version: str, marker: str = "") -> None:
        """Installs this version from the configured indexes, without its dependencies."""
        self._exact[self.indexes.options()].add(f"{name}=={version}{marker}")
        self._constraints.add(f"{name}=={version}{marker}")

    def pin_locked(self, name: str, version: str, marker: str, index: str, hashes: Iterable[str]) -> None:
        """The same from `index`. With hashes, a mirror that the image names may serve it too."""
        checks = "".join(f" --hash={each}" for each in sorted(hashes))
        options = self.indexes.options_for(index, exclusive=not checks)
        self._exact[(*options, "--require-hashes") if checks else options].add(f"{name}=={version}{marker}{checks}")
        self._constraints.add(f"{name}=={version}{marker}")

    def pin_url(self, name: str, url: str, marker: str, digest: str | None) -> None:
        line = f"{name} @ {self.indexes.authorized(url)}{marker}"
        self._exact[("--require-hashes",) if digest else ()].add(f"{line} --hash={digest}" if digest else line)

    def resolve(self, requirement: str) -> None:
        """Installs it with its dependencies, and keeps all that is pinned as it is."""
        self._open.add(requirement)

    def request(self, text: str) -> None:
        """Adds a requirement or a wheel file that the caller stated. It replaces the package of that name."""
        try:
            if text.endswith(".whl") and "://" not in text:
                wheel = Path(text).resolve(strict=True)
                name, text = parse_wheel_filename(wheel.name)[0], f"./{wheel.name}"
                self.wheels.append(wheel)
            else:
                requirement = Requirement(text)
                name, text = canonicalize_name(requirement.name), str(requirement)
        except (InvalidRequirement, InvalidWheelFilename, OSError):
            shown = "a URL" if "://" in text else repr(text)
            hint = 'write one such as "polars>=1.9" or "NAME @ URL", or the path of a wheel'
            raise Error("usage", f"`packages` has {shown}, which is not a requirement or a wheel file", hint) from None
        if name == "pitchin":
            raise Error("usage", "`packages` names pitchin, which workers get from this computer", "leave it out")
        self._skipped.add(name)
        self.resolve(text)

    def carry(self, package: Package) -> None:
        """Sends the package's installed files."""
        files = sources.of(package)
        if sources.has_compiled_code(files):
            if platforms.here()["sys_platform"] != "linux":
                raise unavailable(package.name, "it is on no index, and is compiled for this system")
            self._compiled.append(package.name)
        self.sources.update(files)

    def render(self) -> tuple[str | None, dict[str, str]]:
        """The step's command, and its files by name. Only the files can hold credentials, and no image keeps them."""
        files, commands = {}, []
        if self._compiled:
            machine = shlex.quote(platforms.here()["platform_machine"])
            complaint = shlex.quote(f"Compiled for another processor: {min(self._compiled)}")
            commands.append(f'{{ [ "$(uname -m)" = {machine} ] || {{ echo {complaint} >&2; false; }}; }}')
        for number, (options, lines) in enumerate(sorted(self._exact.items()), 1):
            name = "requirements.txt" if number == 1 else f"requirements-{number}.txt"
            files[name] = _lines(*options, *sorted(lines))
            commands.append(f"{_PIP} --no-deps --requirement {name}")
        if self._open:
            files["additions.txt"] = _lines(*self.indexes.options(), *sorted(self._open))
            files["constraints.txt"] = _lines(*sorted(self._constraints))
            commands.append(f"{_PIP} --constraint constraints.txt --requirement additions.txt")
        return " && ".join(["export PIP_ROOT_USER_ACTION=ignore", *commands]) if commands else None, files


def _lines(*lines: str) -> str:
    return "".join(f"{line}\n" for line in lines)
