"""Paths on this computer, and their places in a job."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from typing import Any

from snakemake.io import is_flagged

MIRROR = "/work/.mirror"
"""In a job, the file with the path P on this computer is at MIRROR + P."""
CONTROL = "/work/.job"
"""In a job, the folder with the plugin's own files."""
STATE = ".snakemake/pitchin"
"""The plugin's folder under the working directory."""


def lineage(path: str) -> Iterator[str]:
    """An absolute path, and then each folder above it."""
    while path != "/":
        yield path
        path = os.path.dirname(path)
    yield path


def within(path: str, folders: Collection[str]) -> bool:
    return any(each in folders for each in lineage(path))


def absolute(path: str) -> str:
    # POSIX lets `abspath` keep two leading slashes.
    return "/" + os.path.abspath(path).lstrip("/")


def members(job: Any) -> list[Any]:
    """The single jobs that make up a job, which may be a group."""
    return list(job) if job.is_group() else [job]


def is_file(file: Any) -> bool:
    """Whether something that a rule declares has contents on this computer's disk."""
    streamed = is_flagged(file, "pipe") or is_flagged(file, "service")
    stays_in_storage = file.is_storage and file.should_not_be_retrieved_from_storage
    return not (streamed or stays_in_storage or file.startswith("/dev/"))
