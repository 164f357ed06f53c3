"""Moves what a job returned to its places. job.sh describes the layout, and none of it is trusted."""

from __future__ import annotations

import filecmp
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from snakemake.logging import logger

import pitchin

from .paths import MIRROR, STATE, absolute, lineage, within
from .plan import Plan

_OUT = "/work/out/"
_GUARDED_FOLDERS = {".git", ".snakemake"}
_NAMES_SHOWN = 5


class Refused(Exception):
    """The results cannot be put in place."""


def install(plan: Plan, *, from_member: bool) -> None:
    """A community member's computer returns only the declared files, and no link."""
    out = plan.folder / "out"
    if from_member and (any(_links(out)) or any(path.is_symlink() for path in out.rglob("*"))):
        raise Refused("its results have a symbolic link, which is not accepted from a member's computer")
    _restore_links(out)
    for number, file in enumerate(plan.returned):
        arrived = out / "declared" / str(number)
        if not os.path.lexists(arrived):
            continue
        if os.path.isdir(file) and not os.path.islink(file):
            if not file.is_directory:
                raise Refused(f"{file} is a folder here, and the rule does not mark it with directory()")
            shutil.rmtree(file)
        _move(arrived, str(file))
    if not from_member:
        _install_undeclared(plan, out / "undeclared")


def check_complete(ended: pitchin.Job) -> None:
    """Only an image without `find` leaves links for pitchin to drop. Pipes and sockets have no contents to miss."""
    for skipped in ended.raw["skipped"]:
        if skipped["path"].removeprefix(_OUT).startswith("declared/") and "link" in skipped["reason"]:
            raise Refused("an output has a symbolic link, which can come back only from an image that has `find`")


def _links(out: Path) -> Iterator[tuple[str, str]]:
    listing = out / "links"
    fields = os.fsdecode(listing.read_bytes()).split("\0") if listing.is_file() else []
    return zip(fields[::2], fields[1::2], strict=False)


def _restore_links(out: Path) -> None:
    root = os.path.realpath(out)
    for path, target in _links(out):
        link = os.path.join(root, path.removeprefix(_OUT))
        if os.path.realpath(link) != link or not within(link, [root]) or os.path.dirname(link) == root:
            raise Refused(f"it lists a link at {path}, which is outside its results")
        os.makedirs(os.path.dirname(link), exist_ok=True)
        os.symlink(target.removeprefix(MIRROR) if target.startswith(f"{MIRROR}/") else target, link)


def _install_undeclared(plan: Plan, tree: Path) -> None:
    """Keeps the other files that a local run would have left in the working directory or beside a declared file."""
    declared = [absolute(file) for step in plan.steps for file in (*step.job.input, *step.job.products())]
    allowed = {absolute("."), *map(os.path.dirname, declared)} - {"/"}
    submitted = (plan.folder / "control").stat().st_ctime_ns
    kept, contested, dropped = [], [], []
    for arrived in sorted(_files(tree)):
        path = f"/{arrived.relative_to(tree)}"
        if _is_guarded(path) or _is_unchanged(arrived, path):
            continue
        if not within(path, allowed) or (os.path.isdir(path) and not os.path.islink(path)):
            dropped.append(path)
            continue
        if os.path.lexists(path):
            if os.lstat(path).st_ctime_ns > submitted:
                contested.append(path)
            # The job may never have seen this version.
            _move(Path(path), f"{STATE}/replaced{path}")
        _move(arrived, path)
        kept.append(path)
    if kept:
        logger.info(f"{plan.job.name} also wrote {_some(kept)}, which it does not declare.")
    if contested:
        logger.warning(
            f"{plan.job.name} replaced {_some(contested)}, which changed here while it ran. "
            f"The other version is in {STATE}/replaced."
        )
    if dropped:
        logger.warning(f"{plan.job.name} wrote {_some(dropped)}, which is left out unless you list it under `output`.")


def _files(tree: Path) -> Iterator[Path]:
    """Files and links, without following any."""
    for parent, folders, files in os.walk(tree):
        yield from (Path(parent, name) for name in files)
        yield from (Path(parent, name) for name in folders if Path(parent, name).is_symlink())


def _is_guarded(path: str) -> bool:
    return any(os.path.basename(each) in _GUARDED_FOLDERS for each in lineage(path))


def _is_unchanged(arrived: Path, path: str) -> bool:
    """A file that was sent comes back if the worker's clock is behind. Its time here must not change."""
    if not stat.S_ISREG(arrived.lstat().st_mode) or not os.path.isfile(path):
        return False
    return filecmp.cmp(arrived, path, shallow=False)


def _move(source: Path, destination: str) -> None:
    os.makedirs(os.path.dirname(destination) or ".", exist_ok=True)
    # `move` would follow a link to a folder, or on another file system write through any link.
    if os.path.islink(destination) or (os.path.lexists(destination) and not source.is_file()):
        os.unlink(destination)
    shutil.move(source, destination)


def _some(paths: list[str]) -> str:
    shown = ", ".join(map(os.path.relpath, paths[:_NAMES_SHOWN]))
    return f"{shown} and {len(paths) - _NAMES_SHOWN} more" if len(paths) > _NAMES_SHOWN else shown
