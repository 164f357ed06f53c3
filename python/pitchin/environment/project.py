"""The files of the project that this program belongs to."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def find(name: str) -> Path | None:
    """The file beside the virtual environment, or else the nearest above the script or the working folder."""
    folders = [Path(sys.prefix).parent] if sys.prefix != sys.base_prefix else []
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    if script:
        folders += Path(script).absolute().parents
    folders += [Path.cwd(), *Path.cwd().parents]
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def read_toml(file: Path) -> dict[str, Any]:
    table: dict[str, Any] = tomllib.loads(file.read_text(encoding="utf-8"))
    return table
