"""Finds the `pitchin` program."""

import os
import shutil
from pathlib import Path

from pitchin.errors import Error

_NAME = "pitchin.exe" if os.name == "nt" else "pitchin"


def find_binary() -> str:
    """The binary that was installed with this package, or else the one on PATH."""
    found = _installed() or shutil.which(_NAME)
    if found is None:
        raise Error(
            "node",
            "the pitchin program is neither installed with this package nor on PATH",
            "install the pitchin wheel again",
        )
    return found


def _installed() -> str | None:
    """Reads the wheel's RECORD, which is right for virtual environments, `--user` and `--prefix` alike."""
    site = Path(__file__).parent.parent
    for record in site.glob("pitchin-*.dist-info/RECORD"):
        for line in record.read_text(encoding="utf-8").splitlines():
            path = Path(line.rsplit(",", 2)[0].strip('"'))
            if path.name != _NAME:
                continue
            # `pip install --target` moves the scripts after it has recorded them.
            for candidate in (site / "bin" / _NAME, site / path):
                if candidate.is_file():
                    return os.path.realpath(candidate)
    return None
