"""Environment markers and wheel tags, as they apply here and on a worker."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from packaging.markers import Marker, default_environment

MACHINES = ("aarch64", "x86_64")
"""The processors that a worker can have."""

Platform = Mapping[str, str]


def here() -> Platform:
    return {name: str(value) for name, value in default_environment().items()}


def worker(machine: str) -> Platform:
    linux = {"os_name": "posix", "sys_platform": "linux", "platform_system": "Linux"}
    return {**here(), **linux, "platform_machine": machine, "platform_release": "6", "platform_version": ""}


def applies(marker: Marker | None, platform: Platform, extra: str = "") -> bool:
    return marker is None or marker.evaluate({**platform, "extra": extra})


def only_on(machines: Iterable[str]) -> str:
    """The end of a requirement that holds on these processors."""
    machines = sorted(machines)
    return "" if len(machines) == len(MACHINES) else f' ; platform_machine == "{machines[0]}"'


def can_install(file_name: str) -> bool:
    """Whether this archive can be of use on some worker."""
    if not file_name.endswith(".whl"):
        return True
    tags = file_name.removesuffix(".whl").rpartition("-")[2].split(".")
    return any(tag == "any" or tag.startswith(("linux", "manylinux")) for tag in tags)
