"""Run commands and Python functions on all your computers."""

import importlib

# Importing `typing` for this name would take longer than the rest of `import pitchin`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from pitchin import environment
    from pitchin.client import Client, run
    from pitchin.errors import CommandFailed, EnvironmentMismatch, Error
    from pitchin.executor import Executor
    from pitchin.processes import Process
    from pitchin.records import Computer, Job, Output, Result, Status
    from pitchin.workspaces import Workspace

__all__ = [
    "Client",
    "CommandFailed",
    "Computer",
    "EnvironmentMismatch",
    "Error",
    "Executor",
    "Job",
    "Output",
    "Process",
    "Result",
    "Status",
    "Workspace",
    "environment",
    "run",
]

_MODULES = {
    "client": ("Client", "run"),
    "errors": ("CommandFailed", "EnvironmentMismatch", "Error"),
    "executor": ("Executor",),
    "processes": ("Process",),
    "records": ("Computer", "Job", "Output", "Result", "Status"),
    "workspaces": ("Workspace",),
}


def _load(name: str) -> object:
    """Imports a public name when it is first used."""
    if name == "environment":
        return importlib.import_module("pitchin.environment")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"pitchin.{module}"), name)
    raise AttributeError(f"module 'pitchin' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)


# A type checker that saw this would accept any misspelt name.
if not TYPE_CHECKING:
    __getattr__ = _load
