"""The environment variables that a job gets."""

from __future__ import annotations

import os
from typing import Any

from .executor import INHERITED_VARIABLES

# These change what programs such as sort and date print.
_LOCALE = ("LANG", "LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_NUMERIC", "LC_TIME", "TZ")


def of(workflow: Any) -> dict[str, str]:
    """Those that the workflow declares or sets, and the locale. `PATH` stays the image's."""
    wanted = {*_LOCALE, *workflow.envvars}
    chosen = {
        name: value
        for name, value in os.environ.items()
        if name != "PATH" and (name in wanted or value != INHERITED_VARIABLES.get(name))
    }
    # Bytecode would come back as files that the job made.
    return {"PYTHONDONTWRITEBYTECODE": "1", **chosen}


def added_to_path() -> list[str]:
    """The folders that the workflow has put on `PATH`."""
    inherited = os.get_exec_path(INHERITED_VARIABLES)
    return [folder for folder in os.get_exec_path() if folder not in inherited]
