"""Runs on the worker: `run_rule.py PYTHON_VERSION FILE` makes the call that `calls.pack` wrote to FILE."""

from __future__ import annotations

import logging
import pickle
import sys
import traceback
from collections.abc import Mapping


def main(wanted: str, path: str) -> None:
    found = ".".join(map(str, sys.version_info[:2]))
    if found != wanted:
        sys.exit(
            f"a `run` block needs Python {wanted}, which Snakemake runs in, and this image has {found}\n"
            "hint: choose an image with that version, or move the block to a `script`"
        )
    from snakemake.logging import logger
    from snakemake.shell import shell

    with open(path, "rb") as file:
        search_path, line_numbers = pickle.load(file)
        # The workflow's own modules are at the same paths as on the computer that sent them.
        sys.path.extend(search_path)
        function, used, arguments, (executable, prefix, suffix) = pickle.load(file)
    function.__globals__.update(used)
    shell.executable(executable)
    shell._process_prefix = prefix
    shell._process_suffix = suffix

    handler = logging.StreamHandler()
    handler.addFilter(lambda record: record.msg is not None)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        function(**arguments)
    except Exception as error:
        sys.exit(describe(error, line_numbers))


def describe(error: Exception, line_numbers: Mapping[str, Mapping[int, int]]) -> str:
    """The traceback, with the lines of the Snakefile in place of those of the Python that it was compiled to."""
    report = traceback.TracebackException.from_exception(error)
    del report.stack[0]
    for index, frame in enumerate(report.stack):
        if line := line_numbers.get(frame.filename, {}).get(frame.lineno or 0):
            report.stack[index] = traceback.FrameSummary(frame.filename, line, frame.name)
    return "".join(report.format()).rstrip()


if __name__ == "__main__":
    main(*sys.argv[1:])
