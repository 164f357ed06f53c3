"""Decides how each installed package reaches a worker, where there is no lock file."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from pitchin.environment import platforms, sources
from pitchin.environment.failures import unavailable
from pitchin.environment.indexes import is_remote
from pitchin.environment.installed import Package
from pitchin.environment.recipe import Recipe

Packages = Mapping[str, Package]

# Ubuntu's crash reporter, which every interpreter there imports.
_SYSTEM_HOOKS = ("apport", "apport-python-hook")
# These are for one other system, and do not say so in their metadata.
_OTHER_SYSTEMS = ("pyobjc", "pywin32", "pywinpty", "tensorflow-macos", "tensorflow-metal", "windows-curses")


def follow(present: Packages, recipe: Recipe) -> str:
    """Adds the installed packages to `recipe`, and says which those are."""
    chosen = {name: package for name, package in _in_use(present).items() if recipe.wants(name)}
    if platforms.here()["sys_platform"] != "linux" and (foreign := _for_this_system_only(chosen)):
        recipe.notes.append(f"Workers lack these packages, which are not for Linux: {', '.join(sorted(foreign))}.")
        chosen = {name: package for name, package in chosen.items() if name not in foreign}
    for package in chosen.values():
        _add(package, recipe)
        _add_linux_dependencies(package, present, recipe)
    if any(package.is_from_system for package in present.values()):
        return (
            "Workers have the packages that pip or uv installed here, and those of conda or the system that "
            "were imported by then; name any other in `packages`."
        )
    return "Workers have the packages that are installed here; name any other in `packages`."


def carry_local_packages(present: Packages, recipe: Recipe) -> None:
    """For a stated image, which is expected to have all that is compiled."""
    for name, package in present.items():
        if recipe.wants(name) and package.direct_url and not is_remote(_archive(package)):
            files = sources.of(package)
            if not sources.has_compiled_code(files):
                recipe.sources.update(files)


def can_download(url: str) -> bool:
    """A query string is likely to be a signature, which expires and which pip would record in the image."""
    return is_remote(url) and not urlsplit(url).query and platforms.can_install(urlsplit(url).path)


def _archive(package: Package) -> str:
    origin = package.direct_url
    return origin["url"] if "archive_info" in origin and "subdirectory" not in origin else ""


def _add(package: Package, recipe: Recipe) -> None:
    if can_download(_archive(package)):
        digest = package.direct_url["archive_info"].get("hashes", {}).get("sha256")
        recipe.pin_url(package.name, _archive(package), "", digest and f"sha256:{digest}")
        return
    if package.direct_url:
        recipe.carry(package)
        return
    try:
        version = Version(package.version)
    except InvalidVersion:
        raise unavailable(package.name, f"no index can have its version, {package.version}") from None
    if version.local is None or recipe.indexes.has_variant(version.local):
        recipe.pin(package.name, str(version))
    elif package.is_pure and not package.is_from_system:
        recipe.carry(package)
    else:
        # The public build may have other dependencies, as torch has without +cpu.
        recipe.resolve(f"{package.name}=={version.public}")
        recipe.notes.append(f"Workers have {package.name} {version.public}, since no configured index has {version}.")


def _add_linux_dependencies(package: Package, present: Packages, recipe: Recipe) -> None:
    """Those that it needs on a worker and not here."""
    for requirement in package.requirements:
        name = canonicalize_name(requirement.name)
        if name in present or not recipe.wants(name) or platforms.applies(requirement.marker, platforms.here()):
            continue
        if machines := _machines_that_need(requirement):
            extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
            recipe.resolve(f"{name}{extras}{requirement.specifier}{platforms.only_on(machines)}")


def _machines_that_need(requirement: Requirement) -> list[str]:
    return [each for each in platforms.MACHINES if platforms.applies(requirement.marker, platforms.worker(each))]


def _in_use(present: Packages) -> Packages:
    """All but those packages of conda or the system that nothing here has imported or depends on."""
    if not any(package.is_from_system for package in present.values()):
        return present
    # `getattr` would wake modules that load lazily.
    namespaces = (
        object.__getattribute__(module, "__dict__") for module in list(sys.modules.values()) if _is_module(module)
    )
    loaded = {os.path.normpath(file) for namespace in namespaces if isinstance(file := namespace.get("__file__"), str)}
    pending = [name for name, package in present.items() if not package.is_from_system or _is_imported(package, loaded)]
    used: set[str] = set()
    while pending:
        name = pending.pop()
        if name in present and name not in used and name not in _SYSTEM_HOOKS:
            used.add(name)
            pending += _names(each for each in present[name].requirements if _applies_here(each))
    return {name: package for name, package in present.items() if name in used}


def _is_module(module: object) -> bool:
    return issubclass(type(module), type(sys))


def _is_imported(package: Package, loaded: set[str]) -> bool:
    files = package.files or [file for name in package.top_level for file in (f"{name}.py", f"{name}/__init__.py")]
    site = str(package.folder.parent)
    return any(os.path.join(site, file.replace("/", os.sep)) in loaded for file in files)


def _for_this_system_only(packages: Packages) -> set[str]:
    """The compiled packages that are not meant for Linux. A pure one installs anywhere, and does no harm."""
    compiled = {name for name, package in packages.items() if not package.is_pure and not package.direct_url}
    foreign = {name for name in packages if name.startswith(_OTHER_SYSTEMS)}
    foreign |= {name for name in compiled if _states_other_systems(packages[name])}
    while True:
        here: set[str] = set()
        on_linux: set[str] = set()
        for name, package in packages.items():
            here.update(_names(filter(_applies_here, package.requirements)))
            if name not in foreign:
                on_linux.update(_names(filter(_machines_that_need, package.requirements)))
        more = (compiled & here) - on_linux - foreign
        if not more:
            return foreign
        foreign |= more


def _states_other_systems(package: Package) -> bool:
    systems = [each.split(" :: ")[1] for each in package.classifiers if each.startswith("Operating System :: ")]
    return len(set(systems)) == 1 and systems[0] in ("MacOS", "Microsoft")


def _applies_here(requirement: Requirement) -> bool:
    return platforms.applies(requirement.marker, platforms.here())


def _names(requirements: Iterable[Requirement]) -> list[str]:
    return [canonicalize_name(requirement.name) for requirement in requirements]
