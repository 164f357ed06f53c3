"""Errors that name the package at fault."""

from __future__ import annotations

import re

from pitchin.errors import EnvironmentMismatch, Error

_NAME = r"([A-Za-z0-9][A-Za-z0-9._-]*)"
_NO_COMPILER = "it has no wheel for the worker, and the image cannot build it"
# What the set-up step prints, and what that means. The first match wins.
_CAUSES = (
    (rf"Compiled for another processor: {_NAME}", "it is on no index, and is compiled for another processor"),
    (rf"No matching distribution found for {_NAME}", "no index has this version of it for Linux and this Python"),
    (rf"DO NOT MATCH THE HASHES[^\n]*\n\s*{_NAME}", "the file that the index serves does not have the locked hash"),
    (rf"Could not install requirement {_NAME}", "its file cannot be downloaded"),
    (rf"Failed (?:building wheel for|to build(?! installable)) '?{_NAME}", _NO_COMPILER),
    (rf"Failed to build installable wheels[^\n]*(?:\(|\n\W*){_NAME}", _NO_COMPILER),
    (rf"while generating package metadata\.\s*\W*(?!See above){_NAME}", _NO_COMPILER),
    (rf"Cannot install (?:-r \S+ \(line \d+\) and )?{_NAME}", "it conflicts with the versions that are installed here"),
    (r"ERROR: (\w+)-\S* is not a supported wheel", "its wheel is for another platform"),
)
_UNREACHABLE = re.compile(r"Retrying \(Retry|Could not fetch URL|Max retries exceeded")


def unavailable(name: str, reason: str, details: str = "") -> EnvironmentMismatch:
    return EnvironmentMismatch(
        f"the package {name} cannot be installed on a worker: {reason}{details}",
        f'leave it out with without=["{name}"], name another version or a Linux wheel of it in `packages`, '
        "or state an `image` that has it",
    )


def explain(error: Error) -> Error:
    """Reads pip's last lines in the error of a set-up step."""
    if error.code != "image":
        return error
    # Some indexes have a token in their path.
    output = re.sub(r"(https?://)(?:[^/\s]*@)?([^/\s]+)\S*|(?<=': )/\S+", r"\1\2", error.message)
    for pattern, reason in _CAUSES:
        if not (match := re.search(pattern, output)):
            continue
        if _UNREACHABLE.search(output):
            return EnvironmentMismatch(
                f"the package {match[1]} cannot be installed on a worker, which cannot reach an index\n{output}",
                "check the worker's network and proxy, or state an `image` that has your packages",
            )
        return unavailable(match[1], reason, f"\n{output}")
    return Error(error.code, output, error.hint)
