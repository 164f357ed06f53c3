"""Pickles a `run` block with the values that it uses.

Those are the values of this process. A worker that parsed the Snakefile again would see other files,
so `glob_wildcards` or a checkpoint could silently give it others.
"""

from __future__ import annotations

import io
import marshal
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from types import CodeType, FunctionType
from typing import Any

import cloudpickle
import snakemake.workflow
from snakemake.checkpoints import Checkpoints
from snakemake.common import Rules
from snakemake.io import AnnotatedString, _IOFile
from snakemake.iocontainers import Namedlist
from snakemake.rules import Rule, RuleProxy
from snakemake.shell import shell
from snakemake.storage import StorageRegistry

from . import stand_in
from .executor import refusal
from .stand_in import StandIn

_FIELD = re.compile(r"\{([A-Za-z_]\w*)")

cloudpickle.register_pickle_by_value(stand_in)


@dataclass(frozen=True)
class Call:
    pickled: bytes
    strings: list[str]
    """The names and the strings that the block uses. Some may be files that it reads."""
    calls_shell: bool


def pack(job: Any, arguments: dict[str, Any], executable: str) -> Call:
    function = job.rule.run_func
    strings, names = _references(function, [value for value in job.params if isinstance(value, str)])
    # `shell("{NAME}")` looks among the globals, which pickling by itself would not notice.
    used = {name: function.__globals__[name] for name in names if name not in arguments}
    shell_settings = (executable, shell._process_prefix, shell._process_suffix)
    pickled = io.BytesIO()
    _Pickler(pickled).dump((sys.path, job.dag.workflow.linemaps))
    try:
        _Pickler(pickled).dump((function, used, arguments, shell_settings))
    except Exception as error:
        culprit = next((f"`{name}`" for name, value in used.items() if not _can_pickle(value)), "a value")
        raise refusal(
            f"rule {job.rule.name} uses {culprit}, which cannot be sent to another computer: {error}",
            "create it inside the rule, or add `localrule: True` to the rule",
        ) from None
    return Call(pickled.getvalue(), strings, calls_shell="shell" in names)


def _references(function: FunctionType, strings: list[str]) -> tuple[list[str], set[str]]:
    """The strings and the globals that a function can reach, also through the Snakefile's other functions."""
    namespace = function.__globals__
    found: list[str] = []
    names: set[str] = set()
    pending: list[object] = [function.__code__, *strings]
    while pending:
        value = pending.pop()
        mentioned: tuple[str, ...] | list[str] = ()
        if isinstance(value, CodeType):
            pending.extend(value.co_consts)
            mentioned = value.co_names
        elif isinstance(value, FunctionType) and value.__globals__ is namespace:
            pending.append(value.__code__)
        elif isinstance(value, str | PurePath):
            found.append(str(value))
            mentioned = _FIELD.findall(str(value))
        for name in mentioned:
            if name in namespace and name not in names:
                names.add(name)
                pending.append(namespace[name])
    return found, names


def _can_pickle(value: object) -> bool:
    try:
        _Pickler(io.BytesIO()).dump(value)
    except Exception:
        return False
    return True


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Replaces Snakemake's objects that lead to the whole workflow."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _IOFile | AnnotatedString):
            return str, (str.__str__(value),)
        if isinstance(value, CodeType):
            # cloudpickle would drop the file's name, which a traceback needs.
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, snakemake.workflow.Workflow):
            return StandIn, ("workflow", dict(_workflow_attributes(value)))
        if isinstance(value, Rules):
            return StandIn, ("rules", value._rules)
        if isinstance(value, RuleProxy):
            return StandIn, (f"rules.{value.rule.name}", dict(_rule_attributes(value)))
        if isinstance(value, Rule | Checkpoints | StorageRegistry):
            return StandIn, ("checkpoints" if isinstance(value, Checkpoints) else type(value).__name__, {})
        if isinstance(value, FunctionType | type) and value.__module__ is None:
            return self._reduce_definition(value)
        return super().reducer_override(value)

    def _reduce_definition(self, value: Any) -> Any:
        """A Snakefile's functions and classes would be pickled as names in a module that, on a worker, lacks them."""
        value.__module__ = "__main__"
        try:
            return super().reducer_override(value)
        finally:
            value.__module__ = None


def _workflow_attributes(workflow: Any) -> Iterator[tuple[str, object]]:
    for name in ("basedir", "main_snakefile", "workdir_init", "config", "configfiles"):
        yield name, getattr(workflow, name)
    if workflow.resource_settings.cores is not None:
        yield "cores", workflow.cores


def _rule_attributes(rule: Any) -> Iterator[tuple[str, Namedlist]]:
    for name in ("input", "output", "params", "log"):
        values = getattr(rule, name)
        if not any(callable(value) or (isinstance(value, _IOFile) and value.is_callable()) for value in values):
            yield name, values
