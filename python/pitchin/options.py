"""The keywords of jobs and workspaces, and the requests that they become.

They are named after the options of `pitchin run`. A time is in seconds, a size is in bytes or is text
such as "2GiB", and `None` is the same as leaving a keyword out.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any, Literal, TypedDict

from pitchin.errors import Error

StrPath = str | os.PathLike[str]
Command = str | Sequence[StrPath]
"""A program with its arguments, or one string for `sh -c`."""
Files = StrPath | Iterable[StrPath | tuple[StrPath, str]]
"""Files and folders, each alone or with its path under /work."""


class SandboxOptions(TypedDict, total=False):
    """What jobs and workspaces both take."""

    exclude: Iterable[str] | None
    gitignore: bool | None
    setup: str | None
    setup_files: Files | None
    env: Mapping[str, str] | None
    user: str | None
    workdir: str | None
    network: bool | None
    allow_hosts: Iterable[str] | None
    mounts: Mapping[str, str] | None
    """A mount's name, and its path in the sandbox. Add ":rw" to write there."""
    on: str | None
    cpus: float | None
    memory: int | str | None
    disk: int | str | None
    gpus: int | None
    grace: float | None
    queue_timeout: float | None


class JobOptions(SandboxOptions, total=False):
    stdin: str | os.PathLike[str] | None
    """Text, or a `Path` to read."""
    entrypoint: str | None
    keep: bool | None
    get: Iterable[str] | None
    overwrite: bool | None
    timeout: float | None
    attempts: int | None
    max_cost: float | None
    placement: Literal["auto", "mine"] | None
    isolation: Literal["container", "vm"] | None
    checkpoint: str | None
    caches: Mapping[str, str] | None
    """A cache's name, and its path in the sandbox."""
    tag: str | None
    deterministic: bool | None
    key: str | None
    via: str | None
    debug: bool | None


def request(options: Mapping[str, Any], allowed: type[SandboxOptions], **more: Any) -> dict[str, Any]:
    """The body of a request with the keywords in `options`, and the fields in `more`."""
    for name in options.keys() - allowed.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {name!r}")
    body: dict[str, Any] = {}
    for name, value in {**options, **more}.items():
        if value is None:
            continue
        if name in _LIMITS:
            field, convert = _LIMITS[name]
            body.setdefault("limits", {})[field] = convert(value)
        elif name == "stdin" and isinstance(value, os.PathLike):
            body["stdin_path"] = absolute(value)
        else:
            body[name] = _FIELDS[name](value) if name in _FIELDS else value
    return body


def absolute(path: StrPath) -> str:
    # Unlike `abspath`, this leaves `link/..` for the system to resolve.
    return str(PurePath(os.getcwd(), path)) if not os.path.isabs(path) else os.fspath(path)


def arguments(command: Command) -> list[str]:
    return ["sh", "-c", command] if isinstance(command, str) else [os.fspath(word) for word in command]


def milliseconds(seconds: float) -> int:
    if not isinstance(seconds, int | float) or not 0 <= seconds < math.inf:
        raise Error("usage", f"{seconds!r} is not a time", "give a number of seconds, such as 90")
    return math.ceil(seconds * 1000)


def _bytes(size: int | str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])i?)?b?", str(size).strip().lower())
    if not match:
        raise Error("usage", f"{size!r} is not a size", 'give a number of bytes, or text such as "512m" or "2GiB"')
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


def _files(files: Files) -> list[dict[str, str]]:
    entries = [files] if isinstance(files, str | os.PathLike) else files
    pairs = (entry if isinstance(entry, tuple) else (entry, _place(entry)) for entry in entries)
    return [{"path": os.path.realpath(source), "destination": destination} for source, destination in pairs]


def _place(source: StrPath) -> str:
    """As for `--file`: it keeps its name, and "." stands for the contents of the working folder."""
    if not os.fspath(source):
        raise Error("usage", "a file's path is empty", 'to send the whole working folder, give "."')
    path = PurePath(source)
    return os.path.basename(os.path.abspath(path)) if path.parts else "."


def _strings(values: Iterable[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(values)


def _mounts(mounts: Mapping[str, str]) -> list[dict[str, object]]:
    return [
        {"name": name, "path": path.removesuffix(":rw"), "writable": path.endswith(":rw")}
        for name, path in mounts.items()
    ]


_FIELDS: dict[str, Callable[[Any], object]] = {
    "command": arguments,
    "files": _files,
    "setup_files": _files,
    "out": absolute,
    "out_parent": absolute,
    "exclude": _strings,
    "get": _strings,
    "allow_hosts": _strings,
    "env": dict,
    "mounts": _mounts,
    "caches": lambda caches: [{"name": name, "path": path} for name, path in caches.items()],
}

_LIMITS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "cpus": ("cpus", float),
    "memory": ("memory_bytes", _bytes),
    "disk": ("disk_bytes", _bytes),
    "gpus": ("gpus", lambda count: count),
    "timeout": ("timeout_ms", milliseconds),
    "grace": ("grace_ms", milliseconds),
    "queue_timeout": ("queue_timeout_ms", milliseconds),
    "attempts": ("attempts", lambda count: count),
    "max_cost": ("max_cost", float),
}
